"""Drawing light on a canvas. Positions and sizes are in image heights, so one scene renders at any size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator


@dataclass(frozen=True)
class Canvas:
    """A pixel grid over an image `aspect` heights wide. Its pixels need not be square."""

    columns: int
    rows: int
    aspect: float

    def create_light(self) -> np.ndarray:
        return np.zeros((self.rows, self.columns, 3), np.float32)

    def get_region(self, x: float, y: float, max_distance: float) -> tuple[tuple[slice, slice], np.ndarray, np.ndarray]:
        """The pixels within `max_distance` of a point, with their offsets from it as a row and a column."""
        x_offsets = (np.arange(self.columns, dtype=np.float32) + 0.5) * (self.aspect / self.columns) - float(x)
        y_offsets = (np.arange(self.rows, dtype=np.float32) + 0.5) / self.rows - float(y)
        columns = slice(*np.searchsorted(x_offsets, (-max_distance, max_distance)))
        rows = slice(*np.searchsorted(y_offsets, (-max_distance, max_distance)))
        return (rows, columns), x_offsets[None, columns], y_offsets[rows, None]

    def resize_field(self, field: np.ndarray) -> np.ndarray:
        return cv2.resize(field, (self.columns, self.rows))

    @property
    def pixels_per_height(self) -> np.ndarray:
        """Horizontal, then vertical."""
        return np.array((self.columns / self.aspect, self.rows))

    @property
    def pixel_size(self) -> float:
        return max(self.aspect / self.columns, 1 / self.rows)


def choose_uniformly[Choice](rng: Generator, choices: Sequence[Choice]) -> Choice:
    return choices[int(rng.integers(len(choices)))]


def choose_weighted[Choice](rng: Generator, probabilities: dict[Choice, float]) -> Choice:
    return list(probabilities)[rng.choice(len(probabilities), p=list(probabilities.values()))]


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_smooth_noise(rng: Generator, cell_count: int, rows: int, columns: int) -> np.ndarray:
    """A random field of about unit deviation that changes over 1/`cell_count` of its size."""
    coarse = rng.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(coarse, (columns, rows), interpolation=cv2.INTER_CUBIC)


def draw_tint(rng: Generator, saturation: float) -> np.ndarray:
    """A colour of mean 1. Violet, tan and cyan are what lens coatings give most, but any hue occurs."""
    coating_hues = ((0.25, -0.45, 0.5), (0.5, 0.0, -0.55), (-0.5, 0.1, 0.35), (0.55, -0.4, 0.05), (-0.3, 0.45, -0.25))
    hue = np.add(choose_uniformly(rng, coating_hues), rng.normal(0, 0.22, 3))
    colour = np.exp(hue * saturation)
    return (colour / colour.mean()).astype(np.float32)


def add_coloured_light(region: np.ndarray, brightness: np.ndarray, colour: np.ndarray) -> None:
    if region.size:
        region += cv2.merge([brightness * float(channel) for channel in colour])


def _compute_disc_mask(squared_distance: np.ndarray, softness: float) -> np.ndarray:
    edge = np.clip((1 + softness - np.sqrt(squared_distance)) / (2 * softness), 0, 1)
    return edge * edge * (3 - 2 * edge)


@dataclass(frozen=True)
class Spot:
    """An oval of light: a ghost, a blob, a crescent, a speck of dust or, when very long, a scratch."""

    x: float
    y: float
    radius: float
    colour: np.ndarray
    softness: float = 0.3  # the edge's width, in radii
    axis_ratio: float = 1.0
    angle: float = 0.0
    hollow: float = 0.0  # how much darker the middle is than the rim
    crescent_width: float = 0.0  # a crescent: its thickness, in radii, after an equal ellipse is subtracted

    def draw(self, canvas: Canvas, light: np.ndarray) -> None:
        minor_radius = max(self.radius * self.axis_ratio, canvas.pixel_size * 0.7)
        major_radius = max(self.radius, minor_radius)
        softness = max(self.softness, min(1.0, canvas.pixel_size * 0.7 / minor_radius))
        region, dx, dy = canvas.get_region(self.x, self.y, major_radius * (1 + softness))
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        along = (dx * cos + dy * sin) / major_radius
        across = (dy * cos - dx * sin) / minor_radius
        squared_distance = along**2 + across**2
        brightness = _compute_disc_mask(squared_distance, softness) * (
            1 - self.hollow * np.clip(1 - squared_distance, 0, 1)
        )
        if self.crescent_width:
            brightness *= 1 - _compute_disc_mask((along + self.crescent_width) ** 2 + across**2, softness)
        # A spot finer than the pixels spreads the same light over more area.
        area_ratio = self.radius**2 * self.axis_ratio / (major_radius * minor_radius)
        add_coloured_light(light[region], brightness, self.colour * area_ratio)
