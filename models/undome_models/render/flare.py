"""Reflections that are not a whole ring in the image: arcs around a centre beyond its edge, and isolated ghosts."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from undome_models.render import profiles
from undome_models.render.rings import Rings
from undome_models.render.shapes import Spot, choose_weighted, draw_log_uniform, draw_tint


def draw_light_position(rng: Generator, aspect: float) -> np.ndarray:
    """The position of the sun or a lamp, mostly beyond an edge of the image."""
    angle = rng.uniform(0, 2 * np.pi)
    return (0.5 + rng.uniform(0.3, 0.8) * np.array((np.cos(angle), np.sin(angle)))) * (aspect, 1)


def draw_far_arcs(rng: Generator, aspect: float, saturation: float) -> Rings:
    """The rings of a zoomed or tilted lens. Their brightest side crosses the image."""
    draw_profiles = choose_weighted(
        rng, {profiles.draw_thread_profiles: 0.6, profiles.draw_rim_profiles: 0.25, profiles.draw_band_profiles: 0.15}
    )
    radius = draw_log_uniform(rng, 0.55, 2)
    rings = Rings.create_random(rng, aspect, lambda rng, _: draw_profiles(rng, radius), saturation, wear=0.6)
    x = aspect * rng.uniform(0.2, 0.8) - 0.8 * radius * np.cos(rings.peak_angle)
    y = rng.uniform(0.15, 0.85) - 0.8 * radius * np.sin(rings.peak_angle)
    return replace(rings, x=float(x), y=float(y), radius=radius, warp=None)


def draw_ghost_chain(rng: Generator, aspect: float, brightness: float) -> list[Spot]:
    """Tinted discs and crescents, near the line from the light through the middle of the image."""
    centre = np.array((aspect / 2, 0.5))
    source = draw_light_position(rng, aspect)
    scatter = rng.choice((0.02, 0.15))
    ghosts = []
    for _ in range(rng.integers(3, 9)):
        x, y = centre + (source - centre) * rng.uniform(-0.9, 0.7) + rng.normal(0, scatter, 2)
        is_crescent = rng.random() < 0.35
        radius = draw_log_uniform(rng, 0.05, 0.25) if is_crescent else draw_log_uniform(rng, 0.015, 0.11)
        ghost = Spot(
            x,
            y,
            radius,
            colour=draw_tint(rng, rng.uniform(0.6, 2)) * brightness * rng.uniform(0.35, 1),
            softness=draw_log_uniform(rng, 0.04, 0.5),
            axis_ratio=rng.uniform(0.35, 1),
            angle=rng.uniform(0, 2 * np.pi),
            hollow=rng.uniform(0, 0.7) * (rng.random() < 0.3),
            crescent_width=rng.uniform(0.12, 0.5) * is_crescent,
        )
        ghosts.append(ghost)
        if rng.random() < 0.35:  # the cover bends each colour differently, which leaves a fringe
            dx, dy = rng.normal(0, 0.006, 2)
            ghosts.append(replace(ghost, x=x + dx, y=y + dy, colour=ghost.colour[::-1] * 0.6))
    return ghosts
