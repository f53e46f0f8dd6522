"""Measures the gain of a known layer in a frame, in microseconds.

Across each edge of the layer, the frame's light steps by as much as the layer's does. The scene adds steps too, but
as many up as down, so the median over many edges cancels them, even while the camera pans.
"""

import cv2
import numpy as np

from undome.filter.gain import LayerMeasurement
from undome.filter.layer import Layer, compute_luma_codes, decode_layer
from undome.filter.markings import OcclusionVoter
from undome.filter.tone import CURVE
from undome.filter.yuv import Yuv, resize_plane

GRID_ROWS = 270
PROBE_COUNT = 1500
PROBE_OFFSETS = (1.5, 4.0)  # from an edge to each side, in grid cells
# A frame cannot hold more of the layer than its darkest pixels do. This fraction of them may be noise or error.
DARKEST_FRACTION = 0.1
HEADROOM = 1.2
MAX_LIGHT = 0.75  # nearer to white, a camera flattens or clips the steps
MIN_PROBE_COUNT = 50
EXPOSURE_ROWS = 24
BLACK_GRID_SIZE = (64, 48)
BLACK_PROBE_COUNT = 150
# The blacks have fallen when this fraction of their probes has, so a dark vehicle behind the ring does not count.
FALLEN_BLACK_FRACTION = 0.75
EXPOSURE_ERROR = 0.25  # over bright ground, this much error outweighs a faint layer
MAX_BLACK_FALL = 0.2  # relative to the layer's light
ERROR_PER_SPREAD = 3.0  # divided by the square root of the count: about three standard errors of a median


def _select_probes(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Returns normalised coordinates on the bright and dark sides of the layer's edges, and its light there."""
    size = np.array((max(2, GRID_ROWS * layer.shape[1] // layer.shape[0]), GRID_ROWS))
    light = decode_layer(resize_plane(compute_luma_codes(layer), *size.tolist()))
    gradients = np.stack([cv2.Sobel(light, cv2.CV_32F, dx, 1 - dx, ksize=5) for dx in (1, 0)], axis=-1).reshape(-1, 2)
    magnitudes = np.hypot(*gradients.T) + 1e-12
    # Sample the cumulative sum uniformly, so that steep edges get most probes and every edge gets some.
    cumulative = np.cumsum(magnitudes**1.5, dtype=float)
    indices = np.searchsorted(cumulative, (np.arange(PROBE_COUNT) + 0.5) / PROBE_COUNT * cumulative[-1])
    centres = np.column_stack(np.divmod(indices, size[0])[::-1])
    offsets = gradients[indices] / magnitudes[indices, None] * np.resize(PROBE_OFFSETS, PROBE_COUNT)[:, None]
    coordinates = np.clip(np.rint([centres + offsets, centres - offsets]), 0, size - 1).astype(int)
    lights = light[coordinates[..., 1], coordinates[..., 0]]
    is_usable = lights[0] > lights[1] + 1e-4
    return (coordinates[:, is_usable] + 0.5) / size, lights[:, is_usable]


def compute_quantile(values: np.ndarray, quantile: float) -> float:
    rank = int(len(values) * quantile)
    return float(np.partition(values, rank)[rank])


def _sample_grid(plane: np.ndarray) -> np.ndarray:
    return cv2.resize(plane, BLACK_GRID_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)


class BlackProbes:
    """Checks a layer's smooth part, which its edges cannot: that part may hold a veil that has since gone."""

    def __init__(self, layer: Layer, frame: Yuv) -> None:
        self._light_of_byte = CURVE.decode(frame.colour.grey_values)
        light = self._light_of_byte[_sample_grid(frame.y)].ravel()
        self._layer_light = decode_layer(compute_luma_codes(_sample_grid(layer))).ravel() + 1e-3
        self._scene_light = light - self._layer_light
        self._dark_indices = np.argsort(self._layer_light / (light + 0.01))[-BLACK_PROBE_COUNT:]
        # Steps between neighbours measure the exposure. Unlike the brightness, they are the same under a veil.
        steps = np.diff(self._scene_light)
        self._step_indices = np.argsort(np.abs(steps) * (np.maximum(light[1:], light[:-1]) < MAX_LIGHT))[
            -BLACK_PROBE_COUNT:
        ]
        self._steps = steps[self._step_indices] + 1e-6

    def has_fallen(self, frame: Yuv, layer_gain: float) -> bool:
        """Whether the frame without `layer_gain` times the layer is darker than the exposure explains."""
        scene_light = self._light_of_byte[_sample_grid(frame.y)].ravel() - layer_gain * self._layer_light
        exposure = min(max(compute_quantile(np.diff(scene_light)[self._step_indices] / self._steps, 0.5), 0), 1)
        dark = self._dark_indices
        changes = (scene_light[dark] - exposure * (1 - EXPOSURE_ERROR) * self._scene_light[dark]) / self._layer_light[
            dark
        ]
        return compute_quantile(changes, FALLEN_BLACK_FRACTION) < -MAX_BLACK_FALL


class LayerFit:
    def __init__(self, layer: Layer, frame: Yuv, unveiled_frame: Yuv | None = None) -> None:
        """`frame` is the one that the layer was estimated from, and so fits by definition."""
        self._black_probes = BlackProbes(layer, unveiled_frame or frame)
        coordinates, lights = _select_probes(layer)
        self._columns, self._rows = np.moveaxis((coordinates * frame.size).astype(int), -1, 0)
        self._bright = lights[0]
        self._steps = lights[0] - lights[1]
        self._light_of_byte = CURVE.decode(frame.colour.grey_values)
        self._source_grid = self._sample_exposure_grid(frame)
        bright, dark = self._sample_edge_sides(frame)
        self._source_fraction = self._measure_step_fraction(bright, dark, 1.0)[0]
        self._headroom = HEADROOM / float(np.clip(self._measure_max_gain(bright), 0.05, 1))
        self._occlusion_voter = OcclusionVoter(bright, dark, self._steps * max(self._source_fraction, 0.6))

    @property
    def is_marking(self) -> bool | None:
        return self._occlusion_voter.is_marking

    def _sample_edge_sides(self, frame: Yuv) -> np.ndarray:
        return self._light_of_byte[frame.y[self._rows, self._columns]]

    def _sample_exposure_grid(self, frame: Yuv) -> np.ndarray:
        step = max(1, len(frame.y) // EXPOSURE_ROWS)
        return self._light_of_byte[frame.y[::step, ::step]].ravel() + 1e-4

    def _measure_step_fraction(self, bright: np.ndarray, dark: np.ndarray, default: float) -> tuple[float, float]:
        """Returns the median fraction of the layer's steps that is present in the frame, and its error bound."""
        fractions = np.sort(((bright - dark) / self._steps)[np.maximum(bright, dark) < MAX_LIGHT])
        if (count := len(fractions)) < MIN_PROBE_COUNT:
            return default, 1.0
        spread = float(fractions[count * 3 // 4] - fractions[count // 4])
        return float(fractions[count // 2]), spread * ERROR_PER_SPREAD / count**0.5

    def _measure_max_gain(self, bright: np.ndarray) -> float:
        return compute_quantile(bright / self._bright, DARKEST_FRACTION) if len(bright) else 1.0

    def measure_frame(self, frame: Yuv) -> LayerMeasurement:
        """The fit is 1 while the reflection is as it was, 0 when it has gone, and 2 when the exposure has doubled."""
        bright, dark = self._sample_edge_sides(frame)
        exposure = compute_quantile(self._sample_exposure_grid(frame) / self._source_grid, 0.5)
        self._occlusion_voter.update_votes(bright, dark, exposure)
        (fraction, error) = self._measure_step_fraction(bright, dark, self._source_fraction)
        scale = max(self._source_fraction, 0.6)
        fit = 1 + (fraction - self._source_fraction) / scale
        max_gain = self._measure_max_gain(bright) * self._headroom
        if self._black_probes.has_fallen(frame, min(fit - error / scale, 1.0)):
            return LayerMeasurement(0.0, exposure, 0.0)
        return LayerMeasurement(max(0.0, min(fit, max_gain)), exposure, min(error / scale, max(0.0, max_gain - fit)))
