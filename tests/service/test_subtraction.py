import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rig.clips import SCENE
from rig.oracle import Oracle, encode_half_size_layer
from undome.filter.image import clean_image, subtract_from_rgb
from undome.filter.layer import compute_median_layer, decode_layer
from undome.filter.options import Mode, Options
from undome.filter.planes import PreparedLayer
from undome.filter.tone import CURVE, compute_headroom, subtract_light
from undome.filter.yuv import BT601, BT709, Colour, Yuv
from undome_models.training.losses import subtract_layer

FRACTIONS = st.floats(0, 1)
COLOURS = [Colour(weights, full) for weights in (BT601, BT709) for full in (True, False)]


def apply_training_formula(image, layer):
    planes = CURVE.decode(image / 255), decode_layer(cv2.resize(layer, image.shape[1::-1]))
    return (
        subtract_layer(*(torch.from_numpy(array).movedim(2, 0)[None] for array in planes))[0].movedim(0, 2) * 255
    ).numpy()


def test_the_curve_is_near_srgb_and_inverts():
    values = np.linspace(0, 1, 256)
    srgb = np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    assert np.abs(CURVE.encode(srgb) - values).max() * 255 < 3
    assert np.allclose(CURVE.encode(CURVE.decode(values)), values)
    assert (CURVE.to_bytes(CURVE.decode(values[None]).astype(np.float32)) == np.arange(256)).all()


@given(FRACTIONS, FRACTIONS, FRACTIONS)
def test_subtraction_never_adds_light_nor_reverses_two_pixels(first, second, layer):
    lights = np.sort([first, second])
    remaining = subtract_light(lights, layer * compute_headroom(lights))
    assert (remaining >= 0).all()
    assert (remaining <= lights).all()
    assert remaining[0] <= remaining[1] + 1e-12


@given(FRACTIONS)
def test_white_stays_white(layer):
    assert subtract_light(np.ones(1), layer * compute_headroom(np.ones(1))) == 1


def test_rgb_subtraction_matches_the_training_formula():
    image = SCENE.render_reflected(0)
    layer = encode_half_size_layer(SCENE.dome.light)
    errors = np.abs(subtract_from_rgb(image, layer) - apply_training_formula(image, layer)).max(axis=2)
    assert errors[image.max(axis=2) < 240].max() <= 0.51
    assert errors.max() < 2  # near white, codes are rounded twice


@pytest.mark.parametrize("colour", COLOURS)
def test_yuv_subtraction_matches_the_training_formula(colour):
    frame = Yuv.from_rgb(SCENE.render_reflected(0), colour)
    layer = encode_half_size_layer(SCENE.dome.light)
    buffer = frame.to_buffer()
    PreparedLayer(layer, frame.size).subtract_from(buffer, colour, 1.0)
    rgb = frame.to_rgb()
    start, end = (
        Yuv.from_rgb(array, colour).to_buffer()
        for array in (rgb, np.rint(apply_training_formula(rgb, layer)).astype(np.uint8))
    )
    change = buffer - frame.to_buffer().astype(float)
    expected = end - start.astype(float)
    assert np.abs(change - expected).mean() < 0.3 < 2 < np.abs(expected).mean()
    assert abs((change - expected).mean()) < 0.1


@given(st.integers(1, 60), st.integers(1, 20), st.integers(0, 99), st.sampled_from(COLOURS))
def test_planes_are_untouched_where_the_layer_is_zero(columns, rows, seed, colour):
    rng = np.random.default_rng(seed)
    original = rng.integers(0, 256, (3 * rows, 2 * columns), np.uint8)
    layer = np.zeros((rows, columns, 3), np.uint8)
    layer[0, -1] = 200
    buffer = original.copy()
    PreparedLayer(layer, (2 * columns, 2 * rows)).subtract_from(buffer, colour, 1.0)
    before = Yuv.from_buffer(original, colour)
    after = Yuv.from_buffer(buffer, colour)
    assert (after.y[2:] == before.y[2:]).all()
    assert (after.y[:, :-3] == before.y[:, :-3]).all()
    assert (after.u[1:] == before.u[1:]).all()
    assert (after.v[:, :-1] == before.v[:, :-1]).all()


@given(st.integers(1, 5), st.integers(0, 99))
def test_median_layer_matches_numpy(count, seed):
    stack = np.random.default_rng(seed).integers(0, 256, (count, 4, 5, 3), np.uint8)
    assert np.abs(compute_median_layer(list(stack)) - np.median(stack, axis=0)).max() <= 0.5


def test_strength_scales_what_is_removed():
    image = SCENE.render_reflected(0)
    oracle = Oracle(SCENE.dome.light)
    psnrs_db = [
        cv2.PSNR(clean_image(oracle, image, Options(strength=strength)).picture, SCENE.render_clean(0))
        for strength in (0, 0.5, 1)
    ]
    assert psnrs_db[0] + 3 < psnrs_db[1] < psnrs_db[2] - 3
    assert psnrs_db[2] - psnrs_db[0] > 18


def test_mode_selects_the_confidence_threshold():
    image = SCENE.render_reflected(0)
    unsure = Oracle(SCENE.dome.light, confidence=0.3)
    assert clean_image(unsure, image, Options(Mode.OFF)).picture is image
    assert unsure.request_count == 0
    assert clean_image(unsure, image, Options(Mode.AUTO)).picture is image
    assert clean_image(unsure, image, Options(Mode.ALWAYS)).picture.sum() < image.sum()


def test_passes_accumulate_their_layers():
    image = SCENE.render_reflected(0)
    two_pass_result = clean_image(Oracle(SCENE.dome.light / 2), image, Options(passes=2)).picture
    assert cv2.PSNR(two_pass_result, clean_image(Oracle(SCENE.dome.light), image, Options()).picture) > 48


def test_strength_applies_when_a_later_pass_finds_nothing():
    image = SCENE.render_reflected(0)
    oracles = iter([Oracle(SCENE.dome.light), Oracle()])
    two_pass_result = clean_image(lambda request: next(oracles)(request), image, Options(strength=0.5, passes=2))
    assert (
        two_pass_result.picture == clean_image(Oracle(SCENE.dome.light), image, Options(strength=0.5)).picture
    ).all()


def test_untouched_areas_keep_every_pixel():
    image = SCENE.render_reflected(0)
    veil = Oracle(np.full_like(SCENE.dome.light, 0.02))
    result = clean_image(veil, image, Options(untouched=((0.25, 0.25, 0.5, 0.75),))).picture
    assert (result[90:270, 160:320] == image[90:270, 160:320]).all()
    assert (result[:, 400:] < image[:, 400:]).mean() > 0.95


def test_a_pixel_with_one_clipped_colour_keeps_its_tint():
    image = np.full((16, 32, 3), (255, 215, 215), np.uint8)
    layer = np.full((8, 16, 3), 120, np.uint8)
    frame = Yuv.from_rgb(image)
    PreparedLayer(layer, frame.size).subtract_from(buffer := frame.to_buffer(), frame.colour, 1.0)
    assert (subtract_from_rgb(image, layer) == image).all()
    assert cv2.absdiff(buffer, frame.to_buffer()).max() <= 1
