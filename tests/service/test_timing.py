import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from undome.backoff import Backoff
from undome.media.packets import EncodedPacket
from undome.media.timing import FrameRateMeter, IntervalTimer, Timeline
from undome.relay.camera_errors import RECONNECT_DELAYS_S, CameraError
from undome.relay.packet_queue import PacketQueue
from undome.worker.overload import LoadShedder, OverloadDetector

WRAP_S = 2**32 / 90_000


def test_the_cameras_spacing_survives_network_jitter():
    timeline = Timeline(0)
    jitter = np.random.default_rng(0).random(50) * 0.03
    times = [timeline.map_video_time(500 + index / 25, index / 25 + jitter[index]) for index in range(50)]
    assert np.allclose(np.diff(times), 1 / 25)


def test_packets_without_timestamps_are_timed_by_arrival():
    timeline = Timeline(0)
    assert [timeline.map_video_time(None, now_s) for now_s in (1, 1.1, 1.25)] == pytest.approx([1, 1.1, 1.25])


@pytest.mark.parametrize("jump_s", [-WRAP_S, -5, 60, WRAP_S])
def test_a_timestamp_jump_shifts_neither_video_nor_audio(jump_s):
    timeline = Timeline(0)
    video = []
    audio = []
    for index in range(40):
        camera_s = WRAP_S - 2 + index / 10 + (jump_s if index >= 20 else 0)
        video.append(timeline.map_video_time(camera_s, 1 + index / 10))
        audio.append(timeline.map_audio_time(camera_s + 0.02, 1.05 + index / 10))
    assert np.allclose(np.diff(video), 0.1)
    assert np.allclose(np.subtract(audio, video), 0.02)


def test_audio_on_a_separate_clock_stays_evenly_spaced_and_near_the_video():
    timeline = Timeline(0)
    audio = []
    for index in range(20):
        video_s = timeline.map_video_time(index / 10, index / 10)
        audio.append(timeline.map_audio_time(9000 + index / 10, index / 10 + index % 3 * 0.02))
    assert np.allclose(np.diff(audio), 0.1)
    assert abs(audio[-1] - video_s) < 0.1


@given(st.lists(st.tuples(st.none() | st.floats(-1e6, 1e6), st.floats(0, 0.5)), min_size=2))
def test_key_frames_have_monotonic_timestamps_with_bounded_steps(packets):
    timeline = Timeline(0)
    now_s = 0.0
    last_s = 0.0
    for camera_s, delay_s in packets:
        now_s += delay_s
        time_s = timeline.map_video_time(camera_s, now_s, is_keyframe=True)
        assert last_s < time_s <= last_s + delay_s + 2.001
        last_s = time_s


def test_b_frames_keep_their_order():
    timeline = Timeline(0)
    display_order = [0, 3, 1, 2, 6, 4, 5]
    times = [
        timeline.map_video_time(display_index / 10, 1 + index / 10) for index, display_index in enumerate(display_order)
    ]
    assert np.allclose(np.subtract(times, times[0]), np.divide(display_order, 10))


@pytest.mark.parametrize("fps", [1, 5, 12.5, 30, 60])
def test_the_rate_is_measured(fps):
    meter = FrameRateMeter()
    assert meter.fps is None
    for index in range(40):
        meter.add_frame(index / fps + (7 if index > 30 else 0))
    assert meter.fps == pytest.approx(fps)


@given(st.sampled_from([1, 5, 7, 10, 25]), st.sampled_from([25, 30, 60]))
def test_decimation_preserves_the_average_rate(target_fps, fps):
    timer = IntervalTimer(1 / target_fps)
    assert abs(sum(timer.is_due(index / fps) for index in range(10 * fps)) - 10 * target_fps) <= 1


def test_the_packet_queue_is_bounded_and_resumes_at_a_key_frame():
    queue = PacketQueue(max_delay_s=1)
    for index in range(25):
        queue.put(index, EncodedPacket(b"", index, index % 10 == 0, index / 10))
    assert [item[0] for item in iter(lambda: queue.get(0), None)] == [20, 21, 22, 23, 24]
    assert queue.dropped_count == 20


def test_retries_back_off_and_an_auth_failure_waits_minutes():
    backoff = Backoff(RECONNECT_DELAYS_S)
    delays_s = [backoff.advance(is_consecutive=index > 0) for index in range(8)]
    assert delays_s == sorted(delays_s)
    assert delays_s[0] < delays_s[-1] <= 2
    assert backoff.advance(is_consecutive=False) == delays_s[0]
    assert CameraError("").min_retry_s == 0
    assert CameraError("", is_auth_failure=True).min_retry_s >= 120


def test_only_a_sustained_delay_enables_fast_mode_and_only_temporarily():
    detector = OverloadDetector()
    assert not any(
        detector.is_overloaded(delay_s, now_s) for delay_s, now_s in ((0, 0), (2, 15), (0.5, 15.9), (0, 16), (0.4, 17))
    )
    assert detector.is_overloaded(0.4, 18.1)
    assert detector.is_overloaded(0, 100)
    assert not detector.is_overloaded(0, 140)


def test_a_slow_start_neither_enables_fast_mode_nor_drops_frames():
    detector = OverloadDetector()
    for started_s in (0, 500):
        detector.start_warm_up(started_s)
        for step in range(40):
            delay_s = 2 - step / 20
            now_s = started_s + step / 10
            assert not detector.is_overloaded(delay_s, now_s)
            assert not detector.is_too_late(delay_s, now_s)
        assert detector.is_too_late(2, started_s + 20)


def test_a_growing_delay_enables_fast_mode_during_warm_up_before_frames_drop():
    detector = OverloadDetector()
    first_s = next(step / 10 for step in range(100) if detector.is_overloaded(step / 20, step / 10))
    assert first_s > 2
    assert not detector.is_too_late(first_s / 2, first_s)


@pytest.mark.parametrize(("late_s", "should_shed"), [(1, False), (6, True)])
def test_an_encoder_that_keeps_dropping_frames_sheds_load_temporarily(late_s, should_shed):
    for seed in range(20):
        shedder = LoadShedder(random.Random(seed))
        for step in range(100):
            is_late = step < late_s * 10
            shedder.record_frame(1.2 * is_late, is_late and step % 2 == 0, False, step / 10)
        assert shedder.is_shedding(30) == should_shed
        assert not shedder.is_shedding(100)
