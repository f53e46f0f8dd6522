"""The benchmark and the soak test run and count correctly. No timing is asserted."""

import json
import re
from contextlib import nullcontext

import pytest

from rig import clips
from rig.fake_codecs import FakeHost
from rig.programs import run_undome
from undome.choices import BackendName
from undome.config.schema import Encoding
from undome.inference.backends.candidates import CANDIDATES
from undome.inference.backends.onnx_runtime import OnnxRuntimeBackend
from undome.inference.backends.selection import ActiveBackend
from undome.inference.backends.staged import StagedEstimator
from undome.media import codec_checks
from undome_cli.bench import backends, encoder
from undome_cli.bench.capacity import Headroom, describe_capacity
from undome_cli.bench.overload import count_overload_signs, list_overload_signs

pytestmark = pytest.mark.slow


def test_stream_is_compared_with_a_plain_transcode():
    result = run_undome("bench", "--only", "stream", "--size", "360p10", "--seconds", "2", "--no-ringless", "--json")
    figures = json.loads(result.stdout)
    cpu = next(figure for figure in figures if figure["unit"] == "CPU ms a frame")
    assert cpu["limit_is"] == "a plain PyAV transcode"
    assert cpu["value"] > 0
    assert cpu["limit"] > 0
    assert next(figure["value"] for figure in figures if figure["unit"] == "frames a second") > 0
    assert next(figure["value"] for figure in figures if "camera's own" in figure["unit"]) == 0


def test_back_ends_and_camera_capacity_are_reported():
    result = run_undome("bench", "--only", "backends", "--cameras", "2", "--size", "360p10", "--seconds", "1")
    assert "back end cpu" in result.stdout
    assert "all 45 tiles" in result.stdout
    assert "4 clients" in result.stdout
    counts = [int(re.search(rf"{name} +(\d+)", result.stdout)[1]) for name in count_overload_signs([])]
    expected_pattern = "These cameras do not fit" if any(counts) else r"About \d+ such cameras fit"
    assert re.match(expected_pattern, result.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("headroom", "signs", "expected"),
    [
        (Headroom(5.9, 30), [], "About 7 such cameras fit at 90% load, adding ones with none. The limit is the CPU."),
        (Headroom(30, 1.5), [], "About 3 such cameras fit at 90% load, adding ones with none. The limit is memory."),
        (Headroom(-4, 30), [], "About 0 such cameras fit at 90% load, adding ones with none. The limit is the CPU."),
        (Headroom(30, 30), ["a: 1", "b: 2"], "These cameras do not fit on this box (a: 1, b: 2). Try fewer."),
    ],
)
def test_scarcer_resource_limits_capacity_unless_overloaded(headroom, signs, expected):
    assert describe_capacity(2, "with none", headroom, signs) == expected


def test_camera_that_stopped_filtering_indicates_overload():
    healthy = {"frames_dropped": 0, "is_hurried": False, "filter_state": "clear"}
    overloaded = healthy | {"frames_dropped": 56, "filter_state": "overloaded"}
    assert list_overload_signs(healthy, healthy) == []
    assert list_overload_signs(healthy, overloaded) == [
        "frames dropped since the start: 56",
        "cameras left unfiltered: 1",
    ]


def test_a_gpu_back_end_is_measured_against_its_goals(model, monkeypatch, tmp_path):
    estimator = StagedEstimator(backends.CachedBackend(OnnxRuntimeBackend(model)))
    monkeypatch.setitem(CANDIDATES, BackendName.CUDA, lambda _: None)
    monkeypatch.setattr(backends, "start_backend", lambda name, *_: ActiveBackend(name, "a GPU", estimator))
    monkeypatch.setattr(backends, "GPU_REPEATS", 2)
    monkeypatch.setattr(backends, "run_inference_process", lambda *_: nullcontext(tmp_path))
    monkeypatch.setattr(backends, "measure_load", lambda *_: backends.LoadResult(fps=700, slowest_call_s=0.02))
    figures = backends.measure_backend(model, BackendName.CUDA, backends.create_request((1920, 1080)), 1)
    assert [(figure.value, figure.limit) for figure in figures if figure.limit] == [(700, 500), (20, 50), (20, 50)]


def test_hardware_and_software_encoders_are_both_measured(monkeypatch, tmp_path):
    FakeHost(monkeypatch, {"h264_qsv": None})
    monkeypatch.setattr(codec_checks, "run_probe", lambda _: codec_checks.PASSED)
    figures = encoder.measure_clip(
        "a clip", clips.write_video(tmp_path / "in.ts", clips.render_images(0.5)), Encoding()
    )
    normal, fast, hardware = (figure for figure in figures if figure.unit.startswith("dB"))
    assert [figure.what.split()[1] for figure in (normal, fast, hardware)] == ["libx264,", "libx264,", "h264_qsv,"]
    assert fast.limit == normal.value != fast.value


def test_soak_injects_a_fault_and_recovers():
    result = run_undome("soak", "--minutes", "0", "--seed", "0", "--json")
    assert result.returncode == 0, result.stderr
    assert "Passed." in result.stderr, result.stderr
    assert json.loads(result.stdout)[0]["value"] == 1


def test_the_default_encoder_keeps_40_decibels_by_day_and_night():
    figures = json.loads(run_undome("bench", "--only", "encoder", "--size", "360p10", "--json").stdout)
    psnrs_db = [
        figure["value"] for figure in figures if figure["unit"].startswith("dB") and "hurried" not in figure["what"]
    ]
    assert len(psnrs_db) == 2
    assert round(min(psnrs_db), 1) >= 40


def test_veil_cost_is_measured_with_and_without_a_veil():
    figures = json.loads(run_undome("bench", "--only", "veils", "--size", "360p10", "--seconds", "2", "--json").stdout)
    assert [figure["what"].partition(" (")[2] for figure in figures] == ["nothing removed)", "removing)"]
