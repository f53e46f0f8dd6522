"""A seeded renderer of whole dome reflections, in linear light."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from undome_models.render import flare, profiles
from undome_models.render.profiles import Profiles
from undome_models.render.rings import ANGLES, Rings
from undome_models.render.shapes import Canvas, Spot, draw_log_uniform, draw_smooth_noise, draw_tint

HAZE_CELLS = 64


@dataclass(frozen=True)
class Family:
    """One kind of reflection. Apart from `brightness`, each number is a probability."""

    profiles: Profiles | None
    brightness: tuple[float, float]
    wear: float
    ghosts: float
    haze: float
    grey: float


FAMILIES = {
    "barrel": Family(profiles.draw_band_profiles, (0.07, 0.55), wear=0.25, ghosts=0.4, haze=0.3, grey=0.08),
    "machined": Family(profiles.draw_terrace_profiles, (0.08, 0.55), wear=0.6, ghosts=0.55, haze=0.3, grey=0.08),
    "worn": Family(profiles.draw_band_profiles, (0.08, 0.55), wear=0.9, ghosts=0.85, haze=0.2, grey=0.05),
    "rims": Family(profiles.draw_rim_profiles, (0.11, 0.7), wear=0.4, ghosts=0.35, haze=0.25, grey=0.08),
    "halo": Family(profiles.draw_halo_profiles, (0.04, 0.4), wear=0.2, ghosts=0.15, haze=0.35, grey=0.7),
    "annulus": Family(profiles.draw_annulus_profiles, (0.03, 0.28), wear=0.1, ghosts=0.05, haze=0, grey=0.9),
    # Never trained on: it has no shape, so it is a veil.
    "fog": Family(None, (0.03, 0.35), wear=0, ghosts=0, haze=1, grey=1),
    "arcs": Family(None, (0.06, 0.35), wear=0, ghosts=0, haze=0.4, grey=0.45),
    "ghosts": Family(None, (0.1, 0.55), wear=0, ghosts=1, haze=0, grey=0),
    # Never trained on: it measures generalisation to an unseen kind.
    "stepped": Family(profiles.draw_sawtooth_profiles, (0.06, 0.4), wear=0.5, ghosts=0.3, haze=0.3, grey=0.1),
}


@dataclass(frozen=True)
class Reflection:
    rings: Rings | None
    brightness: float
    haze: np.ndarray | None
    spots: list[Spot]
    second_rings: Rings | None = None  # their centre is not the training target

    def render(self, canvas: Canvas) -> np.ndarray:
        light = canvas.create_light() if self.haze is None else canvas.resize_field(self.haze)
        for rings in filter(None, (self.rings, self.second_rings)):
            rings.draw(canvas, light, self.brightness)
        for spot in self.spots:
            spot.draw(canvas, light)
        return light


def draw_reflection(rng: Generator, aspect: float, kind: str) -> Reflection:
    family = FAMILIES[kind]
    brightness = draw_log_uniform(rng, *family.brightness)
    saturation = 0.0 if rng.random() < family.grey else rng.uniform(0.1, 1.4)
    if kind == "arcs":  # with no centre in view, the network has no geometry target
        arcs = flare.draw_far_arcs(rng, aspect, saturation * 0.6)
        haze = _draw_haze(rng, aspect, arcs, saturation) * brightness if rng.random() < family.haze else None
        return Reflection(None, brightness, haze, [], arcs)
    if kind == "ghosts":
        return Reflection(None, brightness, None, flare.draw_ghost_chain(rng, aspect, brightness))
    if family.profiles is None:
        fog = _draw_wall_bounce(rng, aspect) * brightness
        return Reflection(None, brightness, fog, _draw_dust(rng, aspect, brightness, int(rng.integers(4, 30))))
    rings = Rings.create_random(rng, aspect, family.profiles, saturation, family.wear)
    if kind == "annulus":
        rings = _spread_over_frame(rng, rings)
    haze = _draw_haze(rng, aspect, rings, saturation) * brightness if rng.random() < family.haze else None
    spots = _draw_ghosts(rng, rings, brightness, saturation) if rng.random() < family.ghosts else []
    if rng.random() < family.wear * 0.7:
        spots += _draw_sparkles(rng, rings, brightness, saturation)
    if rng.random() < 0.15:
        spots += _draw_dust(rng, aspect, brightness, int(rng.integers(1, 16)))
    if rng.random() < family.wear * 0.25:
        spots.append(_draw_crescent(rng, rings, brightness, saturation))
    second_rings = (
        _draw_second_rings(rng, aspect, rings, family, saturation) if rng.random() < 0.08 + family.wear * 0.15 else None
    )
    return Reflection(rings, brightness, haze, spots, second_rings)


def _spread_over_frame(rng: Generator, rings: Rings) -> Rings:
    """Infrared lamps surround the lens, so their reflection is large and nearly even along the angle."""
    even_texture = rings.texture.mean(axis=1, keepdims=True)
    texture = rings.texture + (even_texture / even_texture.max() - rings.texture) * rng.uniform(0.2, 0.9)
    return replace(rings, y=rng.normal(0.5, 0.13), radius=rng.uniform(0.4, 1.05), texture=texture)


def _draw_second_rings(rng: Generator, aspect: float, rings: Rings, family: Family, saturation: float) -> Rings:
    assert family.profiles is not None
    base_rings = Rings.create_random(rng, aspect, family.profiles, saturation, family.wear)
    x, y = rings.get_point(rng.uniform(0.01, 0.22), rng.uniform(0, 2 * np.pi))
    radius = rings.radius * rng.uniform(0.45, 1.1)
    return replace(base_rings, x=x, y=y, radius=radius, texture=base_rings.texture * rng.uniform(0.2, 0.7))


def _draw_crescent(rng: Generator, rings: Rings, brightness: float, saturation: float) -> Spot:
    return Spot(
        *rings.get_point(rng.uniform(0, 0.3), rng.uniform(0, 2 * np.pi)),
        radius=rings.radius * rng.uniform(0.3, 1),
        colour=draw_tint(rng, saturation) * brightness * rng.uniform(0.3, 1),
        softness=draw_log_uniform(rng, 0.02, 0.25),
        axis_ratio=rng.uniform(0.85, 1),
        angle=rings.peak_angle + rng.normal(0, 1),
        crescent_width=rng.uniform(0.08, 0.4),
    )


def _compute_glow(aspect: float, x: float, y: float, width: float, height: float) -> np.ndarray:
    _, dx, dy = Canvas(HAZE_CELLS, HAZE_CELLS, aspect).get_region(x, y, np.inf)
    return np.exp(-((dx / width) ** 2) - (dy / height) ** 2)


def _draw_gain_field(rng: Generator) -> np.ndarray:
    return np.exp(draw_smooth_noise(rng, int(rng.integers(3, 8)), HAZE_CELLS, HAZE_CELLS) * rng.uniform(0, 0.35))


def _draw_haze(rng: Generator, aspect: float, rings: Rings, saturation: float) -> np.ndarray:
    x, y = rings.get_point(rng.random() ** 2, rings.peak_angle + rng.normal(0, 1))
    size = rings.radius * draw_log_uniform(rng, 0.6, 2.2)
    haze = _compute_glow(aspect, x, y, size * rng.uniform(0.8, 1.3), size) * draw_log_uniform(rng, 0.015, 0.2)
    if rng.random() < 0.1:
        haze += draw_log_uniform(rng, 0.01, 0.07)
    colour = rings.texture[::8, ::8].sum(axis=(0, 1))
    colour = colour / colour.mean() if rng.random() < 0.7 else draw_tint(rng, saturation * 0.6)
    return (haze * _draw_gain_field(rng))[..., None] * colour


def _draw_wall_bounce(rng: Generator, aspect: float) -> np.ndarray:
    """The camera's infrared lamps, reflected into the dome from one side, over a veil."""
    side = rng.uniform(0, 2 * np.pi)
    x, y = aspect * (0.5 + 0.55 * np.cos(side)), 0.5 + 0.55 * np.sin(side)
    fog = _compute_glow(aspect, x, y, rng.uniform(0.3, 1), rng.uniform(0.3, 1)) + rng.uniform(0, 0.5) ** 2
    return np.repeat((fog * _draw_gain_field(rng))[..., None], 3, axis=2)


def _draw_ghosts(rng: Generator, rings: Rings, brightness: float, saturation: float) -> list[Spot]:
    ghosts = []
    for _ in range(rng.integers(1, 4)):
        is_blob = rng.random() < 0.2
        angle = rings.peak_angle + rng.normal(0, 1.4)
        level = (
            brightness * draw_log_uniform(rng, 0.3, 1.5)
            if is_blob
            else min(brightness * draw_log_uniform(rng, 0.5, 4), 0.65)
        )
        ghosts.append(
            Spot(
                *rings.get_point(rng.uniform(0.1 if rng.random() < 0.4 else 0.6, 1.15), angle),
                radius=draw_log_uniform(rng, 0.06, 0.2) if is_blob else draw_log_uniform(rng, 0.018, 0.1),
                colour=draw_tint(rng, saturation * rng.uniform(0.2, 1)) * level,
                softness=rng.uniform(0.6, 1) if is_blob else draw_log_uniform(rng, 0.06, 0.7),
                axis_ratio=1 - 0.55 * rng.random() ** 1.5,
                angle=rng.uniform(0, np.pi),
                hollow=rng.uniform(-0.3, 0.6) if rng.random() < 0.3 else 0,
            )
        )
    return ghosts


def _draw_sparkles(rng: Generator, rings: Rings, brightness: float, saturation: float) -> list[Spot]:
    """Glints and scratches, where the rings are bright."""
    ring_brightness = rings.texture[::8, :, 1]
    weights = ring_brightness.ravel().astype(float)
    sparkles = []
    for index in rng.choice(ring_brightness.size, rng.integers(1, 12), p=weights / weights.sum()):
        row, column = divmod(index, ring_brightness.shape[1])
        is_scratch = rng.random() < 0.2
        sparkles.append(
            Spot(
                *rings.get_point(float(profiles.RADII[row * 8]), float(ANGLES[column])),
                radius=draw_log_uniform(rng, 0.015, 0.07) if is_scratch else draw_log_uniform(rng, 0.003, 0.018),
                colour=draw_tint(rng, saturation * 0.4) * min(brightness * draw_log_uniform(rng, 0.5, 5), 0.7),
                softness=rng.uniform(0.2, 0.9),
                axis_ratio=rng.uniform(0.02, 0.08) if is_scratch else rng.uniform(0.5, 1),
                angle=rng.uniform(0, np.pi),
            )
        )
    return sparkles


def _draw_dust(rng: Generator, aspect: float, brightness: float, count: int) -> list[Spot]:
    """Specks on the cover. All are equally far out of focus, so they have nearly one size."""
    radius = draw_log_uniform(rng, 0.005, 0.035)
    softness = rng.uniform(0.15, 0.8)
    return [
        Spot(
            x=rng.uniform(0, aspect),
            y=rng.uniform(0, 1),
            radius=radius * rng.uniform(0.7, 1.3),
            colour=np.full(3, brightness * draw_log_uniform(rng, 0.1, 0.9)),
            softness=softness,
        )
        for _ in range(count)
    ]
