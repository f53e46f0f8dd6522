"""Light that a cover scatters over the image: the sun's, or the camera's own infrared. Its peak is near 1."""

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.render.flare import draw_light_position
from undome_models.render.shapes import Canvas, Spot, draw_log_uniform, draw_smooth_noise, draw_tint

SIDE = 192  # all of it is out of focus, so it is drawn small


def _draw_scatter_map(rng: Generator) -> np.ndarray:
    """How much each part of the cover scatters: blotches, and at times streaks where water ran."""
    field = draw_smooth_noise(rng, int(draw_log_uniform(rng, 3, 24)), SIDE, SIDE) * rng.uniform(0, 0.3)
    if rng.random() < 0.35:
        streaks = rng.standard_normal((int(rng.integers(2, 6)), int(draw_log_uniform(rng, 12, 90))), np.float32)
        field += cv2.resize(streaks, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC) * rng.uniform(0.05, 0.25)
    return np.exp(field)


def _normalise_and_resize(canvas: Canvas, light: np.ndarray) -> np.ndarray:
    return canvas.resize_field((light / np.quantile(light, 0.97)).astype(np.float32))


def render_sun_veil(rng: Generator, canvas: Canvas) -> np.ndarray:
    x, y = draw_light_position(rng, canvas.aspect)
    _, dx, dy = Canvas(SIDE, SIDE, canvas.aspect).get_region(x, y, np.inf)
    glow = (1 + (dx**2 + dy**2) / draw_log_uniform(rng, 0.3, 1.3) ** 2) ** -rng.uniform(0.9, 2.4)
    return _normalise_and_resize(
        canvas, (glow * _draw_scatter_map(rng))[..., None] * draw_tint(rng, rng.random() ** 2 * 0.8)
    )


def render_infrared_bounce(rng: Generator, canvas: Canvas) -> np.ndarray:
    """The camera's lamps, reflected by the cover or by a wall beside it."""
    small_canvas = Canvas(SIDE, SIDE, canvas.aspect)
    light = small_canvas.create_light() + rng.uniform(0, 0.4) ** 2
    for _ in range(rng.integers(1, 4)):
        x, y = draw_light_position(rng, canvas.aspect) * rng.uniform(0.7, 1)
        glow = Spot(x, y, draw_log_uniform(rng, 0.3, 0.8), np.full(3, rng.uniform(0.4, 1)), 1, rng.uniform(0.5, 1))
        glow.draw(small_canvas, light)
    return _normalise_and_resize(canvas, light * _draw_scatter_map(rng)[..., None] + 1e-3)
