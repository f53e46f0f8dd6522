"""Every available back end: 1080p, all tiles, from a frame in host memory to its layer in host memory."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

from undome.choices import BackendName
from undome.errors import UndomeError
from undome.filter import tiling
from undome.filter.estimate import Backend, EstimateRequest, estimate_in_stages
from undome.filter.sample import Sample, Tensors
from undome.filter.yuv import Yuv
from undome.inference.backends.candidates import CANDIDATES, CPU
from undome.inference.backends.interfaces import BatchEstimator
from undome.inference.backends.onnx_runtime import OnnxRuntimeBackend
from undome.inference.backends.selection import start_backend
from undome.inference.backends.staged import StagedEstimator
from undome.inference.client import InferenceClient
from undome.inference.model import Model
from undome.inference.protocol import InferenceSpec
from undome.runtime import entry_points
from undome.runtime.child import Task
from undome.runtime.process_names import INFERENCE
from undome.runtime.supervisor import Job, Supervisor
from undome_cli.bench.figures import Figure, measure_median_times
from undome_cli.bench.service_process import wait_until
from undome_models.render.scene import DomeScene

GPU_REPEATS = 200
MAX_CPU_REPEATS = 7
GPU_CLIENTS = 16
CPU_CLIENTS = 4
MAX_LOAD_S = 5.0
WARM_UP_CALLS = 4  # by each GPU client, which is enough to capture its frame size
START_TIMEOUT_S = 120
GOAL_FPS = 500
MAX_CALL_MS = 50


class AllTilesBackend:
    """A `Backend` whose preview selects every tile."""

    tile_by_tile = False

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def run_graph(self, graph: str, inputs: Tensors) -> Tensors:
        outputs = self._backend.run_graph(graph, inputs)
        if graph == "overview":
            outputs["preview"] = outputs["preview"].clip(min=tiling.MIN_TILE_CODE)
        return outputs


class CachedBackend(AllTilesBackend):
    """Runs each graph only once, so that later estimates measure only the host's work."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._outputs: dict[str, Tensors] = {}

    def run_graph(self, graph: str, inputs: Tensors) -> Tensors:
        if graph not in self._outputs:
            self._outputs[graph] = super().run_graph(graph, inputs)
        return self._outputs[graph]


class LoadResult(NamedTuple):
    fps: float
    slowest_call_s: float


def create_request(size: tuple[int, int]) -> EstimateRequest:
    return EstimateRequest(Sample.from_frame(Yuv.from_rgb(DomeScene(size).render_reflected(0))))


@contextmanager
def run_inference_process(model: Model, name: BackendName) -> Iterator[Path]:
    """Yields the socket of a real inference process, once the back end `name` serves."""
    with tempfile.TemporaryDirectory(prefix="undome-") as directory:
        spec = InferenceSpec(model, name, Path(directory) / INFERENCE)
        supervisor = Supervisor()
        try:
            supervisor.set_jobs([Job(Task(INFERENCE, entry_points.run_inference, spec), START_TIMEOUT_S)])
            supervisor.wait_for_report(INFERENCE)
            wait_until(lambda: supervisor.get_report(INFERENCE).backend is name, f"the {name} back end")
            yield spec.socket
        finally:
            supervisor.stop()


def measure_load(socket: Path, requests: list[EstimateRequest], seconds: float, warm_up_calls: int) -> LoadResult:
    """One client for each request, which sends it again as soon as it has the reply."""

    def time_calls(client: InferenceClient, request: EstimateRequest) -> list[float]:
        times_s: list[float] = []
        while not times_s or time.monotonic() < started_s + seconds:
            times_s.append(timeit(partial(client, request), number=1))
        return times_s

    clients = [InferenceClient(socket) for _ in requests]
    with ThreadPoolExecutor(len(clients)) as threads:
        for _ in range(warm_up_calls):
            list(threads.map(InferenceClient.__call__, clients, requests))
        started_s = time.monotonic()
        times_s = list(itertools.chain.from_iterable(threads.map(time_calls, clients, requests)))
    return LoadResult(len(times_s) / (time.monotonic() - started_s), max(times_s))


def _measure_calls(label: str, estimator: BatchEstimator, request: EstimateRequest, repeats: int) -> Iterator[Figure]:
    """One frame at a time, in this process."""
    all_tiles = (
        StagedEstimator(AllTilesBackend(estimator.backend)) if isinstance(estimator, StagedEstimator) else estimator
    )
    (all_tiles_s,) = measure_median_times(partial(all_tiles.estimate_batch, [request]), repeats=repeats)
    tile_count = len(tiling.plan_all_tiles(request.sample.grid)["segments"])
    yield Figure(label, f"ms, 1080p, all {tile_count} tiles", all_tiles_s * 1000)
    if all_tiles is not estimator:
        unchanged = replace(request, known_preview=estimator.estimate_batch([request])[0].preview)
        (overview_s,) = measure_median_times(partial(estimator.estimate_batch, [unchanged]), repeats=repeats)
        yield Figure(label, "ms, 1080p, overview alone", overview_s * 1000)


def _measure_gpu_service(label: str, socket: Path, request: EstimateRequest, seconds: float) -> Iterator[Figure]:
    full_hd = measure_load(socket, [request] * GPU_CLIENTS, seconds, WARM_UP_CALLS)
    mixed = measure_load(socket, [request, create_request((1280, 720))] * (GPU_CLIENTS // 2), seconds, WARM_UP_CALLS)
    yield Figure(label, f"frames a second, 1080p, all tiles, {GPU_CLIENTS} clients", full_hd.fps, GOAL_FPS, "the goal")
    for sizes, result in (("1080p", full_hd), ("1080p and 720p", mixed)):
        unit = f"ms, the slowest call after warm-up, {sizes}"
        yield Figure(label, unit, result.slowest_call_s * 1000, MAX_CALL_MS, "the limit")


def measure_backend(model: Model, name: BackendName, request: EstimateRequest, seconds: float) -> Iterator[Figure]:
    try:
        backend = start_backend(name, CANDIDATES[name](model), model)
    except UndomeError:
        return  # `undome doctor` says why
    label = f"back end {name} ({backend.device}{', no CUDA graphs' if backend.warning else ''})"
    on_gpu = backend.device != CPU
    repeats = GPU_REPEATS if on_gpu else min(round(seconds), MAX_CPU_REPEATS)
    yield from _measure_calls(label, backend.estimator, request, repeats)
    del backend  # frees its GPU memory for the inference process
    if not on_gpu and name is not BackendName.CPU:
        return
    seconds = min(seconds, MAX_LOAD_S)
    with run_inference_process(model, name) as socket:
        if on_gpu:
            yield from _measure_gpu_service(label, socket, request, seconds)
        else:
            load = measure_load(socket, [request] * CPU_CLIENTS, seconds, warm_up_calls=1)
            yield Figure(label, f"frames a second, 1080p with a ring, {CPU_CLIENTS} clients", load.fps)


def measure_backends(model: Model, seconds: float) -> Iterator[Figure]:
    request = create_request((1920, 1080))
    for name in CANDIDATES:
        yield from measure_backend(model, name, request, seconds)
    (host_s,) = measure_median_times(
        partial(estimate_in_stages, CachedBackend(OnnxRuntimeBackend(model)), request), repeats=51
    )
    yield Figure("the host's work around the cpu back end", "ms, 1080p, all tiles", host_s * 1000)
