"""Veils in video."""

import cv2
import numpy as np
import pytest

from rig.baselines import create_baseline, create_thumbnail
from rig.filtered_camera import FilteredCamera, compute_luma_psnr, is_unchanged
from rig.oracle import AbsorbingOracle
from rig.street import SIZE, SUN, add_fog, add_shadow, add_van, draw_street, relight_image
from undome.filter.options import Options
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome.filter.veils.baseline import HOUR_S, MAX_INTERVAL_S, MAX_VEIL_DURATION_S
from undome.filter.yuv import Yuv
from undome_models.render.scene import Dome, DomeScene
from undome_models.render.sensor import add_noise
from undome_models.render.weather import add_drifting_smoke

STREET = draw_street()
OTHER_STREET = draw_street(1)
VEILED = SUN.add_glare(STREET)


def compute_mean_error(luma, expected_rgb=STREET):
    """In levels. It is negative if the output is too dark."""
    return luma.mean() - Yuv.from_rgb(expected_rgb).y.mean()


def is_restored(luma, expected_rgb=STREET):
    return luma is not None and compute_luma_psnr(luma, expected_rgb) > 28


@pytest.fixture
def camera():
    camera = FilteredCamera()
    assert is_unchanged(camera.play_image(lambda time_s: add_van(STREET, round(time_s * 29)), 10))
    assert len(camera.baseline.samples) == 1
    return camera


@pytest.fixture
def mature_camera():
    return FilteredCamera(create_baseline([STREET] * 40))


def test_a_baseline_sample_has_no_moving_object(camera):
    difference = cv2.absdiff(camera.baseline.samples[0].decode_rgb(), create_thumbnail(STREET).rgb)
    assert (difference > 25).mean() < 0.002


def test_a_veil_is_removed_within_ten_seconds_without_flicker_and_released_at_once(camera):
    camera.play_image(lambda time_s: SUN.add_glare(add_van(STREET, round(time_s * 9))), 10)
    outputs = camera.play_image(VEILED, 14)
    assert all(map(is_restored, outputs))
    assert np.abs(np.diff([output.mean() for output in outputs])).max() < 0.7
    assert is_unchanged(camera.play_image(STREET, 6))


@pytest.mark.parametrize("veil_gain, exposure", [(0.5, 1), (1, 0.25), (0.3, 0.5)])
def test_a_veil_that_weakens_never_leaves_the_frame_dark(camera, veil_gain, exposure):
    camera.play_image(VEILED, 10.5)
    outputs = camera.play_image(relight_image(SUN.add_glare(STREET, veil_gain), exposure), 8)
    assert outputs[0] is not None
    assert all(output is None or compute_mean_error(output, relight_image(STREET, exposure)) > -2 for output in outputs)


def test_a_slowly_rising_veil_does_not_become_its_own_reference(camera):
    assert is_restored(camera.play_image(lambda time_s: SUN.add_glare(STREET, time_s / 80), 80)[-1])


def test_a_camera_that_starts_veiled_learns_from_the_first_clear_interval():
    camera = FilteredCamera()
    assert is_unchanged(camera.play_image(VEILED, 12) + camera.play_image(STREET, 12))
    assert is_restored(camera.play_image(VEILED, 10)[-1])
    assert camera.count_views() == 1


def test_a_van_that_was_parked_in_the_reference_leaves_no_trace():
    camera = FilteredCamera()
    camera.play_image(add_van(STREET), 10)
    difference = (camera.play_image(VEILED, 10)[-1] - Yuv.from_rgb(STREET).y.astype(float))[120:180, 150:240]
    is_white = add_van(STREET)[120:180, 150:240, 0] > 100
    assert abs(difference[is_white].mean() - difference[~is_white].mean()) < 0.5
    assert abs(difference.mean()) < 6


def test_a_ptz_move_ends_the_veil_and_each_position_has_its_own_baseline(camera):
    assert is_restored(camera.play_image(VEILED, 10)[-1])
    assert is_unchanged(
        camera.play_image(lambda time_s: SUN.add_glare(np.roll(STREET, 40 + round(time_s * 60), axis=1)), 3)
    )
    assert is_unchanged(camera.play_image(OTHER_STREET, 12))
    assert camera.count_views() == 2
    assert is_restored(camera.play_image(SUN.add_glare(OTHER_STREET), 10)[-1], OTHER_STREET)
    assert is_restored(camera.play_image(VEILED, 10)[-1])


@pytest.mark.parametrize(
    "curve",
    [lambda level: level + 25, lambda level: level * 0.7 + 40, lambda level: (level / 255) ** 0.6 * 255],
    ids=["brightness", "contrast", "gamma"],
)
def test_new_image_settings_are_not_a_veil(camera, curve):
    adjusted = curve(np.arange(256.0)).clip(0, 255).astype(np.uint8)[STREET]
    assert is_unchanged(camera.play_image(adjusted, 18))
    assert abs(compute_mean_error(camera.play_image(SUN.add_glare(adjusted), 10)[-1], adjusted)) < 4


def test_forgetting_a_view_ends_its_veil_and_keeps_the_other_views(camera):
    camera.play_image(OTHER_STREET, 12)
    assert is_restored(camera.play_image(VEILED, 10)[-1])
    camera.filter.forget_view(Yuv.from_rgb(VEILED))
    assert camera.count_views() == 1
    assert is_unchanged(camera.play_image(VEILED, 12))
    assert is_restored(camera.play_image(SUN.add_glare(OTHER_STREET), 10)[-1], OTHER_STREET)


def test_a_camera_that_is_known_to_move_learns_no_view_and_removes_no_veil(camera):
    assert is_restored(camera.play_image(VEILED, 10)[-1])
    camera.filter.is_moving = True  # so slowly that the frames do not show it
    assert is_unchanged(camera.play_image(VEILED, 2) + camera.play_image(OTHER_STREET, 12))
    assert camera.count_views() == 1
    camera.filter.is_moving = False
    assert is_restored(camera.play_image(VEILED, 10)[-1])


def test_a_permanent_change_becomes_the_view(mature_camera):
    camera = mature_camera
    camera.play_image(STREET, 10)
    is_removing = []
    while camera.time_s < MAX_VEIL_DURATION_S + 3 * HOUR_S:
        is_removing.append(camera.play_image(VEILED, 10)[-1] is not None)
        camera.time_s += 2 * MAX_INTERVAL_S
    assert all(is_removing[:3])
    assert not any(is_removing[-3:])


def test_other_lighting_on_the_next_day_is_not_a_veil(camera):
    camera.time_s += 24 * HOUR_S
    assert is_unchanged(camera.play_image(add_shadow(STREET), 12))
    assert len(camera.baseline.samples) == 2


def test_a_dark_interval_does_not_make_the_typical_view_a_veil(mature_camera):
    dark = CURVE.to_bytes(np.maximum(LIGHT_OF_BYTE[STREET] - SUN.light / 4, 0))
    mature_camera.play_image(dark, 30)
    assert is_unchanged(mature_camera.play_image(STREET, 20))


def test_a_veil_after_a_dark_interval_is_removed_only_down_to_the_typical_blacks(mature_camera):
    mature_camera.play_image(CURVE.to_bytes(np.maximum(LIGHT_OF_BYTE[STREET] - np.float32(0.03), 0)), 30)
    assert -5 < compute_mean_error(mature_camera.play_image(VEILED, 10)[-1]) < 8


def test_fog_that_rises_over_minutes_stays(mature_camera):
    for density in np.linspace(0, 1, 9):
        assert is_unchanged(mature_camera.play_image(add_fog(STREET, density), 10))
        mature_camera.time_s += 50


@pytest.mark.parametrize("speed", [0.005, 0.03])
def test_smoke_stays(camera, speed):
    assert is_unchanged(camera.play_image(lambda time_s: add_drifting_smoke(STREET, 1, time_s, speed), 20))


def test_a_ring_that_is_found_late_is_not_subtracted_twice(camera):
    halo = Dome(SIZE, 3, "halo")
    both = SUN.add_glare(halo.add_glare(STREET))
    camera.play_image(both, 10)
    camera.estimator.light = halo.light
    outputs = camera.play_image(both, 14)
    is_under_ring = halo.light.mean(axis=2) > halo.light.max() / 3
    assert min((output - Yuv.from_rgb(STREET).y.astype(float))[is_under_ring].mean() for output in outputs) > -5
    assert is_restored(outputs[-1])
    assert len(camera.filter.layers) == 2


def test_a_ring_that_grows_into_the_veil_is_not_subtracted_twice():
    camera = FilteredCamera()
    ring = Dome(SIZE)
    camera.estimator.light = ring.light
    camera.play_image(ring.add_glare(STREET), 12)
    both = SUN.add_glare(ring.add_glare(STREET))
    camera.play_image(both, 10)
    camera.estimator.light = ring.light + SUN.light / 2
    outputs = camera.play_image(both, 50)  # the frames are the same, so only the slowest refresh finds this
    assert min(map(compute_mean_error, outputs)) > -4
    assert is_restored(outputs[-1])
    assert camera.filter.tracker.active.layer.min() > 0


def test_a_ring_does_not_absorb_a_veil_and_each_is_reported():
    ring = Dome(SIZE)
    camera = FilteredCamera(estimator=AbsorbingOracle(STREET, ring.light))
    camera.play_image(ring.add_glare(STREET), 12)
    ring_strength = camera.filter.compute_reflection_strength()
    assert is_restored(camera.play_image(SUN.add_glare(ring.add_glare(STREET)), 40)[-1])
    (ring_layer, ring_gain), _ = camera.filter.layers
    assert ((ring_layer / 255) ** 2).mean() * ring_gain < ring_strength * 1.2


@pytest.mark.parametrize("absorbed_fraction", [0.15, 0.6])
@pytest.mark.parametrize("scene", [STREET, DomeScene(SIZE).render_clean(0)], ids=["bright", "dark"])
def test_a_ring_that_absorbed_an_unknown_veil_is_released_in_the_frame_in_which_that_ends(scene, absorbed_fraction):
    ring = Dome(SIZE)
    camera = FilteredCamera(estimator=AbsorbingOracle(scene, ring.light, absorbed_fraction), fps=5)
    camera.play_image(SUN.add_glare(ring.add_glare(scene)), 8)
    outputs = camera.play_image(ring.add_glare(scene), 3)
    assert all(output is None or compute_mean_error(output, scene) > -2 for output in outputs)
    assert is_restored(outputs[-1], scene)


def test_an_overestimated_ring_does_not_take_the_blacks_below_their_typical_level(mature_camera):
    ring = Dome(SIZE)
    mature_camera.estimator.light = ring.light + np.float32(0.05)
    outputs = mature_camera.play_image(ring.add_glare(STREET), 6)
    assert all(output is None or compute_mean_error(output) > -3 for output in outputs)


def test_with_veils_off_nothing_is_learnt_or_removed(camera):
    camera.play_image(VEILED, 10)
    camera.filter.set_options(Options(veils=False))
    assert is_unchanged(camera.play_image(VEILED, 2) + camera.play_image(OTHER_STREET, 12))
    assert camera.count_views() == 1


def test_a_view_that_is_all_noise_gets_no_baseline():
    camera = FilteredCamera()
    rng = np.random.default_rng(0)
    shapes = cv2.blur(STREET, (41, 41))
    camera.play_image(lambda _: add_noise(rng, shapes, 25), 20)
    assert not camera.baseline.samples
