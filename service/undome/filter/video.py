"""The video filter, which tracks and subtracts the ring and the veil frame by frame."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from undome.filter.areas import exclude_areas, is_inside_areas
from undome.filter.estimate import Estimate, Estimator
from undome.filter.fade import ActiveLayer
from undome.filter.gain import is_good_fit
from undome.filter.layer import Layer, compute_mean_light, scale_layer
from undome.filter.options import Mode, Options
from undome.filter.tracker import CPU_INTERVAL_S, InferenceRequest, RingTracker, TrackingState
from undome.filter.veils.detector import VeilDetector
from undome.filter.veils.thumbnail import Thumbnail
from undome.filter.veils.tracker import VeilTracker
from undome.filter.yuv import Colour, Yuv

if TYPE_CHECKING:
    from undome.filter.planes import PreparedLayer

GAIN_STEPS = 128


class EstimateSource(Protocol):
    """Sends requests to the model and returns its responses, one at a time."""

    interval_s: float
    is_idle: bool

    @property
    def is_working(self) -> bool:
        """Whether a delayed response is known to be in progress."""

    def can_subtract(self) -> bool:
        """Whether a frame may now go through the compiled subtraction, whose loading takes from 0.5 s to 10 s."""

    def submit_request(self, request: InferenceRequest) -> None: ...

    def poll_response(self) -> tuple[InferenceRequest, Estimate] | None: ...


class SyncEstimator:
    """For files and evaluation: `poll_response` runs the estimator, so each frame waits for its estimate."""

    is_idle = True
    is_working = False

    def __init__(self, estimator: Estimator, interval_s: float = CPU_INTERVAL_S) -> None:
        self.interval_s = interval_s
        self._estimator = estimator
        self._pending_request: InferenceRequest | None = None

    def can_subtract(self) -> bool:
        return True

    def submit_request(self, request: InferenceRequest) -> None:
        self._pending_request = request

    def poll_response(self) -> tuple[InferenceRequest, Estimate] | None:
        request = self._pending_request
        self._pending_request = None
        return (request, self._estimator(request.to_estimate_request())) if request else None


class VideoFilter:
    """The ring is estimated without the veil, and the veil without the ring, so no light is subtracted twice."""

    def __init__(
        self,
        estimate_source: EstimateSource,
        options: Options,
        veil_detector: VeilDetector | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        """`clock` times the baseline of a live camera. Without one, the frames' timestamps do."""
        self._estimate_source = estimate_source
        self.options = options
        self.veil_detector = veil_detector or VeilDetector()
        self._clock = clock
        self.is_moving = False  # set while the camera is known to pan, tilt or zoom
        self._frame_format: tuple[tuple[int, int], Colour] | None = None
        self.reset_state()

    def reset_state(self) -> None:
        self.tracker = RingTracker(self.options)
        self.veils = VeilTracker(self.veil_detector, self._clock)
        self._pending_request: InferenceRequest | None = None
        self._prepared: dict[ActiveLayer, tuple[Layer, PreparedLayer]] = {}
        self._exempt: dict[ActiveLayer, tuple[Layer, bool]] = {}  # whether its target lies in the untouched areas
        self._time_s: float | None = None
        self._has_new_ring = False

    def set_options(self, options: Options) -> None:
        """They apply from the next frame on. The layers are kept, unless mode `always` admitted a ring untested."""
        previous = self.options
        tracker = self.tracker
        if options == previous:
            return
        self.options = tracker.options = options
        self._prepared = {}
        self._exempt = {}
        has_mode_changed = (options.mode, options.is_off) != (previous.mode, previous.is_off)
        if has_mode_changed and (previous.mode is Mode.ALWAYS or not isinstance(tracker.state, TrackingState)):
            self.reset_ring_tracker()

    def reset_ring_tracker(self) -> None:
        """Discards the ring, so that the next frame is estimated. A known road marking is kept."""
        marking = self.tracker.marking
        self.tracker = RingTracker(self.options)
        self._pending_request = None
        self.tracker.marking = marking

    def forget_view(self, frame: Yuv) -> None:
        """Deletes the view's baseline, and ends the veil that it showed."""
        self.veil_detector.forget_view(Thumbnail.from_frame(frame))
        self.veils.leave_view()

    def is_removing(self, active: ActiveLayer) -> bool:
        if self.options.is_off or active.target is None or not active.limit:
            return False
        if active not in self._exempt or self._exempt[active][0] is not active.target:
            self._exempt[active] = active.target, is_inside_areas(active.target, self.options.untouched)
        return not self._exempt[active][1]

    @property
    def layers(self) -> list[tuple[Layer, float]]:
        """Each layer that is being removed, with its gain."""
        return [
            (active.layer, active.gain * active.limit)
            for active in (self.tracker.active, self.veils.active)
            if active.layer is not None and self.is_removing(active)
        ]

    @property
    def is_suspicious(self) -> bool:
        """Whether a veil may be coming, so that a caller who skips frames should stop doing so."""
        return self.options.veils and not self.options.is_off and self.veils.is_suspicious

    def clean_frame(self, frame: Yuv, time_s: float, damaged: bool = False) -> np.ndarray | None:
        """The cleaned frame as `Yuv.to_buffer` lays it out, or None if there is nothing to remove.

        `frame` is only read. If it is `damaged`, it is cleaned, but neither estimated nor sampled.
        """
        if self._frame_format != (frame.size, frame.colour):
            self._frame_format = frame.size, frame.colour
            self.reset_state()
        elapsed_s = 0.0 if self._time_s is None else max(0.0, time_s - self._time_s)
        self._time_s = time_s
        self._track_ring(frame, time_s, elapsed_s, damaged)
        self._track_veil(frame, time_s, elapsed_s, damaged)
        buffer = None
        for active in (self.tracker.active, self.veils.active):
            gain = math.floor(active.gain * active.limit * self.options.strength * GAIN_STEPS + 0.25) / GAIN_STEPS
            if active.layer is None or not self.is_removing(active):
                self._prepared.pop(active, None)
            elif gain and self._estimate_source.can_subtract():
                buffer = frame.to_buffer() if buffer is None else buffer
                self._prepare_layer(active, active.layer, frame).subtract_from(buffer, frame.colour, gain)
        return buffer

    def _track_ring(self, frame: Yuv, time_s: float, elapsed_s: float, damaged: bool) -> None:
        self.tracker.interval_s = self._estimate_source.interval_s
        self.apply_response()
        if self._estimate_source.is_working:
            self.tracker.extend_timeout(time_s)
        if self._estimate_source.is_idle and not damaged and (request := self.tracker.create_request(frame, time_s)):
            self._pending_request = replace(request, veil=self._get_veil_to_exclude(request))
            self._estimate_source.submit_request(self._pending_request)
            self.apply_response()
        self.tracker.advance_frame(frame, time_s, elapsed_s)

    def _get_veil_to_exclude(self, request: InferenceRequest) -> Layer | None:
        """An unconfirmed veil may be a new or changed ring, so the model sees it unless the known ring still fits."""
        is_same_ring = request.measurement is not None and is_good_fit(request.measurement.fit)
        if self.options.veils and not self.is_moving and (is_same_ring or self.veils.active.is_enabled):
            return self.veils.measure_veil(request.frame, request.time_s, self._get_ring_layer())
        return None

    def apply_response(self) -> None:
        """`clean_frame` does this too. Between frames that are far apart, it shows a new ring in `layers` sooner."""
        response = self._estimate_source.poll_response()
        previous_state = self.tracker.state
        if response and response[0] is self._pending_request:  # otherwise it is for a frame of the previous size
            self.tracker.apply_estimate(*response)
            self._pending_request = None
            self._has_new_ring |= self.tracker.state is not previous_state

    def _track_veil(self, frame: Yuv, time_s: float, elapsed_s: float, damaged: bool) -> None:
        is_new_ring = self._has_new_ring and isinstance(self.tracker.state, TrackingState)
        self._has_new_ring = False
        if self.options.is_off or not self.options.veils:
            self.veils.active.clear_layer()
            self.tracker.active.set_limit(1.0, elapsed_s)
            return
        if self.is_moving:
            self.veils.leave_view()
        elif is_new_ring:
            self.veils.update_ring(frame, time_s, self._get_ring_layer())
        if not damaged and not self.is_moving and self.veils.is_sample_due(time_s):
            self.veils.sample_frame(frame, time_s, self._get_ring_layer())
        self.veils.active.advance_frame(frame, elapsed_s)
        self.tracker.active.set_limit(self.veils.max_ring_gain, elapsed_s)

    def _get_ring_layer(self) -> Layer | None:
        """Returns the target layer at its current gain, even during its fade-in."""
        active = self.tracker.active
        return None if active.target is None else scale_layer(active.target, active.gain)

    def _prepare_layer(self, active: ActiveLayer, layer: Layer, frame: Yuv) -> PreparedLayer:
        if active not in self._prepared or self._prepared[active][0] is not layer:
            from undome.filter.planes import PreparedLayer  # a camera with no glare never loads numba

            self._prepared[active] = layer, PreparedLayer(exclude_areas(layer, self.options.untouched), frame.size)
        return self._prepared[active][1]

    def compute_reflection_strength(self) -> float:
        """The mean light of all the glare, as a fraction of white, including the untouched areas."""
        active_layers = () if self.options.is_off else (self.tracker.active, self.veils.active)
        return sum(
            compute_mean_light(active.layer) * active.gain * active.limit
            for active in active_layers
            if active.layer is not None
        )
