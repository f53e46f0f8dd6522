"""The limit on all subtraction: ring and veil together may not take a view's blacks below their normal range."""

import cv2
import numpy as np

from undome.filter.tone import CURVE
from undome.filter.veils.comparison import Comparison
from undome.filter.veils.features import CELL_SIZE, GRID_SIZE, Features, FeatureStatistics, compute_weighted_quantiles
from undome.filter.veils.thumbnail import SIZE, Thumbnail, blur_weighted, compute_luminance, split_cells

TOLERANCE_LEVELS = 3
MIN_EXPOSURE = 0.1
MAX_CELL_GAIN = 1.5  # cells with headroom offset their neighbours' noise only this far
# Dark objects and shadows cross the floor too, so this fraction of the cells under a ring may.
MAX_CROSSING_FRACTION = 0.4
MIN_RING_DARKENING_LEVELS = 5  # a ring that lowers the blacks by less, on average, cannot crush them


class BlackFloor:
    def __init__(self, typical: Comparison, statistics: FeatureStatistics) -> None:
        """`typical` compares the frame with a reference that has the typical black levels of `statistics`."""
        self._current = typical.current
        self._ring_light = typical.ring.current if typical.ring else None
        self._cell_weights = statistics.cell_weights
        normal_range = statistics.typical_black_levels - statistics.low_black_levels
        floor_levels = Features.from_rgb(typical.ringless_reference.rgb).black_levels - normal_range - TOLERANCE_LEVELS
        # A camera that shortens its exposure lowers its true blacks too.
        match = typical.raw_match
        log_contrast_ratio = np.log(match.current.local_variance / match.reference.local_variance) / 2
        exposure = np.exp(np.average(log_contrast_ratio, weights=match.correlation**4 + 1e-9))
        self._floor_light = CURVE.decode(np.maximum(floor_levels, 0) / 255) * np.clip(exposure, MIN_EXPOSURE, 1)

    def compute_max_ring_gain(self) -> float:
        if self._ring_light is None:
            return 1.0
        cell_gains, weights = self._compute_cell_gains(self._current, self._ring_light)
        # A cell that is below the floor with the ring still in it shows a darker scene, and says nothing of the ring.
        weights = weights * (cell_gains > 0)
        if weights.sum() < MIN_RING_DARKENING_LEVELS:
            return 1.0
        return min(1.0, float(compute_weighted_quantiles(cell_gains, weights, (MAX_CROSSING_FRACTION,))[0]))

    def limit_veil(self, veil_light: np.ndarray) -> np.ndarray:
        """Scales `veil_light` down, smoothly, in the areas where it would cross the floor after the ring."""
        current = self._current if self._ring_light is None else self._current.subtract_light(self._ring_light)
        cell_gains, weights = (
            values.reshape(GRID_SIZE[::-1]) for values in self._compute_cell_gains(current, veil_light)
        )
        gains = cv2.resize(blur_weighted(cell_gains, weights, 1), SIZE, interpolation=cv2.INTER_CUBIC)
        return veil_light * np.clip(gains, 0, 1)[..., None]

    def _compute_cell_gains(self, thumbnail: Thumbnail, light: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the gain on `light` at which each cell's black reaches the floor, and each cell's weight."""
        levels_before = Features.from_rgb(thumbnail.rgb).black_levels
        levels_after = Features.from_rgb(thumbnail.subtract_light(light).rgb).black_levels
        before, after = CURVE.decode(levels_before / 255), CURVE.decode(levels_after / 255)
        # `after` cannot fall below zero, so it understates light that exceeds the black.
        subtracted = np.maximum(before - after, split_cells(compute_luminance(light), CELL_SIZE).min(axis=1))
        gains = np.clip((before - self._floor_light) / np.maximum(subtracted, 1e-4), 0, MAX_CELL_GAIN)
        weights = self._cell_weights * np.maximum(levels_before - levels_after, 0) + 1e-9
        return gains.astype(np.float32), weights.astype(np.float32)
