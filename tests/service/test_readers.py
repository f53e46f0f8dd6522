"""`undome serve` between a real MediaMTX that plays the camera and real readers."""

import itertools
import json
import subprocess

import av
import cv2
import numpy as np
import pytest

from rig import clips
from rig.clips import SCENE
from rig.programs import find_program
from rig.readers import FILTER_RESUME_TIMEOUT_S, record_stream
from undome_cli.bench.service_process import ServiceProcess, run_process, wait_until

CLEAN = clips.render_images(6, ring=False)
REFLECTED = clips.render_images(6)
AUDIO = {"aac": "mkv", "pcm_mulaw": "nut", "pcm_alaw": "nut"}


@pytest.fixture(scope="module")
def service(cameras, dome, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stream")
    clip_paths = {
        "h265": clips.write_video(directory / "h265.ts", codec="libx265"),
        "reordered": clips.write_video(directory / "b.ts", options={"bf": "3"}),
        **{
            audio: clips.write_video(directory / f"{audio}.{extension}", audio=audio)
            for audio, extension in AUDIO.items()
        },
    }
    settings = {name: {"url": cameras.play(name, path).url, "mode": "off"} for name, path in clip_paths.items()}
    publish_settings = {
        "publish": cameras.server.publish_address.with_path("elsewhere").url,
        "publish_raw": cameras.server.publish_address.with_path("elsewhere-raw").url,
    }
    settings["dome"] = {"url": dome.url, "sub": {"height": 180, "codec": "h265"}, **publish_settings}
    with ServiceProcess(directory, {"cameras": settings}) as launched:
        launched.wait_until_published()
        yield launched
    for name in clip_paths:
        cameras.stop(name)


@pytest.mark.parametrize("audio", ["g726", "g726le"])
def test_g726_audio_is_copied_in_sync(cameras, clip, serve_cameras, audio):
    """This test runs first, so that the cameras of `service` are not yet being transcoded."""
    inputs = f"-re -stream_loop -1 -i {clip} -re -f lavfi -i sine=440:r=8000 -c:v copy -c:a {audio} -b:a 32k"
    target = "-f", "rtsp", "-rtsp_transport", "tcp", cameras.server.publish_address.with_path(audio).url
    with run_process(find_program("ffmpeg"), "-nostdin", "-v", "error", *inputs.split(), *target):
        service = serve_cameras({"lobby": {"url": cameras.get_address(audio).url, "mode": "off"}})
        assert_tone_in_sync(service.get_stream_url("lobby"), audio)


def test_the_output_is_closer_to_the_clean_clip_than_the_input(service):
    wait_until(lambda: service.get_cameras()["dome"]["filter"] == "removing a reflection", "the filter")
    recorder = record_stream(service.get_stream_url("dome"), 40)
    before = service.get_cameras()["dome"]
    for frame, _ in list(recorder.decode_frames())[15::5]:
        rgb = frame.yuv.to_rgb()
        index = int(np.argmax([cv2.PSNR(rgb, clean) for clean in CLEAN]))
        assert cv2.PSNR(rgb, CLEAN[index]) > cv2.PSNR(REFLECTED[index], CLEAN[index]) + 3
    steps = (
        np.diff([packet.ticks for packet in recorder.get_video_packets()[2:]]) / 9000
    )  # in frames; a busy machine may skip some
    assert np.allclose(steps, np.maximum(steps.round(), 1), atol=0.1)
    assert before["reflection_strength"] > 0.002


def test_raw_stream_has_the_camera_packets(service, clip):
    sent = {clips.extract_slices(data) for _, data in clips.read_packets(clip)}
    received = [
        clips.extract_slices(packet.data)
        for packet in record_stream(service.get_stream_url("dome/raw"), 65).get_video_packets()
    ]
    assert set(received) == sent  # also the first key frame's SEI, which carries any signature


@pytest.mark.parametrize(
    ("path", "codec", "rows"),
    [
        ("h265", "h264", 360),
        ("h265/raw", "hevc", 360),
        ("dome/sub", "hevc", 180),
        ("reordered", "h264", 360),
        ("reordered/raw", "h264", 360),
    ],
)
def test_stream_has_the_expected_codec_size_and_content(service, path, codec, rows):
    recorder = record_stream(service.get_stream_url(path))
    frame, _ = list(recorder.decode_frames())[-1]
    assert (recorder.received[0].codec.name, frame.yuv.size[1]) == (codec, rows)
    rgb = cv2.resize(frame.yuv.to_rgb(), clips.SIZE)
    assert max(cv2.PSNR(rgb, scene(1)) for scene in (SCENE.render_reflected, SCENE.render_clean)) > 22


def test_streams_are_published_to_an_external_server(service, cameras):
    def is_marked(path):
        return b"processed by undome" in record_stream(cameras.get_address(path).url, 1).get_video_packets()[0].data

    wait_until(lambda: is_marked("elsewhere"), "a cleaned stream", FILTER_RESUME_TIMEOUT_S)
    assert not is_marked("elsewhere-raw")


@pytest.mark.parametrize("stream", ["", "/raw"])
@pytest.mark.parametrize("audio", AUDIO)
def test_audio_is_copied_in_sync(service, audio, stream):
    assert_tone_in_sync(service.get_stream_url(audio + stream), audio)


def assert_tone_in_sync(url, audio):
    times = {"video": [], "audio": []}
    tone = []
    with av.open(url, options={"rtsp_transport": "tcp", "probesize": "32"}, timeout=20) as container:
        assert container.streams.audio[0].codec_context.name == audio
        for packet in itertools.islice(container.demux(), 1000):
            times[packet.stream.type].append(float((packet.pts or 0) * packet.time_base))
            tone += [frame.to_ndarray()[0] for frame in packet.decode()] if packet.stream.type == "audio" else []
            if len(times["video"]) > 12:
                break
        rate = container.streams.audio[0].codec_context.sample_rate
    assert len(times["video"]) > 12
    samples = np.concatenate(tone)
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(440, abs=5)
    assert abs(times["video"][-1] - times["audio"][-1]) < 0.5


def test_ffprobe_reads_the_stream(service):
    command = [find_program("ffprobe"), "-v", "error", "-show_streams", "-of", "json", service.get_stream_url("dome")]
    (stream,) = json.loads(subprocess.run(command, capture_output=True, timeout=60, check=True).stdout)["streams"]
    assert (stream["codec_name"], stream["width"], stream["has_b_frames"]) == ("h264", 640, 0)


def test_gstreamer_reads_the_stream(service, tmp_path):
    pipeline = f"rtspsrc location={service.get_stream_url('dome')} latency=100 ! rtph264depay ! avdec_h264"
    pipeline += f" ! identity eos-after=6 ! filesink location={tmp_path / 'frames'}"
    subprocess.run([find_program("gst-launch-1.0"), "-q", *pipeline.split()], timeout=60, check=False)
    assert (tmp_path / "frames").stat().st_size >= 5 * 640 * 360 * 3 // 2


def test_opencv_reads_the_stream(service):
    capture = cv2.VideoCapture(service.get_stream_url("dome"))
    is_read, frame = capture.read()
    capture.release()
    assert is_read
    assert frame.shape == (360, 640, 3)
