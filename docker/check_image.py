"""Runs in the container image, as its user. Checks that it cleans an RTSP stream and an upload, and stops cleanly."""

import base64
import importlib.util
import os
import shutil
import subprocess
import time
import urllib.request

import cv2
import numpy as np

from undome.runtime.ports import find_free_port
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import wait_until
from undome_cli.simulator import camera
from undome_models.render.scene import DomeScene

SIZE = (640, 360)
scene = DomeScene(SIZE)


def compute_gain_db(cleaned):
    return cv2.PSNR(cleaned, scene.render_clean(0)) - cv2.PSNR(scene.render_reflected(0), scene.render_clean(0))


def measure_latest_gain_db(recorder):
    frames = list(recorder.decode_frames(time.monotonic() - 1))
    return compute_gain_db(frames[-1][0].yuv.to_rgb()) if frames else 0


def run_command(*command):
    """Returns whether `command` succeeded."""
    return subprocess.run(command, stderr=subprocess.DEVNULL, check=False).returncode == 0


assert os.getuid() != 0
assert not os.access("/opt/undome", os.W_OK)
assert not importlib.util.find_spec("torch")
assert not shutil.which("cc")

with camera.simulate_cameras() as cameras:
    source = cameras.play(
        "dome", camera.write_clip(cameras.directory / "dome.ts", [scene.render_reflected(0)] * 20, fps=10)
    )
    rtsp_port = find_free_port()
    http_port = find_free_port()
    os.environ.update(UNDOME_CAMERA_URL=source.url, UNDOME_RTSP_PORT=str(rtsp_port), UNDOME_HTTP_PORT=str(http_port))
    with subprocess.Popen(["tini", "-s", "--", "undome", "serve"]) as service:
        try:
            wait_until(lambda: run_command("python3", "/opt/undome/healthcheck.py"), "the health check")
            password = subprocess.check_output(["undome", "urls"], text=True).split()[-1]

            with Recorder(f"rtsp://undome:{password}@127.0.0.1:{rtsp_port}/camera") as recorder:
                wait_until(lambda: len(recorder.get_video_packets()) > 100, "the stream")
                wait_until(
                    lambda: measure_latest_gain_db(recorder) > 3, "the ring's removal"
                )  # a busy host takes longer
                stream_gain_db = measure_latest_gain_db(recorder)

            headers = {"Authorization": "Basic " + base64.b64encode(f"undome:{password}".encode()).decode()}
            body = cv2.imencode(".png", scene.render_reflected(0)[..., ::-1])[1].tobytes()
            with urllib.request.urlopen(
                urllib.request.Request(f"http://127.0.0.1:{http_port}/v1/clean", body, headers)
            ) as response:
                image_gain_db = compute_gain_db(
                    cv2.imdecode(np.frombuffer(response.read(), np.uint8), cv2.IMREAD_COLOR_RGB)
                )
        finally:
            service.terminate()

print(f"As user {os.getuid()}: the stream gained {stream_gain_db:.1f} dB and the image {image_gain_db:.1f} dB.")
assert stream_gain_db > 3
assert image_gain_db > 3
assert service.returncode == 0
