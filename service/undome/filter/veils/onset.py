"""Detecting a veil that has just appeared, against the clear frames of the last minutes."""

from collections import deque

import numpy as np

from undome.filter.veils import evidence
from undome.filter.veils.baseline import SAME_VIEW_SIGNATURE, Baseline, BaselineSample
from undome.filter.veils.comparison import Comparison, RingLight
from undome.filter.veils.estimate import VeilEstimate
from undome.filter.veils.features import Features, FeatureStatistics
from undome.filter.veils.lookalikes import is_weather
from undome.filter.veils.matching import SAME_VIEW_SIMILARITY
from undome.filter.veils.thumbnail import Thumbnail

SAMPLE_INTERVAL_S = 10
MAX_RECENT_AGE_S = 180
MIN_LIFTED_FRACTION = 0.4  # a passing object lifts fewer cells, and needs no fit
MAX_SUDDEN_AGE_S = 30  # fog does not thicken this fast, so a veil since then needs no test for weather


class OnsetDetector:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._recent: deque[BaselineSample] = deque(maxlen=MAX_RECENT_AGE_S // SAMPLE_INTERVAL_S)
        self._reference: BaselineSample | None = None  # the clear frame before the current veil

    @property
    def clear_brightness(self) -> float | None:
        return self._reference.features.brightness if self._reference else None

    def discard_reference(self) -> None:
        self._reference = None

    def is_sample_due(self, time_s: float) -> bool:
        return not self._recent or abs(time_s - self._recent[-1].time_s) >= SAMPLE_INTERVAL_S

    def add_sample(self, thumbnail: Thumbnail, time_s: float) -> None:
        sample = BaselineSample.from_rgb(thumbnail.rgb, thumbnail.is_grey, time_s)
        if self._recent and self._has_other_lighting(sample, self._recent[-1]):
            self._recent.clear()
        self._recent.append(sample)

    @staticmethod
    def _has_other_lighting(sample: BaselineSample, previous: BaselineSample) -> bool:
        """Whether the blacks of one view jumped with no veil. Earlier frames are then too dark to be references."""
        rise = np.median(sample.features.black_levels - previous.features.black_levels)
        return bool(rise > evidence.MIN_LIFT_LEVELS and sample.signature @ previous.signature > SAME_VIEW_SIGNATURE)

    def detect(
        self,
        thumbnail: Thumbnail,
        features: Features,
        ring: RingLight | None,
        time_s: float,
        threshold_scale: float,
    ) -> VeilEstimate | None:
        previous, self._reference = self._reference, None
        # After a restart, the baseline's newest samples stand in.
        samples = self._recent or [
            sample for sample in self._baseline.samples if sample.duration_s and not sample.is_veiled
        ]
        candidates = [sample for sample in samples if abs(time_s - sample.time_s) <= MAX_RECENT_AGE_S]
        sudden = [sample for sample in candidates if abs(time_s - sample.time_s) <= MAX_SUDDEN_AGE_S]
        if previous:  # it serves until the lighting no longer matches
            candidates.append(previous)
            sudden = [previous]
        excesses = {}
        for sample in candidates:
            statistics = FeatureStatistics.from_reference(sample.features)
            if (
                sample.is_grey == thumbnail.is_grey
                and statistics.compute_lifted_fraction(features) >= MIN_LIFTED_FRACTION * threshold_scale
                and sample.signature @ thumbnail.signature > SAME_VIEW_SIMILARITY
            ):
                excesses[sample] = statistics.compute_black_excess(features)
        ranked = sorted(excesses, key=excesses.__getitem__, reverse=True)
        ranked = [sample for sample in ranked if excesses[sample] >= evidence.MIN_RECENT_EXCESS * threshold_scale]
        clearest_sudden = [sample for sample in ranked if sample in sudden][:1]
        for sample in dict.fromkeys(clearest_sudden + ranked[:1]):
            comparison = Comparison(thumbnail, sample.decode_thumbnail, ring)
            if not evidence.is_veiled_against_recent(comparison, threshold_scale):
                continue
            if sample in sudden or not is_weather(comparison.veil, features.highlight_level):
                self._reference = ranked[0] if excesses[ranked[0]] > 1.2 * excesses[sample] else sample
                return comparison.veil
        return None
