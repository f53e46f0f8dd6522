"""Switching between a camera's packets and the encoder's, as real readers receive it."""

import io
import os
import subprocess
import time
from contextlib import ExitStack
from itertools import groupby, pairwise

import av
import numpy as np
import pytest
from PIL import Image

from rig import clips
from rig.programs import find_program
from rig.rtsp_proxy import RtspProxy
from undome.media.frames import Frame
from undome_cli.bench.clips import draw_frame_number, read_frame_number
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import run_process, wait_until
from undome_models.render.scene import DomeScene

FRAME_COUNT = 60
CONFIG_SWITCHES = 8
GLARE_SWITCHES = 6
SWITCHED_BY_GLARE = {"full-range", "reordering"}
ENCODER_MARKER = b"processed by undome"
CLEAR_IMAGES = [draw_frame_number(image, number) for number, image in enumerate(clips.render_images(6, ring=False))]
RING_IMAGES = [draw_frame_number(image, number) for number, image in enumerate(clips.render_images(6))]
# Each differs from undome's encoder. Matroska's parameter sets reach a reader only through the SDP.
ENCODINGS = {
    "baseline.ts": {"options": {"profile": "baseline", "preset": "veryfast", "refs": "3"}},
    "full-range.mkv": {"pix_fmt": "yuvj420p", "audio": "aac", "options": {"preset": "medium", "refs": "5"}},
    "reordering.ts": {"options": {"profile": "main", "coder": "cavlc", "bf": "2"}, "no_b_frames": True},
    "h265.ts": {"codec": "libx265", "options": {"preset": "ultrafast", "tune": "zerolatency"}},
}
PLAY_SCRIPT = """async (url) => {
    const video = document.querySelector("video");
    video.muted = true;
    video.src = url;
    video.playbackRate = 8;
    const ended = new Promise((resolve) => (video.onended = video.onerror = resolve));
    await video.play();
    await ended;
    return [video.error?.message, video.getVideoPlaybackQuality().totalVideoFrames];
}"""


def assert_in_order(numbers, max_step=1):
    steps = [(after - before) % FRAME_COUNT for before, after in pairwise(numbers)]
    assert numbers, str(numbers)
    assert all(1 <= step <= max_step for step in steps), str(numbers)


def wait_for_frames(recorder, count=12):
    since_s = time.monotonic()
    wait_until(lambda: len(recorder.get_video_packets(since_s)) >= count, "frames")
    return since_s


def run_ffmpeg(url, segments):
    """Decodes live, and records as Frigate does."""
    recording = "-f segment -segment_time 2 -segment_format mp4 -reset_timestamps 1 -c copy"
    command = f"-v error -rtsp_transport tcp -i {url} -vsync passthrough -f null - {recording} {segments}"
    return run_process(find_program("ffmpeg"), *command.split(), stdin=subprocess.PIPE, stderr=subprocess.PIPE)


def run_gstreamer(url, codec, frames):
    pipeline = f"rtspsrc location={url} latency=500 ! rtp{codec}depay ! {codec}parse ! avdec_{codec} ! videoconvert"
    pipeline += f" ! video/x-raw,format=I420 ! filesink location={frames}"
    return run_process(find_program("gst-launch-1.0"), "-q", *pipeline.split(), stderr=subprocess.PIPE)


def count_switches(recorder):
    return (
        len(
            list(
                groupby(ENCODER_MARKER in packet.data for packet in recorder.get_video_packets() if packet.is_keyframe)
            )
        )
        - 1
    )


def assert_no_unreported_loss(numbers, dropped_count):
    """A worker on a busy machine drops late frames and counts them. With a count of 0, every frame must be there."""
    assert_in_order(numbers, max_step=min(1 + dropped_count, FRAME_COUNT - 1))
    assert sum((after - before) % FRAME_COUNT - 1 for before, after in pairwise(numbers)) <= dropped_count, str(numbers)


def test_readers_get_every_frame_through_many_switches(cameras, launch, page, tmp_path):
    """Intermittent glare switches two cameras. The config switches the other two."""
    settings = {}
    for filename, encoding_options in ENCODINGS.items():
        name = filename.partition(".")[0]
        images = RING_IMAGES[:25] + CLEAR_IMAGES[25:] if name in SWITCHED_BY_GLARE else CLEAR_IMAGES
        settings[name] = {
            "url": cameras.play(name, clips.write_video(tmp_path / filename, images, **encoding_options)).url
        }
    switched_by_config = settings.keys() - SWITCHED_BY_GLARE
    settings["h265"]["encoder"] = {"codec": "camera", "preset": "ultrafast"}
    for name in switched_by_config:
        settings[name]["mode"] = "off"
    service = launch(settings, timeouts={"hold_s": 0.1})

    def set_passthrough(is_enabled):
        for name in switched_by_config:
            settings[name]["passthrough"] = is_enabled
        service.save_config({"cameras": settings})
        wait_until(
            lambda: {service.get_cameras()[name]["is_passthrough"] for name in switched_by_config} == {is_enabled},
            "the switch",
        )

    with ExitStack() as stack:
        recorders = {name: stack.enter_context(Recorder(service.get_stream_url(name))) for name in settings}
        readers = []
        for name in settings:
            readers.append(run_ffmpeg(service.get_stream_url(name), tmp_path / f"{name}-%03d.mp4"))
            readers.append(
                run_gstreamer(
                    service.get_stream_url(name), "h265" if name == "h265" else "h264", tmp_path / f"{name}.yuv"
                )
            )
        readers = list(map(stack.enter_context, readers))
        wait_until(lambda: all((tmp_path / f"{name}-001.mp4").exists() for name in settings), "the recordings")
        for reader in readers:  # discard their messages about joining between key frames
            os.set_blocking(reader.stderr.fileno(), False)
            reader.stderr.read()
        for is_enabled in [False, True] * (CONFIG_SWITCHES // 2):
            set_passthrough(is_enabled)
            wait_for_frames(recorders["h265"], 7)
        wait_until(
            lambda: all(count_switches(recorders[name]) >= GLARE_SWITCHES for name in SWITCHED_BY_GLARE),
            "the switches that glare causes",
            240,
        )
        assert [(reader.args, reader.stderr.read()) for reader in readers if reader.poll() is not None] == []
        for reader in readers:
            reader.stdin.write(b"q") if reader.stdin else reader.terminate()
        messages = [line for reader in readers for line in reader.communicate(timeout=60)[1].splitlines()]
        assert [line for line in messages if not line.startswith(b"[null @")] == []  # that muxer reports RTCP's jitter
    time.sleep(2)  # for the workers' last reports
    statuses = service.get_cameras()
    service.process.terminate()
    for name, recorder in recorders.items():
        cameras.stop(name)
        dropped_count = statuses[name]["frames_dropped"]
        numbers = [read_frame_number(frame) for frame, _ in recorder.decode_frames()]
        assert recorder.connection_count == 1
        assert_no_unreported_loss(numbers, dropped_count)
        if name != "full-range":  # with audio, readers retime by RTCP
            steps = np.diff([packet.ticks for packet in recorder.get_video_packets()[1:]]) / 9000  # in frames
            assert np.allclose(steps, steps.round().clip(min=1), atol=0.01), str(steps.tolist())
            assert (steps.round() - 1).sum() <= dropped_count, str(steps.tolist())
        if name in switched_by_config:
            assert count_switches(recorder) >= CONFIG_SWITCHES - 2
        planes = np.fromfile(tmp_path / f"{name}.yuv", np.uint8)
        planes = planes[: len(planes) // (540 * 640) * 540 * 640].reshape(-1, 540, 640)[25:]  # from a key frame on
        frames = (Frame.from_native(av.VideoFrame.from_ndarray(plane, "yuv420p")) for plane in planes)
        assert_no_unreported_loss(list(map(read_frame_number, frames)), dropped_count)
        assert_segments_play(sorted(tmp_path.glob(f"{name}-*.mp4")), page if name != "h265" else None, dropped_count)
    audio_count = sum(received.packet.is_audio for received in recorders["full-range"].received)
    first, *_, last = recorders["full-range"].get_video_packets()
    assert audio_count * 1024 / 16_000 == pytest.approx((last.ticks - first.ticks) / 90_000, rel=0.05)


def assert_segments_play(segments, page, dropped_count):
    if page:
        (player := segments[0].with_suffix(".html")).write_text("<video></video>")
        page.goto(player.as_uri())
    numbers = []
    for segment in segments:
        with av.open(segment, options={"err_detect": "explode"}) as container:
            frames = list(container.decode(video=0))
            assert len(frames) == container.streams.video[0].frames
            assert not any(frame.is_corrupt for frame in frames)
        numbers += [read_frame_number(Frame.from_native(frame)) for frame in frames]
        if page and segment != segments[-1]:
            error, count = page.evaluate(PLAY_SCRIPT, segment.as_uri())
            assert error is None
            assert count >= len(frames)
    assert_no_unreported_loss(numbers, dropped_count)


@pytest.fixture(scope="module")
def clear_clip(tmp_path_factory):
    return clips.write_video(tmp_path_factory.mktemp("passthrough") / "clear.ts", CLEAR_IMAGES, options={"g": "30"})


@pytest.fixture(scope="module")
def clear_camera(cameras, clear_clip):
    yield cameras.play("clear-view", clear_clip)
    cameras.stop("clear-view")


def test_with_no_glare_the_stream_passes_through_and_other_outputs_work(
    clear_camera, clear_clip, cameras, serve_cameras
):
    extra_settings = {"sub": {"height": 180}, "publish": cameras.server.publish_address.with_path("passed-on").url}
    default_settings = {"url": clear_camera.url}
    service = serve_cameras(
        {
            "default": default_settings,
            "extended": default_settings | extra_settings,
            "transcoded": default_settings | {"passthrough": False},
        }
    )
    sent_slices = {clips.extract_slices(data) for _, data in clips.read_packets(clear_clip)}
    urls = service.get_stream_url("default"), service.get_stream_url("extended"), cameras.get_address("passed-on").url
    with ExitStack() as stack:
        *passthrough_recorders, sub, transcoded = (
            stack.enter_context(Recorder(url))
            for url in (*urls, service.get_stream_url("extended/sub"), service.get_stream_url("transcoded"))
        )
        for _ in range(2):  # between key frames too, a snapshot is the newest frame
            wait_for_frames(passthrough_recorders[0])
            wait_until(
                lambda: not any(packet.is_keyframe for packet in passthrough_recorders[0].get_video_packets()[-8:]),
                "a key frame to be old",
            )
            newest = read_frame_number(list(passthrough_recorders[0].decode_frames(time.monotonic() - 1))[-1][0])
            snapshot = np.asarray(Image.open(io.BytesIO(service.send_request("/v1/cameras/default/snapshot"))))
            assert (
                read_frame_number(Frame.from_rgb(snapshot, next(passthrough_recorders[0].decode_frames())[0].tags))
                - newest
            ) % FRAME_COUNT < 40
        wait_until(
            lambda: all(
                len(recorder.get_video_packets()) > 12 for recorder in (*passthrough_recorders, sub, transcoded)
            ),
            "frames",
        )
    assert all(
        {clips.extract_slices(packet.data) for packet in recorder.get_video_packets()} <= sent_slices
        for recorder in passthrough_recorders
    )
    assert ENCODER_MARKER in transcoded.get_video_packets()[0].data
    assert ENCODER_MARKER in sub.get_video_packets()[0].data
    assert next(sub.decode_frames())[0].yuv.size[1] == 180
    status = service.get_cameras()
    assert [
        (camera_status["is_passthrough"], camera_status["why_always_encoded"]) for camera_status in status.values()
    ] == [
        (True, None),
        (True, None),
        (False, "passthrough is off"),
    ]
    assert status["default"]["gigabytes_per_day"] == pytest.approx(
        status["default"]["camera_gigabytes_per_day"], rel=0.1
    )
    assert b'undome_camera_passthrough{camera="default"} 1.0' in service.send_request("/metrics")


def test_an_outage_shows_no_signal_and_then_resumes_passthrough(clear_camera, launch):
    proxy = RtspProxy(clear_camera.port)
    service = launch({"lobby": {"url": proxy.get_url("clear-view"), "no_signal_s": 60}}, short_timeouts=True)
    with Recorder(service.get_stream_url("lobby")) as recorder:
        wait_for_frames(recorder, 3)
        proxy.is_unplugged = True
        wait_until(lambda: not service.get_cameras()["lobby"]["is_passthrough"], "the outage")
        assert list(recorder.decode_frames(wait_for_frames(recorder, 3)))[-1][0].yuv.is_grey
        proxy.is_unplugged = False
        wait_until(lambda: service.get_cameras()["lobby"]["is_passthrough"], "the camera's return")
        assert_in_order([read_frame_number(frame) for frame, _ in recorder.decode_frames(wait_for_frames(recorder))])
    assert recorder.connection_count == 1
    assert min(np.diff([packet.ticks for packet in recorder.get_video_packets()[1:]])) > 0
    proxy.close()


def test_a_worker_that_dies_or_hangs_leaves_the_stream_unfiltered_and_in_order(cameras, launch, tmp_path):
    service = launch(
        {"lobby": {"url": cameras.play("numbered", clips.write_video(tmp_path / "ring.ts", RING_IMAGES)).url}}
    )

    def wait_for_filter(state):
        return wait_until(lambda: service.get_cameras()["lobby"]["filter"].startswith(state), state)

    with Recorder(service.get_stream_url("lobby")) as recorder:
        wait_for_filter("removing")
        wait_for_frames(recorder)
        assert_in_order([read_frame_number(frame) for frame, _ in recorder.decode_frames()])
        service.get_processes()["lobby worker"].kill()
        wait_until(lambda: service.get_cameras()["lobby"]["restarts"], "a new worker")
        wait_for_filter("removing")
        wait_for_frames(recorder)
        assert_in_order(
            [read_frame_number(frame) for frame, _ in recorder.decode_frames()], max_step=12
        )  # up to the next key frame
        for process_name in ("launcher", "lobby worker"):
            service.get_processes()[process_name].suspend()
        wait_until(lambda: service.get_cameras()["lobby"]["is_passthrough"], "passthrough")
        assert_in_order([read_frame_number(frame) for frame, _ in recorder.decode_frames(wait_for_frames(recorder))])
        wait_until(lambda: service.get_cameras()["lobby"]["restarts"] == 2, "a new worker")
        wait_for_filter("removing")
    assert recorder.connection_count == 1
    cameras.stop("numbered")


def test_a_new_size_resumes_from_the_key_frame_that_changed_it(cameras, serve_cameras, tmp_path):
    small_images = [
        draw_frame_number(image, number)
        for number, image in enumerate(clips.render_images(3, False, DomeScene((320, 240))))
    ]
    day = clips.write_video(tmp_path / "day.ts", CLEAR_IMAGES[:30], options={"g": "30"})
    night = clips.write_video(tmp_path / "night.ts", small_images, first_frame=30, options={"g": "30"})
    (tmp_path / "dusk.ts").write_bytes(day.read_bytes() + night.read_bytes())
    service = serve_cameras({"lobby": {"url": cameras.play("resized", tmp_path / "dusk.ts").url}})
    with Recorder(service.get_stream_url("lobby")) as cleaned, Recorder(service.get_stream_url("lobby/raw")) as raw:
        wait_until(lambda: min(len(cleaned.get_video_packets()), len(raw.get_video_packets())) > 65, "two changes")
    for recorder in (cleaned, raw):
        sizes = [
            (size, len(list(run))) for size, run in groupby(frame.yuv.size for frame, _ in recorder.decode_frames())
        ]
        assert len(sizes) == 3
        assert min(sizes[0][1], sizes[1][1]) >= 29
        assert recorder.connection_count >= 3
    cameras.stop("resized")
