"""Comparing a back end with a reference on a built-in image."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit

import cv2
import numpy as np

from undome.filter.estimate import Estimate, EstimateRequest
from undome.filter.image import Cleaned, clean_image
from undome.filter.options import Mode, Options
from undome.filter.sample import Sample
from undome.filter.yuv import Yuv, resize_plane
from undome.inference.backends.interfaces import BatchEstimator
from undome.media import images

IMAGE_PATH = Path(__file__).with_name("self-check.jpg")  # the demo's scene, with its ring
LEVELS_PER_CONFIDENCE = 5  # so that a confidence error of 0.1 counts as half a level
DEFAULT_SIZE = (960, 540)
FULL_HD = (1920, 1080)
TWO_TILES = (431, 243)  # for networks that take seconds for each tile
MAX_TIMED_CALLS = 15
MAX_TIMING_S = 0.3


def load_check_image(size: tuple[int, int]) -> np.ndarray:
    return resize_plane(images.read_image(IMAGE_PATH).rgb, *size)


def compute_rms_error(image: np.ndarray, expected: np.ndarray) -> float:
    return cv2.norm(image, expected) / image.size**0.5


class SelfCheck:
    def __init__(self, reference: BatchEstimator, size: tuple[int, int], mirrored: bool = False) -> None:
        image = load_check_image(size)
        self._image = cv2.flip(image, 1) if mirrored else image
        self.request = EstimateRequest(Sample.from_frame(Yuv.from_rgb(self._image)), min_confidence=0)
        self._expected = self._apply_estimate(*reference.estimate_batch([self.request]))

    def _apply_estimate(self, estimate: Estimate) -> Cleaned:
        return clean_image(lambda _: estimate, self._image, Options(Mode.ALWAYS))

    def measure_time_s(self, estimator: BatchEstimator) -> float:
        """The median time for one estimate of this image."""
        times_s: list[float] = []
        while len(times_s) < MAX_TIMED_CALLS and sum(times_s) < MAX_TIMING_S:
            times_s.append(timeit(partial(estimator.estimate_batch, [self.request]), number=1))
        return median(times_s)

    def measure_error(self, estimate: Estimate) -> float:
        """In grey levels, RMS. A NaN confidence gives NaN, so compare with `not error <= limit`."""
        actual = self._apply_estimate(estimate)
        assert self._expected.confidence is not None
        confidence_error = abs(estimate.confidence - self._expected.confidence)
        return compute_rms_error(actual.picture, self._expected.picture) + confidence_error * LEVELS_PER_CONFIDENCE


def create_checks(reference: BatchEstimator, tile_by_tile: bool, for_gpu: bool) -> list[SelfCheck]:
    """For a GPU, a sequence that exposes a replay of an earlier frame, or of memory that another size has reused."""
    small_size = TWO_TILES if tile_by_tile else DEFAULT_SIZE
    if not for_gpu:
        return [SelfCheck(reference, small_size)]
    size = TWO_TILES if tile_by_tile else FULL_HD
    first = SelfCheck(reference, size)
    return [first, SelfCheck(reference, size, mirrored=True), SelfCheck(reference, small_size), first]


def measure_errors(estimator: BatchEstimator, checks: Sequence[SelfCheck]) -> Iterator[float]:
    """Runs each check alone, and then all as one batch if the estimator batches."""
    batches: list[Sequence[SelfCheck]] = [[check] for check in checks]
    if estimator.max_batch_size > 1:
        batches.append(checks)
    for batch in batches:
        estimates = estimator.estimate_batch([check.request for check in batch])
        yield from map(SelfCheck.measure_error, batch, estimates, strict=True)
