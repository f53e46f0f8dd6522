"""The `cuda` back end: ONNX Runtime's CUDA provider."""

import ctypes
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from undome.errors import UndomeError
from undome.filter.sample import Tensors
from undome.inference.backends.onnx_runtime import create_session_options, onnxruntime, run_session
from undome.inference.model import BATCH_GRAPH, Model, allocate_batch_outputs

PROVIDER = "CUDAExecutionProvider"
# By default it benchmarks cuDNN's kernels for each new shape, and doubles its memory arena whenever that is full.
PROVIDER_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "arena_extend_strategy": "kSameAsRequested"}


def check_installed() -> None:
    """ONNX Runtime would print a page about what is missing."""
    if PROVIDER not in onnxruntime.get_available_providers():
        raise UndomeError("this ONNX Runtime is built without CUDA, as it is for Arm")
    if not importlib.util.find_spec("nvidia"):  # else it is in Python's packages, where `preload_dlls` searches
        try:
            ctypes.CDLL("libcublasLt.so.13")
        except OSError:
            raise UndomeError("CUDA 13 is not installed. Install undome's `gpu` extra") from None


def _open_session(
    path: Path, options: onnxruntime.SessionOptions, use_cuda_graph: bool = False
) -> onnxruntime.InferenceSession:
    provider_options = PROVIDER_OPTIONS | {"enable_cuda_graph": str(int(use_cuda_graph))}
    session = onnxruntime.InferenceSession(path, options, [(PROVIDER, provider_options)], enable_fallback=False)
    if session.get_providers()[0] != PROVIDER:  # it falls back to the CPU with only a log line
        raise UndomeError("ONNX Runtime could not load CUDA or cuDNN. Install undome's `gpu` extra.")
    return session


class OnnxCudaGraph:
    """A `CapturedGraph`, in a session of its own: graphs that share a session also share its scratch memory."""

    def __init__(self, session: onnxruntime.InferenceSession, inputs: Tensors, thread: ThreadPoolExecutor) -> None:
        self.inputs = inputs
        self._session = session
        self._thread = thread
        self._binding = session.io_binding()
        self._device_inputs, self._device_outputs = (
            {name: onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda") for name, array in tensors.items()}
            for tensors in (inputs, allocate_batch_outputs(inputs))
        )
        for name, buffer in self._device_inputs.items():
            self._binding.bind_ortvalue_input(name, buffer)
        for name, buffer in self._device_outputs.items():
            self._binding.bind_ortvalue_output(name, buffer)
        self.replay()  # the first run captures

    def replay(self) -> Tensors:
        for name, array in self.inputs.items():
            self._device_inputs[name].update_inplace(array)
        self._binding.synchronize_inputs()
        self._thread.submit(self._session.run_with_iobinding, self._binding).result()
        return {name: buffer.numpy() for name, buffer in self._device_outputs.items()}


class OnnxCudaBackend:
    """A `GpuBackend`."""

    def __init__(self, model: Model) -> None:
        onnxruntime.preload_dlls()
        self.tile_by_tile = model.tile_by_tile
        self.has_batch_graph = model.has_batch_graph
        self._paths = model.get_graph_paths(half=True)
        self._sessions = {graph: _open_session(path, create_session_options(1)) for graph, path in self._paths.items()}
        # ONNX Runtime keeps CUDA graphs and cuDNN's state for each thread, so all runs use this one.
        self._thread = ThreadPoolExecutor(1)

    def run_graph(self, graph: str, inputs: Tensors) -> Tensors:
        return self._thread.submit(run_session, self._sessions[graph], graph, inputs).result()

    def capture_graph(self, inputs: Tensors) -> OnnxCudaGraph:
        options = create_session_options(1)
        # With fixed dimensions, shape arithmetic is folded away. It would run on the CPU and prevent the capture.
        for tensor in self._sessions[BATCH_GRAPH].get_inputs():
            for dimension, size in zip(tensor.shape, inputs[tensor.name].shape, strict=True):
                if isinstance(dimension, str):
                    options.add_free_dimension_override_by_name(dimension, size)
        session = _open_session(self._paths[BATCH_GRAPH], options, use_cuda_graph=True)
        return OnnxCudaGraph(session, inputs, self._thread)
