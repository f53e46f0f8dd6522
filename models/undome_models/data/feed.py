"""The sources of training batches for every network."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Protocol

import numpy as np

from undome_models.data.pool import Batch, SamplePool


class Kind(Enum):
    SYNTHETIC = auto()  # the reflection itself is known
    ALIGNED = auto()
    UNALIGNED = auto()


class Feed(Protocol):
    kind: Kind
    pool: SamplePool

    def draw_batch(self) -> Batch:
        """For each image: `reflected` and `clean` as a camera sends them, and `sensed_reflected` and `sensed_clean`
        from before its noise, if that is known. Also `layer` as light, the scene's `attenuation`, whether a reflection
        is `present`, the `aspect`, and the `geometry` if it `has_rings`.
        """


class Mixture:
    """Each step comes from one feed. All processes choose the same, so that they have the same losses."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self.feeds = feeds
        self._current = feeds[0]
        self.kinds = [feed.kind for feed in feeds]

    @property
    def kind(self) -> Kind:
        return self._current.kind

    def refill(self, step: int, fractions: Mapping[Kind, float]) -> None:
        weights = np.array([fractions.get(kind, 0) / self.kinds.count(kind) for kind in self.kinds])
        self._current = self.feeds[np.random.default_rng(step).choice(len(weights), p=weights / weights.sum())]
        self._current.pool.refill(step)

    def draw_batch(self) -> Batch:
        return self._current.draw_batch()

    def close(self) -> None:
        for feed in self.feeds:
            feed.pool.close()


def convert_to_planar(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(image, -1, 0))
