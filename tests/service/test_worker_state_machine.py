"""The worker's state machine, and the states that the status derives from it."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from undome.relay.messages import FeedMode
from undome.relay.spec import CameraState, RelayReport
from undome.runtime.camera_reports import reconcile_reports
from undome.worker.hold_timer import HOLD_MULTIPLIERS, TranscodeHoldTimer
from undome.worker.spec import HOLD_S, FilterState, WorkerReport
from undome.worker.state_machine import (
    DECODE_AFTER_CHANGE_S,
    Conditions,
    SegmentState,
    WorkerState,
    WorkerStateMachine,
)

CLEAR = Conditions()
GLARE = Conditions(has_layer=True)
OFF = Conditions(is_filter_off=True)
TICKS = st.integers(0, 20)
EVENTS = st.one_of(
    st.tuples(st.just("on_segment_changed"), st.none() | TICKS),
    st.tuples(st.just("on_batch_received"), st.booleans()),
    st.tuples(st.just("on_frame_decoded"), TICKS),
    st.tuples(st.just("on_delay_measured"), st.sampled_from([0, 1])),
    st.tuples(st.just("on_frame_filtered"), st.booleans()),
    st.tuples(st.just("reset_session")),
)
CONDITIONS = st.builds(Conditions, **dict.fromkeys(Conditions.__slots__, st.booleans())).map(
    lambda conditions: replace(conditions, has_layer=conditions.has_layer and not conditions.is_filter_off)
)
STEPS = st.lists(st.tuples(st.lists(EVENTS, max_size=6), CONDITIONS, st.floats(0, 20)), min_size=5, max_size=30)


def run_steps(machine, steps):
    """Yields the conditions and the time after each update."""
    now_s = 0
    for events, conditions, elapsed_s in steps:
        now_s += elapsed_s
        for method, *arguments in events:
            getattr(machine, method)(*arguments)
        machine.update_state(conditions, now_s)
        yield conditions, now_s


@pytest.fixture
def transcoding_machine():
    machine = WorkerStateMachine()
    machine.on_frame_filtered(has_subtracted=True)
    machine.on_segment_changed(10)
    machine.on_frame_decoded(11)
    assert machine.update_state(GLARE, 0) is WorkerState.TRANSCODING
    return machine


def test_glare_leads_through_every_state_and_back():
    machine = WorkerStateMachine()

    def update(conditions, now_s):
        state = machine.update_state(conditions, now_s)
        return state, machine.feed_mode, machine.get_filter_state(conditions, 0)

    assert update(CLEAR, 0) == (WorkerState.SAMPLING, FeedMode.KEY_FRAMES, FilterState.CLEAR)
    assert update(GLARE, 1) == (WorkerState.DECODING, FeedMode.ALL_FRAMES, FilterState.CLEAR)
    machine.on_batch_received(is_continuous=True)
    machine.on_delay_measured(1)
    machine.on_frame_filtered(has_subtracted=True)
    assert update(GLARE, 2) == (WorkerState.CATCHING_UP, FeedMode.ALL_FRAMES, FilterState.STARTING)
    machine.on_delay_measured(0)
    assert machine.update_state(replace(GLARE, has_frame_rate=False), 3) is WorkerState.CATCHING_UP
    assert update(GLARE, 3) == (WorkerState.TRANSCODING, FeedMode.ENCODING, FilterState.STARTING)
    machine.on_segment_changed(10)
    machine.on_frame_decoded(11)
    assert update(GLARE, 4) == (WorkerState.TRANSCODING, FeedMode.ENCODING, FilterState.REMOVING)
    machine.on_frame_filtered(has_subtracted=False)
    assert update(CLEAR, 4 + HOLD_S) == (WorkerState.TRANSCODING, FeedMode.ENCODING, FilterState.CLEAR)
    assert update(CLEAR, 5 + HOLD_S) == (WorkerState.SAMPLING, FeedMode.KEY_FRAMES, FilterState.CLEAR)
    assert update(OFF, 6 + HOLD_S) == (WorkerState.IDLE, FeedMode.NOTHING, FilterState.OFF)


def test_a_segment_starts_after_its_identifier_and_includes_later_reordered_frames():
    machine = WorkerStateMachine()
    machine.on_segment_changed(10)
    states = []
    for ticks in (9, 10, 11, 8):
        machine.on_frame_decoded(ticks)
        states.append(machine.segment_state)
    assert states == [SegmentState.PENDING] * 2 + [SegmentState.ENCODING] * 2


def test_new_filter_options_decode_every_frame_briefly():
    machine = WorkerStateMachine()
    machine.on_filter_options_changed(is_filter_off=False, now_s=10)
    assert machine.update_state(CLEAR, 10.1) is WorkerState.DECODING
    assert machine.update_state(CLEAR, 10.1 + DECODE_AFTER_CHANGE_S) is WorkerState.SAMPLING
    machine.on_filter_options_changed(is_filter_off=True, now_s=20)
    assert machine.update_state(OFF, 20.1) is WorkerState.IDLE


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("has_filter_failed", FilterState.FILTER_FAILED),
        ("has_encoder_failed", FilterState.ENCODER_FAILED),
        ("is_inference_unavailable", FilterState.INFERENCE_UNAVAILABLE),
    ],
)
def test_a_failure_is_reported(transcoding_machine, condition, expected):
    assert transcoding_machine.get_filter_state(replace(GLARE, **{condition: True}), 0.1) is expected
    assert expected.is_failure


def test_load_shedding_is_reported_once_the_relay_has_ended_the_segment(transcoding_machine):
    conditions = replace(GLARE, is_shedding_load=True)
    assert transcoding_machine.update_state(conditions, 1) is WorkerState.SAMPLING
    assert transcoding_machine.get_filter_state(conditions, 0.1) is FilterState.REMOVING
    transcoding_machine.on_segment_changed(None)
    assert transcoding_machine.get_filter_state(conditions, 0.1) is FilterState.OVERLOADED


def test_a_new_relay_keeps_the_hold_timer_and_switching_off_resets_it(transcoding_machine):
    transcoding_machine.reset_session()
    assert transcoding_machine.update_state(CLEAR, 1) is WorkerState.CATCHING_UP
    transcoding_machine.update_state(OFF, 2)
    assert transcoding_machine.update_state(CLEAR, 3) is WorkerState.SAMPLING


@given(STEPS)
def test_the_encoder_is_requested_only_after_recent_glare_and_while_it_can_run(steps):
    machine = WorkerStateMachine()
    last_layer_s = None
    for conditions, now_s in run_steps(machine, steps):
        last_layer_s = now_s if conditions.has_layer else last_layer_s
        if machine.feed_mode is FeedMode.ENCODING:
            assert now_s <= last_layer_s + HOLD_S * max(HOLD_MULTIPLIERS)
            assert not conditions.is_filter_off
            assert not conditions.has_encoder_failed
            assert not conditions.is_shedding_load


@given(STEPS)
def test_the_feed_is_continuous_whenever_glare_can_be_removed_or_every_frame_is_needed(steps):
    machine = WorkerStateMachine()
    for conditions, _ in run_steps(machine, steps):
        can_encode = not conditions.has_encoder_failed and not conditions.is_shedding_load
        if conditions.needs_all_frames or (conditions.has_layer and can_encode):
            assert machine.feed_mode.is_continuous
        if machine.feed_mode is FeedMode.NOTHING:
            assert conditions.is_filter_off


@given(STEPS)
def test_removal_is_never_reported_during_passthrough_or_a_failure(steps):
    machine = WorkerStateMachine()
    for conditions, _ in run_steps(machine, steps):
        filter_state = machine.get_filter_state(conditions, 0.1)
        has_failed = conditions.has_filter_failed or conditions.has_encoder_failed
        assert (filter_state is FilterState.OFF) == conditions.is_filter_off
        if machine.segment is None:
            assert filter_state is not FilterState.REMOVING
        if (has_failed or conditions.is_inference_unavailable) and not conditions.is_filter_off:
            assert filter_state.is_failure


def test_recurring_glare_lengthens_the_hold():
    timer = TranscodeHoldTimer(30)
    is_active = []
    for second in range(2000):
        if second % 100 < 10 and second < 1000:
            timer.record_glare(second)
        is_active.append(timer.is_active(second))
    assert [is_active[second] for second in (39, 41, 165, 175, 1200)] == [True, False, True, False, False]
    assert all(is_active[200:1000])
    timer.record_glare(5000)
    assert timer.is_active(5000)
    assert not timer.is_active(5031)


@pytest.mark.parametrize("filter_state", FilterState)
def test_the_description_says_unfiltered_exactly_for_failures(filter_state):
    assert filter_state.description.startswith("unfiltered: ") == filter_state.is_failure


@pytest.mark.parametrize(
    ("relay", "reported", "is_restarting", "expected"),
    [
        (RelayReport(CameraState.LIVE), FilterState.REMOVING, False, ("live", "removing")),
        (RelayReport(CameraState.OFFLINE), FilterState.REMOVING, False, ("offline", "no_video")),
        (RelayReport(CameraState.OFFLINE), FilterState.OFF, False, ("offline", "off")),
        (RelayReport(CameraState.LIVE, is_passthrough=True), FilterState.STARTING, True, ("live", "worker_restarting")),
        (RelayReport(CameraState.LIVE), FilterState.STARTING, True, ("restarting", "starting")),
        (RelayReport(), FilterState.REMOVING, True, ("restarting", "no_video")),
    ],
)
def test_the_status_combines_both_reports(relay, reported, is_restarting, expected):
    status_relay, status_worker = reconcile_reports(relay, WorkerReport(reported, confidence=0.9), is_restarting)
    assert (status_relay.state, status_worker.filter_state) == expected
    assert (status_worker.confidence is not None) == (relay.state is CameraState.LIVE)
