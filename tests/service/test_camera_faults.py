"""Protocol and network faults of cameras."""

import base64
import hashlib
import io
import re
import time

import numpy as np
import pytest
from PIL import Image

from rig import clips
from rig.rtsp_proxy import RtspProxy
from undome.config.address import RtspAddress
from undome.relay import timeouts
from undome.relay.camera import CameraConnection
from undome.relay.camera_errors import CameraError
from undome.runtime.ports import find_free_port
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import wait_until
from undome_cli.simulator.camera import simulate_cameras
from undome_models.render.scene import DomeScene

FILTER_OFF = {"mode": "off"}
METADATA_SDP = "m=application 0 RTP/AVP 107\r\na=control:trackID=9\r\na=rtpmap:107 vnd.onvif.metadata/90000\r\n"


def read_video(url, packet_count=3, transport="tcp"):
    with CameraConnection("lobby", RtspAddress.parse(url), transport, read_timeout_s=1) as camera:
        video = (packet for packet, is_audio in camera.read_packets() if not is_audio)
        return camera, [bytes(next(video)) for _ in range(packet_count)]


def wait_for_frames(recorder, count=5):
    since_s = time.monotonic()
    wait_until(lambda: len(recorder.get_video_packets(since_s)) >= count, "frames")
    return list(recorder.decode_frames(since_s))[-1][0]


@pytest.fixture(scope="module")
def audio_camera(cameras, tmp_path_factory):
    address = cameras.play("with-audio", clips.write_video(tmp_path_factory.mktemp("audio") / "aac.mkv", audio="aac"))
    yield address
    cameras.stop("with-audio")


def test_a_wrong_password_is_tried_once_and_a_new_one_immediately(clip, serve_cameras):
    password = "#@%41/? +"  # MediaMTX, which simulates the camera, accepts no colon

    def require_password(server):
        hashed = "sha256:" + base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
        server.settings["authInternalUsers"][1].update({"user": "viewer", "pass": hashed})
        server.settings["rtspAuthMethods"] = ["basic"]

    with simulate_cameras(configure_server=require_password) as protected_server:
        proxy = RtspProxy(protected_server.play("lobby", clip).port)
        camera = {"url": proxy.get_url("lobby"), "username": "viewer", **FILTER_OFF}
        service = serve_cameras({"lobby": camera | {"password": "with:colon"}}, wait=False)
        wait_until(lambda: service.get_cameras()["lobby"]["state"] == "password refused", "the authentication failure")
        time.sleep(2)
        # The second connection only reads the challenge.
        assert proxy.requests.count(b"Authorization") == 1
        assert proxy.connection_count == 2
        assert "Next try in 5 min" in service.get_cameras()["lobby"]["problem"]
        assert base64.b64encode(b"viewer:with:colon") in proxy.requests
        service.save_config({"cameras": {"lobby": camera | {"password": password}}})
        service.wait_until_published()
        proxy.close()


def test_a_camera_that_refuses_tcp(clip):
    def enable_udp(server):
        port = find_free_port() // 2 * 2
        server.settings |= {
            "rtspTransports": ["tcp", "udp"],
            "rtpAddress": f"127.0.0.1:{port}",
            "rtcpAddress": f"127.0.0.1:{port + 1}",
        }

    with simulate_cameras(configure_server=enable_udp) as server:
        proxy = RtspProxy(server.play("lobby", clip).port)
        proxy.rejects_tcp = True
        with pytest.raises(CameraError, match=r"refused TCP. Set cameras.lobby.transport to udp"):
            read_video(proxy.get_url("lobby"))
        assert all(read_video(proxy.get_url("lobby"), transport="udp")[1])
        proxy.close()


def test_a_camera_that_accepts_and_sends_nothing(proxy, monkeypatch):
    monkeypatch.setattr(timeouts, "MAX_OPEN_TIMEOUT_S", 1)
    proxy.dropped_channels = {0, 1}
    with pytest.raises(CameraError, match="no video came"):
        read_video(proxy.get_url("dome"))


def test_an_unplugged_cable_shows_no_signal_then_closes_and_recovers(proxy, launch):
    service = launch({"lobby": {"url": proxy.get_url("dome"), "no_signal_s": 3, **FILTER_OFF}}, short_timeouts=True)
    with Recorder(service.get_stream_url("lobby")) as cleaned, Recorder(service.get_stream_url("lobby/raw")) as raw:
        assert not wait_for_frames(cleaned).yuv.is_grey
        assert wait_for_frames(raw)
        proxy.is_unplugged = True
        wait_until(lambda: service.get_cameras()["lobby"]["state"] == "offline", "the outage")
        unplugged_s = time.monotonic()
        assert wait_for_frames(cleaned, 3).yuv.is_grey
        assert cleaned.connection_count == 1
        wait_until(lambda: not cleaned.is_connected and not raw.is_connected, "the streams to close")
        assert len(raw.get_video_packets(unplugged_s)) <= 1  # the frame that the reader's own parser buffered
        proxy.is_unplugged = False
        assert not wait_for_frames(cleaned).yuv.is_grey
        assert wait_for_frames(raw)


def test_audio_without_video_times_out(audio_camera, proxy):
    with CameraConnection("lobby", RtspAddress.parse(proxy.get_url("with-audio")), "tcp", read_timeout_s=1) as camera:
        proxy.dropped_channels = {0}
        with pytest.raises(CameraError, match="audio but no video"):
            list(camera.read_packets())


def test_a_long_wait_for_a_key_frame_causes_no_reconnect_loop(cameras, launch, tmp_path):
    scene = DomeScene((320, 180))
    long_gop_clip = clips.write_video(
        tmp_path / "smart.ts", clips.render_images(8, scene=scene), "libx265", options={"g": "450"}
    )
    service = launch({}, short_timeouts=True)
    url = cameras.play("smart", long_gop_clip).url
    with Recorder(url) as recorder:
        wait_until(recorder.get_video_packets, "a key frame, so that the next is far off")
    service.save_config({"cameras": {"lobby": {"url": url, **FILTER_OFF}}})
    wait_until(lambda: service.get_cameras().get("lobby", {}).get("state") == "waiting for a key frame", "the wait")
    service.wait_until_published()
    assert service.get_cameras()["lobby"]["connections"] == 1
    cameras.stop("smart")


def test_a_new_size_gives_readers_of_an_encoded_stream_a_valid_one_again(cameras, serve_cameras, tmp_path):
    day = clips.write_video(tmp_path / "day.ts", clips.render_images(3))
    night = clips.write_video(
        tmp_path / "night.ts", clips.render_images(3, scene=DomeScene((320, 240))), first_frame=30
    )
    (tmp_path / "dusk.ts").write_bytes(day.read_bytes() + night.read_bytes())
    service = serve_cameras({"lobby": {"url": cameras.play("dusk", tmp_path / "dusk.ts").url, "passthrough": False}})
    with Recorder(service.get_stream_url("lobby")) as cleaned:
        wait_until(lambda: len({frame.yuv.size for frame, _ in cleaned.decode_frames()}) == 2, "both sizes")
    assert cleaned.connection_count >= 2
    cameras.stop("dusk")


def test_mjpeg_over_rtp_is_encoded_and_copied(cameras, serve_cameras, tmp_path):
    source = clips.write_video(
        tmp_path / "in.mkv",
        codec="mjpeg",
        pix_fmt="yuvj420p",
        options={"huffman": "default", "force_duplicated_matrix": "1"},
    )
    service = serve_cameras({"lobby": {"url": cameras.play("mjpeg", source).url, **FILTER_OFF}})
    for path, codec in (("lobby", "h264"), ("lobby/raw", "mjpeg")):
        with Recorder(service.get_stream_url(path)) as recorder:
            assert wait_for_frames(recorder).yuv.size == clips.SIZE
            assert recorder.received[0].codec.name == codec
    assert Image.open(io.BytesIO(service.send_request("/v1/cameras/lobby/snapshot"))).size == clips.SIZE
    cameras.stop("mjpeg")


def test_broken_or_silent_audio_never_interrupts_video(audio_camera, proxy, serve_cameras):
    proxy.edit_sdp = lambda sdp: re.sub(r"config=\w+;? ?", "", sdp)
    silent_proxy = RtspProxy(audio_camera.port)
    silent_proxy.dropped_channels = {2, 3}
    service = serve_cameras(
        {
            "broken": {"url": proxy.get_url("with-audio"), **FILTER_OFF},
            "silent": {"url": silent_proxy.get_url("with-audio"), **FILTER_OFF},
        }
    )
    for path in ("broken", "broken/raw", "silent", "silent/raw"):
        with Recorder(service.get_stream_url(path)) as recorder:
            assert wait_for_frames(recorder).yuv.size == clips.SIZE
    silent_proxy.close()


@pytest.mark.parametrize(
    "edit",
    [lambda text: text.replace("m=video", METADATA_SDP + "m=video"), lambda text: text + METADATA_SDP],
    ids=["first", "last"],
)
def test_tracks_are_chosen_by_type(proxy, edit):
    proxy.edit_sdp = edit
    camera, packets = read_video(proxy.get_url("dome"))
    assert camera.codec.name == "h264"
    assert all(packets)


def test_a_title_that_is_not_utf8_does_not_stop_the_video(proxy):
    proxy.edit_sdp = lambda sdp: re.sub("s=.*", "s=Caméra\r", sdp, count=1)
    assert all(read_video(proxy.get_url("dome"))[1])


def test_hundreds_of_reconnects_leak_nothing(cameras, serve_cameras, tmp_path):
    fast_clip = clips.write_video(
        tmp_path / "fast.ts", clips.render_images(1, scene=DomeScene((160, 90)), fps=100), fps=100, options={"g": "1"}
    )
    proxy = RtspProxy(cameras.play("fast", fast_clip).port)
    service = serve_cameras({"lobby": {"url": proxy.get_url("fast"), **FILTER_OFF}})

    def measure_usage(reconnect_count):
        target_count = proxy.connection_count + reconnect_count
        while proxy.connection_count < target_count:
            time.sleep(0.06)
            proxy.disconnect()
        time.sleep(1)
        service.wait_until_published()
        processes = [service.get_processes()[name] for name in ("lobby relay", "lobby worker")]
        return np.sum(
            [(process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()) for process in processes],
            axis=0,
        )

    early_usage = measure_usage(20)
    late_usage = measure_usage(180)
    assert (late_usage - early_usage <= (12, 2, 2)).all()
    assert service.get_cameras()["lobby"]["restarts"] == 0
    proxy.close()
    cameras.stop("fast")
