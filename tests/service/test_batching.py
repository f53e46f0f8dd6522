"""How requests are grouped into batches, and when CUDA graphs are captured."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from undome import sockets
from undome.choices import BackendName
from undome.filter.estimate import EstimateRequest
from undome.filter.sample import Sample
from undome.filter.yuv import Colour, Yuv
from undome.inference.backends import batched
from undome.inference.backends.batched import CAPTURE_AT_USE, MAX_IDLE_S, BatchConfig, BatchedEstimator
from undome.inference.backends.selection import ActiveBackend
from undome.inference.client import InferenceClient
from undome.inference.model import allocate_batch_outputs
from undome.inference.protocol import InferenceSpec
from undome.inference.server import InferenceServer
from undome_cli.bench.service_process import wait_until

FULL_HD = (1920, 1080)
HD = (1280, 720)
SQUARE = (800, 800)


class EchoBackend:
    """A `GpuBackend` whose layer has its frame's first luma value. It logs each call's kind, rows and batch size."""

    def __init__(self, calls):
        self.calls = calls
        self.may_run = threading.Event()
        self.may_run.set()

    def _run(self, kind, inputs):
        self.calls.append((kind, inputs["luma"].shape[2], len(inputs["luma"])))
        assert self.may_run.wait(60)
        outputs = allocate_batch_outputs(inputs)
        for name in ("screening_score", "confidence", "preview"):
            outputs[name][:] = 1
        outputs["codes"][:] = inputs["luma"][:, :1, :1, :1]
        return outputs

    def run_graph(self, graph, inputs):
        return self._run("plain", inputs)

    def capture_graph(self, inputs):
        self.calls.append(("capture", inputs["luma"].shape[2], len(inputs["luma"])))
        return SimpleNamespace(inputs=inputs, replay=lambda: self._run("replay", inputs))


def create_request(size, level=1):
    planes = (np.full((size[1] // step, size[0] // step), level, np.uint8) for step in (1, 2, 2))
    return EstimateRequest(Sample.from_frame(Yuv(*planes, Colour())))


def get_levels(estimates):
    return [(estimate.layer.shape[0] * 2, *np.unique(estimate.layer[::50]).tolist()) for estimate in estimates]


def test_requests_are_grouped_by_size_and_padded_to_a_captured_batch_size():
    calls = []
    estimator = BatchedEstimator([EchoBackend(calls)], BatchConfig((1, 4)))
    assert calls == [("capture", 1088, 4), ("capture", 1088, 1)]
    sizes = [FULL_HD, HD, FULL_HD, FULL_HD, HD, FULL_HD, FULL_HD]
    estimates = estimator.estimate_batch([create_request(size, level) for level, size in enumerate(sizes, 1)])
    assert get_levels(estimates) == [(size[1], level) for level, size in enumerate(sizes, 1)]
    assert calls[2:] == [("replay", 1088, 4), ("replay", 1088, 1), ("plain", 736, 4)]


def test_a_recurring_size_is_captured_on_every_stream_until_the_limit_and_freed_when_idle(monkeypatch):
    def list_call_kinds(size, count):
        calls.clear()
        for _ in range(count):
            estimator.estimate_batch([create_request(size)])
        return [kind for kind, _, _ in calls]

    calls = []
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr(batched, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    estimator = BatchedEstimator([EchoBackend(calls), EchoBackend(calls)], BatchConfig((1,), max_captured_sizes=2))
    expected = ["plain"] * (CAPTURE_AT_USE - 1) + ["capture", "capture", "replay", "replay"]
    assert list_call_kinds(HD, CAPTURE_AT_USE + 1) == expected
    assert set(list_call_kinds(SQUARE, CAPTURE_AT_USE + 1)) == {"plain"}
    clock.now_s += MAX_IDLE_S + 1
    assert list_call_kinds(SQUARE, 1) == ["capture", "capture", "replay"]
    assert list_call_kinds(HD, 1) == ["plain"]
    assert list_call_kinds(FULL_HD, 1) == ["replay"]


def test_a_failed_call_releases_its_stream():
    backend = EchoBackend([])
    estimator = BatchedEstimator([backend], BatchConfig((1,), max_captured_sizes=0))
    backend.calls = None
    with pytest.raises(AttributeError):
        estimator.estimate_batch([create_request(HD)])
    backend.calls = []
    assert get_levels(estimator.estimate_batch([create_request(HD, 7)])) == [(720, 7)]


def test_the_server_runs_waiting_requests_as_one_batch_and_replies_to_each_client(model, tmp_path):
    calls = []
    backends = [EchoBackend(calls), EchoBackend(calls)]
    server = InferenceServer(InferenceSpec(model, BackendName.CPU, tmp_path / "socket"))
    estimator = BatchedEstimator(backends, BatchConfig((1, 4)))
    server.dispatcher.selector.active = ActiveBackend(BackendName.TORCH, "a GPU", estimator)
    sockets.start_server(tmp_path / "socket", server.serve_client)
    calls.clear()
    for backend in backends:
        backend.may_run.clear()
    futures = []
    with ThreadPoolExecutor(6) as threads:
        for level in range(1, 7):
            futures.append(threads.submit(InferenceClient(tmp_path / "socket"), create_request(FULL_HD, level)))
            wait_until(lambda: len(calls) + len(server.dispatcher._pending) == len(futures), "the request")
        assert calls == [("replay", 1088, 1)] * 2  # one on each stream, at the same time
        for backend in backends:
            backend.may_run.set()
    assert get_levels(future.result() for future in futures) == [(1080, level) for level in range(1, 7)]
    assert calls[2:] == [("replay", 1088, 4)]
    assert server.create_report().estimates == 6
