"""Per-cell black levels and contrast of a thumbnail, and their distribution over a view's history."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from undome.filter.veils.thumbnail import PREFILTER_SIGMA, SIZE, blur_planes, split_cells

CELL_SIZE = 16
GRID_SIZE = (SIZE[0] // CELL_SIZE, SIZE[1] // CELL_SIZE)
BLACK_RANK = 7  # the 3rd percentile of a cell's 256 pixels
HIGHLIGHT_QUANTILE = 0.99
BRIGHTNESS_OFFSET = 10  # levels. It keeps the brightness ratio of two nearly black frames near 1
# Glare is present for a minority of the time, so it does not reach this quantile of a cell's black level.
HIGH_BLACK_QUANTILE = 0.7
LOW_BLACK_QUANTILE = 0.15
FULL_CONTRAST_LOSS = 0.3  # as a logarithm of the ratio
LIFTED_LEVELS = 5
CONTRAST_OFFSET = 0.3  # levels


def compute_weighted_quantiles(values: np.ndarray, weights: np.ndarray, quantiles: Sequence[float]) -> np.ndarray:
    """Along the first axis of `values`. The result has one row for each quantile."""
    order = np.argsort(values, axis=0)
    cumulative_weights = np.cumsum(weights[order], axis=0)
    ranks = np.array([(cumulative_weights < quantile * cumulative_weights[-1]).sum(axis=0) for quantile in quantiles])
    return np.take_along_axis(np.take_along_axis(values, order, axis=0), ranks, axis=0)


@dataclass(frozen=True)
class Features:
    """All values are in 8-bit levels."""

    brightness: float
    highlight_level: float
    black_levels: np.ndarray  # one for each cell
    contrast: np.ndarray  # one for each cell

    @classmethod
    def from_rgb(cls, rgb: np.ndarray) -> Features:
        levels = blur_planes(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32), PREFILTER_SIGMA)
        detail = cv2.absdiff(levels, blur_planes(levels, 2))
        highlight_rank = int(levels.size * HIGHLIGHT_QUANTILE)
        return cls(
            brightness=float(levels.mean()) + BRIGHTNESS_OFFSET,
            highlight_level=float(np.partition(levels.ravel(), highlight_rank)[highlight_rank]),
            black_levels=np.partition(split_cells(levels, CELL_SIZE), BLACK_RANK, axis=1)[:, BLACK_RANK].copy(),
            contrast=cv2.resize(detail, GRID_SIZE, interpolation=cv2.INTER_AREA).ravel(),
        )


@dataclass(frozen=True)
class FeatureStatistics:
    """Time-weighted quantiles of each cell's features."""

    low_black_levels: np.ndarray
    typical_black_levels: np.ndarray
    high_black_levels: np.ndarray
    typical_contrast: np.ndarray

    @classmethod
    def from_features(cls, history: Sequence[Features], weights: np.ndarray) -> FeatureStatistics:
        low, typical, high = compute_weighted_quantiles(
            np.array([features.black_levels for features in history]),
            weights,
            (LOW_BLACK_QUANTILE, 0.5, HIGH_BLACK_QUANTILE),
        )
        (contrast,) = compute_weighted_quantiles(np.array([features.contrast for features in history]), weights, (0.5,))
        return cls(low, typical, high, contrast)

    @classmethod
    def from_reference(cls, features: Features) -> FeatureStatistics:
        black_levels = features.black_levels
        return cls(black_levels, black_levels, black_levels, features.contrast)

    @cached_property
    def cell_weights(self) -> np.ndarray:
        """Highest for dark, detailed cells, where a veil shows best. They sum to 1."""
        darkness = np.exp((self.typical_black_levels.min() - self.typical_black_levels) / 40)
        weights = darkness * self.typical_contrast / (self.typical_contrast + 3) + 1e-9
        return weights / weights.sum()

    def compute_black_excess(self, features: Features) -> float:
        """The mean rise of the black levels above their normal range, counting only cells that also lost contrast.

        Brighter lighting raises black levels too, but it does not lower the contrast.
        """
        excess = np.maximum(features.black_levels - self.high_black_levels, 0)
        contrast_ratio = (self.typical_contrast + CONTRAST_OFFSET) / (features.contrast + CONTRAST_OFFSET)
        return float(self.cell_weights @ (excess * np.clip(np.log(contrast_ratio) / FULL_CONTRAST_LOSS, 0, 1)))

    def compute_lifted_fraction(self, features: Features) -> float:
        """The weighted fraction of cells whose black level has clearly risen."""
        return float(self.cell_weights @ (features.black_levels > self.high_black_levels + LIFTED_LEVELS))

    def compute_distance(self, features: Features) -> float:
        """The mean distance of the black levels from the typical ones."""
        return float(self.cell_weights @ np.abs(features.black_levels - self.typical_black_levels))
