import cv2
import numpy as np
import pytest
from PIL import Image

from rig import clips
from rig.clips import SCENE, SIZE
from rig.programs import run_undome
from undome.errors import UndomeError
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome_models.data.capture import DuplicateCheck
from undome_models.data.plates import extract_plate_from_dark_room, extract_plate_from_pan
from undome_models.render.sensor import add_noise


def compute_plate_error(plate):
    """As a fraction of the true reflection."""
    return np.linalg.norm(LIGHT_OF_BYTE[np.asarray(plate)] - SCENE.dome.light) / np.linalg.norm(SCENE.dome.light)


def add_clock(image):
    return cv2.putText(image.copy(), "12:00:00", (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)


def test_noise_is_a_duplicate_but_a_moving_object_is_not():
    duplicates = DuplicateCheck()
    rng = np.random.default_rng(0)
    assert [duplicates.is_new(add_noise(rng, SCENE.render_clean(time_s), 6)) for time_s in (1, 1, 2, 1)] == [
        True,
        False,
        True,
        False,
    ]


def test_capture_saves_each_frame_once(dome, tmp_path):
    result = run_undome("capture", dome.url, "-o", tmp_path, "--minutes", 0.04, "--every", 0.5, "--keep-all")
    saved = sorted((tmp_path / "backgrounds").iterdir())
    assert len(saved) >= 2
    assert f"{len(saved)} new" in result.stdout
    assert cv2.PSNR(np.asarray(Image.open(saved[0])), SCENE.render_reflected(0)) > 28
    replay_clip = clips.write_video(tmp_path / "again.mp4", [np.asarray(Image.open(path)) for path in saved])
    assert "0 new" in run_undome("capture", replay_clip, "-o", tmp_path, "--every", 0.01, "--keep-all").stdout


def test_frames_with_a_reflection_are_not_saved_as_backgrounds(tmp_path):
    clip = clips.write_video(tmp_path / "dusk.mp4", clips.render_images(3, ring=False) + clips.render_images(2))
    result = run_undome("capture", clip, "-o", tmp_path, "--every", 1)
    assert "2 frames seemed to show a reflection" in result.stdout
    assert "3 new" in result.stdout


def test_a_camera_that_fails_is_an_error_without_its_password(cameras, tmp_path):
    result = run_undome(
        "capture", f"rtsp://viewer:hunter2@{cameras.get_address('x').server}/nothing", "-o", tmp_path / "dome"
    )
    assert result.returncode == 1
    assert "no stream at that path" in result.stderr
    assert "hunter2" not in result.stderr
    assert not (tmp_path / "dome").exists()


def test_a_dark_rooms_plate_has_the_reflection_but_no_wall_lamp_or_clock():
    room = cv2.circle(np.full((*SIZE[::-1], 3), 18, np.uint8), (600, 320), 12, (255, 255, 255), -1)
    plate = extract_plate_from_dark_room(add_clock(SCENE.dome.add_glare(room)))
    assert compute_plate_error(plate) < 0.15
    assert not plate[:30, :100].any()
    assert not plate[305:335, 585:615].any()
    with pytest.raises(UndomeError, match="not dark"):
        extract_plate_from_dark_room(np.full_like(room, 120))


@pytest.mark.slow
def test_a_pan_gives_a_plate_and_a_still_camera_none(tmp_path):
    panorama = np.hstack([SCENE.render_clean(0), SCENE.render_clean(3)[:, ::-1]])
    views = [
        add_clock(SCENE.dome.add_glare(np.roll(panorama, 31 * step, axis=1)[:, : SIZE[0]].copy())) for step in range(41)
    ]
    run_undome(
        "capture", clips.write_video(tmp_path / "pan.mp4", views, fps=5), "-o", tmp_path, "--plates", "pan", check=True
    )
    (plate,) = map(Image.open, (tmp_path / "plates").iterdir())
    assert compute_plate_error(plate) < 0.25
    assert np.asarray(plate)[:30, :100].max() < 5
    with pytest.raises(UndomeError, match="stood still"):
        extract_plate_from_pan(clips.render_images(3))
    still = run_undome("capture", clips.write_video(tmp_path / "still.mp4"), "-o", tmp_path, "--plates", "pan")
    assert "Keep panning" in still.stderr
    assert CURVE.decode(np.asarray(plate) / 255).max() > 0.1
