"""Three ways to make a pair: undome's renderer, the dome thesis's plates, and the screen blend."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageOps
from torch.utils.data import default_collate

from undome.errors import UndomeError
from undome.filter.tone import CURVE
from undome.media import images
from undome_models.data import photos, rendered
from undome_models.data.backgrounds import Backgrounds
from undome_models.data.pool import GROUP_COUNT
from undome_models.render.shapes import choose_uniformly

GAMMA = 2.2
LINEAR = np.linspace(0, 1, 256, dtype=np.float32) ** GAMMA
PLATE_SIZE = (1920, 1080)  # that the trims and the blur are stated for
TRIMS = {False: ((80, 280), (4, 200)), True: ((160, 360), (80, 120))}  # horizontal, vertical; by `watermarked`
MIN_LAYER = 0.15
MIN_BLEND = 0.1
MAX_TRIES = 50
SOURCE_CACHE_SIZE = 64  # of each kind, at 6 MB each
SCREEN_ENERGY = (0.09, 0.18)


class SyntheticPair(NamedTuple):
    """Images as floats from 0 to 1."""

    reflected: np.ndarray
    clean: np.ndarray
    reflection: np.ndarray
    kind: str
    sources: tuple[Path, ...] = ()
    attenuation: float = 1.0


def _crop_to_fit(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(ImageOps.fit(Image.fromarray(image), size))


@dataclass(frozen=True)
class RenderedRecipe:
    backgrounds: Backgrounds
    size: tuple[int, int]
    kind: str | None = None

    def __call__(self, rng: Generator) -> SyntheticPair:
        night = self.kind == "fog" or rng.integers(GROUP_COUNT) == rendered.NIGHT_GROUP
        kind = self.kind or rendered.choose_kind(rng, night)
        item = rendered.Renderer(self.backgrounds, self.size, self.size[0] / self.size[1]).render_item(rng, kind, night)
        torch.manual_seed(rng.integers(1 << 62))
        batch = rendered.compose_batch(default_collate([item]), clean_fraction=0)
        planes = batch["reflected"], batch["clean"], CURVE.encode(batch["layer"])
        reflected, clean, reflection = (plane[0].movedim(0, -1).numpy() for plane in planes)
        return SyntheticPair(reflected, clean, reflection, kind)


def blend_dome(
    scene: np.ndarray, plate: np.ndarray, attenuation: float, excess: float
) -> tuple[np.ndarray, np.ndarray]:
    """The image and the reflection, from two layers in linear light (Zhang et al., 2018, without the vignette)."""
    # With OpenCV, since NumPy is slow at sums by channel and at powers of zero.
    total = scene + plate
    overflows = [channel[channel > 1] for channel in cv2.split(total)]
    offsets = [(values.mean() - 1) * excess if values.size else 0 for values in overflows]
    plate = np.clip(cv2.subtract(plate, np.array(offsets, float)), 0, 1)
    return cv2.pow(np.minimum(cv2.scaleAdd(scene, attenuation, plate), 1), 1 / GAMMA), cv2.pow(plate, 1 / GAMMA)


@lru_cache(SOURCE_CACHE_SIZE)
def _load_background(path: Path) -> np.ndarray:
    return _crop_to_fit(images.read_image(path).rgb, PLATE_SIZE)


@lru_cache(SOURCE_CACHE_SIZE)
def _load_thresholded_plate(path: Path, threshold: float) -> np.ndarray:
    plate = photos.resize_image(images.read_image(path).rgb, PLATE_SIZE)
    return plate * (cv2.cvtColor(plate, cv2.COLOR_RGB2GRAY) >= threshold * 255)[..., None]


def _flip_randomly(image: np.ndarray, rng: Generator, axis: int) -> np.ndarray:
    """With probability 0.5."""
    return cv2.flip(image, axis) if rng.choice((False, True)) else image


@dataclass(frozen=True)
class PlateRecipe:
    backgrounds: list[Path]
    plates: list[Path]
    size: tuple[int, int]
    threshold: float
    watermarked: bool

    def __call__(self, rng: Generator) -> SyntheticPair:
        for _ in range(MAX_TRIES):
            sources = choose_uniformly(rng, self.backgrounds), choose_uniformly(rng, self.plates)
            plate = self._draw_plate(rng, sources[1])
            scene = self._draw_scene(rng, sources[0], *plate.shape[:2])
            attenuation = rng.uniform(0.8, 1)
            reflected, reflection = blend_dome(cv2.LUT(scene, LINEAR), plate, attenuation, rng.uniform(1.08, 1.18))
            if min(scene.max() / 255, reflection.max()) >= MIN_LAYER and reflected.max() >= MIN_BLEND:
                layers = reflected, scene / np.float32(255), reflection
                reflected, clean, reflection = (photos.resize_image(layer, self.size) for layer in layers)
                return SyntheticPair(reflected, clean, reflection, "plate", sources, attenuation)
        raise UndomeError(
            f"{MAX_TRIES} pairs in a row were too dark to use. Lower --threshold (now {self.threshold}), "
            "or use brighter plates."
        )

    def _draw_plate(self, rng: Generator, path: Path) -> np.ndarray:
        light = cv2.LUT(_load_thresholded_plate(path, self.threshold), LINEAR)
        sigma = rng.uniform(0.2, 4)
        light = cv2.GaussianBlur(light, (2 * math.ceil(2 * sigma) + 1,) * 2, sigma)
        side_range, vertical_range = TRIMS[self.watermarked]
        side = rng.integers(*side_range, endpoint=True)
        (top, bottom) = rng.integers(*vertical_range, 2, endpoint=True)
        return _flip_randomly(_flip_randomly(light[top:-bottom, side:-side], rng, axis=0), rng, axis=1)

    def _draw_scene(self, rng: Generator, path: Path, rows: int, columns: int) -> np.ndarray:
        scene = _flip_randomly(_load_background(path), rng, axis=1)
        left, top = rng.integers(np.subtract(PLATE_SIZE, (columns, rows)), endpoint=True)
        return scene[top : top + rows, left : left + columns]


@dataclass(frozen=True)
class ScreenRecipe:
    backgrounds: list[Path]
    size: tuple[int, int]

    def __call__(self, rng: Generator) -> SyntheticPair:
        paths = [self.backgrounds[index] for index in rng.choice(len(self.backgrounds), 2, replace=False)]
        layers = [(_crop_to_fit(photos.load_image(path), self.size) / np.float32(255), path) for path in paths]
        (reflection, reflection_path), (scene, scene_path) = sorted(layers, key=lambda layer: layer[0].mean())
        reflection = reflection * rng.uniform(*SCREEN_ENERGY) ** (1 / GAMMA)
        return SyntheticPair(
            scene + (1 - scene) * reflection, scene, reflection, "screen", (scene_path, reflection_path)
        )
