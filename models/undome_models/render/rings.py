"""Nested rings: the lens barrel as the dome mirrors it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.render.profiles import MAX_RADIUS, RADII, Profiles
from undome_models.render.shapes import Canvas, draw_log_uniform, draw_smooth_noise, draw_tint

# Rings are drawn in polar coordinates, as radius against angle.
ANGLES = np.linspace(0, 2 * np.pi, 129, dtype=np.float32)
BLOTCH_CELLS = 224


def _draw_harmonics(rng: Generator, max_order: int) -> np.ndarray:
    """A smooth random function of the angle, of about unit deviation."""
    orders = np.arange(1, max_order + 1)[:, None]
    waves = rng.normal(0, 1, orders.shape) / orders**0.7 * np.cos(orders * ANGLES + rng.uniform(0, 7, orders.shape))
    return waves.sum(axis=0)


def _draw_arc_mask(rng: Generator, peak_angle: float, half_length: float) -> np.ndarray:
    distance = np.abs((ANGLES - peak_angle + np.pi) % (2 * np.pi) - np.pi)
    return 0.5 + 0.5 * np.tanh((half_length - distance) / draw_log_uniform(rng, 0.06, 0.9))


def _draw_polar_texture(
    rng: Generator, profiles: list[np.ndarray], peak_angle: float, is_partial: bool, saturation: float
) -> np.ndarray:
    half_length = rng.uniform(0.6, 2.6)
    common_brightness = np.exp(
        _draw_harmonics(rng, 3) * rng.uniform(0.05, 0.5) + np.cos(ANGLES - peak_angle) * rng.uniform(0, 0.9)
    )
    if rng.random() < 0.2:  # streaks across the bands
        common_brightness *= np.exp(_draw_harmonics(rng, 40) * rng.uniform(0.05, 0.2))
    colour = draw_tint(rng, saturation)
    band_variation = rng.uniform(0, 1) ** 2
    colour_drift = (
        np.stack([_draw_harmonics(rng, 5) for _ in range(3)], axis=1) * rng.uniform(0, 0.25) * min(saturation, 1)
    )
    angular_profiles = []
    for _ in profiles:
        brightness = common_brightness * np.exp(_draw_harmonics(rng, 6) * 0.5 * band_variation)
        if is_partial:
            brightness *= _draw_arc_mask(
                rng, peak_angle + rng.normal(0, 0.9) * band_variation, half_length * rng.uniform(0.85, 1.15)
            )
        band_colour = colour + (draw_tint(rng, saturation) - colour) * band_variation
        angular_profiles.append((brightness[:, None] * band_colour * np.exp(colour_drift)).ravel())
    faded = np.stack(profiles, axis=1) * np.clip((MAX_RADIUS - RADII) * 6, 0, 1)[:, None]
    texture = (faded.astype(np.float32) @ np.stack(angular_profiles).astype(np.float32)).reshape(
        len(RADII), len(ANGLES), 3
    )
    return texture * (3 / float(texture[::2, ::4].sum(axis=2).max()))


def _draw_blotches(rng: Generator) -> np.ndarray:
    """Dirt and wear over the whole frame, and at times the straight edge of a shadow."""
    side = BLOTCH_CELLS
    field = draw_smooth_noise(rng, int(draw_log_uniform(rng, 5, 40)), side, side) + draw_smooth_noise(
        rng, 6, side, side
    )
    field *= rng.uniform(0.06, 0.35)
    if rng.random() < 0.45:
        field += draw_smooth_noise(rng, int(draw_log_uniform(rng, 50, side)), side, side) * rng.uniform(0.03, 0.25)
    if rng.random() < 0.15:
        _, dx, dy = Canvas(side, side, 1).get_region(rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7), np.inf)
        angle = rng.uniform(0, 2 * np.pi)
        shadow = np.tanh((dx * math.cos(angle) + dy * math.sin(angle)) / draw_log_uniform(rng, 0.004, 0.06)) + 1
        field -= shadow * rng.uniform(0.3, 2)
    return np.exp(field)


@dataclass(frozen=True)
class Rings:
    x: float
    y: float
    radius: float
    oval: tuple[float, float]  # stretch along the axes, and along the diagonals
    drift: tuple[float, float]  # how far the inner rings sit from the outer ones' centre, in radii
    peak_angle: float  # the angle of the brightest side
    texture: np.ndarray  # radius by angle by colour
    blotches: np.ndarray | None
    warp: np.ndarray | None  # over the frame: the rings' deviation from true ellipses, in radii

    @classmethod
    def create_random(cls, rng: Generator, aspect: float, profiles: Profiles, saturation: float, wear: float) -> Rings:
        """`wear`, from 0 to 1, is the probability that the rings are partial, and that they are blotchy."""
        radius = 0.1 + 0.53 * rng.beta(2.2, 1.5)
        peak_angle = rng.uniform(0, 2 * np.pi)
        warp = draw_smooth_noise(rng, int(rng.integers(3, 9)), 64, 64) * rng.uniform(0.003, 0.025)
        oval = rng.normal(0, 0.035, 2)
        drift = rng.normal(0, 0.055, 2) * rng.random()
        return cls(
            x=aspect * (0.5 + float(np.clip(rng.normal(0, rng.choice((0.06, 0.16))), -0.45, 0.45))),
            y=rng.uniform(0.05, 0.95) if rng.random() < 0.5 else rng.uniform(0.25, 0.75),
            radius=radius,
            oval=(float(oval[0]), float(oval[1]) * 0.7),
            drift=(float(drift[0]), float(drift[1])),
            peak_angle=peak_angle,
            texture=_draw_polar_texture(rng, profiles(rng, radius), peak_angle, rng.random() < wear, saturation),
            blotches=_draw_blotches(rng) if rng.random() < wear else None,
            warp=warp if rng.random() < wear * 0.6 else None,
        )

    def get_point(self, distance: float, angle: float) -> tuple[float, float]:
        return self.x + self.radius * distance * math.cos(angle), self.y + self.radius * distance * math.sin(angle)

    def draw(self, canvas: Canvas, light: np.ndarray, brightness: float) -> None:
        lit_indices = np.flatnonzero(self.texture[:, ::8, 1].max(axis=1) > 2e-3)
        region, dx, dy = canvas.get_region(self.x, self.y, self.radius * float(RADII[lit_indices[-1]]) * 1.15)
        if not light[region].size:
            return
        axial, diagonal = self.oval
        step = self.radius * float(RADII[1])
        u = dx * ((1 + axial) / step) + dy * (diagonal / step)
        v = dx * (diagonal / step) + dy * ((1 - axial) / step)
        inwards = np.maximum(self.radius / step - cv2.magnitude(u, v), 0)
        distance, angle = cv2.cartToPolar(u - inwards * self.drift[0], v - inwards * self.drift[1])
        if self.warp is not None:
            distance *= 1 + canvas.resize_field(self.warp)[region]
        # Low-pass filter to the pixel pitch, or thin rings would alias.
        texture = np.maximum(cv2.blur(self.texture, (1, int(canvas.pixel_size / step) | 1)), 0) * brightness
        rings: np.ndarray = cv2.remap(texture, angle / ANGLES[1], distance, cv2.INTER_LINEAR)
        if self.blotches is not None:
            rings *= cv2.cvtColor(canvas.resize_field(self.blotches)[region], cv2.COLOR_GRAY2RGB)
        light[region] += rings
