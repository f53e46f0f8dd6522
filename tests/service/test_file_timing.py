"""Despite any clock fault in a file, the output has every frame, in order, on time, and in sync with its audio."""

import av
import numpy as np
import pytest

from rig import recordings
from rig.recordings import (
    FPS,
    clean_recording,
    concatenate_files,
    find_beeps,
    read_frames,
    shift_timestamps,
    write_recording,
)
from undome.errors import UndomeError

WRAP_S = 2**33 / 90_000
TIMESTAMP_EVERY_PACKET = {"pes_payload_size": "0"}
copied_and_encoded = pytest.mark.parametrize("passthrough", [True, False], ids=["copied", "encoded"])


def assert_constant_rate(path, count):
    numbers, times = read_frames(path)
    assert numbers == list(range(count))
    assert times == pytest.approx(np.arange(count) / FPS, abs=0.002)
    with av.open(str(path)) as container:
        assert container.duration / av.time_base == pytest.approx(count / FPS, abs=0.01)


@copied_and_encoded
@pytest.mark.parametrize("name", ["in.ts", "in.mpg", "in.mkv", "in.mp4", "in.flv", "in.nut"])
def test_a_late_start_becomes_zero(tmp_path, name, passthrough):
    source = write_recording(tmp_path / name, times=50_000 + np.arange(20) / FPS, b_frames=2)
    assert clean_recording(source, tmp_path / "out.mp4", passthrough).is_copied == passthrough
    assert_constant_rate(tmp_path / "out.mp4", 20)


@copied_and_encoded
@pytest.mark.parametrize("name", ["out.mov", "out.mkv", "out.avi"])
def test_a_recorders_export_is_not_timed_from_1970(tmp_path, name, passthrough):
    clean_recording(recordings.write_dav(tmp_path / "in.dav"), tmp_path / name, passthrough)
    assert_constant_rate(tmp_path / name, 20)


@copied_and_encoded
@pytest.mark.parametrize(
    ("name", "codec"),
    [("in.h264", "libx264"), ("in.hevc", "libx265"), ("in.avi", "libx264"), ("in.avi", "mpeg4"), ("in.asf", "libx264")],
)
def test_b_frames_without_pts_are_put_in_display_order(tmp_path, name, codec, passthrough):
    source = write_recording(tmp_path / name, 25, b_frames=3, codec=codec)
    assert clean_recording(source, tmp_path / "out.mkv", passthrough).is_copied == passthrough
    assert_constant_rate(tmp_path / "out.mkv", 25)


@copied_and_encoded
@pytest.mark.parametrize("suffix", [".ts", ".mpg"])
@pytest.mark.parametrize("b_frames", [(0, 0, 0), (2, 2, 2), (0, 3, 0), (3, 0, 3)])
def test_concatenated_recordings_get_continuous_timestamps(tmp_path, suffix, b_frames, passthrough):
    parts = [
        write_recording(
            tmp_path / f"{part}{suffix}", first=20 * part, times=start_s + np.arange(20) / FPS, b_frames=reordered
        )
        for part, (start_s, reordered) in enumerate(zip((100, 100, 3), b_frames, strict=True))
    ]
    outcome = clean_recording(concatenate_files(tmp_path / f"in{suffix}", *parts), tmp_path / "out.mp4", passthrough)
    assert_constant_rate(tmp_path / "out.mp4", 60)
    assert len(outcome.notes) == 1
    assert "parts follow" in outcome.notes[0]


@copied_and_encoded
@pytest.mark.parametrize(
    "audio_interval_s", [(10, 12), (8.5, 12), (10.8, 11.6), (10, 14)], ids=["even", "early", "short", "long"]
)
def test_each_concatenated_segment_keeps_its_audio_in_sync(tmp_path, audio_interval_s, passthrough):
    times = 10 + np.arange(20) / FPS
    audio_options = {"audio_codec": "aac", "audio_intervals_s": [audio_interval_s], "beeps_s": [11]}
    parts = [
        write_recording(tmp_path / f"{part}.ts", first=20 * part, times=times, b_frames=2, **audio_options)
        for part in range(3)
    ]
    clean_recording(concatenate_files(tmp_path / "in.ts", *parts), tmp_path / "out.mkv", passthrough)
    numbers, times = read_frames(tmp_path / "out.mkv")
    assert numbers == list(range(60))
    assert find_beeps(tmp_path / "out.mkv") == pytest.approx(times[10::20], abs=0.02)
    assert np.diff(times[::20]) == pytest.approx([max(2, audio_interval_s[1] - audio_interval_s[0])] * 2, abs=0.15)


@copied_and_encoded
@pytest.mark.parametrize("b_frames", [0, 3])
@pytest.mark.parametrize(("name", "target"), [("in.mp4", "out.mkv"), ("in.mkv", "out.mp4"), ("in.mov", "out.mov")])
def test_the_gaps_of_a_motion_triggered_recording_are_kept(tmp_path, name, target, b_frames, passthrough):
    times = np.r_[0:1.25:0.1, 60:61.45:0.1, 3600, 3600.04, 3600.5, 3601.5, 3700]
    audio_options = {
        "audio_codec": "aac" if name == "in.mp4" else None,
        "audio_intervals_s": [(0, 1.28), (60, 61.5)],
        "beeps_s": [0.5, 61],
    }
    source = write_recording(tmp_path / name, times=times, b_frames=b_frames, **audio_options)
    assert not clean_recording(source, tmp_path / target, passthrough).notes
    numbers, actual_times = read_frames(tmp_path / target)
    assert numbers == list(range(len(times)))
    assert actual_times - actual_times[0] == pytest.approx(times, abs=0.002)
    if audio_options["audio_codec"]:
        assert find_beeps(tmp_path / target) - actual_times[0] == pytest.approx(find_beeps(source), abs=0.01)


@copied_and_encoded
@pytest.mark.parametrize("b_frames", [0, 3])
def test_a_stream_keeps_a_short_gap_and_closes_a_jump(tmp_path, b_frames, passthrough):
    times = np.arange(40) / FPS + 4 * (np.arange(40) >= 13)
    source = write_recording(tmp_path / "in.ts", times=times + 5000 * (np.arange(40) >= 26), b_frames=b_frames)
    clean_recording(source, tmp_path / "out.mp4", passthrough)
    numbers, actual_times = read_frames(tmp_path / "out.mp4")
    assert numbers == list(range(40))
    assert actual_times == pytest.approx(times, abs=0.002)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv"])
def test_concatenated_files_that_are_only_partly_readable_are_rejected(tmp_path, suffix):
    part = write_recording(tmp_path / f"part{suffix}")
    with pytest.raises(UndomeError, match="several files joined"):
        clean_recording(concatenate_files(tmp_path / f"in{suffix}", part, part, part), tmp_path / "out.mp4")


def test_a_time_lapse_is_not_treated_as_clock_jumps(tmp_path):
    clean_recording(write_recording(tmp_path / "in.ts", times=np.arange(12) * 30), tmp_path / "out.mkv")
    assert read_frames(tmp_path / "out.mkv")[1] == pytest.approx(np.arange(12) * 30)


@copied_and_encoded
@pytest.mark.parametrize("target", ["out.mp4", "out.mkv", "out.ts", "out.avi"])
@pytest.mark.parametrize("audio_interval_s", [(0, 5), (4, 5)], ids=["early", "late"])
def test_audio_that_starts_early_or_late_keeps_its_offset(tmp_path, audio_interval_s, target, passthrough):
    times = 3 + np.arange(20) / FPS
    source = write_recording(
        tmp_path / "in.mkv", times=times, audio_codec="pcm_s16le", audio_intervals_s=[audio_interval_s], beeps_s=[4.5]
    )
    clean_recording(source, tmp_path / target, passthrough)
    actual_times = read_frames(tmp_path / target)[1]
    assert find_beeps(tmp_path / target) == pytest.approx([actual_times[15]], abs=0.01)
    assert actual_times[15] == pytest.approx(4.5 - min(3, audio_interval_s[0]), abs=0.21)


@pytest.mark.parametrize(
    ("packets", "shift_s"),
    [([10], -0.07), ([10], -2), ([10], 500), (range(10, 99), -2), (range(10, 99), 500), (range(99), 5000)],
)
def test_audio_whose_clock_jumps_stays_in_sync(tmp_path, packets, shift_s):
    def get_shift_s(is_video, index, _):
        return 100 + (shift_s if index in packets and not is_video else 0)

    source = write_recording(tmp_path / "in.ts", 30, audio_codec="aac", beeps_s=[2], muxing=TIMESTAMP_EVERY_PACKET)
    clean_recording(shift_timestamps(source, get_shift_s), tmp_path / "out.mp4")
    times = read_frames(tmp_path / "out.mp4")[1]
    assert find_beeps(tmp_path / "out.mp4") == pytest.approx([times[20]], abs=0.1)
    assert times[-1] < 3.1


@copied_and_encoded
def test_a_variable_frame_rate_is_preserved_in_avi(tmp_path, passthrough):
    times = [0, 0.02, 0.04, 0.3, 0.33, 1.5, 1.54, 1.6, 1.7, 1.8, 1.9, 2, 2.1]
    clean_recording(write_recording(tmp_path / "in.mkv", times=times), tmp_path / "out.avi", passthrough)
    assert read_frames(tmp_path / "out.avi")[1] == pytest.approx(times, abs=0.006)


def test_a_gap_too_long_for_avi_is_rejected_with_advice_that_works(tmp_path):
    source = write_recording(tmp_path / "in.mkv", times=[0, 0.1, 0.2, 90_000])
    with pytest.raises(UndomeError, match=r"gap\. Use \.mkv"):
        clean_recording(source, tmp_path / "out.avi")
    clean_recording(source, tmp_path / "out.mkv")
    assert read_frames(tmp_path / "out.mkv")[1][-1] == 90_000


@pytest.mark.parametrize("seed", range(16))
def test_any_mix_of_faults_leaves_every_frame_in_order_and_on_time(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count = 80
    audio_options = {"audio_codec": "aac", "beeps_s": [0.5, 7.5], "muxing": TIMESTAMP_EVERY_PACKET} if seed % 3 else {}
    source = write_recording(tmp_path / "in.ts", count, b_frames=rng.choice([0, 0, 2, 3]), **audio_options)
    start_s = rng.choice([0.5, 100, 50_000, WRAP_S - 3])
    jumps = []
    outliers = {}
    for index in rng.choice(np.arange(10, 70, 10), rng.integers(1, 5), replace=False) + rng.integers(0, 3):
        fault = rng.choice(["restart", "jump", "back", "missing", "outlier"])
        if fault in ("missing", "outlier"):
            shift_s = None if fault == "missing" else rng.choice([-1, 1]) * rng.choice([0.5, 3, 900])
            outliers |= dict.fromkeys(range(index, index + rng.integers(1, 4)), shift_s)
        else:
            shifts_s = {"restart": -index / FPS, "jump": rng.uniform(20, 20_000), "back": -rng.uniform(0.3, 30)}
            jumps.append((index / FPS - 0.01, shifts_s[fault]))
    first_s = {}

    def get_shift_s(is_video, index, dts_s):
        outlier_s = outliers.get(index, 0) if is_video else 0
        time_s = dts_s - first_s.setdefault("any", dts_s)
        return (
            None if outlier_s is None else start_s + outlier_s + sum(jump_s for at_s, jump_s in jumps if time_s >= at_s)
        )

    shift_timestamps(source, get_shift_s)
    for passthrough, target in ((True, tmp_path / "copied.mp4"), (False, tmp_path / "encoded.mkv")):
        assert clean_recording(source, target, passthrough, veils=False).is_copied == passthrough
        numbers, times = read_frames(target)
        assert numbers == list(range(count))
        assert times[0] < 0.15
        # At a jump, a segment is delayed until the previous segment's last audio packet has been played.
        assert np.diff(times) == pytest.approx(np.full(count - 1, 1 / FPS), abs=0.1 if audio_options else 0.002)
        assert times[-1] - times[0] == pytest.approx((count - 1) / FPS, abs=0.2 if audio_options else 0.002)
        if audio_options:
            assert find_beeps(target) == pytest.approx(times[[5, 75]], abs=0.02)
