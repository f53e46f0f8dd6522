"""Training on pairs from disk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from undome.filter.tone import CURVE
from undome_models.data import photos
from undome_models.data.feed import Kind, convert_to_planar
from undome_models.data.pairs import REFLECTION, Pair
from undome_models.data.pool import Batch, PoolSettings, SamplePool
from undome_models.render.shapes import choose_uniformly


@dataclass(frozen=True)
class _Loader:
    pairs: list[Pair]
    size: tuple[int, int]

    def __call__(self, rng: Generator, group: int) -> dict[str, Any]:
        pair = choose_uniformly(rng, self.pairs)
        paths = {"reflected": pair.reflected, "clean": pair.clean, REFLECTION: pair.reflection}
        loaded = {name: photos.load_image(path) for name, path in paths.items() if path}
        item: dict[str, Any] = {
            name: convert_to_planar(photos.resize_image(image, self.size)) for name, image in loaded.items()
        }
        return item | {
            "aspect": photos.get_clipped_aspect(loaded["reflected"]),
            "attenuation": np.float32(pair.read_attenuation()),
        }


class PairFeed:
    """A `Feed`."""

    def __init__(
        self, pairs: list[Pair], kind: Kind, size: tuple[int, int], count: int, pool_settings: PoolSettings
    ) -> None:
        self.kind = kind
        self.pool = SamplePool(_Loader(pairs, size), count, pool_settings)

    def draw_batch(self) -> Batch:
        samples = self.pool.sample_batch()
        reflected = samples["reflected"] / 255
        clean = samples["clean"] / 255
        aspect = samples["aspect"]
        if self.kind is Kind.SYNTHETIC:
            layer = CURVE.decode(samples[REFLECTION] / 255)
        else:
            layer = (CURVE.decode(reflected) - CURVE.decode(clean)).relu()
        return {
            "reflected": reflected,
            "clean": clean,
            "sensed_reflected": reflected,
            "sensed_clean": clean,
            "layer": layer,
            "attenuation": samples["attenuation"],
            "present": (reflected != clean).flatten(1).any(dim=1).float(),
            "aspect": aspect,
            "has_rings": torch.zeros_like(aspect),
            "geometry": aspect.new_zeros(len(aspect), 4),
        }
