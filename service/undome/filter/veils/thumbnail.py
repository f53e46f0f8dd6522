"""A downscaled frame in linear light: the only form in which veil detection sees a frame."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from undome.filter.layer import Layer, decode_layer
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome.filter.yuv import Yuv

SIZE = (192, 128)
CELL_SIZE = 8  # pixels on a side. A veil's surface has one value for each cell
GRID_SIZE = (SIZE[0] // CELL_SIZE, SIZE[1] // CELL_SIZE)
LUMINANCE_WEIGHTS = np.array([0.3, 0.5, 0.2], np.float32)  # flatter than BT.709, since each channel measures a veil
PREFILTER_SIGMA = 0.6  # suppresses differences from sharpening and from sub-pixel camera shake
WINDOW_SIGMA = 2.25


def blur_planes(planes: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(planes, (0, 0), sigma)


def compute_luminance(light: np.ndarray) -> np.ndarray:
    return cv2.transform(light, LUMINANCE_WEIGHTS[None])


def average_cells(planes: np.ndarray) -> np.ndarray:
    return cv2.resize(planes, GRID_SIZE, interpolation=cv2.INTER_AREA)


def upscale_cells(cells: np.ndarray) -> np.ndarray:
    return cv2.resize(cells, SIZE, interpolation=cv2.INTER_CUBIC)


def split_cells(plane: np.ndarray, cell_size: int) -> np.ndarray:
    """Returns one row of pixel values for each cell."""
    cells = plane.reshape(SIZE[1] // cell_size, cell_size, SIZE[0] // cell_size, cell_size)
    return cells.swapaxes(1, 2).reshape(-1, cell_size * cell_size)


def blur_weighted(values: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """A normalised convolution that tends to the global weighted mean where `weights` is small."""
    prior_weight = 0.1 * weights.mean() + np.float32(1e-12)
    prior = (values * weights).mean() / (10 * prior_weight)
    return (blur_planes(values * weights, sigma) + prior * prior_weight) / (blur_planes(weights, sigma) + prior_weight)


def _downscale_plane(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    # INTER_AREA is only fast for integer factors.
    return cv2.resize(cv2.resize(plane, (2 * size[0], 2 * size[1])), size, interpolation=cv2.INTER_AREA)


def downscale_layer(layer: Layer) -> np.ndarray:
    """Returns the layer's linear light at the thumbnail's size."""
    return decode_layer(_downscale_plane(layer, SIZE))


@dataclass(frozen=True)
class Thumbnail:
    light: np.ndarray
    is_grey: bool

    @classmethod
    def from_frame(cls, frame: Yuv) -> Thumbnail:
        luma = _downscale_plane(frame.y, (2 * SIZE[0], 2 * SIZE[1]))
        small = Yuv(luma, _downscale_plane(frame.u, SIZE), _downscale_plane(frame.v, SIZE), frame.colour)
        light = cv2.resize(cv2.LUT(small.to_rgb(), LIGHT_OF_BYTE), SIZE, interpolation=cv2.INTER_AREA)
        return cls(light, small.is_grey)

    @classmethod
    def from_rgb(cls, rgb: np.ndarray, is_grey: bool) -> Thumbnail:
        return cls(cv2.LUT(rgb, LIGHT_OF_BYTE), is_grey)

    def subtract_light(self, light: np.ndarray) -> Thumbnail:
        return Thumbnail(np.maximum(self.light - light, 0), self.is_grey)

    def compute_similarity(self, other: Thumbnail) -> float:
        """The cosine of the two patterns. It stays above chance under glare that hides most of the view."""
        first, second = self.pattern.ravel(), other.pattern.ravel()
        return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))

    @cached_property
    def rgb(self) -> np.ndarray:
        return CURVE.to_bytes(self.light)

    @cached_property
    def filtered_light(self) -> np.ndarray:
        return blur_planes(self.light, PREFILTER_SIGMA)

    @cached_property
    def luminance(self) -> np.ndarray:
        return compute_luminance(self.filtered_light)

    @cached_property
    def local_mean(self) -> np.ndarray:
        return blur_planes(self.luminance, WINDOW_SIGMA)

    @cached_property
    def noise_variance(self) -> np.ndarray:
        """The local variance below which a window has no detail."""
        return (0.02 * self.local_mean + 0.002) ** 2

    @cached_property
    def local_variance(self) -> np.ndarray:
        mean_square = blur_planes(self.luminance * self.luminance, WINDOW_SIGMA)
        return np.maximum(mean_square - self.local_mean**2, 0) + self.noise_variance

    @cached_property
    def pattern(self) -> np.ndarray:
        """The contrast-normalised detail, which is nearly invariant to lighting and to veils."""
        return (self.luminance - self.local_mean) / np.sqrt(self.local_variance)

    @cached_property
    def detail_fraction(self) -> float:
        """The mean cubed correlation that the thumbnail would have with a copy of itself."""
        correlation = 1 - self.noise_variance / self.local_variance
        return float((correlation * correlation * correlation).mean())

    @cached_property
    def signature(self) -> np.ndarray:
        """A short unit vector. The dot product of two is a fast measure of view similarity."""
        logarithm = np.log(cv2.resize(self.luminance, (48, 32), interpolation=cv2.INTER_AREA) + 0.03)
        detail = np.tanh((logarithm - blur_planes(logarithm, 2)) * 6).ravel()
        return detail / (np.linalg.norm(detail) + 1e-6)
