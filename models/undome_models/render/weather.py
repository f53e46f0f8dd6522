"""Smoke and skies. They are soft and pale like glare, but belong to the scene."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.render.shapes import Canvas, draw_log_uniform, draw_smooth_noise, draw_tint

SIDE = 192


def draw_cloud_noise(rng: Generator) -> np.ndarray:
    """A square field of about unit deviation, with detail at every size."""
    return np.sum(
        [
            draw_smooth_noise(rng, cell_count, SIDE, SIDE) * (5 / cell_count) ** 0.85
            for cell_count in (5, 10, 20, 40, 80)
        ],
        axis=0,
    )


def blend_cloud(canvas: Canvas, image: np.ndarray, density: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """The image behind a cloud. Unlike glare, a cloud hides as much as it adds."""
    opacity = canvas.resize_field((1 - np.exp(-np.maximum(density, 0))).astype(np.float32))
    cloud = canvas.resize_field(np.clip(np.broadcast_to(colour, (*density.shape, 3)), 0, 255).astype(np.uint8))
    return cv2.blendLinear(cloud, np.ascontiguousarray(image), opacity, 1 - opacity)


def add_smoke(rng: Generator, canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """A plume, or a bank of fog that thickens towards the horizon."""
    field = draw_cloud_noise(rng)
    _, dx, dy = Canvas(SIDE, SIDE, 1).get_region(rng.random(), rng.random(), np.inf)
    if rng.random() < 0.7:
        across = (dx + dy * rng.normal(0, 0.5)) / draw_log_uniform(rng, 0.06, 0.4)
        thickness = 1.3 - np.hypot(across, dy / draw_log_uniform(rng, 0.1, 0.5)) + field * rng.uniform(0.25, 0.6)
    else:
        thickness = 0.6 - dy * rng.uniform(1, 4) + field * rng.uniform(0.05, 0.15)
    shading = np.exp(np.roll(field, 3, axis=0) * rng.uniform(0, 0.15))[..., None]
    density = np.maximum(thickness, 0) ** 1.5 * draw_log_uniform(rng, 0.3, 2.5)
    return blend_cloud(canvas, image, density, shading * draw_tint(rng, 0.15) * rng.uniform(110, 235))


def render_sky(rng: Generator, canvas: Canvas, night: bool) -> np.ndarray:
    """Straight up: clear, starry, cloudy or overcast."""
    colour = (
        draw_tint(rng, 0.3) * rng.uniform(35, 120) if night else np.multiply((0.55, 0.75, 1), rng.uniform(110, 230))
    )
    image = np.full((canvas.rows, canvas.columns, 3), np.minimum(colour, 255), np.uint8)
    for _ in range(int(draw_log_uniform(rng, 5, 600)) if night else 0):
        image[rng.integers(canvas.rows), rng.integers(canvas.columns)] = rng.uniform(100, 255)
    field = draw_cloud_noise(rng)
    shading = np.exp((draw_cloud_noise(rng) - field) * rng.uniform(0.02, 0.12))[..., None]
    density = (field + rng.uniform(-2, 1.5)) * draw_log_uniform(rng, 0.2, 2)
    return blend_cloud(canvas, image, density, shading * draw_tint(rng, 0.12) * rng.uniform(110, 220))


@cache
def _get_cloud_fields(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    return draw_cloud_noise(rng), draw_cloud_noise(rng)


def add_drifting_smoke(image: np.ndarray, seed: int, time_s: float, speed: float = 0.02) -> np.ndarray:
    """Thin smoke that fills the view in its first three seconds. `speed` is in image widths a second."""
    if time_s <= 0:
        return image
    shift = time_s * speed * SIDE
    field = sum(
        cv2.warpAffine(cloud_field, np.c_[np.eye(2), offset], (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)
        for cloud_field, offset in zip(_get_cloud_fields(seed), ((shift, 0), (shift / 2, -shift / 2)), strict=True)
    )
    canvas = Canvas(image.shape[1], image.shape[0], 1)
    return blend_cloud(canvas, image, (1 + 0.35 * np.asarray(field)) * 0.35 * min(time_s / 3, 1), np.full(3, 200))
