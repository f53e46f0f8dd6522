"""Tracks one camera's ring: when to request an estimate, which estimates to accept, and the gain to subtract.

It is pure: frames and their timestamps drive it, so streams, files and evaluation all behave alike.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from undome.filter.change import BrighteningDetector, MotionDetector, SceneChangeDetector
from undome.filter.estimate import DEFAULT_MIN_CONFIDENCE, Estimate, EstimateRequest
from undome.filter.fade import ActiveLayer
from undome.filter.fit import LayerFit
from undome.filter.gain import LayerMeasurement, is_good_fit
from undome.filter.history import EstimateHistory
from undome.filter.layer import (
    Layer,
    compute_cosine_similarity,
    compute_relative_difference,
    compute_relative_gain,
    scale_layer,
)
from undome.filter.options import Options
from undome.filter.sample import Sample
from undome.filter.yuv import Yuv

CPU_INTERVAL_S = 1.0  # between requests while the estimate is uncertain
# Multiples of that while the scene changes: with no reflection (one must be found within 2 s), and with a stable one.
CLEAR_INTERVAL_FACTOR = 1.4
STEADY_INTERVAL_FACTOR = 8
URGENT_INTERVAL_S = 0.25  # between requests while the layer does not fit
IDLE_INTERVAL_S = 10.0  # between requests while nothing changes
TRACKING_IDLE_INTERVAL_S = 30.0  # the same with a ring, where each costs ten times as much
ESTIMATE_SPACING_S = 0.9  # estimates closer than this contain the same moving objects
RESPONSE_TIMEOUT_S = 5.0  # after this long without a response, video continues unfiltered

MIN_TRACKING_CONFIDENCE = 0.2  # the confidence that keeps a reflection, once `DEFAULT_MIN_CONFIDENCE` has started it
MAX_MISS_COUNT = 3  # of a layer that still fits: a large vehicle can mask the ring for the model
NEW_REFLECTION_DIFFERENCE = 0.6  # the relative difference at which earlier estimates no longer apply
# A false positive in screening would cost an overview every second, so it raises the screening threshold.
SCREENING_MARGIN = 0.2
MAX_SCREENING_SCORE = 0.8
SCREENING_DECAY = 0.99

MIN_FIT_CHANGE = 0.12  # a change of the fit that justifies a request
MIN_PRESENT_FIT = 0.3
MIN_MARKING_SIMILARITY = 0.7  # the cosine similarity of two previews, which ignores their brightness

FADE_IN_S = 0.3
REFINE_S = 2.0

# With an inference interval this short, the layer follows every frame while the camera moves or the light changes.
MAX_FOLLOWING_INTERVAL_S = 0.1
FOLLOWING_FADE_S = 0.1


@dataclass(frozen=True)
class InferenceRequest:
    """A frame to estimate, with the tracker's state at that time."""

    frame: Yuv
    time_s: float
    min_confidence: float
    known_preview: Layer | None
    measurement: LayerMeasurement | None  # of the layer that was being tracked
    min_screening_score: float
    is_following: bool = False
    veil: Layer | None = None  # subtracted before inference, so that the ring's layer cannot absorb it

    @cached_property
    def unveiled_frame(self) -> Yuv:
        if self.veil is None:
            return self.frame
        from undome.filter.planes import PreparedLayer  # a camera with no glare never loads numba

        buffer = self.frame.to_buffer()
        PreparedLayer(self.veil, self.frame.size).subtract_from(buffer, self.frame.colour, 1.0)
        return Yuv.from_buffer(buffer, self.frame.colour)

    def to_estimate_request(self) -> EstimateRequest:
        sample = Sample.from_frame(self.unveiled_frame)
        return EstimateRequest(sample, self.min_confidence, self.known_preview, self.min_screening_score)


@dataclass
class ClearState:
    """The state with no reflection."""

    min_screening_score: float = 0.0


@dataclass
class TrackingState:
    """The state with a reflection, from its first confident estimate until the model stops detecting it."""

    history: EstimateHistory
    fit: LayerFit
    estimated_s: float
    fit_at_request: float = 1.0
    miss_count: int = 0
    last_miss_s: float = -math.inf
    mismatch_count: int = 0

    def is_uncertain(self, fit: float) -> bool:
        has_moved = abs(fit - self.fit_at_request) > MIN_FIT_CHANGE
        return bool(self.miss_count or self.mismatch_count or has_moved or not self.history.is_complete)

    def detect_new_reflection(self, preview: Layer, fit: float) -> bool:
        if fit < MIN_PRESENT_FIT:
            return True
        differs = compute_relative_difference(preview, self.history.compute_preview()) > NEW_REFLECTION_DIFFERENCE
        self.mismatch_count = self.mismatch_count + 1 if differs else 0
        return self.mismatch_count >= (2 if is_good_fit(fit) else 1)


@dataclass(frozen=True)
class Marking:
    """A false ring that moving objects have occluded. It is remembered for as long as they do so."""

    preview: Layer
    fit: LayerFit


@dataclass(frozen=True)
class RequestRecord:
    """The latest request to the model."""

    time_s: float
    change: SceneChangeDetector
    brightening: BrighteningDetector
    pending_since_s: float  # infinite once the response has arrived


class RingTracker:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.state: ClearState | TrackingState = ClearState()
        self.marking: Marking | None = None
        self.active = ActiveLayer()
        self.confidence: float | None = None
        self.interval_s = CPU_INTERVAL_S
        self.is_following = False
        self._motion = MotionDetector()
        self._last_request: RequestRecord | None = None
        self._time_s: float | None = None

    @property
    def is_timed_out(self) -> bool:
        last_request = self._last_request
        return bool(
            last_request
            and self._time_s is not None
            and self._time_s - last_request.pending_since_s > RESPONSE_TIMEOUT_S
        )

    @property
    def needs_every_frame(self) -> bool:
        """Whether keyframes alone would delay the next request."""
        state = self.state
        fit = self.active.measurement.fit
        return isinstance(state, TrackingState) and (
            self.is_following or state.is_uncertain(fit) or not is_good_fit(fit)
        )

    def extend_timeout(self, time_s: float) -> None:
        """Call it while inference is busy but alive. The layer is kept for as long as it fits the frames."""
        if self._last_request and self._last_request.pending_since_s < math.inf:
            self._last_request = replace(self._last_request, pending_since_s=time_s)

    def create_request(self, frame: Yuv, time_s: float) -> InferenceRequest | None:
        """Returns a request if one is due. Call it only when no other request is pending."""
        state = self.state
        last_request = self._last_request
        if self.options.is_off or (
            last_request and time_s - last_request.time_s < self._compute_interval_s(last_request, frame, time_s)
        ):
            return None
        self._last_request = RequestRecord(
            time_s,
            SceneChangeDetector(frame, time_s),
            BrighteningDetector(frame, time_s, last_request.brightening if last_request else None),
            min(last_request.pending_since_s, time_s) if last_request else time_s,
        )
        if isinstance(state, ClearState):
            known_preview = self.marking.preview if self.marking else None
            return InferenceRequest(
                frame,
                time_s,
                self.options.get_threshold(DEFAULT_MIN_CONFIDENCE),
                known_preview,
                None,
                state.min_screening_score,
            )
        measurement = state.fit.measure_frame(frame)
        state.fit_at_request = measurement.fit
        is_fitting = is_good_fit(measurement.fit)
        is_settled = state.history.is_complete or time_s - state.estimated_s < ESTIMATE_SPACING_S
        is_known = is_settled and is_fitting and not self.is_following
        known_preview = scale_layer(state.history.compute_preview(), self.active.gain) if is_known else None
        min_confidence = self.options.get_threshold(MIN_TRACKING_CONFIDENCE if is_fitting else DEFAULT_MIN_CONFIDENCE)
        return InferenceRequest(frame, time_s, min_confidence, known_preview, measurement, 0, self.is_following)

    def _compute_interval_s(self, last_request: RequestRecord, frame: Yuv, time_s: float) -> float:
        state = self.state
        if isinstance(state, TrackingState) and not is_good_fit(self.active.measurement.fit):
            return min(URGENT_INTERVAL_S, self.interval_s)
        if self.is_following:
            return self.interval_s
        # The rules below count estimates and need different moving objects in each, however fast inference is.
        interval_s = max(self.interval_s, ESTIMATE_SPACING_S)
        if last_request.pending_since_s < math.inf or (
            isinstance(state, TrackingState) and state.is_uncertain(self.active.measurement.fit)
        ):
            return interval_s
        if isinstance(
            state, TrackingState
        ):  # the fit detects a ring that fades or moves, so only added light needs inference
            idle_s = max(TRACKING_IDLE_INTERVAL_S, self.interval_s)
            was_updated = state.estimated_s == last_request.time_s  # the median needs several such estimates to follow
            is_changing = last_request.brightening.detect_change(frame, time_s) or was_updated
            return min(max(self.interval_s * STEADY_INTERVAL_FACTOR, interval_s), idle_s) if is_changing else idle_s
        idle_s = max(IDLE_INTERVAL_S, self.interval_s)
        if last_request.change.detect_change(frame, time_s):
            # Frames may be seconds apart, so select the last one before the deadline, not the first one after it.
            return min(self.interval_s * CLEAR_INTERVAL_FACTOR, idle_s) - (time_s - (self._time_s or 0))
        return idle_s

    def apply_estimate(self, request: InferenceRequest, estimate: Estimate) -> None:
        self.confidence = estimate.confidence
        self._last_request = self._last_request and replace(self._last_request, pending_since_s=math.inf)
        if isinstance(self.state, ClearState):
            self._apply_while_clear(self.state, request, estimate)
        elif request.measurement:
            self._apply_while_tracking(self.state, request, request.measurement, estimate)

    def _apply_while_clear(self, state: ClearState, request: InferenceRequest, estimate: Estimate) -> None:
        state.min_screening_score *= SCREENING_DECAY
        if estimate.confidence < MIN_TRACKING_CONFIDENCE and estimate.misleading_score is not None:
            state.min_screening_score = min(estimate.misleading_score + SCREENING_MARGIN, MAX_SCREENING_SCORE)
        if estimate.preview is None or request.measurement:  # a measurement belongs to a ring that was since dropped
            return
        if (
            not self.marking
            or compute_cosine_similarity(estimate.preview, self.marking.preview) < MIN_MARKING_SIMILARITY
        ):
            self._track_estimate(EstimateHistory(), request, estimate, FADE_IN_S)

    def _apply_while_tracking(
        self, state: TrackingState, request: InferenceRequest, measurement: LayerMeasurement, estimate: Estimate
    ) -> None:
        if estimate.preview is None:
            if request.time_s - state.last_miss_s >= ESTIMATE_SPACING_S:
                state.miss_count = state.miss_count + 1
                state.last_miss_s = request.time_s
            if state.miss_count >= MAX_MISS_COUNT or not is_good_fit(measurement.fit):
                self.state = ClearState()
            return
        state.miss_count = 0
        gain_controller = self.active.gain_controller
        gain_controller.calibrate_gain(
            compute_relative_gain(estimate.preview, state.history.compute_preview()), measurement.exposure
        )
        if estimate.layer is None:
            state.mismatch_count = 0
            return
        state.history.scale_estimates(gain_controller.estimate_gain(measurement))
        if state.detect_new_reflection(estimate.preview, measurement.fit):
            self._track_estimate(EstimateHistory(), request, estimate, FADE_IN_S)
        else:
            self._track_estimate(state.history, request, estimate, REFINE_S, state.mismatch_count)

    def _track_estimate(
        self,
        history: EstimateHistory,
        request: InferenceRequest,
        estimate: Estimate,
        fade_s: float,
        mismatch_count: int = 0,
    ) -> None:
        if estimate.preview is None or estimate.layer is None:
            return
        history.add_estimate(estimate.preview, estimate.layer, request.is_following)
        fit = LayerFit(layer := history.compute_layer(), request.frame, request.unveiled_frame)
        self.state = TrackingState(history, fit, request.time_s, mismatch_count=mismatch_count)
        fade_s = FOLLOWING_FADE_S if request.is_following else fade_s
        # Before the first frame is output, there is nothing to fade from.
        self.active.set_target(layer, fit, 0 if self._time_s is None else fade_s, request.measurement)

    def advance_frame(self, frame: Yuv, time_s: float, elapsed_s: float) -> None:
        self._time_s = time_s
        if isinstance(self.state, TrackingState) and (self.is_timed_out or self.options.is_off):
            self.state = ClearState()
        if isinstance(self.state, ClearState):
            self.active.start_fade_out()
        self.active.advance_frame(frame, elapsed_s)
        can_follow = self.interval_s <= MAX_FOLLOWING_INTERVAL_S and isinstance(self.state, TrackingState)
        self.is_following = can_follow and self._motion.detect_motion(frame, time_s)
        if self.marking:
            self.marking.fit.measure_frame(frame)
            self.marking = self.marking if self.marking.fit.is_marking else None
        if isinstance(state := self.state, TrackingState) and state.fit.is_marking:
            self.state = ClearState()
            self.marking = Marking(state.history.compute_preview(), state.fit)
            self.active.clear_layer()
