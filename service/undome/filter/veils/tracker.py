"""One camera's veil over time: sampling, confirmation and fades. Frames and their timestamps drive it."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from undome.filter.fade import ActiveLayer
from undome.filter.layer import (
    Layer,
    compute_mean_light,
    compute_median_layer,
    compute_relative_difference,
    compute_relative_gain,
    scale_layer,
)
from undome.filter.veils.detector import Detection, VeilDetector
from undome.filter.veils.lookalikes import is_settings_change, is_steady
from undome.filter.veils.matching import match_thumbnails
from undome.filter.veils.probes import VeilProbes
from undome.filter.veils.thumbnail import Thumbnail
from undome.filter.yuv import Yuv

SAMPLE_INTERVAL_S = 2.0
MAX_SAMPLE_GAP_S = 30  # as after an outage, when the earlier frames no longer describe the view
MAX_MEASUREMENT_AGE_S = 0.2
BASELINE_FRAME_COUNT = 5  # whose median is one sample of the baseline, so that it has no moving objects
CONFIRMATION_FRAME_COUNT = 3
MIN_STATIONARY_SIMILARITY = 0.5  # of two signatures. Below it the camera has moved
MIN_REPEATABILITY_SCORE = 0.4  # a view that is all noise or all motion could not be recognised again
MIN_FADE_DIFFERENCE = 0.08  # the relative difference from the active layer that starts a fade
MIN_RING_GROWTH = 0.002  # in mean light
FADE_IN_S, REFINE_S = 1.0, 2.0


class Observation(NamedTuple):
    thumbnail: Thumbnail
    detection: Detection
    time_s: float


def _is_stationary(first: Thumbnail, second: Thumbnail) -> bool:
    return bool(first.signature @ second.signature >= MIN_STATIONARY_SIMILARITY)


class VeilTracker:
    def __init__(self, detector: VeilDetector, clock: Callable[[], float] | None) -> None:
        """`clock` times the baseline. Without one, the frames' timestamps do."""
        self.active = ActiveLayer()
        self._detector = detector
        self._clock = clock
        self._observations: deque[Observation] = deque(maxlen=BASELINE_FRAME_COUNT)  # since the camera last moved
        self._latest: Observation | None = None  # it may be newer than the last of those
        self._last_clear: Thumbnail | None = None
        self._sample_time_s = -math.inf
        self._ring_light = 0.0  # of the ring that the newest observation accounts for

    @property
    def is_suspicious(self) -> bool:
        """Whether the newest sample is veiled, and further ones have yet to confirm it."""
        return bool(self._observations and self._observations[-1].detection.veil) and not self.active.is_enabled

    @property
    def max_ring_gain(self) -> float:
        return self._latest.detection.max_ring_gain if self._latest else 1.0

    def is_sample_due(self, time_s: float) -> bool:
        return not 0 <= time_s - self._sample_time_s < SAMPLE_INTERVAL_S - 0.01

    def measure_veil(self, frame: Yuv, time_s: float, ring: Layer | None) -> Layer | None:
        """Returns the veil in this frame, whether or not it is confirmed."""
        latest = self._latest
        if latest is None or not 0 <= time_s - latest.time_s < MAX_MEASUREMENT_AGE_S:
            latest = self._observe_frame(frame, time_s, ring)
        return latest.detection.veil_layer

    def sample_frame(self, frame: Yuv, time_s: float, ring: Layer | None) -> None:
        is_first = self._sample_time_s == -math.inf
        if abs(time_s - self._sample_time_s) > MAX_SAMPLE_GAP_S:
            self._clear_observations()
        self._sample_time_s = time_s
        self._ring_light = 0 if ring is None else compute_mean_light(ring)
        newest = self._observe_frame(frame, time_s, ring)
        if self._observations and not _is_stationary(newest.thumbnail, self._observations[-1].thumbnail):
            self._clear_observations()
        self._observations.append(newest)
        self._update_baseline(newest)
        if (layer := newest.detection.veil_layer) is None:
            self.active.start_fade_out()
            self._last_clear = newest.thumbnail
        elif is_first and self._detector.has_given_reference:
            self.active.set_target(layer, VeilProbes(layer, frame), 0)
        else:
            self._update_layer(frame, layer)

    def leave_view(self) -> None:
        """Discards the observations, since they say nothing about the frames to come."""
        self._clear_observations()
        self._latest = None
        self.active.start_fade_out()

    def update_ring(self, frame: Yuv, time_s: float, ring: Layer | None) -> None:
        """Call it for each new estimate of the ring. If that has grown, the veil may hold some of its light."""
        if ring is None or compute_mean_light(ring) < self._ring_light + MIN_RING_GROWTH:
            return
        self._ring_light = compute_mean_light(ring)
        self._observations.clear()
        remaining = self._observe_frame(frame, time_s, ring).detection.veil_layer
        if self.active.layer is None:
            return
        if remaining is None:
            self.active.clear_layer()
        else:
            layer = np.minimum(scale_layer(self.active.layer, self.active.gain), remaining)
            self.active.set_target(layer, VeilProbes(layer, frame), 0)

    def _get_baseline_time(self, time_s: float) -> float:
        return self._clock() if self._clock else time_s

    def _observe_frame(self, frame: Yuv, time_s: float, ring: Layer | None) -> Observation:
        thumbnail = Thumbnail.from_frame(frame)
        detection = self._detector.detect(thumbnail, ring, self._get_baseline_time(time_s), self.active.is_enabled)
        self._latest = Observation(thumbnail, detection, time_s)
        return self._latest

    def _clear_observations(self) -> None:
        self._observations.clear()
        self._last_clear = None

    def _update_baseline(self, newest: Observation) -> None:
        observations = self._observations
        baseline_time_s = self._get_baseline_time(newest.time_s)
        if (
            len(observations) < BASELINE_FRAME_COUNT
            or len({observation.detection.veil is None for observation in observations}) > 1
            or not _is_stationary(observations[0].thumbnail, newest.thumbnail)  # a slow pan
            or not self._detector.is_sample_due(baseline_time_s, newest.detection)
        ):
            return
        median_rgb = compute_median_layer([observation.thumbnail.rgb for observation in observations])
        background = Thumbnail.from_rgb(median_rgb, newest.thumbnail.is_grey)
        if match_thumbnails(newest.thumbnail, background).score >= MIN_REPEATABILITY_SCORE:
            self._detector.add_sample(background, baseline_time_s, newest.detection)

    def _update_layer(self, frame: Yuv, newest_layer: Layer) -> None:
        observations = list(self._observations)[-CONFIRMATION_FRAME_COUNT:]
        veils = [veil for observation in observations if (veil := observation.detection.veil)]
        if len(veils) < CONFIRMATION_FRAME_COUNT or not is_steady(veils[0].match.current, veils[-1]):
            return
        active = self.active
        before = self._last_clear or veils[-1].match.reference
        if not active.is_enabled and is_settings_change(before, observations[-1].thumbnail):
            self._detector.forget_all_views()
            self.leave_view()
            return
        layers = [observation.detection.veil_layer for observation in observations]
        layer = compute_median_layer([layer for layer in layers if layer is not None])
        layer = scale_layer(
            layer, min(1.0, compute_relative_gain(newest_layer, layer))
        )  # the median lags a fading veil
        if active.layer is None or not active.is_enabled:
            active.set_target(layer, VeilProbes(layer, frame), FADE_IN_S)
        elif (
            compute_relative_difference(layer, current := scale_layer(active.layer, active.gain)) > MIN_FADE_DIFFERENCE
        ):
            active.set_target(layer, VeilProbes(layer, frame), REFINE_S)
        else:  # the lighting drifts, so the probes need a newer frame to compare with
            active.set_probes(VeilProbes(current, frame))
