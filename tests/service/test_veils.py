"""Veil removal from one image, by comparison with a reference."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.baselines import create_thumbnail
from rig.oracle import Oracle
from rig.street import SIZE, SUN, add_shadow, add_van, draw_low_sun_street, draw_street, relight_image
from undome.filter.image import clean_image
from undome.filter.options import Options
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome.filter.veils.detector import VeilDetector
from undome.filter.veils.estimate import VeilEstimate
from undome.filter.veils.evidence import MIN_LIFT_LEVELS
from undome.filter.veils.matching import match_thumbnails
from undome_models.render.scene import Dome
from undome_models.render.sensor import simulate_sensor

STREET = draw_street()
VEILED = SUN.add_glare(STREET)


def clean_with_reference(image, reference=STREET, estimator=None, **options):
    return clean_image(estimator or Oracle(), image, Options(**options), VeilDetector(reference_rgb=reference).detect)


def measure_gain_db(image, clean, **options):
    return cv2.PSNR(clean_with_reference(image, **options).picture, clean) - cv2.PSNR(image, clean)


@pytest.mark.parametrize(
    "reference",
    [STREET, add_shadow(STREET), np.roll(STREET, (3, -5), (0, 1)), cv2.resize(STREET, (1280, 960)), add_van(STREET)],
    ids=["the same", "other light", "swayed", "another size", "with a van"],
)
def test_a_veil_is_removed(reference):
    assert (
        measure_gain_db(simulate_sensor(VEILED, 0), simulate_sensor(STREET, 0), reference=simulate_sensor(reference, 1))
        > 10
    )


def test_veil_colour_is_removed():
    amber = Dome(SIZE)
    amber.light = SUN.light.mean(axis=2, keepdims=True) * np.float32((1.4, 1, 0.5))
    before, after = (
        (image - STREET.astype(float)).mean(axis=(0, 1))
        for image in (amber.add_glare(STREET), clean_with_reference(amber.add_glare(STREET)).picture)
    )
    assert np.ptp(after) < np.ptp(before) * 0.8
    assert np.abs(after).max() < before.max() / 3


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0.4, 2))
def test_lighting_change_is_not_a_veil(seed, exposure):
    lighting = cv2.resize(np.random.default_rng(seed).uniform(0.5, 1.3, (4, 6)), SIZE)[..., None] * exposure
    image = simulate_sensor(relight_image(STREET, lighting), seed)
    result = clean_with_reference(image)
    assert result.is_known_view
    assert result.picture is image


def test_overcast_view_is_not_veiled_relative_to_a_sunlit_reference():
    overcast, sunlit = (
        CURVE.to_bytes(LIGHT_OF_BYTE[image] + np.float32(0.02)) for image in (STREET, draw_low_sun_street())
    )
    veil = VeilEstimate(match_thumbnails(create_thumbnail(overcast), create_thumbnail(sunlit)))
    # Both exceed the threshold, so only the fit with the images swapped can reject the veil.
    assert min(veil.mean_darkening, veil.black_lift) > MIN_LIFT_LEVELS
    assert clean_with_reference(overcast, sunlit).picture is overcast


@pytest.mark.parametrize("reference", [draw_street(1), np.zeros_like(STREET), np.full((1, 1, 3), 255, np.uint8)])
def test_reference_of_another_view_is_ignored(reference):
    result = clean_with_reference(VEILED, reference)
    assert result.picture is VEILED
    assert not result.is_known_view


def test_a_veiled_reference_and_a_night_one_change_nothing():
    assert clean_with_reference(STREET, VEILED).picture is STREET
    assert clean_with_reference(STREET, cv2.subtract(relight_image(STREET, 0.1), np.full(3, 15.0))).picture is STREET


def test_object_in_the_reference_leaves_no_residue():
    without_van, van_result = (
        clean_with_reference(VEILED, reference).picture.astype(float) for reference in (STREET, add_van(STREET))
    )
    change = (van_result - without_van).mean(axis=2)[120:180, 150:240]
    is_white = add_van(STREET)[120:180, 150:240, 0] > 100
    assert abs(change[is_white].mean() - change[~is_white].mean()) < 0.3
    assert abs(change.mean()) < 8


def test_ring_under_a_veil_is_not_subtracted_twice():
    ring = Dome(SIZE)
    both = SUN.add_glare(ring.add_glare(STREET))
    result = clean_with_reference(both, estimator=Oracle(ring.light)).picture
    under_ring = ring.light.mean(axis=2) > 0.03
    assert -2 < (result - STREET.astype(float))[under_ring].mean() < 6
    assert cv2.PSNR(result, STREET) > 29
    ring_only = ring.add_glare(STREET)
    assert (
        clean_with_reference(ring_only, estimator=Oracle(ring.light)).picture
        == clean_image(Oracle(ring.light), ring_only, Options()).picture
    ).all()


def test_options_apply_to_veils():
    assert clean_with_reference(VEILED, veils=False).picture is VEILED
    assert 2 < measure_gain_db(VEILED, STREET, strength=0.5) < measure_gain_db(VEILED, STREET) - 3
    assert (clean_with_reference(VEILED, untouched=((0, 0, 0.5, 1),)).picture[:, :192] == VEILED[:, :192]).all()
