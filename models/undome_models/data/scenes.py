"""Scenes with no reflection, and with everything that the filter must preserve."""

import cv2
import numpy as np
from numpy.random import Generator

from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome.filter.yuv import BT601
from undome_models.data.backgrounds import Backgrounds
from undome_models.render import lookalikes, outdoors, precipitation, scatter, veils, weather
from undome_models.render.fisheye import Fisheye
from undome_models.render.shapes import Canvas, choose_weighted, draw_log_uniform, draw_smooth_noise, draw_tint

FISHEYE_PROBABILITY = 0.15
VEIL_PROBABILITY = 0.3
VEIL_LIGHT_RANGE = (0.015, 0.45)  # of a veil's peak, in linear light
DAY_VEILS = {
    veils.render_sun_veil: 0.35,
    scatter.render_streaked_veil: 0.2,
    scatter.render_lift: 0.22,
    scatter.render_glow: 0.18,
    veils.render_infrared_bounce: 0.05,
}
NIGHT_VEILS = {
    veils.render_sun_veil: 0.12,
    scatter.render_streaked_veil: 0.08,
    scatter.render_lift: 0.15,
    scatter.render_glow: 0.4,
    veils.render_infrared_bounce: 0.25,
}


def convert_to_grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _render_surfaces(rng: Generator, backgrounds: Backgrounds, canvas: Canvas) -> np.ndarray:
    image = backgrounds.sample_view(rng, canvas)
    if rng.random() < 0.2:  # two photographs in one, so that memorising either does not help
        is_covered = canvas.resize_field(draw_smooth_noise(rng, int(rng.integers(2, 5)), 48, 48)) < 0
        image = cv2.copyTo(backgrounds.sample_view(rng, canvas), is_covered.view(np.uint8), image)
    if rng.random() < 0.4:
        channels = np.eye(3)[rng.permutation(3)] if rng.random() < 0.4 else np.eye(3)
        image = cv2.transform(image, BT601 + (channels - BT601) * rng.uniform(0.3, 1.4))
    if rng.random() < 0.12:
        image = lookalikes.add_bare_surface(rng, canvas, image)
    for _ in range(rng.choice(3, p=(0.84, 0.13, 0.03))):
        lookalikes.add_round_object(rng, canvas, image)
    if rng.random() < 0.07:
        image = lookalikes.add_marking(rng, canvas, image)
    if rng.random() < 0.07:
        image = weather.add_smoke(rng, canvas, image)
    return image


def _render_view(rng: Generator, backgrounds: Backgrounds, canvas: Canvas, night: bool) -> np.ndarray:
    """An evenly lit view through a lens that is not a fisheye."""
    image = _render_surfaces(rng, backgrounds, canvas)
    if rng.random() < 0.05:
        image = outdoors.render_painted_ground(rng, canvas, image)
    elif rng.random() < 0.14:
        image = outdoors.add_horizon(rng, canvas, image, night)
    if rng.random() < 0.08:
        image = outdoors.add_fog(rng, canvas, image)
    if rng.random() < 0.2:
        image = outdoors.apply_barrel_distortion(rng, canvas, image)
    if rng.random() < 0.04:
        image = precipitation.blur_through_water(rng, canvas, image)
    return image


def _add_scattered_light(rng: Generator, canvas: Canvas, light: np.ndarray, night: bool) -> None:
    """Adds veils and precipitation to `light`. They add light as a ring does, but are not part of its layer."""
    if rng.random() < VEIL_PROBABILITY:
        render_veil = choose_weighted(rng, NIGHT_VEILS if night else DAY_VEILS)
        veil = render_veil(rng, canvas) * draw_log_uniform(rng, *VEIL_LIGHT_RANGE)
        mean_light = float(light[::8, ::8].mean()) + 0.01
        light += veil
        light *= (mean_light / (mean_light + float(veil[::8, ::8].mean()))) ** rng.uniform(0, 0.6)  # auto exposure
    if rng.random() < (0.13 if night else 0.025):
        if night and rng.random() < 0.5:  # the beam's backscatter outshines the scene
            light *= draw_log_uniform(rng, 0.02, 0.5)
            light += scatter.render_glow(rng, canvas) * draw_log_uniform(rng, 0.02, 0.25)
        precipitation.add_streaks(rng, canvas, light)
    if rng.random() < (0.08 if night else 0.025):
        precipitation.add_flakes(rng, canvas, light)


def _apply_lighting(rng: Generator, image: np.ndarray, canvas: Canvas, night: bool) -> np.ndarray:
    exposure = (
        draw_log_uniform(rng, 0.08, 1) if rng.random() < (0.5 if night else 0.15) else draw_log_uniform(rng, 0.65, 1.35)
    )
    levels = LIGHT_OF_BYTE[:, None] ** draw_log_uniform(rng, 0.85, 1.3)
    levels = levels * exposure * draw_tint(rng, rng.random() ** 2 * 0.5)
    if rng.random() < 0.12:  # mist, or a camera that lifts its blacks
        levels += draw_log_uniform(rng, 0.002, 0.06) * exposure
    light = cv2.LUT(image, levels[:, None].astype(np.float32))
    if rng.random() < (0.65 if night else 0.2):  # a pool of light, or a lit wall: it scales, where fog adds
        lighting = np.exp(draw_smooth_noise(rng, int(rng.integers(2, 6)), 32, 32) * rng.uniform(0.2, 0.9))
        light *= canvas.resize_field(np.repeat(lighting[..., None], 3, axis=2))
    for _ in range(rng.choice((0, 1, 2, 5), p=(0.55, 0.27, 0.12, 0.06))):
        lookalikes.add_lamp(rng, canvas, light)
    _add_scattered_light(rng, canvas, light, night)
    return light


def _render_fisheye_view(rng: Generator, backgrounds: Backgrounds, lens: Fisheye, night: bool) -> np.ndarray:
    canvas = lens.canvas
    looks_up = rng.random() < 0.75
    image = (
        weather.render_sky(rng, canvas, night or rng.random() < 0.4)
        if looks_up
        else _render_surfaces(rng, backgrounds, canvas)
    )
    light = _apply_lighting(rng, lens.distort_image(rng, image), canvas, night)
    if looks_up:
        lens.add_horizon_glow(rng, light)
    lens.apply_mask(rng, light)
    return light


def render_scene(
    rng: Generator, backgrounds: Backgrounds, canvas: Canvas, night: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The scene as it reaches the lens, with no noise yet, and from 0 to 255 where the lens gives an image."""
    lens = (
        Fisheye.create_random(rng, canvas)
        if rng.random() < FISHEYE_PROBABILITY * (2 if canvas.aspect < 1.5 else 0.6)
        else None
    )
    if lens:
        light = _render_fisheye_view(rng, backgrounds, lens, night)
        coverage = cv2.convertScaleAbs(lens.coverage, alpha=255)
    else:
        light = _apply_lighting(rng, _render_view(rng, backgrounds, canvas, night), canvas, night)
        if rng.random() < (0.28 if night else 0.16):
            outdoors.apply_vignette(rng, canvas, light)
        coverage = np.full(light.shape[:2], 255, np.uint8)
    image = CURVE.to_bytes(light)
    if rng.random() < 0.25:
        lookalikes.add_caption(rng, image)
    return convert_to_grey(image) if night else image, coverage
