"""A frame against one reference, with the ring accounted for in both."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from undome.filter.veils.estimate import VeilEstimate
from undome.filter.veils.features import Features
from undome.filter.veils.matching import Match, correlate_thumbnails, match_thumbnails
from undome.filter.veils.thumbnail import (
    PREFILTER_SIGMA,
    WINDOW_SIGMA,
    Thumbnail,
    blur_planes,
    compute_luminance,
)

MAX_RING_GAIN = 2.0


class RingLight(NamedTuple):
    """The ring's linear light at the thumbnail's size."""

    current: np.ndarray
    # As estimated when the view last had no veil. What `current` has beyond it may be veil, which no reference holds.
    last_unveiled: np.ndarray | None


@dataclass(frozen=True)
class Comparison:
    """References are stored with whatever ring the camera had, so the ring's gain in each is measured here."""

    current: Thumbnail
    load_reference: Callable[[], Thumbnail]  # called on first use, since most frames need no reference
    ring: RingLight | None = None

    @cached_property
    def raw_match(self) -> Match:
        return match_thumbnails(self.current, self.load_reference())

    @cached_property
    def _ring_regression(self) -> tuple[float, float]:
        """Solves `current = lighting * reference + new_fraction * ring` on the high-pass detail.

        The scene's own detail cancels, so this also measures a soft ring.
        """
        assert self.ring is not None
        current, reference = self.current, self.raw_match.reference
        ring = blur_planes(compute_luminance(self.ring.current), PREFILTER_SIGMA)
        root_weights = 1 / np.sqrt(current.local_variance + reference.local_variance).ravel()
        details = reference.luminance - reference.local_mean, ring - blur_planes(ring, WINDOW_SIGMA)
        regressors = np.column_stack([detail.ravel() * root_weights for detail in details])
        target = (current.luminance - current.local_mean).ravel() * root_weights
        lighting, new_fraction = np.linalg.lstsq(regressors.T @ regressors, regressors.T @ target)[0]
        return max(float(lighting), 0.1), float(np.clip(new_fraction, -MAX_RING_GAIN, 1))

    @cached_property
    def features(self) -> Features:
        """Of the current thumbnail without the part of the ring that the reference lacks."""
        if self.ring is None:
            return Features.from_rgb(self.current.rgb)
        _, new_fraction = self._ring_regression
        return Features.from_rgb(self.current.subtract_light(self.ring.current * max(new_fraction, 0)).rgb)

    @cached_property
    def ringless_reference(self) -> Thumbnail:
        if self.ring is None:
            return self.raw_match.reference
        lighting, new_fraction = self._ring_regression
        ring_light = self.ring.current * min((1 - new_fraction) / lighting, MAX_RING_GAIN)
        if self.ring.last_unveiled is not None:
            ring_light = np.minimum(ring_light, self.ring.last_unveiled)
        return self.raw_match.reference.subtract_light(ring_light)

    @cached_property
    def veil(self) -> VeilEstimate:
        if self.ring is None:
            return VeilEstimate(self.raw_match)
        return VeilEstimate(
            correlate_thumbnails(self.current.subtract_light(self.ring.current), self.ringless_reference)
        )
