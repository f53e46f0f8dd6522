"""Ring tracking over time, with a perfect estimator."""

import cv2
import numpy as np
import pytest

from rig.clips import FPS, SCENE
from rig.oracle import Oracle
from undome.filter.estimate import Estimate
from undome.filter.options import Mode, Options
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome.filter.tracker import CPU_INTERVAL_S, RingTracker
from undome.filter.video import SyncEstimator, VideoFilter
from undome.filter.yuv import Yuv
from undome.worker.async_estimator import AsyncEstimator
from undome_models.evaluation.playback import play_script
from undome_models.render.scene import Dome

DOME = SCENE.dome
AUTO = Options()


def play_view(view, duration_s, oracle=None, **options):
    """`view` maps a time to the clean image, the dome and its gain."""
    oracle = oracle or Oracle()

    def script(time_s):
        clean, dome, gain = view(time_s)
        oracle.light = dome.light * np.float32(gain) if gain else None
        return clean, dome.add_glare(clean, gain) if gain else clean

    return list(play_script(script, duration_s, FPS, oracle, AUTO, **options))


def measure_gain_db(played):
    return cv2.PSNR(played.filtered, played.clean) - cv2.PSNR(played.reflected, played.clean)


def measure_darkening(played):
    return cv2.subtract(played.clean, played.filtered).mean()


def test_synchronous_filter_cleans_the_first_frame():
    frame = Yuv.from_rgb(SCENE.render_reflected(0))
    buffer = VideoFilter(SyncEstimator(Oracle(DOME.light)), AUTO).clean_frame(frame, 0)
    assert cv2.PSNR(Yuv.from_buffer(buffer, frame.colour).y, Yuv.from_rgb(SCENE.render_clean(0)).y) > 42


def test_constant_ring_gets_a_constant_layer_with_few_requests():
    oracle = Oracle()
    frames = play_view(lambda time_s: (SCENE.render_clean(time_s), DOME, 1), 20, oracle)[7 * FPS :]
    assert all(played.layer is frames[0].layer and played.gain > 0.97 for played in frames)
    assert oracle.tile_run_count == 5
    assert oracle.request_count < 10


def test_static_scene_is_estimated_at_the_idle_interval():
    oracle = Oracle()
    frames = play_view(lambda _: (SCENE.render_clean(0), DOME, 0), 15, oracle)
    assert oracle.request_count == 2
    assert all(played.layer is None for played in frames)


def test_a_ring_that_appears_fades_in_within_two_seconds():
    frames = play_view(lambda time_s: (SCENE.render_clean(0), DOME, time_s >= 3), 5)
    assert measure_gain_db(frames[-1]) > 15
    assert sum(0 < measure_gain_db(played) < measure_gain_db(frames[-1]) - 1 for played in frames) >= 2


@pytest.mark.parametrize(
    "next_image",
    [
        SCENE.render_clean(0),
        cv2.transform(SCENE.render_clean(0), np.full((3, 3), 0.2)),
        SCENE.render_clean(0)[::-1].copy(),
    ],
    ids=["vanishes", "infrared", "cut"],
)
def test_no_frame_has_a_dark_ring_once_the_reflection_is_gone(next_image):
    frames = play_view(lambda time_s: (SCENE.render_clean(0), DOME, 1) if time_s < 6 else (next_image, DOME, 0), 8)
    assert measure_gain_db(frames[59]) > 15
    assert all(measure_darkening(played) == 0 for played in frames[60:])


def test_a_ring_that_moves_is_followed():
    other = Dome(SCENE.render_clean(0).shape[1::-1], seed=4)
    frames = play_view(lambda time_s: (SCENE.render_clean(0), DOME if time_s < 6 else other, 1), 8)
    assert measure_gain_db(frames[-1]) > 12


def test_the_layer_is_kept_through_a_pan():
    frames = play_view(lambda time_s: (np.roll(SCENE.render_clean(0), round(time_s * 90), axis=1), DOME, 1), 10)
    assert min(map(measure_gain_db, frames[FPS:])) > 12


def test_the_layer_follows_the_exposure():
    def view(time_s):
        exposure = 2 ** -np.clip((time_s - 6) / 3, 0, 1.3)
        return CURVE.to_bytes(cv2.LUT(SCENE.render_clean(0), LIGHT_OF_BYTE * np.float32(exposure))), DOME, exposure

    frames = play_view(view, 13)
    assert min(map(measure_gain_db, frames[FPS:])) > 8
    assert measure_gain_db(frames[-1]) > 14


@pytest.mark.parametrize("drop_s", [0.01, 0.4, 3])
@pytest.mark.parametrize("start_s", [1.25, 6], ids=["while it is refined", "once it is settled"])
def test_no_frame_has_a_dark_ring_when_the_exposure_drops(start_s, drop_s):
    def view(time_s):
        exposure = 4 ** -np.clip((time_s - start_s) / drop_s, 0, 1)
        return CURVE.to_bytes(cv2.LUT(SCENE.render_clean(0), LIGHT_OF_BYTE * np.float32(exposure))), DOME, exposure

    frames = play_view(view, start_s + drop_s + 1)
    ring = DOME.light.mean(axis=2) > 0.05
    assert max(played.clean[ring].mean() - played.filtered[ring].mean() for played in frames) < 3
    assert measure_gain_db(frames[-1]) > 12


def test_slow_response_delays_removal_only_by_its_latency():
    frames = play_view(lambda _: (SCENE.render_clean(0), DOME, 1), 2, delay_s=lambda time_s: 0.12 if time_s else 1.2)
    assert measure_gain_db(frames[17]) > 15


@pytest.mark.parametrize("is_paint", [True, False])
def test_ring_occluded_by_a_vehicle_is_kept_as_a_marking(is_paint):
    ground = np.full_like(SCENE.render_clean(0), 90)

    def script(time_s):
        car = np.s_[130:230, max(0, round(time_s * 150) - 600) : max(0, round(time_s * 150) - 450)]
        clean = ground.copy()
        reflected = DOME.add_glare(ground)
        clean[car] = 40
        reflected[car] = 40 if is_paint else DOME.add_glare(clean)[car]
        return clean, reflected

    frames = list(play_script(script, 12, FPS, Oracle(DOME.light), AUTO))
    assert {played.layer is None for played in frames[60:]} == {is_paint}


def test_single_wrong_estimate_is_rejected():
    class FaultyOracle(Oracle):
        def __call__(self, request):
            if self.request_count == 3:
                self.light = self.light.copy()
                self.light[100:160, 20:60] += 0.1
            return super().__call__(request)

    frames = play_view(lambda time_s: (SCENE.render_clean(0), DOME, 1), 7, FaultyOracle())
    assert min(map(measure_gain_db, frames[FPS:])) > measure_gain_db(frames[FPS]) - 0.1


def test_hysteresis_keeps_a_ring_that_it_would_not_start():
    oracle = Oracle(confidence=0.5)
    assert play_view(lambda _: (SCENE.render_clean(0), DOME, 1), 2, oracle)[-1].layer is None

    def view(time_s):
        oracle.confidence = 0.99 if time_s < 0.5 else 0.5
        return SCENE.render_clean(0), DOME, 1

    assert all(played.gain > 0.97 for played in play_view(view, 7, oracle)[FPS:])


def test_response_timeout_disables_filtering():
    tracker = RingTracker(AUTO)
    frame = Yuv.from_rgb(SCENE.render_reflected(0))
    request = tracker.create_request(frame, 0)
    tracker.apply_estimate(request, Oracle(DOME.light)(request.to_estimate_request()))
    assert tracker.create_request(frame, 1)
    has_layer = []
    for index in range(10, 80):
        tracker.advance_frame(frame, index / FPS, 1 / FPS)
        has_layer.append(tracker.active.layer is not None)
    assert all(has_layer[:45])
    assert not any(has_layer[-10:])
    assert tracker.is_timed_out


def test_damaged_frames_and_mode_off_send_no_requests():
    oracle = Oracle(DOME.light)
    frame = Yuv.from_rgb(SCENE.render_reflected(0))
    assert VideoFilter(SyncEstimator(oracle), AUTO).clean_frame(frame, 0, damaged=True) is None
    assert VideoFilter(SyncEstimator(oracle), Options(Mode.OFF)).clean_frame(frame, 0) is None
    assert oracle.request_count == 0


def test_a_new_size_resets_the_layer():
    oracle = Oracle(DOME.light)
    video_filter = VideoFilter(SyncEstimator(oracle), AUTO)
    frame = Yuv.from_rgb(SCENE.render_reflected(0))
    assert video_filter.clean_frame(frame, 0) is not None
    oracle.light = None
    assert video_filter.clean_frame(frame.resize(320, 240), 0.1) is None


def test_white_vehicle_behind_the_ring_does_not_change_the_gain():
    def view(time_s):
        image = SCENE.render_clean(0)
        if 7 < time_s < 9:
            image[:, 100:340] = 255
        return image, DOME, 1

    assert all(played.gain > 0.97 for played in play_view(view, 11)[FPS:])


def test_a_ring_that_dims_a_little_is_followed_though_the_exposure_stays():
    frames = play_view(lambda time_s: (SCENE.render_clean(0), DOME, 1 if time_s < 7 else 0.78), 12)
    assert measure_gain_db(frames[-1]) > 18


def test_screening_false_positive_raises_the_threshold_temporarily():
    tracker = RingTracker(AUTO)
    frame = Yuv.from_rgb(SCENE.render_clean(0))
    thresholds = []
    for index in range(200):
        request = tracker.create_request(frame, index * 10)
        thresholds.append(request.to_estimate_request().min_screening_score)
        tracker.apply_estimate(request, Estimate(0.05, misleading_score=None if index else 0.3))
    assert thresholds[:2] == [0, 0.5]
    assert thresholds[-1] < 0.1


@pytest.mark.parametrize("step_s", [1, 2, 4])
def test_a_ring_is_found_in_the_first_of_sparse_frames_that_has_it(step_s):
    oracle = Oracle()
    video_filter = VideoFilter(SyncEstimator(oracle), Options())
    for index in range(5):
        video_filter.clean_frame(Yuv.from_rgb(SCENE.render_clean(index * step_s)), index * step_s)
    oracle.light = SCENE.dome.light
    video_filter.clean_frame(Yuv.from_rgb(SCENE.render_reflected(5 * step_s)), 5 * step_s)
    assert video_filter.layers


def test_added_light_triggers_a_request_and_moving_objects_do_not():
    oracle = Oracle(SCENE.dome.light)
    frames = [Yuv.from_rgb(SCENE.render_reflected(step / 4)) for step in range(24)]
    video_filter = VideoFilter(SyncEstimator(oracle), Options())
    counts = []
    for step in range(320):
        video_filter.clean_frame(frames[step % 24], step / 4)
        counts.append(oracle.request_count)
    assert counts[-1] - counts[80] <= 2
    for step in range(320, 356):
        image = SCENE.render_reflected(step / 4)
        image[:50, :80] = cv2.add(image[:50, :80], (30, 30, 30, 0))
        video_filter.clean_frame(Yuv.from_rgb(image), step / 4)
    assert oracle.request_count > counts[-1]


def play_at_gpu_rate(view, duration_s, oracle=None, interval_s=0.02):
    """Each frame's gain in dB, whether the layer was following, and the cumulative request count."""
    oracle = oracle or Oracle()
    video_filter = VideoFilter(SyncEstimator(oracle, interval_s), Options(veils=False))
    frames = []
    for index in range(round(duration_s * FPS)):
        clean, oracle.light = view(index / FPS)
        expected_luma = Yuv.from_rgb(clean).y
        frame = Yuv.from_rgb(CURVE.to_bytes(cv2.LUT(clean, LIGHT_OF_BYTE) + oracle.light))
        buffer = video_filter.clean_frame(frame, index / FPS)
        gain = (
            0
            if buffer is None
            else cv2.PSNR(buffer[: len(expected_luma)], expected_luma) - cv2.PSNR(frame.y, expected_luma)
        )
        frames.append((gain, video_filter.tracker.is_following, oracle.request_count))
    return np.array(frames).T


def test_gpu_rate_estimates_every_frame_only_during_a_pan():
    def view(time_s):
        pan_s = np.clip(time_s - 5, 0, 2)
        return np.roll(SCENE.render_clean(0), round(pan_s * 90), axis=1), np.roll(DOME.light, round(pan_s * 5), axis=1)

    (gpu_gains, following, request_counts) = play_at_gpu_rate(view, 15)
    (cpu_gains, cpu_following, _) = play_at_gpu_rate(view, 7, interval_s=1)
    assert following[52:70].all()
    assert request_counts[70] - request_counts[52] == 18
    assert not cpu_following.any()
    assert gpu_gains[55:70].mean() > cpu_gains[55:70].mean() + 3
    assert not following[:50].any()
    assert not following[85:].any()
    assert request_counts[-1] - request_counts[85] < 10


def test_moving_object_neither_corrupts_nor_drops_the_layer_at_gpu_rate():
    class FaultyOracle(Oracle):
        def __call__(self, request):
            if 1 <= now_s < 1.8:
                self.light = self.light.copy()
                self.light[100:160, 20:60] += 0.3
            return super().__call__(request)

    def view(time_s):
        nonlocal now_s
        now_s = time_s
        oracle.confidence = 0.01 if 2.6 <= time_s < 4 else 0.99
        return SCENE.render_clean(time_s), DOME.light

    now_s = 0
    oracle = FaultyOracle()
    gains, following, _ = play_at_gpu_rate(view, 7, oracle)
    assert gains[2:].min() > 12
    assert gains[-1] > gains[2] - 0.1
    assert not following.any()


def test_frame_delay_increases_the_request_interval(tmp_path):
    estimator = AsyncEstimator(tmp_path / "inference")
    estimator.record_delay(5)
    assert estimator.interval_s == CPU_INTERVAL_S
    estimator._budget_interval_s = 0.01
    intervals_s = [estimator.record_delay(waited_s) or estimator.interval_s for waited_s in (0.002, 0.3, 0.002)]
    assert intervals_s == [0.01, 0.3, 0.01]
