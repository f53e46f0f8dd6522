"""Snow and rain, in the air or on the cover. Lit streaks resemble far arcs, and defocused flakes resemble ghosts."""

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.render.shapes import Canvas, Spot, draw_log_uniform, draw_smooth_noise, draw_tint

STREAK_POINT_COUNT = 24
SUBPIXEL_BITS = 4


def add_streaks(rng: Generator, canvas: Canvas, light: np.ndarray) -> None:
    """Adds motion-blurred particles to `light`. Nearer ones are wider, longer and brighter."""
    intensity = np.zeros(light.shape[:2], np.uint8)
    wind_angle = rng.normal(np.pi / 2, 0.35) if rng.random() < 0.8 else rng.uniform(0, np.pi)
    turbulence = draw_log_uniform(rng, 0.02, 0.6)
    distortion = rng.uniform(0, 0.55)
    base_length = draw_log_uniform(rng, 0.05, 1.2)
    center = np.array((canvas.aspect / 2, 0.5))
    steps = np.linspace(-0.5, 0.5, STREAK_POINT_COUNT)
    for nearness in np.sort(np.minimum(1 + rng.pareto(1.2, int(draw_log_uniform(rng, 4, 150))), 18)):
        angles = wind_angle + turbulence * (rng.normal() + rng.normal(0, 1.5) * steps)
        length = min(base_length * nearness**0.7 * rng.uniform(0.5, 1.5), 2.5)
        path = np.cumsum(np.column_stack([np.cos(angles), np.sin(angles)]), axis=0) * (length / len(steps))
        points = path - path.mean(axis=0) + center * rng.uniform(-1.2, 1.2, 2)
        points /= np.sqrt(1 + 2 * distortion * (points**2).sum(axis=1, keepdims=True))  # barrel distortion
        pixels = ((points * (1 + distortion) + center) * canvas.pixels_per_height * 2**SUBPIXEL_BITS).astype(np.int32)
        level = min(255, 35 * nearness**0.8 * draw_log_uniform(rng, 0.3, 2))
        thickness = max(1, round(canvas.rows * 0.003 * nearness))
        cv2.polylines(intensity, [pixels], False, level, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    blurred = cv2.GaussianBlur(intensity, (0, 0), canvas.rows * draw_log_uniform(rng, 0.001, 0.008))
    light += blurred[..., None] * (draw_tint(rng, rng.random() ** 3) * (draw_log_uniform(rng, 0.08, 1.5) / 255))


def add_flakes(rng: Generator, canvas: Canvas, light: np.ndarray) -> None:
    """Adds defocused particles to `light`. All reflect the same lamp, so they have one color."""
    color = draw_tint(rng, rng.random() ** 3) * draw_log_uniform(rng, 0.03, 0.6)
    softness = rng.uniform(0.15, 1)
    base_radius = draw_log_uniform(rng, 0.002, 0.015)
    for _ in range(int(draw_log_uniform(rng, 5, 70))):
        radius = min(base_radius * (1 + rng.pareto(1.8)), 0.08)
        flake_color = color * draw_log_uniform(rng, 0.15, 1.5)
        flake = Spot(rng.uniform(0, canvas.aspect), rng.random(), radius, flake_color, softness, rng.uniform(0.7, 1))
        flake.draw(canvas, light)


def blur_through_water(rng: Generator, canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """Returns `image` behind a wet cover, which blurs and displaces parts of it."""
    blurred = canvas.resize_field(cv2.GaussianBlur(cv2.resize(image, (96, 96)), (0, 0), draw_log_uniform(rng, 1, 5)))
    blurred = np.roll(blurred, int(rng.normal(0, 0.02) * canvas.rows), axis=0)
    wetness = draw_smooth_noise(rng, int(draw_log_uniform(rng, 3, 20)), 96, 96) + rng.uniform(-1, 1)
    opacity = canvas.resize_field(np.clip(wetness * draw_log_uniform(rng, 0.7, 4), 0, 1))
    return cv2.blendLinear(blurred, image, opacity, 1 - opacity)
