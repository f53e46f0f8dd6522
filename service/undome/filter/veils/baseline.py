"""A camera's baseline: a bounded history of thumbnails of each of its views.

Samples are the camera's own frames, with no estimate subtracted. They are kept or evicted by time alone, never for
being dark, so the statistics cannot drift towards the darkest frame.
"""

import uuid
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np

from undome.filter.layer import compute_median_layer
from undome.filter.veils.features import Features, FeatureStatistics
from undome.filter.veils.matching import match_thumbnails
from undome.filter.veils.thumbnail import Thumbnail

HOUR_S = 3600
MAX_SAMPLE_COUNT = 192
MAX_AGE_S = 30 * 24 * HOUR_S
MAX_CLOCK_GAP_S = 24 * HOUR_S  # the most that one gap adds to a sample's age by the wall clock, which may be wrong
DENSE_AGE_S = 24 * HOUR_S  # beyond this age, eviction spaces samples in proportion to their age
# A view's sampling interval is this fraction of its history's length, within the two bounds.
INTERVAL_FRACTION = 1 / 32
MIN_INTERVAL_S, MAX_INTERVAL_S = 10, 1200
JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)

SAME_VIEW_SIGNATURE = 0.6  # the signature similarity that identifies a view without a full match
SAME_LIGHTING_SIGNATURE = 0.8
MATCH_CANDIDATE_COUNT = 3
PEER_CACHE_S = 60
BRIGHTNESS_STEP = 0.05  # of its logarithm, in the cache's key
MAX_PEER_BRIGHTNESS_RATIO = 1.6
MIN_AGE_S = 2 * HOUR_S  # of a sample that counts, so that a slowly rising veil is not its own baseline
MATURE_DURATION_S = 2 * HOUR_S
MAX_VEIL_DURATION_S = 18 * HOUR_S  # longer than a winter night: what lasts longer is the view's new appearance
VEILED_WEIGHT = 0.25  # of veiled samples older than that, so that a recurring false alarm also becomes typical
TYPICAL_CANDIDATE_COUNT, REFERENCE_SAMPLE_COUNT = 9, 3


def _create_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True, eq=False)
class BaselineSample:
    jpeg: np.ndarray  # the encoded thumbnail
    is_grey: bool
    time_s: float
    duration_s: float = 0.0  # the observation time that it represents, which is its weight in the statistics
    is_veiled: bool = False
    view_id: str = field(default_factory=_create_id)
    sample_id: str = field(default_factory=_create_id)

    @classmethod
    def from_rgb(cls, rgb: np.ndarray, is_grey: bool, time_s: float) -> BaselineSample:
        return cls(cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), JPEG_OPTIONS)[1], is_grey, time_s)

    def decode_rgb(self) -> np.ndarray:
        rgb = cv2.imdecode(self.jpeg, cv2.IMREAD_COLOR_RGB)
        if rgb is None:
            raise ValueError(f"sample {self.sample_id} does not hold a JPEG image")
        return rgb

    def decode_thumbnail(self) -> Thumbnail:
        return Thumbnail.from_rgb(self.decode_rgb(), self.is_grey)

    @cached_property
    def features(self) -> Features:
        return Features.from_rgb(self.decode_rgb())

    @cached_property
    def signature(self) -> np.ndarray:
        return self.decode_thumbnail().signature


def _sort_by_similarity(samples: Iterable[BaselineSample], thumbnail: Thumbnail) -> list[BaselineSample]:
    return sorted(samples, key=lambda sample: -float(sample.signature @ thumbnail.signature))


def _is_same_mode(sample: BaselineSample, is_grey: bool, brightness: float) -> bool:
    ratio = sample.features.brightness / brightness
    return sample.is_grey == is_grey and 1 / MAX_PEER_BRIGHTNESS_RATIO < ratio < MAX_PEER_BRIGHTNESS_RATIO


class PeerGroup:
    """The samples of one view in one mode, against which a frame is judged."""

    def __init__(self, samples: Sequence[BaselineSample], weights: np.ndarray) -> None:
        self._samples = samples
        self._weights = weights
        self._reference: Thumbnail | None = None
        self._reference_signature = np.empty(0)
        self.duration_s = float(weights.sum())
        self.statistics = FeatureStatistics.from_features([sample.features for sample in samples], weights)

    @property
    def is_mature(self) -> bool:
        """Whether it spans enough time for its statistics to describe the view, and not just one moment."""
        return self.duration_s >= MATURE_DURATION_S

    def get_reference(self, thumbnail: Thumbnail) -> Thumbnail:
        """It is built for the first thumbnail, and again once the lighting differs from that one's."""
        if self._reference is None or self._reference_signature @ thumbnail.signature < SAME_LIGHTING_SIGNATURE:
            self._reference = self._build_reference(thumbnail)
            self._reference_signature = thumbnail.signature
        return self._reference

    def _build_reference(self, thumbnail: Thumbnail) -> Thumbnail:
        """The per-pixel median of the samples that have typical black levels and the most similar lighting."""
        distances = np.array([self.statistics.compute_distance(sample.features) for sample in self._samples])
        order = np.argsort(distances)
        typical_count = np.searchsorted(np.cumsum(self._weights[order]), self.duration_s / 2) + 1
        indices = order[: min(typical_count, TYPICAL_CANDIDATE_COUNT)]
        candidates = [self._samples[index].decode_thumbnail() for index in indices]
        candidates.sort(key=thumbnail.compute_similarity, reverse=True)
        count = REFERENCE_SAMPLE_COUNT if len(candidates) >= REFERENCE_SAMPLE_COUNT else 1
        return Thumbnail.from_rgb(
            compute_median_layer([candidate.rgb for candidate in candidates[:count]]), thumbnail.is_grey
        )


class Baseline:
    def __init__(self, samples: Iterable[BaselineSample] = (), max_gap_s: float = np.inf) -> None:
        """A gap between samples adds at most `max_gap_s` to the age of the earlier ones."""
        self._max_gap_s = max_gap_s
        # Oldest first. It is replaced and never mutated, so that another thread can save it.
        self.samples = tuple(sorted(samples, key=lambda sample: sample.time_s))
        self._peer_cache: tuple[Hashable, PeerGroup | None] = None, None

    def find_view(self, thumbnail: Thumbnail) -> str | None:
        """Returns the ID of the view that `thumbnail` shows, or None if it is unknown."""
        if not self.samples:
            return None
        candidates = _sort_by_similarity(self.samples, thumbnail)[:MATCH_CANDIDATE_COUNT]
        if candidates[0].signature @ thumbnail.signature >= SAME_VIEW_SIGNATURE:
            return candidates[0].view_id
        # Heavy glare changes the signature. The camera has then most likely not moved since the newest sample.
        for sample in dict.fromkeys([*candidates, self.samples[-1]]):
            if match_thumbnails(thumbnail, sample.decode_thumbnail()).is_same_view:
                return sample.view_id
        return None

    def select_peers(self, view_id: str | None, is_grey: bool, brightness: float, time_s: float) -> PeerGroup | None:
        """The view's samples in the same mode (colour or infrared) and of similar brightness."""
        key = self.samples, view_id, is_grey, np.log(brightness) // BRIGHTNESS_STEP, time_s // PEER_CACHE_S
        if key != self._peer_cache[0]:
            self._peer_cache = key, self._build_peers(view_id, is_grey, brightness, time_s)
        return self._peer_cache[1]

    def _build_peers(self, view_id: str | None, is_grey: bool, brightness: float, time_s: float) -> PeerGroup | None:
        samples = [sample for sample in self._get_view_samples(view_id) if _is_same_mode(sample, is_grey, brightness)]
        ages_s = np.array([abs(time_s - sample.time_s) for sample in samples])
        weights = np.array([sample.duration_s for sample in samples], float)
        is_veiled = np.array([sample.is_veiled for sample in samples], bool)
        weights[is_veiled] *= VEILED_WEIGHT * (ages_s[is_veiled] > MAX_VEIL_DURATION_S)
        weights[ages_s < min(MIN_AGE_S, ages_s[weights > 0].max(initial=0) / 2)] = 0
        return PeerGroup(samples, weights) if weights.any() else None

    def is_sample_due(self, view_id: str | None, time_s: float) -> bool:
        times_s = [sample.time_s for sample in self._get_view_samples(view_id) if sample.duration_s]
        if not times_s:
            return True
        interval_s = np.clip((times_s[-1] - times_s[0]) * INTERVAL_FRACTION, MIN_INTERVAL_S, MAX_INTERVAL_S)
        return bool(np.abs(np.subtract(times_s, time_s)).min() >= interval_s)

    def add_sample(self, thumbnail: Thumbnail, view_id: str | None, time_s: float, is_veiled: bool) -> None:
        gaps_s = [abs(time_s - sample.time_s) for sample in self._get_view_samples(view_id) if sample.duration_s]
        added = replace(
            BaselineSample.from_rgb(thumbnail.rgb, thumbnail.is_grey, time_s),
            duration_s=float(np.clip(min(gaps_s, default=0), MIN_INTERVAL_S, 2 * MAX_INTERVAL_S)),
            is_veiled=is_veiled,
            view_id=view_id or _create_id(),
        )
        samples = self.select_unexpired(time_s)
        samples = _merge_views(sorted([*samples, added], key=lambda sample: sample.time_s), added)
        samples = _accept_permanent_change(samples, added)
        while len(samples) > MAX_SAMPLE_COUNT:
            samples.remove(_select_eviction(samples, time_s))
        self.samples = tuple(samples)

    def select_unexpired(self, time_s: float) -> list[BaselineSample]:
        times_s = np.minimum([*(sample.time_s for sample in self.samples), time_s], time_s)
        gaps_s = np.minimum(np.diff(times_s), self._max_gap_s)
        ages_s = np.cumsum(gaps_s[::-1])[::-1]
        return [sample for sample, age_s in zip(self.samples, ages_s, strict=True) if age_s < MAX_AGE_S]

    def remove_view(self, thumbnail: Thumbnail) -> None:
        while view_id := self.find_view(thumbnail):
            self.samples = tuple(sample for sample in self.samples if sample.view_id != view_id)

    def clear(self) -> None:
        self.samples = ()

    def _get_view_samples(self, view_id: str | None) -> list[BaselineSample]:
        return [sample for sample in self.samples if sample.view_id == view_id]


def _merge_views(samples: list[BaselineSample], added: BaselineSample) -> list[BaselineSample]:
    """One view can get two IDs in different lighting. A sample that resembles both joins them."""
    merged_ids = {sample.view_id for sample in samples if sample.signature @ added.signature >= SAME_VIEW_SIGNATURE}
    merged_ids.discard(added.view_id)
    return [replace(sample, view_id=added.view_id) if sample.view_id in merged_ids else sample for sample in samples]


def _accept_permanent_change(samples: list[BaselineSample], added: BaselineSample) -> list[BaselineSample]:
    """After `MAX_VEIL_DURATION_S` with no clear sample in one mode, the veiled samples replace the earlier ones."""
    if not added.is_veiled:
        return samples
    peers = [
        sample
        for sample in samples
        if sample.view_id == added.view_id and _is_same_mode(sample, added.is_grey, added.features.brightness)
    ]
    last_clear_s = max((sample.time_s for sample in peers if not sample.is_veiled), default=-np.inf)
    veiled = [sample for sample in peers if sample.time_s > last_clear_s]
    if sum(sample.duration_s for sample in veiled) < MAX_VEIL_DURATION_S:
        return samples
    return [
        replace(sample, is_veiled=False) if sample in veiled else sample
        for sample in samples
        if sample in veiled or sample not in peers
    ]


def _select_eviction(samples: list[BaselineSample], time_s: float) -> BaselineSample:
    """The sample whose removal leaves the shortest gap in its view's history, relative to its age."""
    by_view = defaultdict(list)
    for sample in samples:
        by_view[sample.view_id].append(sample)
    costs: dict[BaselineSample, float] = {}
    for view_samples in by_view.values():
        # The first and the last sample have one neighbour. They count as if the other were `DENSE_AGE_S` away.
        times_s = np.array([sample.time_s for sample in view_samples])
        padded_s = np.r_[times_s[0] - DENSE_AGE_S, times_s, times_s[-1] + DENSE_AGE_S]
        relative_gaps = (padded_s[2:] - padded_s[:-2]) / (np.abs(time_s - times_s) + DENSE_AGE_S)
        if time_s - times_s[-1] > MATURE_DURATION_S:  # a view that was seen only briefly goes first
            relative_gaps *= min(1, sum(sample.duration_s for sample in view_samples) / MATURE_DURATION_S)
        costs.update(zip(view_samples, relative_gaps, strict=True))
    return min(samples, key=costs.__getitem__)
