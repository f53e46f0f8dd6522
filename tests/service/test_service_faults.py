"""Faults in the service's environment: its directories, its model, its logins and other servers."""

import json
import os
import shutil
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from multiprocessing import Pipe
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import pytest

from rig import clips
from undome import sockets
from undome.choices import BackendName
from undome.config.address import RtspAddress
from undome.filter.options import Options
from undome.filter.video import VideoFilter
from undome.filter.yuv import Yuv
from undome.inference import dispatcher, protocol, server
from undome.inference.backends.selection import BackendSelector
from undome.inference.protocol import InferenceSpec
from undome.media.frames import ColorMetadata, Frame
from undome.media.views import View
from undome.relay.camera import CameraConnection
from undome.relay.camera_errors import CameraError
from undome.runtime.ports import find_free_port
from undome.worker import snapshots
from undome.worker.async_estimator import AsyncEstimator
from undome.worker.snapshot_client import SnapshotRequest, request_snapshot
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import wait_until


def wait_for_frames(recorder, frame_count=5):
    since_s = time.monotonic()
    return wait_until(
        lambda: len(recorder.get_video_packets(since_s)) >= frame_count, "frames"
    ) and recorder.get_video_packets(since_s)


def test_a_server_that_hangs_after_options_costs_no_other_stream_a_frame(dome, clip, launch):
    class UnresponsiveHandler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                for line in self.rfile:
                    announced.extend([line] * line.startswith(b"ANNOUNCE"))
                    if line.startswith(b"OPTIONS"):
                        self.wfile.write(b"RTSP/1.0 200 OK\r\nCSeq: 1\r\n\r\n")

    announced = []
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), UnresponsiveHandler) as unresponsive_server:
        unresponsive_server.daemon_threads = True
        threading.Thread(target=unresponsive_server.serve_forever, daemon=True).start()
        url = f"rtsp://127.0.0.1:{unresponsive_server.server_address[1]}/one"
        service = launch({"one": {"url": dome.url, "mode": "off", "publish": url, "publish_raw": url}})
        with Recorder(service.get_stream_url("one/raw")) as raw:
            wait_until(lambda: "cannot publish" in (service.get_cameras()["one"]["problem"] or ""), "the problem")
            relay = service.get_processes()["one relay"]
            assert unresponsive_server.server_address not in [
                connection.raddr for connection in relay.net_connections()
            ]
            wait_for_frames(raw, 40)
        unresponsive_server.shutdown()
    indices = {clips.extract_slices(data): index for index, (_, data) in enumerate(clips.read_packets(clip))}
    assert announced
    assert {
        (current - previous) % 60
        for previous, current in pairwise(
            indices[clips.extract_slices(packet.data)] for packet in raw.get_video_packets()
        )
    } == {1}
    assert service.get_cameras()["one"]["connections"] == 1
    assert "no video came" not in service.log.read_text()


def test_the_mark_and_the_probe_follow_a_cameras_model_through_changes(dome, launch, model, idle_model, tmp_path):
    model_directory = shutil.copytree(model.folder, tmp_path / "served")
    service = launch(
        {"one": {"url": dome.url, "model": str(model_directory), "encoder": {"height": 180}}},
        model=str(idle_model.folder),
    )
    name = f"inference-{model.hash}"

    def is_marked(model_hash):
        return any(f"model {model_hash}".encode() in packet.data for packet in wait_for_frames(recorder, 25))

    with Recorder(service.get_stream_url("one")) as recorder:
        (model_directory / "glance.onnx").write_bytes(b"")
        wait_until(lambda: service.get_cameras()["one"]["filter"] == "removing a reflection", "the filter")
        assert is_marked(model.hash)
        service.get_processes()[name].kill()
        wait_until(lambda: "glance.onnx is missing or damaged" in service.log.read_text(), "the error message")
        with pytest.raises(HTTPError, match="503"):
            service.send_request("/readyz")
        shutil.copytree(idle_model.folder, model_directory, dirs_exist_ok=True)
        wait_until(lambda: service.get_cameras()["one"]["model"] == idle_model.hash, "the new weights")
        wait_until(lambda: is_marked(idle_model.hash), "the new mark")


def test_the_service_recovers_when_its_runtime_directory_is_deleted(dome, launch):
    service = launch({"one": {"url": dome.url}})
    shutil.rmtree(Path(service.get_processes()["mediamtx"].cmdline()[-1]).parent)
    for name in ("mediamtx", "one worker"):
        service.get_processes()[name].kill()
    wait_until(lambda: service.get_cameras()["one"]["restarts"], "a new worker")
    wait_until(lambda: service.get_cameras()["one"]["filter"] == "removing a reflection", "the filter")
    with Recorder(service.get_stream_url("one")) as recorder:
        assert wait_for_frames(recorder)
        assert service.send_request("/v1/cameras/one/snapshot").startswith(b"\xff\xd8")


def test_a_world_writable_socket_directory_is_rejected(tmp_path):
    sockets.start_server(tmp_path / "socket", lambda _: None)
    tmp_path.chmod(0o777)
    with pytest.raises(PermissionError):
        sockets.open_connection(tmp_path / "socket")


def test_dead_cameras_cost_little_wrong_logins_are_logged_and_no_child_has_a_password(dome, launch, monkeypatch):
    monkeypatch.setenv("UNDOME_PASSWORD", "canary-one")
    monkeypatch.setenv("LOBBY", "canary-two")
    dead = {"url": f"rtsp://127.0.0.1:{find_free_port()}/", "password": "${LOBBY}"}
    cameras = {"live": {"url": dome.url, "mode": "off"}} | {f"dead{index}": dead for index in range(20)}
    service = launch(cameras, wait=False, login=("undome", "canary-one"))
    wait_until(
        lambda: [status["state"] for status in service.get_cameras().values()] == ["live"] + ["offline"] * 20,
        "each state",
    )
    wait_until(lambda: "dead19 worker" in service.get_processes(), "every worker")
    assert service.measure_memory_mb("dead19") < 20
    children = [process for name, process in service.get_processes().items() if name != "main"]
    assert not any(b"canary" in Path(f"/proc/{child.pid}/environ").read_bytes() for child in children)
    with CameraConnection(
        "reader", RtspAddress("127.0.0.1", service.rtsp_port, "/live", "undome", "canary-one"), "tcp"
    ):
        assert "wrong login" not in service.log.read_text()
    with pytest.raises(CameraError, match="refused the password"):
        CameraConnection("reader", RtspAddress("127.0.0.1", service.rtsp_port, "/live", "undome", "a-guess"), "tcp")
    wait_until(lambda: "RTSP: a wrong login from 127.0.0.1" in service.log.read_text(), "the log line")
    assert "a-guess" not in service.log.read_text()
    assert json.loads(service.send_request("/v1/status"))["is_ready"]


@pytest.mark.parametrize("is_busy", [True, False], ids=["busy", "hung"])
def test_a_busy_model_keeps_its_heartbeat_and_its_layers_and_a_hung_one_loses_them(
    model, tmp_path, monkeypatch, is_busy
):
    def block_inference(*_):
        while not released.wait(0.01 if is_busy else None):
            pass
        raise RuntimeError("released")

    monkeypatch.setattr(dispatcher, "MAX_STALL_S", 0.5)
    monkeypatch.setattr(server, "KEEP_ALIVE_S", 0.7)
    released = threading.Event()
    inference = server.InferenceServer(InferenceSpec(model, BackendName.CPU, tmp_path / "s"))
    sockets.start_server(tmp_path / "s", inference.serve_client)
    estimator = AsyncEstimator(tmp_path / "s")
    video_filter = VideoFilter(estimator, Options())
    frame = Yuv.from_rgb(clips.SCENE.render_reflected(0))
    wait_until(lambda: video_filter.clean_frame(frame, 0) is not None or video_filter.layers, "the ring")
    monkeypatch.setattr(BackendSelector, "estimate_batch", block_inference)
    video_filter.clean_frame(frame, 2)
    wait_until(
        lambda: estimator.is_working if is_busy else inference.dispatcher.is_stuck and not estimator.is_working,
        "inference to count as busy or hung",
    )
    for time_s in range(3, 30):
        video_filter.clean_frame(frame, time_s)
    assert (bool(video_filter.layers), inference.dispatcher.is_stuck) == (is_busy, not is_busy)
    released.set()


def test_a_frame_of_any_layout_is_transferred_and_a_truncated_one_is_a_connection_error():
    plane = np.random.default_rng(0).integers(256, size=(1080, 1984), dtype=np.uint8)
    planes = [plane, plane[:, :1920], plane.T, plane[:0]]
    sending_end, receiving_end = Pipe()
    with ThreadPoolExecutor(1) as sender:
        sender.submit(protocol.send_message, sending_end, planes)
        assert all(np.array_equal(*pair) for pair in zip(protocol.receive_message(receiving_end), planes, strict=True))
    sending_end.send((b"", [1000]))
    os.write(sending_end.fileno(), bytes(500))
    sending_end.close()
    with pytest.raises(sockets.CONNECTION_ERRORS):
        protocol.receive_message(receiving_end)


def test_snapshots_are_rendered_serially_with_a_backoff(tmp_path, monkeypatch):
    def encode_slowly(image):
        started_s = time.monotonic()
        started_cpu_s = time.thread_time()
        while time.thread_time() - started_cpu_s < 0.01:
            pass
        spans.append((started_s, time.monotonic()))
        return b"jpeg"

    spans = []
    frame = Frame.from_rgb(clips.SCENE.render_clean(0), ColorMetadata())
    monkeypatch.setattr(snapshots, "encode_jpeg", encode_slowly)
    snapshot_server = snapshots.SnapshotServer(tmp_path / "s")
    snapshot_server.store_frames(frame, frame, time.monotonic() + 60, 10)
    snapshot_server.set_current(True)
    with ThreadPoolExecutor(8) as clients:
        requests = (SnapshotRequest(View.CLEANED, height) for height in range(20, 28))
        assert set(clients.map(lambda request: request_snapshot(tmp_path / "s", request), requests)) == {b"jpeg"}
    assert all(later[0] - earlier[1] >= 2 * 0.01 for earlier, later in pairwise(spans))
