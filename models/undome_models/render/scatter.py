"""Smooth additive light that has no ring. The veil stage handles it, so the model must leave it in the image.

Each function returns linear RGB light with a peak near 1.
"""

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.render.flare import draw_light_position
from undome_models.render.shapes import Canvas, draw_log_uniform, draw_smooth_noise, draw_tint
from undome_models.render.veils import SIDE, render_sun_veil


def _compute_offsets(canvas: Canvas, x: float, y: float) -> tuple[np.ndarray, np.ndarray]:
    """The offsets from (x, y), in image heights, on a `SIDE` x `SIDE` grid."""
    _, dx, dy = Canvas(SIDE, SIDE, canvas.aspect).get_region(x, y, np.inf)
    return dx + 0 * dy, dy + 0 * dx


def _colorize(rng: Generator, canvas: Canvas, intensity: np.ndarray) -> np.ndarray:
    """Modulates and tints a `SIDE` x `SIDE` field, and resizes it to `canvas`."""
    intensity = intensity * np.exp(draw_smooth_noise(rng, int(rng.integers(2, 9)), SIDE, SIDE) * rng.uniform(0, 0.25))
    light = (intensity / intensity.max())[..., None] * draw_tint(rng, rng.random() ** 2 * 1.2)
    return canvas.resize_field(light.astype(np.float32))


def render_streaked_veil(rng: Generator, canvas: Canvas) -> np.ndarray:
    """A sun veil plus straight rays from a light source near an edge of the image."""
    dx, dy = _compute_offsets(canvas, *draw_light_position(rng, canvas.aspect))
    distance, angle = cv2.cartToPolar(dx, dy)
    knot_count = int(draw_log_uniform(rng, 20, 300))
    knot_angles = np.linspace(0, 2 * np.pi, knot_count, endpoint=False)
    log_rays = np.interp(angle, knot_angles, rng.normal(0, rng.uniform(0.2, 1), knot_count), period=2 * np.pi)
    rays = np.exp(log_rays) / (1 + (distance / draw_log_uniform(rng, 0.2, 1)) ** 2)
    return _colorize(rng, canvas, rays) + render_sun_veil(rng, canvas) * rng.uniform(0, 0.7)


def render_lift(rng: Generator, canvas: Canvas) -> np.ndarray:
    """A raised black level: uniform, or stronger on one side."""
    dx, dy = _compute_offsets(canvas, rng.uniform(0, canvas.aspect), rng.random())
    angle = rng.uniform(0, 2 * np.pi)
    slope = draw_log_uniform(rng, 0.7, 8) if rng.random() < 0.6 else 0
    return _colorize(rng, canvas, 1.01 + np.tanh((dx * np.cos(angle) + dy * np.sin(angle)) * slope))


def render_glow(rng: Generator, canvas: Canvas) -> np.ndarray:
    """Backscatter from fog in an infrared beam, or the glow of lamps or of a town: brightest at its center."""
    intensity = np.full((SIDE, SIDE), rng.uniform(0, 0.4) ** 2)
    for _ in range(rng.integers(1, 4)):
        x, y = rng.normal(0.5, 0.12, 2) if rng.random() < 0.35 else rng.uniform(-0.1, 1.1, 2)
        dx, dy = _compute_offsets(canvas, x * canvas.aspect, y)
        angle = rng.normal(0, 0.1) if rng.random() < 0.5 else rng.uniform(0, np.pi)
        along = (dx * np.cos(angle) + dy * np.sin(angle)) / draw_log_uniform(rng, 1, 4)
        across = dy * np.cos(angle) - dx * np.sin(angle)
        squared = (along**2 + across**2) / draw_log_uniform(rng, 0.08, 0.7) ** 2
        intensity += rng.uniform(0.3, 1) * (np.exp(-squared) if rng.random() < 0.5 else (1 + squared) ** -1.3)
    return _colorize(rng, canvas, intensity)
