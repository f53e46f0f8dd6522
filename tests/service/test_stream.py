"""`undome serve` with the demo, with a per-camera model, and across a restart."""

import json
import subprocess

import cv2
import numpy as np
import pytest

from rig import clips
from rig.readers import FILTER_RESUME_TIMEOUT_S, record_stream
from rig.street import SUN, draw_street
from undome.runtime.ports import find_free_port
from undome_cli.bench.service_process import UNDOME, run_process, stop_process, wait_until


@pytest.mark.slow
def test_the_demo_plays_a_users_clip(tmp_path):
    def measure_brightness(path):
        """Over the whole clip, which is ten frames long."""
        frames = list(record_stream(f"rtsp://127.0.0.1:{port}/{path}").decode_frames())[-10:]
        return np.mean([frame.yuv.y for frame, _ in frames])

    source = clips.write_video(tmp_path / "mine.mp4", clips.render_images(1, ring=False))
    port = find_free_port()
    command = [*UNDOME, "demo", source, "--rtsp-port", str(port), "--http-port", str(find_free_port())]
    with run_process(*command, stdout=subprocess.PIPE, text=True) as demo:
        printed = "".join(demo.stdout.readline() for _ in range(4))
        assert f"rtsp://127.0.0.1:{port}/camera\n" in printed
        assert "/camera/raw" in printed
        raw = measure_brightness("camera/raw")
        wait_until(lambda: measure_brightness("camera") < raw - 0.5, "the ring's removal", FILTER_RESUME_TIMEOUT_S)
        stop_process(demo)
    assert demo.returncode == 0


def test_camera_can_override_the_model(dome, serve_cameras, model, idle_model):
    cameras = {"standard": {"url": dome.url}, "custom": {"url": dome.url}}
    service = serve_cameras(cameras)
    before = service.get_processes()
    service.save_config({"cameras": cameras | {"custom": {"url": dome.url, "model": str(idle_model.folder)}}})
    expected = [(model.hash, "removing a reflection"), (idle_model.hash, "no reflection")]
    wait_until(
        lambda: [(status["model"], status["filter"]) for status in service.get_cameras().values()] == expected,
        "both models",
    )
    assert [name for name, process in before.items() if process != service.get_processes()[name]] == ["custom worker"]
    service.save_config({"cameras": cameras | {"custom": {"url": dome.url, "model": "missing"}}})
    problem = wait_until(lambda: json.loads(service.send_request("/v1/status"))["config_problem"], "the config error")
    assert "missing is no model" in problem
    assert service.get_cameras()["custom"]["model"] == idle_model.hash


def test_learnt_baseline_survives_a_restart_and_serves_rest_requests(cameras, launch, tmp_path):
    clear = draw_street()
    veiled = SUN.add_glare(draw_street())
    clear_camera, veiled_camera = (
        {"url": cameras.play(name, clips.write_video(tmp_path / f"{name}.ts", [image] * 10, fps=5)).url}
        for name, image in (("clear", clear), ("sunlit", veiled))
    )
    first = launch({"yard": clear_camera})
    wait_until(lambda: first.get_cameras()["yard"]["references"], "a reference")
    stop_process(first.process)
    service = launch({"yard": veiled_camera | {"untouched": [[0, 0, 0.1, 0.1]]}})
    wait_until(
        lambda: (status := service.get_cameras()["yard"])["is_veiled"] and status["filter_state"] == "removing",
        "the veil",
    )
    last_frame, _ = list(record_stream(service.get_stream_url("yard"), 10).decode_frames())[-1]
    assert cv2.PSNR(last_frame.yuv.to_rgb(), clear) > 26
    response = service.send_request("/v1/clean?camera=yard", cv2.imencode(".png", veiled[..., ::-1])[1].tobytes())
    cleaned = cv2.imdecode(np.frombuffer(response, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert cv2.PSNR(cleaned[40:], clear[40:]) > 30
    assert (cleaned[:20, :36] == veiled[:20, :36]).all()
    for name in ("clear", "sunlit"):
        cameras.stop(name)
