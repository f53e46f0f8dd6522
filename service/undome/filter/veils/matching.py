"""Aligning a reference with the current thumbnail, and measuring how well they correlate."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from undome.filter.veils.thumbnail import SIZE, WINDOW_SIGMA, Thumbnail, blur_planes

MIN_SHIFT, MAX_SHIFT = 0.15, 6  # camera shake that is compensated, in pixels of the thumbnail
MIN_DETAIL_FRACTION = 0.03  # a view with less cannot be recognised
SAME_VIEW_SIMILARITY = 0.2  # unrelated views reach about 0.11 by chance


@dataclass(frozen=True)
class Match:
    current: Thumbnail
    reference: Thumbnail  # aligned with `current`
    correlation: np.ndarray  # in a window around each pixel, from 0 to 1

    @cached_property
    def score(self) -> float:
        """The fraction of the reference's detail that is unchanged. Shadows and traffic lower it."""
        shared_detail = float((self.correlation * self.correlation * self.correlation).mean())
        return shared_detail / max(self.reference.detail_fraction, MIN_DETAIL_FRACTION)

    @cached_property
    def similarity(self) -> float:
        return self.current.compute_similarity(self.reference)

    @property
    def is_same_view(self) -> bool:
        return self.similarity >= SAME_VIEW_SIMILARITY

    def swap_thumbnails(self) -> Match:
        return Match(self.reference, self.current, self.correlation)


def correlate_thumbnails(current: Thumbnail, aligned_reference: Thumbnail) -> Match:
    product = blur_planes(current.luminance * aligned_reference.luminance, WINDOW_SIGMA)
    covariance = product - current.local_mean * aligned_reference.local_mean
    correlation = covariance / np.sqrt(current.local_variance * aligned_reference.local_variance)
    return Match(current, aligned_reference, np.clip(correlation, 0, 1))


def match_thumbnails(current: Thumbnail, reference: Thumbnail) -> Match:
    # phaseCorrelate may write to its inputs.
    shift, _ = cv2.phaseCorrelate(reference.pattern.copy(), current.pattern.copy())
    if MIN_SHIFT < max(map(abs, shift)) < MAX_SHIFT:
        aligned = cv2.warpAffine(reference.light, np.c_[np.eye(2), shift], SIZE, borderMode=cv2.BORDER_REPLICATE)
        reference = Thumbnail(aligned, reference.is_grey)
    return correlate_thumbnails(current, reference)
