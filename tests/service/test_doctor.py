import re
import socketserver
import threading
import time
from pathlib import Path

import av
import cv2
import pytest
import yaml

from rig import clips
from rig.baselines import save_baseline
from rig.fake_codecs import FakeHost
from rig.oracle import Oracle
from rig.programs import run_undome
from rig.street import SUN, draw_street
from undome.choices import BackendName
from undome.config.schema import Config
from undome.filter.options import Mode, Options
from undome.filter.veils.detector import VeilDetector
from undome.inference.backends import driver
from undome.media import codec_checks, codec_probe
from undome.media.packets import TICKS_PER_S, CodecParameters, EncodedPacket
from undome.paths import get_state_directory
from undome.runtime.ports import find_free_port
from undome_cli.diagnosis.filter_trial import FilterTrial
from undome_cli.diagnosis.host import check_host
from undome_cli.diagnosis.site import SiteDiagnosis


def test_doctor_reports_each_camera(cameras, dome, idle_model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    save_baseline(get_state_directory() / "references" / "sunny", draw_street())
    stored_files = {path: path.read_bytes() for path in get_state_directory().rglob("*.npz")}
    sunny_url = cameras.play("sunny", clips.write_video(tmp_path / "sunny.ts", [SUN.add_glare(draw_street())] * 20)).url
    settings = {
        "offline": ({"url": f"rtsp://viewer:can4ry@127.0.0.1:{find_free_port()}/s"}, "FAILS"),
        "ring": ({"url": dome.url}, "removes a ring"),
        "off": ({"url": dome.url, "mode": "off"}, "off"),
        "idle": ({"url": dome.url, "model": str(idle_model.folder)}, "leaves it alone"),
        "sunny": ({"url": sunny_url, "model": str(idle_model.folder)}, "removes a veil"),
    }
    (config := tmp_path / "undome.yaml").write_text(
        yaml.dump({"cameras": {name: camera for name, (camera, _) in settings.items()}})
    )
    result = run_undome("doctor", config, "-o", tmp_path, "--seconds", 7)
    cameras.stop("sunny")
    assert "This box is ready" in result.stdout
    assert "can4ry" not in result.stdout + result.stderr
    for name, (_, expected_text) in settings.items():
        assert re.search(rf"^ +{name} +{expected_text}", result.stdout, re.MULTILINE), result.stdout
    assert result.returncode == 1
    assert result.stderr.startswith("offline: cannot read from")
    before, after, removed = (cv2.imread(f"{tmp_path}/ring-{name}.png") for name in ("before", "after", "removed"))
    assert after.sum() < before.sum()
    assert removed.max() > 50
    before, after, always = (cv2.imread(f"{tmp_path}/idle-{name}.png") for name in ("before", "after", "always"))
    assert always.sum() < before.sum() == after.sum()
    assert {path: path.read_bytes() for path in get_state_directory().rglob("*") if path.is_file()} == stored_files


class ScriptedConfidenceOracle(Oracle):
    def __init__(self, *confidences):
        super().__init__(clips.SCENE.dome.light)
        self.confidences = list(confidences)

    def __call__(self, request):
        self.confidence = self.confidences.pop(0) if self.confidences else self.confidence
        return super().__call__(request)


@pytest.mark.parametrize(
    ("confidences", "options", "expected"),
    [
        ((0.87, 0.91, 0.87), Options(), "removes a ring"),
        ((0.87,), Options(), "may remove a ring"),
        ((0.5,), Options(Mode.ALWAYS), "removes a ring (mode is always)"),
        ((0.99, 0.01), Options(), "removes a ring at times"),
        ((0.05,), Options(), "leaves it alone"),
        ((0.99,), Options(untouched=((0, 0, 1, 1),)), "leaves glare alone in an untouched area"),
    ],
)
def test_result_follows_the_tracker_and_not_a_single_frame(clip, confidences, options, expected):
    with av.open(str(clip)) as container:
        av_packets = [packet for packet in container.demux() if packet.size]
    packets = [
        EncodedPacket(bytes(packet), index * TICKS_PER_S // clips.FPS, packet.is_keyframe, 0)
        for index, packet in enumerate(av_packets)
    ]
    trial = FilterTrial(ScriptedConfidenceOracle(*confidences), options, VeilDetector())
    trial.process_packets(CodecParameters("h264", None), packets)
    assert trial.build_result().text == expected


def test_wrong_password_is_sent_to_only_one_recorder_channel(model, tmp_path):
    requested_paths = set()

    class ForbiddenHandler(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                requested_paths.update(re.findall(rb"/channel\d", line))
                if line.startswith(b"CSeq"):
                    time.sleep(0.05)
                    self.wfile.write(b"RTSP/1.0 403 Forbidden\r\n" + line + b"\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ForbiddenHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url_prefix = f"rtsp://viewer:wrong@127.0.0.1:{server.server_address[1]}/channel"
        config = Config(cameras={f"c{index}": {"url": f"{url_prefix}{index}"} for index in range(4)})
        first_report, *other_reports = SiteDiagnosis(config, model, 1, tmp_path).collect_reports(lambda: None)
        server.shutdown()
    assert requested_paths == {b"/channel0"}
    assert "refused the password" in first_report.error_message
    assert all("not tried" in report.error_message for report in other_reports)


@pytest.mark.skipif(any(map(Path.exists, map(Path, ("/dev/nvidiactl", "/dev/dri")))), reason="this host has a GPU")
def test_missing_gpu_is_one_row_and_a_fault_only_if_configured(model):
    checks = list(check_host(Config(), model))
    assert [check.state for check in checks[:3]] == ["works"] * 3
    assert not any(check.is_fault for check in checks)
    assert [check.component for check in checks if check.state == "not used"] == ["NVIDIA GPU"]
    faults = [check.component for check in check_host(Config(backend=BackendName.CUDA), model) if check.is_fault]
    assert faults == ["back end cuda"]


def test_unsupported_gpu_is_reported_first_and_its_codecs_are_probed(model, monkeypatch):
    monkeypatch.setattr(driver, "_query_first_gpu", lambda: driver.Gpu("GTX 1060", 12020, (6, 1)))
    monkeypatch.setattr(codec_checks, "run_probe", codec_probe.probe_codec)
    FakeHost(monkeypatch, {"h264_nvenc": None, "hevc_nvenc": "swapped chroma", "nvdec": "busy"})
    gpu, *codecs = [check for check in list(check_host(Config(), model))[4:] if "qsv" not in check.component]
    assert "compute capability 6.1" in gpu.detail
    assert "Install" not in gpu.detail
    assert [(check.component, check.state) for check in codecs] == [
        ("encoder h264_nvenc", "works"),
        ("encoder hevc_nvenc", "not used"),
        ("decoder nvdec", "not used"),
    ]
    assert "dB" in codecs[1].detail
    assert not any(check.is_fault for check in codecs)
