"""Scenes and reflections, rendered separately and recombined on the training device."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from undome.filter.layer import encode_layer
from undome.filter.tone import CURVE
from undome_models.data import camera
from undome_models.data.backgrounds import Backgrounds
from undome_models.data.feed import Kind, convert_to_planar
from undome_models.data.pool import Batch, PoolSettings, Render, SamplePool
from undome_models.data.scenes import convert_to_grey, render_scene
from undome_models.render.reflection import draw_reflection
from undome_models.render.shapes import Canvas, choose_weighted

DAY_KINDS = {"barrel": 0.21, "machined": 0.07, "worn": 0.25, "rims": 0.17, "halo": 0.09, "arcs": 0.15, "ghosts": 0.06}
NIGHT_KINDS = {"barrel": 0.11, "worn": 0.07, "rims": 0.09, "halo": 0.3, "annulus": 0.38, "arcs": 0.05}
NIGHT_GROUP = 3
SCENE_PARTS = ("scene", "lens")
ASPECTS = {16 / 9: 0.55, 4 / 3: 0.22, 3 / 2: 0.09, 1.0: 0.09, 2.2: 0.02, 9 / 16: 0.03}
CLEAN_FRACTION = 0.25
TRAINING_LOG_ODDS = round(math.log((1 - CLEAN_FRACTION) / CLEAN_FRACTION), 2)


def choose_kind(rng: Generator, night: bool) -> str:
    return choose_weighted(rng, NIGHT_KINDS if night else DAY_KINDS)


@dataclass(frozen=True)
class Renderer:
    backgrounds: Backgrounds
    size: tuple[int, int]
    aspect: float | None = None  # None for a random aspect

    def __call__(self, rng: Generator, group: int) -> dict[str, Any]:
        return self.render_item(rng, choose_kind(rng, group == NIGHT_GROUP), group == NIGHT_GROUP)

    def render_item(self, rng: Generator, kind: str, night: bool) -> dict[str, Any]:
        canvas = Canvas(*self.size, self.aspect or choose_weighted(rng, ASPECTS))
        reflection = draw_reflection(rng, canvas.aspect, kind)
        if kind != "fog":  # haze in the target layer would teach the model to absorb veils
            reflection = replace(reflection, haze=None)
        codes = encode_layer(reflection.render(canvas))
        rings = reflection.rings
        geometry = (rings.x - canvas.aspect / 2, rings.y - 0.5, *rings.oval) if rings else (0,) * 4
        return {
            **self.render_scene_parts(rng, canvas, night),
            "codes": convert_to_planar(convert_to_grey(codes) if night else codes),
            "aspect": np.float32(canvas.aspect),
            "geometry": np.array(geometry, np.float32),
            "has_rings": rings is not None,
            "is_user_data": False,
        }

    def render_scene_parts(self, rng: Generator, canvas: Canvas, night: bool) -> dict[str, np.ndarray]:
        image, lens = render_scene(rng, self.backgrounds, canvas, night)
        return {"scene": convert_to_planar(image), "lens": lens[None]}


def _flip_planes(planes: Tensor, flip_x: Tensor, flip_y: Tensor) -> Tensor:
    planes = torch.where(flip_x, planes.flip(3), planes)
    return torch.where(flip_y, planes.flip(2), planes)


def compose_batch(parts: Batch, clean_fraction: float = CLEAN_FRACTION) -> Batch:
    """A user's own reflection keeps its position, and its strength relative to the scene."""
    codes = parts["codes"]
    is_rendered = ~parts["is_user_data"][:, None, None, None]
    scene_flips = camera.draw_bernoulli(codes, 0.5) & is_rendered, camera.draw_bernoulli(codes, 0.1) & is_rendered
    scene, lens = (_flip_planes(parts[name], *scene_flips) / 255 for name in SCENE_PARTS)
    scene = CURVE.decode(scene)
    flip_x = camera.draw_bernoulli(codes, 0.5) & is_rendered
    flip_y = camera.draw_bernoulli(codes, 0.5) & is_rendered
    is_fisheye = lens[:, :, :1, :1] < 0.5  # fisheyes resemble halos, so they get more clean examples
    present = ~(
        camera.draw_bernoulli(codes, clean_fraction) | (is_fisheye & camera.draw_bernoulli(codes, clean_fraction * 1.5))
    )
    # A reflection too faint to see on a bright scene would teach the model to guess.
    exposure = ((scene[:, :, ::16, ::16].mean(dim=(1, 2, 3), keepdim=True) / 0.15) ** 0.35).clip(0.45, 1.4)
    gain = torch.where(is_rendered, exposure, 1) * camera.draw_log_uniform(codes, 0.7, 1.3) * present
    layer = (_flip_planes(codes, flip_x, flip_y) / 255) ** 2 * (lens * gain)
    exposure_gain = camera.draw_exposure_gain(scene, layer)
    layer = layer * exposure_gain
    sensed = camera.apply_tone_curve(scene * exposure_gain, layer)
    reflected, clean = camera.simulate_streams(sensed)
    x, y = (1 - 2 * mirror.flatten().float() for mirror in (flip_x, flip_y))
    return {
        "reflected": reflected,
        "clean": clean,
        "sensed_reflected": sensed[0],
        "sensed_clean": sensed[1],
        "layer": layer,
        "attenuation": torch.ones_like(x),
        "present": present.flatten().float(),
        "aspect": parts["aspect"],
        "has_rings": (parts["has_rings"] & present.flatten()).float(),
        "geometry": parts["geometry"] * torch.stack([x, y, torch.ones_like(x), x * y], dim=1),
    }


class RenderedFeed:
    """A `Feed`."""

    kind = Kind.SYNTHETIC

    def __init__(self, render: Render, batch_size: int, pool_settings: PoolSettings, compile: bool = False) -> None:
        self.pool = SamplePool(render, batch_size, pool_settings)
        self._compose = torch.compile(compose_batch, dynamic=False) if compile else compose_batch

    def draw_batch(self) -> Batch:
        return self._compose(self.pool.sample_batch(independent_keys=SCENE_PARTS))
