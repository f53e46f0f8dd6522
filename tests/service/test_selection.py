"""Whatever a GPU back end does, estimates keep coming, and the reason is reported."""

import ctypes
import itertools
import json
import re
import threading
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rig import clips
from rig.clips import SCENE
from rig.fake_gpu import FakeProvider, FakeTensorRt, use_small_batches
from rig.programs import run_undome
from undome.choices import BackendName
from undome.errors import UndomeError
from undome.filter.estimate import Estimate
from undome.filter.options import Options
from undome.filter.video import SyncEstimator, VideoFilter
from undome.filter.yuv import Yuv
from undome.inference.backends import candidates, driver, job, self_check
from undome.inference.backends.candidates import CANDIDATES, Candidate
from undome.inference.backends.onnx_runtime import OnnxRuntimeBackend
from undome.inference.backends.selection import GPU_BACKENDS, BackendSelector
from undome.inference.backends.staged import StagedEstimator
from undome.inference.backends.timings import Timings
from undome.runtime.ports import find_free_port
from undome_cli.commands.clean import clean

FRAME = Yuv.from_rgb(SCENE.render_reflected(0))
without_gpu = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")


def can_clean_video(selector):
    return VideoFilter(SyncEstimator(selector), Options()).clean_frame(FRAME, 0) is not None


@pytest.fixture(scope="module")
def checks(model):
    """The self-check's images, but small."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(self_check, "FULL_HD", (256, 256))
        patch.setattr(self_check, "DEFAULT_SIZE", (288, 256))
        return self_check.create_checks(StagedEstimator(OnnxRuntimeBackend(model)), False, for_gpu=True)


@pytest.fixture
def install_backends(monkeypatch, tmp_path, checks):
    """Fakes a GPU, and takes an open function for each GPU back end. The others are not installed."""

    def raise_not_installed(_):
        raise UndomeError("not installed")

    def install_candidates(tensorrt=None, **others):
        for name in GPU_BACKENDS:
            open = tensorrt if name == "tensorrt" else others.get(name)
            monkeypatch.setitem(
                CANDIDATES,
                name,
                partial(lambda open, _: Candidate("a GPU", open, True), open) if open else raise_not_installed,
            )

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(driver, "find_gpu", lambda: driver.Gpu("a GPU", 13000))
    monkeypatch.setattr("undome.inference.backends.selection._get_checks", lru_cache(lambda *_: checks))
    use_small_batches(monkeypatch, grid=(16, 16))
    monkeypatch.setattr(self_check, "MAX_TIMED_CALLS", 1)
    return install_candidates


@without_gpu
def test_with_no_driver_auto_serves_on_the_cpu_and_says_why(dome, launch):
    service = launch({"one": {"url": dome.url}})
    status = json.loads(service.send_request("/v1/status"))
    assert status["backend"] == "cpu"
    assert "NVIDIA driver" in status["backend_reasons"]["tensorrt"]
    assert "NVIDIA driver" in service.log.read_text()


@without_gpu
@pytest.mark.parametrize("name", ["tensorrt", "cuda"])
def test_a_named_back_end_that_cannot_run_stops_start_up(name):
    result = run_undome("serve", "--backend", name, "--http-port", find_free_port())
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert f"backend: {name} cannot run" in result.stderr
    assert "NVIDIA driver" in result.stderr


@pytest.mark.parametrize(
    ("cuda", "capability", "message"),
    [
        (12040, (8, 6), r"driver is too old \(CUDA 12"),
        (12040, (6, 1), "compute capability 6.1.* No driver or package"),
        (13000, (7, 0), "compute capability 7.0.* too old"),
    ],
)
def test_an_old_card_is_named_before_an_old_driver(monkeypatch, model, cuda, capability, message):
    def create_getter(value):
        return lambda number, *which: setattr(number._obj, "value", value(*which))

    library = SimpleNamespace(
        cuInit=lambda _: 0,
        cuDeviceGetName=lambda *_: 0,
        cuDriverGetVersion=create_getter(lambda: cuda),
        cuDeviceGetAttribute=create_getter(lambda attribute, _: {75: capability[0], 76: capability[1]}[attribute]),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    assert re.search(message, BackendSelector(model, BackendName.AUTO, wait=True).reasons["cuda"])
    with pytest.raises(UndomeError, match=message):
        BackendSelector(model, BackendName.TENSORRT)


@pytest.fixture
def install_timed_backends(install_backends, monkeypatch):
    """Back ends that pass at once, and take the given times. Returns the names of those that were opened."""

    def install_candidates(**seconds):
        opened = []
        install_backends(**{name: partial(lambda name: opened.append(name) or name, name) for name in seconds})
        monkeypatch.setattr("undome.inference.backends.selection.measure_errors", lambda *_: [0])
        monkeypatch.setattr(self_check.SelfCheck, "measure_time_s", lambda _, name: seconds[name] or 1 / 0)
        return opened

    return install_candidates


def test_auto_takes_the_fastest_and_later_opens_no_other(model, install_timed_backends):
    for expected in (["tensorrt", "cuda", "torch"], ["torch"]):
        opened = install_timed_backends(tensorrt=0.007, cuda=0.018, torch=0.005)
        selector = BackendSelector(model, BackendName.AUTO, wait=True)
        assert opened == expected
        assert selector.active.name == "torch"
        assert selector.reasons.keys() == {"tensorrt", "cuda"}
        assert selector.reasons["cuda"] == "it is slower: 18.0 ms for a frame, beside 5.0"
    opened = install_timed_backends(tensorrt=0.007, cuda=0.018, torch=None)
    assert BackendSelector(model, BackendName.AUTO, wait=True).active.name == "tensorrt"
    assert "cuda" not in opened


@pytest.mark.parametrize(("step", "expected"), [(0.1, []), (0.01, ["cuda"]), (0.0001, ["tensorrt", "cuda"])], ids=str)
def test_a_job_switches_to_the_gpu_only_if_the_remaining_time_exceeds_its_start_up(
    model, install_timed_backends, monkeypatch, step, expected
):
    opened = install_timed_backends(tensorrt=0.001, cuda=0.018)
    clock = itertools.count()
    monkeypatch.setattr(job, "time", SimpleNamespace(monotonic=lambda: next(clock)))  # a second for each estimate
    monkeypatch.setattr(BackendSelector, "__call__", lambda selector, _: selector.active.name)
    estimator = job.JobEstimator(model, BackendName.AUTO)
    served = []
    for estimator.progress in [0.00001] * 10 + [step * count for count in range(1, 6)]:
        served.append(estimator(None))
    assert served == ["cpu"] * 13 + (expected or ["cpu"])[:1] * 2
    assert opened == expected


def test_a_back_end_that_repeatedly_crashes_the_process_is_excluded(model, install_timed_backends):
    opened = install_timed_backends(tensorrt=0.001, cuda=0.018)
    unfinished_starts = []
    for _ in range(3):
        unfinished_starts.append(Timings(model, driver.find_gpu()).track_start(BackendName.TENSORRT))
        unfinished_starts[-1].__enter__()
    selector = BackendSelector(model, BackendName.AUTO, wait=True)
    assert opened == ["cuda"]
    assert "never finished" in selector.reasons["tensorrt"]


@pytest.mark.parametrize("fault", ["stale replays", "an operator on the CPU"])
def test_cuda_graphs_that_fail_are_replaced_by_plain_runs(model, install_backends, monkeypatch, fault):
    provider = FakeProvider(monkeypatch)
    provider.replays_are_stale = fault == "stale replays"
    provider.cpu_operators = set() if provider.replays_are_stale else {"GridSample"}
    monkeypatch.setattr(candidates, "find_gpu", driver.find_gpu)
    monkeypatch.setattr(candidates, "check_installed", lambda: None)
    selector = BackendSelector(model, BackendName.CUDA, wait=True)
    assert selector.active.name == "cuda"
    assert "without CUDA graphs" in selector.reasons["cuda"]
    assert ("self-check" if provider.replays_are_stale else "not all nodes") in selector.reasons["cuda"]


@pytest.mark.parametrize("choice", [BackendName.AUTO, BackendName.TENSORRT])
def test_video_flows_on_the_cpu_while_engines_build(model, install_backends, choice):
    built = threading.Event()
    install_backends(lambda: built.wait() and FakeTensorRt(model).open_estimator())
    selector = BackendSelector(model, choice)
    assert can_clean_video(selector)
    assert selector.active.name == "cpu"
    assert "starting" in selector.reasons["tensorrt"]
    built.set()
    selector.search_thread.join()
    assert can_clean_video(selector)
    assert selector.active.name == "tensorrt"
    assert "tensorrt" not in selector.reasons


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda estimates: [replace(estimate, layer=estimate.layer // 2) for estimate in estimates],
        lambda estimates: [replace(estimate, confidence=np.nan) for estimate in estimates],
        lambda estimates: estimates[:1] * len(estimates),
    ],
    ids=["wrong layer", "NaN", "mixed-up batch"],
)
def test_a_back_end_that_fails_its_self_check_never_serves(model, estimator, install_backends, corrupt):
    results = {}

    def estimate_batch(requests):
        results.update({id(request): estimator(request) for request in requests if id(request) not in results})
        return corrupt([results[id(request)] for request in requests])

    install_backends(lambda: SimpleNamespace(max_batch_size=8, estimate_batch=estimate_batch))
    selector = BackendSelector(model, BackendName.AUTO, wait=True)
    assert selector.active.name == "cpu"
    assert "self-check" in selector.reasons["tensorrt"]
    assert can_clean_video(selector)
    with pytest.raises(UndomeError, match="self-check"):
        BackendSelector(model, BackendName.TENSORRT, wait=True)


def test_a_device_lost_mid_stream_costs_no_frame(model, install_backends):
    fake = FakeTensorRt(model)
    cuda = fake.cuda
    install_backends(fake.open_estimator)
    selector = BackendSelector(model, BackendName.AUTO, wait=True)
    video_filter = VideoFilter(SyncEstimator(selector), Options())
    assert video_filter.clean_frame(FRAME, 0) is not None
    assert selector.active.name == "tensorrt"
    assert cuda.replay_count
    cuda.is_lost = True
    assert all(video_filter.clean_frame(FRAME, time_s) is not None for time_s in range(1, 8))
    assert selector.active.name == "cpu"
    assert "failed while running" in selector.reasons["tensorrt"]


@pytest.mark.parametrize("source", ["input", "input/0.ts"])
def test_clean_reports_its_progress_to_the_estimator(tmp_path, monkeypatch, source):
    remaining_s = []
    monkeypatch.setattr(job, "IGNORED_ESTIMATES", 0)
    monkeypatch.setattr(job, "MIN_MEASURED_S", 0)
    monkeypatch.setattr(job, "GPU_START_S", 0)
    monkeypatch.setattr(job.JobEstimator, "_switch_to_gpu", lambda _, seconds: remaining_s.append(seconds))
    monkeypatch.setattr(BackendSelector, "__call__", lambda *_: Estimate(0))
    (tmp_path / "input").mkdir()
    for index in range(2):
        clips.write_video(
            tmp_path / f"input/{index}.ts", [np.full((64, 64, 3), level, np.uint8) for level in range(0, 240, 4)]
        )
    clean([tmp_path / source], f"{tmp_path}/out/")
    assert len(remaining_s) == 1
