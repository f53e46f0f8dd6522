"""The radial brightness profile of each kind of ring."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from undome_models.render.shapes import draw_log_uniform

MAX_RADIUS = 1.5  # in outer radii
RADII = np.linspace(0, MAX_RADIUS, 1024, dtype=np.float32)

Profiles = Callable[[Generator, float], list[np.ndarray]]
"""Draws each band's brightness along `RADII`, for rings of a given outer radius."""


def _compute_band(centre: float, width: float, inner_edge: float, outer_edge: float) -> np.ndarray:
    rise = np.tanh((RADII - (centre - width / 2)) / inner_edge)
    fall = np.tanh(((centre + width / 2) - RADII) / outer_edge)
    profile = (1 + rise) * (1 + fall)
    return profile / profile.max()


def _draw_grooves(rng: Generator, radius: float) -> np.ndarray:
    pitch = draw_log_uniform(rng, 0.006, 0.028) / radius
    wave = np.cos(RADII * (2 * np.pi / pitch) + rng.uniform(0, 7))
    if rng.random() < 0.4:
        wave = np.tanh((wave - rng.uniform(-0.5, 0.7)) * 3)
    return 1 + rng.uniform(0.15, 1) * wave


def _draw_roughness(rng: Generator) -> np.ndarray:
    """Uneven tool marks."""
    knot_count = int(draw_log_uniform(rng, 20, 300))
    return np.exp(
        np.interp(RADII, np.linspace(0, MAX_RADIUS, knot_count), rng.normal(0, rng.uniform(0.08, 0.5), knot_count))
    )


def draw_rim_profiles(rng: Generator, radius: float) -> list[np.ndarray]:
    """Thin rings, scattered or in an even group."""
    count = rng.integers(1, 8)
    if rng.random() < 0.4:
        centres = 1 - np.arange(count) * min(draw_log_uniform(rng, 0.008, 0.05) / radius, 0.75 / count)
    else:
        centres = np.append(1, rng.uniform(rng.uniform(0.3, 0.8), 1, count - 1))
    base_width = draw_log_uniform(rng, 0.0025, 0.02) / radius
    profiles = []
    for centre in centres:
        width = base_width * draw_log_uniform(rng, 0.5, 2)
        edge = width * rng.uniform(0.2, 0.8)
        profiles.append(_compute_band(centre, width, edge, edge) * rng.uniform(0.3, 1))
    return profiles


def draw_thread_profiles(rng: Generator, radius: float) -> list[np.ndarray]:
    """Many thin rings at nearly even steps, as a lens's thread gives."""
    pitch = draw_log_uniform(rng, 0.02, 0.08) / radius
    width = min(draw_log_uniform(rng, 0.004, 0.018) / radius, pitch / 2.5)
    centres = 1 - np.cumsum(pitch * rng.uniform(0.7, 1.3, min(int(rng.integers(4, 15)), int(0.55 / pitch))))
    return [_compute_band(centre, width, width * 0.6, width * 0.6) * rng.uniform(0.35, 1) for centre in centres]


def draw_band_profiles(rng: Generator, radius: float) -> list[np.ndarray]:
    """Broad flat bands with dark gaps, some grooved, some rimmed."""
    base_edge = draw_log_uniform(rng, 0.002, 0.02) / radius
    profiles = []
    outer = 1.0
    for _ in range(rng.integers(1, 6)):
        width = min(draw_log_uniform(rng, 0.04, 0.32), outer - 0.1)
        edges = base_edge * np.exp(rng.normal(0, 0.35, 2))
        profile = _compute_band(outer - width / 2, width, *edges.tolist()) * rng.uniform(0.25, 1)
        if rng.random() < 0.35:
            profile *= np.clip(1 + (RADII - outer + width / 2) / width * rng.uniform(-1.5, 1.5), 0.1, 2)
        if rng.random() < 0.3:
            profile *= _draw_grooves(rng, radius)
        if rng.random() < 0.2:
            profile *= _draw_roughness(rng)
        profiles.append(profile)
        outer -= width * rng.uniform(0.6, 1.1) + draw_log_uniform(rng, 0.01, 0.2)
        if outer < 0.22:
            break
    if rng.random() < 0.2:  # the front of the lens itself
        profiles.append(
            _compute_band(0, 2 * rng.uniform(0.15, 1), 0.1, base_edge * 2) * draw_log_uniform(rng, 0.04, 0.6)
        )
    return profiles + (draw_rim_profiles(rng, radius)[:3] if rng.random() < 0.4 else [])


def draw_terrace_profiles(rng: Generator, radius: float) -> list[np.ndarray]:
    """Many bands side by side, each with its own brightness and finish."""
    borders = np.append(np.sort(rng.uniform(rng.uniform(0.1, 0.7), 1, rng.integers(3, 12))), 1)
    edge = draw_log_uniform(rng, 0.002, 0.03) / radius
    profiles = []
    for inner, outer in pairwise(borders):
        finish = (_draw_grooves(rng, radius), _draw_roughness(rng), 1, 1)[rng.integers(4)]
        profiles.append(
            _compute_band((inner + outer) / 2, outer - inner, edge, edge) * finish * draw_log_uniform(rng, 0.07, 1)
        )
    return profiles


def draw_halo_profiles(rng: Generator, radius: float) -> list[np.ndarray]:
    """One or two very soft rings, often with light inside them."""
    width = draw_log_uniform(rng, 0.06, 0.55)
    profiles = [_compute_band(1 - width / 2, width, width * rng.uniform(0.2, 1), width * rng.uniform(0.15, 0.7))]
    if rng.random() < 0.35:
        profiles = [np.exp(-(np.abs((RADII - 1 + width / 2) / (width * 0.7)) ** rng.uniform(1.3, 3)))]
    if rng.random() < 0.35:
        profiles.append(_compute_band(rng.uniform(0.35, 0.8), width, width * 0.6, width * 0.6) * rng.uniform(0.2, 1))
    if rng.random() < 0.4:
        profiles.append(_compute_band(0, rng.uniform(0.8, 1.9), 0.1, rng.uniform(0.05, 0.4)) * rng.uniform(0.05, 0.6))
    return profiles


def draw_annulus_profiles(rng: Generator, radius: float) -> list[np.ndarray]:
    """One wide, flat band around a dark center, often with a fainter ring inside it."""
    inner = rng.uniform(0.3, 0.75)
    inner_edge = draw_log_uniform(rng, 0.015, 0.14)
    profiles = [_compute_band((1 + inner) / 2, 1 - inner, inner_edge, draw_log_uniform(rng, 0.02, 0.2))]
    if rng.random() < 0.5:
        width = draw_log_uniform(rng, 0.03, 0.2)
        profiles.append(_compute_band(inner * rng.uniform(0.6, 1), width, width / 2, width / 2) * rng.uniform(0.1, 0.5))
    return profiles


def draw_sawtooth_profiles(rng: Generator, radius: float) -> list[np.ndarray]:
    """Ramps that each end in a step, as a stepped lens hood gives."""
    ramps = (RADII / rng.uniform(0.1, 0.25)) % 1
    inner = rng.uniform(0.3, 0.6)
    return [ramps**2 * _compute_band((1 + inner) / 2, 1 - inner, 0.003 / radius, 0.003 / radius)]
