import os
import resource
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from rig import clips, recordings
from rig.clips import SCENE
from rig.oracle import Oracle
from rig.programs import run_undome
from rig.street import SUN, draw_street
from undome.cleaning.screening import find_first_suspect
from undome.cleaning.video import FILE_ENCODING, clean_video
from undome.errors import UndomeError
from undome.files import write_atomically
from undome.filter.image import clean_image
from undome.filter.options import Options
from undome.filter.video import SyncEstimator, VideoFilter
from undome.media.frames import Frame
from undome.media.image_files import clean_image_file
from undome.media.recordings.reader import VideoReader, open_video
from undome_cli.bench.service_process import UNDOME, run_process, stop_process, wait_until
from undome_models.render.scene import DomeScene


def compute_gain_db(cleaned, time_s=0):
    return cv2.PSNR(cleaned, SCENE.render_clean(time_s)) - cv2.PSNR(
        SCENE.render_reflected(time_s), SCENE.render_clean(time_s)
    )


def clean_with_oracle(source, target):
    recordings.clean_recording(source, target, estimator=Oracle(SCENE.dome.light))
    return target


@pytest.fixture
def image_path(tmp_path):
    Image.fromarray(SCENE.render_reflected(0)).save(tmp_path / "in.png")
    return tmp_path / "in.png"


def test_an_image_is_cleaned(image_path, tmp_path):
    assert run_undome("clean", image_path, "-o", tmp_path / "new" / "out.jpg").returncode == 0
    with Image.open(tmp_path / "new" / "out.jpg") as output:
        assert output.format == "JPEG"
        assert compute_gain_db(np.asarray(output)) > 4


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (255, 257), (5000, 40), (3840, 2160)])
def test_any_size_is_cleaned(estimator, size):
    rgb = cv2.resize(SCENE.render_reflected(0), size)
    cleaned = clean_image(estimator, rgb, Options("always")).picture
    assert cleaned.shape == rgb.shape
    assert (cleaned <= rgb).all()


def test_a_grey_image_stays_grey(estimator):
    grey = cv2.transform(SCENE.render_reflected(0), np.full((3, 3), 1 / 3))
    cleaned = clean_image(estimator, grey, Options()).picture
    assert cleaned.sum() < grey.sum()
    assert (cleaned == cleaned[..., :1]).all()


def test_a_clock_a_lamp_a_sign_and_a_vent_are_untouched(estimator):
    def draw_distractors(rgb):
        cv2.circle(rgb, (90, 250), 40, (200, 30, 30), -1, cv2.LINE_AA)
        cv2.circle(rgb, (90, 250), 28, (225, 225, 225), -1, cv2.LINE_AA)
        cv2.circle(rgb, (540, 200), 50, (120, 120, 125), -1, cv2.LINE_AA)
        for radius in range(8, 50, 8):
            cv2.circle(rgb, (540, 200), radius, (25, 25, 25), 2, cv2.LINE_AA)
        cv2.circle(rgb, (300, 80), 14, (255, 255, 255), -1, cv2.LINE_AA)
        return cv2.putText(rgb, "2027-01-02 12:00:00", (170, 180), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)

    glare_free = draw_distractors(SCENE.render_clean(0))
    assert clean_image(estimator, glare_free, Options()).picture is glare_free
    result = clean_image(estimator, SCENE.dome.add_glare(glare_free), Options())
    assert result.layer is not None
    assert (result.picture[(glare_free == 255).all(axis=2)] == 255).all()


def test_a_directory_run_continues_after_a_bad_file(image_path, tmp_path):
    (tmp_path / "deeper").mkdir()
    Image.fromarray(SCENE.render_clean(0)).save(tmp_path / "deeper" / "clear.JPG", quality=90)
    (tmp_path / "bad.jpg").write_text("not an image")
    (tmp_path / "notes.txt").write_text("")
    for _ in range(2):  # the second run must not take the first one's output for input
        result = run_undome("clean", tmp_path, "-o", tmp_path / "out")
        assert result.returncode == 1
    note, problem = result.stderr.splitlines()
    assert "--time-lapse" in note
    assert "bad.jpg" in problem
    assert sorted(path.name for path in (tmp_path / "out").rglob("[!.]*")) == ["clear.JPG", "deeper", "in.png"]
    assert (tmp_path / "out/deeper/clear.JPG").read_bytes() == (tmp_path / "deeper/clear.JPG").read_bytes()


def test_an_input_is_never_overwritten(image_path, tmp_path):
    original_bytes = image_path.read_bytes()
    (tmp_path / "link.png").symlink_to(image_path)
    for source, target in (
        (image_path, image_path),
        (tmp_path / "link.png", image_path),
        (image_path, tmp_path),
        (tmp_path, tmp_path),
    ):
        result = run_undome("clean", source, "-o", target)
        assert result.returncode == 1
        assert "never overwrites" in result.stderr
    assert image_path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("name", "data"),
    [("notes.txt", b"words\n" * 999), ("empty.mp4", b""), ("list.m3u8", b"#EXTM3U\n#EXTINF:1,\na.ts\n")],
)
def test_a_file_that_is_no_image_or_video_gets_a_one_line_error(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    result = run_undome("clean", tmp_path / name, "-o", tmp_path / "out.mp4")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "neither a picture" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_video_keeps_its_audio_and_is_clean_from_the_first_frame(tmp_path):
    source = clips.write_video(tmp_path / "in.mp4", audio="aac", options={"bf": "3"})
    assert run_undome("clean", source, "-o", tmp_path / "out.mp4").returncode == 0
    frames = clips.decode_frames(tmp_path / "out.mp4")
    assert [time_s for time_s, _ in frames] == pytest.approx([time_s for time_s, _ in clips.decode_frames(source)])
    assert min(compute_gain_db(rgb, index / clips.FPS) for index, (_, rgb) in enumerate(frames)) > 3
    assert clips.read_packets(tmp_path / "out.mp4", "audio") == clips.read_packets(source, "audio")
    with av.open(tmp_path / "out.mp4") as container:
        assert "processed by undome" in container.metadata["comment"]


def test_a_variable_frame_rate_is_preserved(tmp_path):
    times = [0, 40, 300, 333, 1500, 1540]
    source = clips.write_video(tmp_path / "in.mkv", clips.render_images(0.6), times=times)
    assert [
        round(time_s * 1000) for time_s, _ in clips.decode_frames(clean_with_oracle(source, tmp_path / "out.mkv"))
    ] == times


@pytest.mark.parametrize(
    ("source", "codec", "pix_fmt", "target"),
    [
        ("in.h264", "libx264", "yuv420p", "out.mp4"),
        ("in.mp4", "libx265", "yuv420p10le", "out.mov"),
        ("in.avi", "mjpeg", "yuvj422p", "out.avi"),
        ("in.ts", "libx264", "yuvj420p", "out.ts"),
        ("in.mov", "png", "rgb24", "out.mkv"),
    ],
)
def test_each_video_format_is_cleaned(tmp_path, source, codec, pix_fmt, target):
    written = clips.write_video(tmp_path / source, clips.render_images(1), codec, pix_fmt)
    frames = clips.decode_frames(clean_with_oracle(written, tmp_path / target))
    assert len(frames) == 10
    assert compute_gain_db(frames[0][1]) > 8
    assert np.allclose(np.diff(sorted(time_s for time_s, _ in frames)), 0.1)


def test_a_phones_rotation_is_kept(tmp_path):
    with av.open(clips.write_video(tmp_path / "flat.mp4")) as unrotated, av.open(tmp_path / "in.mp4", "w") as rotated:
        stream = rotated.add_stream_from_template(unrotated.streams[0])
        stream.set_display_rotation(90)
        for packet in (packet for packet in unrotated.demux() if packet.size):
            packet.stream = stream
            rotated.mux(packet)
    with av.open(clean_with_oracle(tmp_path / "in.mp4", tmp_path / "out.mp4")) as container:
        assert next(container.decode(video=0)).rotation == 90


def test_a_video_with_no_glare_is_copied_unless_passthrough_is_off(tmp_path):
    source = clips.write_video(
        tmp_path / "in.mp4", clips.render_images(1, ring=False), audio="aac", options={"bf": "3"}
    )
    os.utime(source, (0, 1_000_000_000))
    result = run_undome("clean", source, "-o", target := tmp_path / "out.mp4")
    assert (result.stdout, result.stderr) == (f"{target}: copied, nothing removed\n", "")
    assert all(
        clips.read_packets(target, stream_type) == clips.read_packets(source, stream_type)
        for stream_type in ("video", "audio")
    )
    assert b"undome" not in target.read_bytes()
    assert target.stat().st_mtime == 1_000_000_000
    assert "written, nothing removed" in run_undome("clean", source, "-o", target, "--no-passthrough").stdout
    assert b"processed by undome" in target.read_bytes()


class BrightnessOracle(Oracle):
    """Detects a ring only in frames that are brighter than the rest."""

    def __call__(self, request):
        self.confidence = 0.99 if request.sample.frame.y.mean() > 110 else 0.01
        return super().__call__(request)


SMALL_SCENE = DomeScene((160, 96))


@pytest.mark.parametrize("gop_length", [1, 10, 19, 48, 999])
@pytest.mark.parametrize("glare", [range(0), range(55, 80), range(157, 160)], ids=["never", "briefly", "at the end"])
def test_glare_is_found_however_far_apart_the_key_frames_are(tmp_path, gop_length, glare):
    rgb = [np.full((96, 160, 3), 130 if number in glare else 90, np.uint8) for number in range(160)]
    source = clips.write_video(tmp_path / "in.mp4", rgb, options={"g": str(gop_length), "bf": "2", "sc_threshold": "0"})
    with open_video(source) as container:
        model = BrightnessOracle(SMALL_SCENE.dome.light)
        suspect = find_first_suspect(VideoReader(container), VideoFilter(SyncEstimator(model), Options()), print)
    assert (suspect is not None) == bool(glare)


def test_a_clear_video_is_copied_after_decoding_few_of_its_frames(tmp_path, monkeypatch):
    spy = Mock(wraps=Frame.from_native)
    monkeypatch.setattr(Frame, "from_native", spy)
    assert recordings.clean_recording(
        recordings.write_recording(tmp_path / "in.mp4", 200), tmp_path / "out.mp4"
    ).is_copied
    assert 10 <= spy.call_count <= 25


def test_a_false_positive_still_results_in_a_copy(tmp_path):
    source = clips.write_video(
        tmp_path / "in.mp4", [np.full((96, 160, 3), level, np.uint8) for level in [90] * 9 + [130]]
    )
    models = [Oracle(), BrightnessOracle(SMALL_SCENE.dome.light)]

    def create_filter():
        return VideoFilter(SyncEstimator(models.pop()), Options())

    assert clean_video(source, tmp_path / "out.mp4", create_filter, FILE_ENCODING, "", print).is_copied
    assert not models
    assert clips.read_packets(tmp_path / "out.mp4") == clips.read_packets(source)


def test_a_cleaned_image_is_marked_and_keeps_its_modification_time(image_path, tmp_path):
    os.utime(image_path, (0, 1_000_000_000))
    run_undome("clean", image_path, "-o", target := tmp_path / "out.png", check=True)
    assert b"processed by undome" in target.read_bytes()
    assert target.stat().st_mtime == 1_000_000_000


@pytest.mark.slow
def test_a_full_disk_error_names_the_file(image_path, tmp_path):
    source = clips.write_video(tmp_path / "in.mp4", clips.render_images(1, ring=False))
    for input_path, target in ((image_path, tmp_path / "out.png"), (source, tmp_path / "out.mkv")):
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (5000, 5000))
        result = run_undome("clean", input_path, "-o", target, preexec_fn=limit)
        assert (result.returncode, result.stderr) == (1, f"{target}: File too large.\n")
    assert sorted(tmp_path.iterdir()) == [source, image_path]


def test_running_out_of_memory_gets_a_one_line_error(image_path, tmp_path):
    def exhaust_memory(_):
        return cv2.resize(SCENE.render_clean(0), (2**24, 2**24))

    with pytest.raises(UndomeError, match=r"in\.png: there is not enough memory"):
        clean_image_file(
            image_path, tmp_path / "out.png", partial(clean_image, exhaust_memory, options=Options()), "a mark"
        )


WRITER_SCRIPT = """
import pathlib, sys
from undome.errors import UndomeError
from undome.media.image_files import clean_image_file
from undome.files import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("begun")
    print(flush=True)
    sys.stdin.read()
"""


def test_the_next_run_removes_temporary_files_of_killed_runs_but_not_of_running_ones(tmp_path):
    def start_writer(name):
        command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / name]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    with start_writer("running.mp4"), start_writer("killed.mp4") as killed:
        killed.kill()
        killed.wait()
        assert len(list(tmp_path.glob(".*.mp4"))) == 2
        with write_atomically(tmp_path / "next.mp4") as temporary_path:
            temporary_path.touch(0o600)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["next.mp4", "running.mp4"]
    assert (tmp_path / "next.mp4").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_an_interrupted_run_leaves_nothing(tmp_path):
    source = clips.write_video(
        tmp_path / "in.mp4", clips.render_images(2, scene=DomeScene((1280, 720))) * 15, options={"preset": "ultrafast"}
    )
    with run_process(*UNDOME, "clean", source, "-o", tmp_path / "out.mp4") as process:
        wait_until(lambda: len(list(tmp_path.iterdir())) > 1, "the output to begin")
        stop_process(process)
    assert process.returncode != 0
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.slow
def test_a_reference_cleans_an_image_a_directory_and_a_video(tmp_path, idle_model):
    (tmp_path / "in").mkdir()
    clear = draw_street()
    reference = tmp_path / "reference.png"
    Image.fromarray(clear).save(reference)
    for name, view in (("same", clear), ("other", draw_street(1))):
        Image.fromarray(SUN.add_glare(view)).save(tmp_path / "in" / f"{name}.png")
    result = run_undome("clean", tmp_path / "in", "-o", tmp_path / "out", "--reference", reference)
    assert "2 pictures written" in result.stdout
    assert "1 do not show the reference's view" in result.stderr
    assert cv2.PSNR(np.asarray(Image.open(tmp_path / "out" / "same.png")), clear) > 30
    without_rings = "--reference", reference, "--model", idle_model.folder
    assert (
        "1 with a reflection removed"
        in run_undome("clean", tmp_path / "in", "-o", tmp_path / "veils", *without_rings).stdout
    )
    source = clips.write_video(tmp_path / "in.mp4", [SUN.add_glare(clear)] * 3)
    run_undome("clean", source, "-o", tmp_path / "out.mp4", "--reference", reference, check=True)
    assert cv2.PSNR(clips.decode_frames(tmp_path / "out.mp4")[0][1], clear) > 28
    assert (
        "never overwrites"
        in run_undome("clean", tmp_path / "in/same.png", "-o", reference, "--reference", reference).stderr
    )


@pytest.mark.slow
def test_a_video_learns_its_own_reference_and_keeps_none(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    source = clips.write_video(tmp_path / "in.mp4", [draw_street()] * 20 + [SUN.add_glare(draw_street())] * 20, fps=2)
    for option, is_cleared in (("--veils", True), ("--no-veils", False)):
        run_undome("clean", source, "-o", tmp_path / "out.mp4", option, check=True)
        assert (cv2.PSNR(clips.decode_frames(tmp_path / "out.mp4")[-1][1], draw_street()) > 28) == is_cleared
    assert not (tmp_path / "state").exists()
