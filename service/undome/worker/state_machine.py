"""The worker's state machine. It is pure: callers pass in the time and the conditions of the other components.

It has two regions. `WorkerState` is what the worker needs, and determines the feed mode that it requests.
`SegmentState` is what the relay has granted. They differ while a switch is in progress, and whenever the relay has a
reason of its own to transcode.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

from undome.relay.messages import FeedMode
from undome.worker.hold_timer import TranscodeHoldTimer
from undome.worker.overload import LATE_DELAY_S
from undome.worker.spec import HOLD_S, FilterState

DECODE_AFTER_CHANGE_S = 1.5  # new filter options must not wait for the camera's next key frame


class WorkerState(Enum):
    IDLE = auto()  # the filter is off
    SAMPLING = auto()  # there is no glare, so key frames suffice
    DECODING = auto()  # glare is unconfirmed, or another consumer needs every frame
    CATCHING_UP = auto()  # there is glare, and the worker is decoding the relay's buffered packets
    TRANSCODING = auto()  # there is glare, or the hold timer is running


class SegmentState(Enum):
    PASSTHROUGH = auto()  # the main stream carries the camera's packets
    PENDING = auto()  # the relay has opened a segment, but the decoder still returns earlier frames
    ENCODING = auto()


FEED_MODES = {
    WorkerState.IDLE: FeedMode.NOTHING,
    WorkerState.SAMPLING: FeedMode.KEY_FRAMES,
    WorkerState.DECODING: FeedMode.ALL_FRAMES,
    WorkerState.CATCHING_UP: FeedMode.ALL_FRAMES,
    WorkerState.TRANSCODING: FeedMode.ENCODING,
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Conditions:
    is_filter_off: bool = False
    has_filter_failed: bool = False
    has_encoder_failed: bool = False
    is_inference_unavailable: bool = False
    is_shedding_load: bool = False
    has_estimate: bool = True
    has_layer: bool = False
    has_frame_rate: bool = True
    needs_all_frames: bool = False


class WorkerStateMachine:
    def __init__(self, hold_s: float = HOLD_S) -> None:
        self._hold_timer = TranscodeHoldTimer(hold_s)
        self._decode_until_s = -math.inf
        self.reset_session()

    def reset_session(self) -> None:
        """For a new relay connection. The hold timer keeps running."""
        self.state = WorkerState.DECODING
        self.segment_state = SegmentState.PASSTHROUGH
        self.segment: int | None = None
        self.is_feed_continuous = False
        self._is_caught_up = False
        self._has_subtracted = False

    @property
    def feed_mode(self) -> FeedMode:
        return FEED_MODES[self.state]

    @property
    def is_encoding(self) -> bool:
        return self.segment_state is SegmentState.ENCODING

    def is_in_segment(self, ticks: int) -> bool:
        return self.segment is not None and ticks > self.segment

    def on_filter_options_changed(self, is_filter_off: bool, now_s: float) -> None:
        self._decode_until_s = -math.inf if is_filter_off else now_s + DECODE_AFTER_CHANGE_S

    def on_segment_changed(self, segment: int | None) -> None:
        self.segment = segment
        self.segment_state = SegmentState.PASSTHROUGH if segment is None else SegmentState.PENDING

    def on_batch_received(self, is_continuous: bool) -> None:
        self.is_feed_continuous = is_continuous

    def on_frame_decoded(self, ticks: int) -> None:
        if self.is_in_segment(ticks):
            self.segment_state = SegmentState.ENCODING

    def on_delay_measured(self, delay_s: float) -> None:
        self._is_caught_up = delay_s < LATE_DELAY_S

    def on_frame_filtered(self, has_subtracted: bool) -> None:
        self._has_subtracted = has_subtracted

    def update_state(self, conditions: Conditions, now_s: float) -> WorkerState:
        if conditions.is_filter_off:
            self._hold_timer.reset()
        # A layer counts as glare once it matches a later frame too: a passing car may fool the model for one frame.
        if conditions.has_layer and self._has_subtracted:
            self._hold_timer.record_glare(now_s)
        self.state = self._select_state(conditions, now_s)
        return self.state

    def _select_state(self, conditions: Conditions, now_s: float) -> WorkerState:
        can_encode = not conditions.has_encoder_failed and not conditions.is_shedding_load
        if self._hold_timer.is_active(now_s) and can_encode:
            is_ready = conditions.has_frame_rate and self.is_feed_continuous and self._is_caught_up
            has_segment = self.segment_state is not SegmentState.PASSTHROUGH
            return WorkerState.TRANSCODING if is_ready or has_segment else WorkerState.CATCHING_UP
        is_layer_unconfirmed = conditions.has_layer and not self._has_subtracted
        if is_layer_unconfirmed or conditions.needs_all_frames or now_s < self._decode_until_s:
            return WorkerState.DECODING
        return WorkerState.IDLE if conditions.is_filter_off else WorkerState.SAMPLING

    def get_filter_state(self, conditions: Conditions, reflection_strength: float) -> FilterState:
        """`reflection_strength` includes the glare in untouched areas, and `conditions.has_layer` does not."""
        if conditions.is_filter_off:
            return FilterState.OFF
        if conditions.has_filter_failed:
            return FilterState.FILTER_FAILED
        if conditions.has_encoder_failed:
            return FilterState.ENCODER_FAILED
        if conditions.is_shedding_load and self.segment_state is SegmentState.PASSTHROUGH:
            return FilterState.OVERLOADED
        if conditions.is_inference_unavailable:
            return FilterState.INFERENCE_UNAVAILABLE
        if not conditions.has_estimate or (self._has_subtracted and not self.is_encoding):
            return FilterState.STARTING
        if conditions.has_layer:
            return FilterState.REMOVING if self.is_encoding else FilterState.CLEAR
        return FilterState.EXEMPT if reflection_strength else FilterState.CLEAR
