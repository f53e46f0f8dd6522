"""Cameras that are slow or non-standard."""

import hashlib
import re
import socketserver
import threading
import time

import av
import cv2
import pytest

from rig import clips
from rig.programs import find_program
from rig.rtsp_proxy import RtspProxy
from undome.config.address import RtspAddress
from undome.media import nal
from undome.relay.camera import CameraConnection
from undome.relay.camera_errors import CameraError
from undome.relay.timeouts import AdaptiveTimeout
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import ServiceProcess, run_process, wait_until

MD5, SHA256, SHA1 = (f'Digest realm="x", nonce="1", algorithm={name}' for name in ("MD5", '"SHA-256"', "SHA-1"))


def remove_idr_frames(source, path):
    """Copies an open GOP's I-frames without the markers that let a decoder start from them."""
    with av.open(source) as container, av.open(path, "w") as output:
        stream = output.add_stream_from_template(container.streams[0])
        parameter_sets = b""
        has_open_gop = False
        for packet in (packet for packet in container.demux() if packet.size):
            header = nal.Head.parse(bytes(packet), "h264")
            parameter_sets = parameter_sets or b"".join(
                nal.START_CODE + unit for unit_type, unit in header.units if unit_type in (7, 8)
            )
            has_open_gop |= packet.is_keyframe and not header.is_idr
            if has_open_gop:
                stripped = av.Packet(parameter_sets * packet.is_keyframe + bytes(packet)[header.slice_offset :])
                stripped.stream = stream
                stripped.time_base = packet.time_base
                stripped.pts = packet.pts
                stripped.dts = packet.dts
                stripped.is_keyframe = packet.is_keyframe
                output.mux(stripped)
    return path


@pytest.fixture(scope="module")
def service(cameras, dome, tmp_path_factory):
    """One service for all cameras, since each is slow to connect."""
    directory = tmp_path_factory.mktemp("odd")
    slow_proxy = RtspProxy(dome.port)
    slow_proxy.edit_sdp = lambda sdp: time.sleep(8) or sdp
    low_rate_clip = clips.write_video(
        directory / "rare.mkv", clips.render_images(0.3), times=[0, 5000, 10_000], options={"g": "1"}
    )
    open_gop = {"bf": "2", "refs": "4", "preset": "veryfast", "x264-params": "open-gop=1"}
    no_idr = remove_idr_frames(
        clips.write_video(directory / "open.ts", clips.render_images(9), options=open_gop), directory / "no-idr.nut"
    )
    server = cameras.server.publish_address.with_path("no-idr").url
    command = f"-nostdin -v quiet -re -stream_loop -1 -i {no_idr} -c copy -f rtsp -rtsp_transport tcp {server}"
    settings = {
        "sleepy": {"url": slow_proxy.get_url("dome"), "mode": "off"},
        "rare": {"url": cameras.play("rare", low_rate_clip).url},
        "no-idr": {"url": cameras.get_address("no-idr").url, "mode": "off"},
    }
    with (
        run_process(find_program("ffmpeg"), *command.split()),
        ServiceProcess(directory, {"cameras": settings}) as launched,
    ):
        launched.wait_until_ready()
        yield launched
    cameras.stop("rare")
    slow_proxy.close()


def get_camera_frames(recorder):
    return [frame for frame, _ in recorder.decode_frames() if not frame.yuv.is_grey]  # "no signal" has no colour


@pytest.mark.parametrize(("path", "frame_count"), [("no-idr", 15), ("no-idr/raw", 15), ("sleepy", 5), ("rare", 2)])
def test_each_camera_is_published_with_default_settings(service, path, frame_count):
    with Recorder(service.get_stream_url(path)) as recorder:
        wait_until(lambda: len(get_camera_frames(recorder)) >= frame_count, "frames", 90)
    image = get_camera_frames(recorder)[-1].yuv.to_rgb()
    assert max(cv2.PSNR(image, scene(1)) for scene in (clips.SCENE.render_reflected, clips.SCENE.render_clean)) > 22
    assert service.get_cameras()[path.partition("/")[0]]["connections"] <= 2


def test_only_a_camera_measured_as_slow_gets_long_timeouts():
    timeouts = AdaptiveTimeout(3.5)
    assert timeouts.open_timeout_s >= 20
    timeouts.record_open(0.1)
    timeouts.record_close(frame_count=500, duration_s=20, has_timed_out=True)
    timeouts.record_close(frame_count=0, duration_s=0, has_timed_out=True)
    assert (timeouts.open_timeout_s, timeouts.read_timeout_s) == (6, 3.5)
    open_timeouts_s = [timeouts.record_open_timeout() or timeouts.open_timeout_s for _ in range(6)]
    assert open_timeouts_s.count(6) == 4
    assert max(open_timeouts_s) >= 20
    timeouts.record_close(frame_count=1, duration_s=0, has_timed_out=True)
    assert timeouts.read_timeout_s > 8
    timeouts.record_close(frame_count=500, duration_s=20, has_timed_out=True)
    assert timeouts.read_timeout_s == 3.5


@pytest.mark.parametrize(
    ("challenges", "algorithm"), [([SHA1], None), ([MD5, SHA1], None), ([SHA1, MD5], "md5"), ([MD5, SHA256], "sha256")]
)
def test_a_digest_is_sent_or_its_algorithm_is_reported_as_unsupported(challenges, algorithm):
    def compute_digest(text):
        return hashlib.new(algorithm, text.encode()).hexdigest()

    class Camera(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                requests.append(line)
                if line.startswith(b"CSeq"):
                    sequence_header = line.decode()
                elif line == b"\r\n":
                    headers = "".join(f"WWW-Authenticate: {challenge}\r\n" for challenge in challenges)
                    self.wfile.write(f"RTSP/1.0 401 Unauthorized\r\n{sequence_header}{headers}\r\n".encode())

    requests = []
    with socketserver.TCPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        with pytest.raises(CameraError) as caught:
            CameraConnection("lobby", RtspAddress(*server.server_address, "/", "viewer", "a-secret"), "tcp")
        server.shutdown()
    auth_headers = [line.decode() for line in requests if line.startswith(b"Authorization")]
    assert bool(auth_headers) == bool(algorithm) == caught.value.is_auth_failure
    assert ("refused the password" if algorithm else "asks for a login by SHA-1") in str(caught.value)
    for auth_header in auth_headers:
        uri = re.search('uri="(.*?)"', auth_header)[1]
        assert (
            compute_digest(f"{compute_digest('viewer:x:a-secret')}:1:{compute_digest(f'OPTIONS:{uri}')}") in auth_header
        )


def test_the_microphone_is_selected_though_a_silent_track_is_listed_first(cameras, clip, proxy):
    inputs = f"-re -stream_loop -1 -i {clip} -re -f lavfi -i sine=440:r=8000 -map 0 -map 1 -map 1 -c:v copy"
    url = cameras.server.publish_address.with_path("talk").url
    target = f"-c:a:0 pcm_mulaw -c:a:1 pcm_alaw -f rtsp -rtsp_transport tcp {url}"
    proxy.edit_sdp = lambda text: re.sub("(m=audio.*\n)", r"\1a=sendonly\r\n", text, count=1)
    proxy.dropped_channels = {2, 3}
    command = find_program("ffmpeg"), "-nostdin", "-v", "error", *inputs.split(), *target.split()
    with run_process(*command), Recorder(proxy.get_url("talk")) as recorder:
        wait_until(lambda: sum(received.packet.is_audio for received in recorder.received) > 3, "audio", 20)
