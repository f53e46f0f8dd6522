"""How each back end is started. Its requirements are checked at once; the slow part is left to the caller."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from types import ModuleType

from undome.choices import BackendName
from undome.errors import UndomeError
from undome.inference.backends.batched import BatchConfig, BatchedEstimator
from undome.inference.backends.driver import find_gpu
from undome.inference.backends.engines import EngineCache
from undome.inference.backends.interfaces import BatchEstimator, GpuBackend
from undome.inference.backends.onnx_cuda import OnnxCudaBackend, check_installed
from undome.inference.backends.onnx_runtime import OnnxRuntimeBackend
from undome.inference.backends.staged import StagedEstimator
from undome.inference.backends.tensorrt import TensorRtBackend
from undome.inference.model import Model

CPU = "CPU"
MAX_CPU_THREADS = 4  # networks this small gain nothing from more
DEFAULT_BATCHING = BatchConfig()
# Each of ONNX Runtime's CUDA graphs needs a session, with its own memory and start-up time.
ONNX_CUDA_BATCHING = BatchConfig(batch_sizes=(1, 4), max_captured_sizes=1)
NO_BATCHING = BatchConfig(batch_sizes=(1,), stream_count=1, max_captured_sizes=0)


@dataclass(frozen=True)
class Candidate:
    device: str
    open: Callable[[], BatchEstimator]
    is_slow_to_open: bool = False
    open_fallback: Callable[[], BatchEstimator] | None = None  # without CUDA graphs or batches, if `open` fails


def open_gpu_estimator(open_backend: Callable[[], GpuBackend], config: BatchConfig) -> BatchEstimator:
    first = open_backend()
    if not first.has_batch_graph:
        return StagedEstimator(first)
    return BatchedEstimator([first, *(open_backend() for _ in range(config.stream_count - 1))], config)


def create_gpu_candidate(
    device: str, open_backend: Callable[[], GpuBackend], config: BatchConfig, is_slow_to_open: bool = False
) -> Candidate:
    open_with = partial(open_gpu_estimator, open_backend)
    return Candidate(device, partial(open_with, config), is_slow_to_open, partial(open_with, NO_BATCHING))


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:  # OSError: one of its own libraries is missing
        raise UndomeError(f"{name} does not load ({error}). Install undome's `gpu` extra") from None


def import_tensorrt() -> ModuleType:
    find_gpu()
    return _import_module("tensorrt_bindings")  # all that `tensorrt` holds, and all that a Jetson installs


def _prepare_tensorrt(model: Model) -> Candidate:
    trt = import_tensorrt()
    cuda = _import_module("cuda.bindings.runtime")
    device = find_gpu().name
    open_backend = partial(TensorRtBackend, trt, cuda, EngineCache(trt, model, device))
    return create_gpu_candidate(device, open_backend, DEFAULT_BATCHING, is_slow_to_open=True)


def _prepare_cuda(model: Model) -> Candidate:
    device = find_gpu().name
    check_installed()
    return create_gpu_candidate(device, partial(OnnxCudaBackend, model), ONNX_CUDA_BATCHING)


def _prepare_torch(model: Model) -> Candidate:
    torch = _import_module("torch")
    _import_module("safetensors")
    # A plug-in, since it needs the networks' source, which serving otherwise does not import.
    open_backend = partial(entry_points(group="undome.backends")["torch"].load().load_model, model)
    if not torch.cuda.is_available():
        return Candidate(CPU, lambda: StagedEstimator(open_backend()))
    return create_gpu_candidate(torch.cuda.get_device_name(), partial(open_backend, "cuda"), DEFAULT_BATCHING)


def _prepare_cpu(model: Model) -> Candidate:
    thread_count = min(MAX_CPU_THREADS, len(os.sched_getaffinity(0)))
    return Candidate(CPU, lambda: StagedEstimator(OnnxRuntimeBackend(model, thread_count=thread_count)))


CANDIDATES: dict[BackendName, Callable[[Model], Candidate]] = {
    BackendName.TENSORRT: _prepare_tensorrt,
    BackendName.CUDA: _prepare_cuda,
    BackendName.TORCH: _prepare_torch,
    BackendName.CPU: _prepare_cpu,
}
