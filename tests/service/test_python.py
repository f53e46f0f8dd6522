"""`undome.clean`."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import undome
from rig import programs
from rig.clips import SCENE
from rig.street import SUN, draw_street
from undome.cleaning import interface

RGB = SCENE.render_reflected(0)
JPEG_OPTIONS = {"plain.jpg": {"quality": 97}}  # high enough for its quantisation tables to be reused


def test_the_result_equals_the_commands(tmp_path):
    (directory := tmp_path / "in").mkdir()
    plain = Image.fromarray(RGB)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    plain.save(directory / "plain.jpg")
    plain.rotate(90, expand=True).save(directory / "turned.png", exif=exif)
    Image.fromarray(np.dstack([RGB, RGB[..., 0]])).save(directory / "alpha.png")
    plain.convert("L").save(directory / "grey.tif")
    Image.fromarray(SCENE.render_clean(0)).save(directory / "clear.bmp")
    programs.run_undome("clean", directory, "-o", tmp_path / "out", "--strength", 0.8, check=True)
    for path in directory.iterdir():
        result = undome.clean(path, strength=0.8)
        written = tmp_path / "out" / path.name
        result.save(saved := tmp_path / path.name)
        assert saved.read_bytes() == written.read_bytes()
        assert result.changed == (path.stem != "clear")
        with Image.open(path) as image, Image.open(written) as expected:
            assert np.array_equal(undome.clean(image, strength=0.8).picture, result.picture)
            assert path.suffix == ".jpg" or np.array_equal(result.picture, expected)
            if path.stem != "turned":
                assert np.array_equal(undome.clean(np.asarray(image), strength=0.8).picture, result.picture)
        with pytest.raises(undome.UndomeError, match="never overwrites"):
            result.save(path)


@pytest.mark.parametrize("mode", ["auto", "off"])
@pytest.mark.parametrize("array", [RGB.copy(), RGB[..., :1], RGB[..., ::-1]], ids=["RGB", "one channel", "a view"])
def test_an_array_gives_a_new_array_of_the_same_shape(array, mode):
    original = array.copy()
    result = undome.clean(array, mode=mode)
    assert result.picture.shape == array.shape
    assert result.picture.flags.writeable
    assert (array == original).all()
    assert not np.shares_memory(result.picture, array)
    assert result.changed == (result.picture != array).any()
    assert (result.confidence is None) == (mode == "off")


def test_a_reference_and_untouched_areas():
    result = undome.clean(SUN.add_glare(draw_street()), reference=Image.fromarray(draw_street()))
    assert result.known_view
    assert cv2.PSNR(result.picture, draw_street()) > 28
    assert not undome.clean(RGB, untouched=[[0, 0, 1, 1]]).changed
    half_excluded = undome.clean(RGB, untouched=[[(0, 0), (0.5, 0), (0.5, 1), (0, 1)]])
    assert half_excluded.changed
    assert (half_excluded.picture[:, :320] == RGB[:, :320]).all()


@pytest.mark.parametrize(
    ("picture", "options", "message"),
    [
        (RGB / 255, {}, "picture: its type is float64"),
        (RGB.transpose(2, 0, 1), {}, "its shape is"),
        (RGB[:0], {}, "no pixels"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), {}, "larger than 8K"),
        (RGB, {"strength": float("nan")}, "strength: "),
        (RGB, {"mode": "on"}, "mode: .*always"),
        (RGB, {"untouched": [(0, 0, 640, 360)]}, "untouched: "),
        (RGB, {"model": "nowhere"}, "is no model"),
    ],
)
def test_the_error_names_the_invalid_argument(picture, options, message):
    with pytest.raises(undome.UndomeError, match=message):
        undome.clean(picture, **options)


def test_threads_share_one_model_and_may_share_an_image(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(path := tmp_path / "in.png")
    expected = [undome.clean(path).picture, SCENE.render_clean(0)] * 3
    interface._load_estimator.cache_clear()
    monkeypatch.setattr(interface, "BackendSelector", selector_mock := Mock(wraps=interface.BackendSelector))
    with Image.open(path) as lazy_image, ThreadPoolExecutor(6) as pool:
        results = list(pool.map(undome.clean, [lazy_image, SCENE.render_clean(0)] * 3))
    assert selector_mock.call_count == 1
    assert all(
        np.array_equal(result.picture, expected_image) for result, expected_image in zip(results, expected, strict=True)
    )


@pytest.mark.parametrize("mode", ["auto", "off"])
@pytest.mark.parametrize("name", ["plain.jpg", "rotated.jpg", "plain.png", "plain.tif", "array.png"])
def test_an_unpickled_result_has_the_same_fields_and_saves_the_same_bytes(tmp_path, name, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3 if name == "rotated.jpg" else 1
    Image.fromarray(RGB).save(
        tmp_path / name, exif=exif, comment="gate", description="gate", **JPEG_OPTIONS.get(name, {})
    )
    expected = undome.clean(RGB if name == "array.png" else tmp_path / name, mode=mode)
    actual = pickle.loads(pickle.dumps(expected))
    assert np.array_equal(actual.picture, expected.picture)
    assert (actual.changed, actual.confidence) == (expected.changed, expected.confidence)
    expected.save(tmp_path / "expected" / name)
    actual.save(tmp_path / "actual" / name)
    assert (tmp_path / "actual" / name).read_bytes() == (tmp_path / "expected" / name).read_bytes()


def test_save_replaces_only_its_own_output_unless_overwrite_is_set(tmp_path):
    Image.fromarray(SCENE.render_clean(0)).save(path := tmp_path / "original.png")
    original_bytes = path.read_bytes()
    result = undome.clean(RGB)
    with pytest.raises(undome.UndomeError, match="overwrite=True"):
        result.save(path)
    assert path.read_bytes() == original_bytes
    result.save(path, overwrite=True)
    assert path.read_bytes() != original_bytes
    undome.clean(SCENE.render_clean(0)).save(path)
    with Image.open(path) as saved:
        assert np.array_equal(saved, SCENE.render_clean(0))


def test_importing_loads_nothing_else():
    code = "import sys; before = set(sys.modules); import undome; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "undome\n"
