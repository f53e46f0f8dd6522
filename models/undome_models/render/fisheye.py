"""A fisheye's round image. Its rim and its bright horizon are rings that must stay."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.render.shapes import Canvas, draw_log_uniform, draw_tint

KNOT_COUNT = 512


def _draw_angular_noise(rng: Generator, angle: np.ndarray, cell_count: int) -> np.ndarray:
    """Noise of about unit deviation that depends only on the angle."""
    knots = rng.standard_normal(cell_count)
    table = np.interp(
        np.linspace(0, cell_count, KNOT_COUNT + 1), np.arange(cell_count), knots, period=cell_count
    ).astype(np.float32)
    return table[(angle * (KNOT_COUNT / (2 * np.pi))).astype(int)]


@dataclass(frozen=True)
class Fisheye:
    canvas: Canvas
    distance: np.ndarray  # from the middle, in radii of the round image
    angle: np.ndarray
    coverage: np.ndarray  # 1 where the lens gives an image, and 0 around it

    @classmethod
    def create_random(cls, rng: Generator, canvas: Canvas) -> Fisheye:
        _, dx, dy = canvas.get_region(rng.normal(canvas.aspect / 2, 0.02), rng.normal(0.5, 0.02), np.inf)
        radius = rng.uniform(0.43, 0.52) if rng.random() < 0.7 else rng.uniform(0.5, 0.5 * max(canvas.aspect, 1.2))
        distance, angle = cv2.cartToPolar(dx + 0 * dy, dy + 0 * dx)
        distance /= radius
        return cls(canvas, distance, angle, np.clip((1 - distance) / draw_log_uniform(rng, 0.006, 0.08), 0, 1))

    def distort_image(self, rng: Generator, image: np.ndarray) -> np.ndarray:
        """Straight lines curve around the middle."""
        source_radius = 0.5 * self.distance * (0.6 + rng.uniform(0.2, 0.8) * np.minimum(self.distance, 1) ** 3)
        x, y = cv2.polarToCart(source_radius, self.angle)
        columns, rows = (x + 0.5) * self.canvas.columns, (y + 0.5) * self.canvas.rows
        return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    def add_horizon_glow(self, rng: Generator, light: np.ndarray) -> None:
        """Towns and haze brighten the sky near the ground, and trees and hills cut into it."""
        skyline = 1 - np.abs(
            _draw_angular_noise(rng, self.angle, int(draw_log_uniform(rng, 8, 120)))
        ) * draw_log_uniform(rng, 0.002, 0.06)
        skyline -= rng.uniform(0, 0.08)
        proximity = np.exp(np.minimum(self.distance - skyline, 0) / draw_log_uniform(rng, 0.02, 0.2))
        glow = proximity * np.exp(
            _draw_angular_noise(rng, self.angle, int(rng.integers(3, 14))) * rng.uniform(0.1, 1.2)
        )
        light += glow[..., None] * (
            draw_tint(rng, rng.random()) * float(light[::8, ::8].mean()) * draw_log_uniform(rng, 0.4, 12)
        )
        light *= np.clip((skyline - self.distance) * 120, rng.uniform(0, 0.25), 1)[..., None]

    def apply_mask(self, rng: Generator, light: np.ndarray) -> None:
        light *= (self.coverage * (1 - rng.uniform(0, 0.6) * np.minimum(self.distance, 1) ** 4))[..., None]
        light += draw_log_uniform(rng, 0.0004, 0.015)
