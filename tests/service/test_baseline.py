"""The baseline over days and weeks, and on disk."""

import stat
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from rig.baselines import create_baseline, create_thumbnail
from rig.filtered_camera import FilteredCamera, compute_luma_psnr, is_unchanged
from rig.street import SUN, draw_street, relight_image
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome.filter.veils import storage
from undome.filter.veils.baseline import HOUR_S, MAX_AGE_S, MAX_INTERVAL_S, MAX_SAMPLE_COUNT, Baseline
from undome.filter.veils.features import compute_weighted_quantiles
from undome.filter.veils.storage import BaselineStore

STREET = draw_street()
(FORMAT_1_PATH,) = (Path(__file__).parents[1] / "released" / "472722f" / "references").iterdir()
DAY_S = 24 * HOUR_S


def copy_format_1_reference(directory, adjust_image=lambda image: image):
    """The released file, as if it had been used a minute ago. Returns its image."""
    with np.load(FORMAT_1_PATH) as stored:
        fields = dict(stored) | {"picture": adjust_image(stored["picture"]), "used_s": time.time() - 60}
    np.savez(directory / FORMAT_1_PATH.name, **fields)
    return fields["picture"]


def test_weighted_quantiles_equal_those_of_repeated_values():
    rng = np.random.default_rng(0)
    for _ in range(50):
        values = rng.random((rng.integers(1, 20), 3))
        counts = rng.integers(0, 4, len(values))
        counts[0] += 1
        expected = np.quantile(values.repeat(counts, axis=0), (0.151, 0.501), axis=0, method="inverted_cdf")
        assert (compute_weighted_quantiles(values, counts.astype(float), (0.151, 0.501)) == expected).all()


def test_a_ptz_tour_over_forty_days_stays_bounded_and_covers_each_view():
    thumbnails = [create_thumbnail(draw_street(seed)) for seed in range(4)]
    baseline = Baseline()
    end_s = 40 * DAY_S
    for index, time_s in enumerate(range(0, end_s, HOUR_S)):
        thumbnail = thumbnails[index % 4]
        baseline.add_sample(thumbnail, baseline.find_view(thumbnail), time_s, False)
        assert len(baseline.samples) <= MAX_SAMPLE_COUNT
    assert len({sample.view_id for sample in baseline.samples}) == 4
    for view_id in map(baseline.find_view, thumbnails):
        ages_s = np.array([end_s - sample.time_s for sample in baseline.samples if sample.view_id == view_id])
        assert (ages_s <= DAY_S).sum() == 6
        assert 14 * DAY_S < ages_s.max() <= MAX_AGE_S + HOUR_S


def test_rare_dark_frames_do_not_move_the_typical_black_level():
    baseline = create_baseline([relight_image(STREET, 0.6) if index % 8 == 0 else STREET for index in range(60)])
    expected = baseline.samples[1].features
    peers = baseline.select_peers(baseline.samples[0].view_id, False, expected.brightness, time.time())
    assert (peers.statistics.typical_black_levels == expected.black_levels).all()


@pytest.mark.parametrize("clock_step_s", [-10 * 365 * DAY_S, 10 * 365 * DAY_S])
def test_a_step_of_the_wall_clock_does_not_stop_veil_removal(clock_step_s):
    camera = FilteredCamera(create_baseline([STREET] * 12))
    camera.time_s += clock_step_s
    assert is_unchanged(camera.play_image(STREET, 12))
    assert compute_luma_psnr(camera.play_image(SUN.add_glare(STREET), 10)[-1], STREET) > 28


def test_the_baseline_survives_a_restart_and_only_its_owner_reads_it(tmp_path):
    directory = tmp_path / "lobby"
    with BaselineStore(directory).open_baseline() as baseline:
        FilteredCamera(baseline).play_image(STREET, 10)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (directory, *directory.iterdir())] == [0o700, 0o600]
    outputs = FilteredCamera(BaselineStore(directory).load()).play_image(SUN.add_glare(STREET), 8)
    assert compute_luma_psnr(outputs[-1], STREET) > 28


def test_the_stored_samples_are_the_frames_of_the_camera_while_glare_is_removed():
    camera = FilteredCamera()
    camera.play_image(STREET, 10)
    assert camera.play_image(SUN.add_glare(STREET), 20)[-1] is not None
    newest = camera.baseline.samples[-1]
    assert newest.is_veiled
    assert cv2.PSNR(newest.decode_rgb(), create_thumbnail(SUN.add_glare(STREET)).rgb) > 38


def test_expired_samples_are_deleted(tmp_path):
    (sample,) = create_baseline([STREET]).samples
    daily_samples = [replace(sample, time_s=sample.time_s - day * DAY_S, sample_id=str(day)) for day in range(33)]
    BaselineStore(tmp_path).save(Baseline(daily_samples))
    store = BaselineStore(tmp_path)
    store.save(store.load())
    assert {int(path.stem) for path in tmp_path.iterdir()} == set(range(30))


@pytest.mark.parametrize("clock_error_days", [-20_000, 29.99, 365])
def test_a_wrong_wall_clock_expires_no_sample(tmp_path, monkeypatch, clock_error_days):
    BaselineStore(tmp_path).save(create_baseline([STREET] * 3))
    expected_paths = set(tmp_path.iterdir())
    thumbnail = create_thumbnail(STREET)
    for time_s in (time.time() + clock_error_days * DAY_S, time.time()):
        monkeypatch.setattr(storage, "time", Mock(time=Mock(return_value=time_s)))
        with BaselineStore(tmp_path).open_baseline() as baseline:
            baseline.add_sample(thumbnail, baseline.find_view(thumbnail), time_s, False)
        assert set(tmp_path.iterdir()) > expected_paths


def test_a_damaged_sample_is_dropped_and_one_of_a_later_format_is_left(tmp_path, caplog):
    BaselineStore(tmp_path).save(create_baseline([STREET]))
    (valid_path,) = tmp_path.iterdir()
    data = valid_path.read_bytes()
    for name, damaged in {"empty": b"", "cut": data[:5000], "zeroed": data[:9000] + bytes(99) + data[9099:]}.items():
        (tmp_path / f"{name}.npz").write_bytes(damaged)
    np.savez(tmp_path / "later.npz", undome_format=99)
    with BaselineStore(tmp_path).open_baseline() as baseline:
        assert len(baseline.samples) == 1
    assert caplog.text.count("is damaged") == 3
    assert set(tmp_path.iterdir()) == {valid_path, tmp_path / "later.npz"}


def test_a_directory_that_cannot_be_written_causes_only_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    with BaselineStore(tmp_path / "file" / "lobby").open_baseline() as baseline:
        baseline.samples = create_baseline([STREET]).samples
    assert "cannot keep references" in caplog.text


def test_a_reference_of_format_1_opens_and_identifies_its_view(tmp_path):
    expected = copy_format_1_reference(tmp_path)
    original_bytes = (tmp_path / FORMAT_1_PATH.name).read_bytes()
    with BaselineStore(tmp_path).open_baseline() as baseline:
        (sample,) = baseline.samples
        camera = FilteredCamera(baseline)
        camera.play_image(STREET, 10)
        assert compute_luma_psnr(camera.play_image(SUN.add_glare(STREET), 10)[-1], STREET) > 28
        assert camera.count_views() == 1
    assert cv2.PSNR(sample.decode_rgb(), expected) > 38
    assert (tmp_path / FORMAT_1_PATH.name).read_bytes() == original_bytes


def test_a_reference_of_format_1_that_is_too_dark_does_no_harm(tmp_path):
    def darken_image(image):
        return CURVE.to_bytes(np.maximum(LIGHT_OF_BYTE[image] - cv2.resize(SUN.light, image.shape[1::-1]) / 3, 0))

    copy_format_1_reference(tmp_path, darken_image)
    camera = FilteredCamera(BaselineStore(tmp_path).load())
    assert is_unchanged(camera.play_image(STREET, 20))
    assert compute_luma_psnr(camera.play_image(SUN.add_glare(STREET), 10)[-1], STREET) > 28


def test_views_that_were_seen_once_do_not_evict_the_history_of_the_main_view():
    rng = np.random.default_rng(0)
    main_thumbnail = create_thumbnail(STREET)
    baseline = Baseline()
    for index in range(600):
        thumbnail = create_thumbnail(rng.integers(0, 255, (32, 48, 3), np.uint8)) if index % 2 else main_thumbnail
        view_id = None if index % 2 else baseline.find_view(thumbnail)
        baseline.add_sample(thumbnail, view_id, index * MAX_INTERVAL_S, False)
    main_view_id = baseline.find_view(main_thumbnail)
    assert sum(sample.view_id == main_view_id for sample in baseline.samples) > 0.9 * MAX_SAMPLE_COUNT
