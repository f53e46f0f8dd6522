"""Fakes of TensorRT, CUDA and the CUDA parts of ONNX Runtime and PyTorch, so that back ends run without a GPU.

"Device" memory is host memory and an "engine" is the ONNX file, run by ONNX Runtime. Passing with these shows that
buffers, shapes and replays are handled consistently. It does not show that NVIDIA's libraries accept the calls.
"""

import ctypes
import threading
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import torch

from undome.inference.backends import batched, candidates, onnx_cuda
from undome.inference.backends.batched import BatchConfig
from undome.inference.backends.onnx_runtime import create_session_options, onnxruntime
from undome.inference.backends.tensorrt import TensorRtBackend
from undome.inference.model import BATCH_GRAPH, GRAPHS, Model, allocate_batch_outputs
from undome_export import torch_backend

TYPES = {"tensor(uint8)": np.uint8, "tensor(int32)": np.int32, "tensor(float)": np.float32}
SMALL_BATCHES = BatchConfig(batch_sizes=(1, 2), max_captured_sizes=2)


def open_format_1_model():
    return Model.open(Path(__file__).parent.parent / "released/471e3ea/model")


def use_small_batches(patch, grid):
    """Captures `grid` at the start, in place of 1080p."""
    patch.setattr(batched, "FULL_HD_GRID", grid)
    patch.setattr(candidates, "ONNX_CUDA_BATCHING", SMALL_BATCHES)


@cache
def open_cpu_session(path):
    return onnxruntime.InferenceSession(path, create_session_options(1), ["CPUExecutionProvider"])


def run_on_cpu(path, inputs):
    """The outputs by name. The blank frames of a capture's warm-up are skipped, to save time."""
    if path.name.startswith(BATCH_GRAPH) and not inputs["luma"].any():
        return allocate_batch_outputs(inputs)
    session = open_cpu_session(path)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


class FakeCuda:
    """`api` has the names of `cuda.bindings.runtime`."""

    def __init__(self):
        self.memory = {}
        self.captured_work = None
        self.replay_count = 0
        self.is_lost = False
        self.api = SimpleNamespace(
            cudaStreamNonBlocking=1,
            cudaMemcpyKind=SimpleNamespace(cudaMemcpyHostToDevice=1, cudaMemcpyDeviceToHost=2),
            cudaStreamCaptureMode=SimpleNamespace(cudaStreamCaptureModeThreadLocal=1),
            cudaStreamCreateWithFlags=lambda flags: (0, 1),
            cudaStreamSynchronize=lambda stream: (700 if self.is_lost else 0,),
            cudaMalloc=self._allocate_memory,
            cudaMallocHost=self._allocate_memory,
            cudaFree=self.memory.pop,
            cudaFreeHost=self.memory.pop,
            cudaMemcpyAsync=self._copy_memory,
            cudaStreamBeginCapture=self._begin_capture,
            cudaStreamEndCapture=self._end_capture,
            cudaGraphInstantiate=lambda graph, flags: (0, graph),
            cudaGraphDestroy=lambda graph: (0,),
            cudaGraphExecDestroy=lambda graph: (0,),
            cudaGraphLaunch=self._launch_graph,
        )

    def _allocate_memory(self, size):
        block = np.zeros(size, np.uint8)
        self.memory[block.ctypes.data] = block
        return 0, block.ctypes.data

    def _copy_memory(self, target, source, size, kind, stream):
        assert size <= min(self.memory[target].size, self.memory[source].size)
        ctypes.memmove(target, source, size)
        return (0,)

    def _begin_capture(self, stream, mode):
        self.captured_work = []
        return (0,)

    def _end_capture(self, stream):
        graph = self.captured_work
        self.captured_work = None
        return 0, graph

    def _launch_graph(self, graph, stream):
        self.replay_count += 1
        for work in graph:
            work()
        return (0,)


class FakeContext:
    def __init__(self, path, cuda):
        self._path = path
        self._cuda = cuda
        self._session = open_cpu_session(path)
        self._addresses = {}
        self._shapes = {}
        self._scratch_address = None

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return True

    def get_tensor_shape(self, name):
        sizes = {}
        for tensor in self._session.get_inputs():
            sizes |= zip(tensor.shape, self._shapes[tensor.name], strict=True)
        (shape,) = (output.shape for output in self._session.get_outputs() if output.name == name)
        return [side if isinstance(side, int) else sizes[side] for side in shape]

    def update_device_memory_size_for_shapes(self):
        return sum(int(np.prod(shape)) for shape in self._shapes.values())

    def set_device_memory(self, address, size):
        self._scratch_address = address

    def execute_async_v3(self, stream):
        memory = self._cuda.memory
        addresses = self._addresses.copy()
        scratch_address = self._scratch_address
        scratch_size = self.update_device_memory_size_for_shapes()
        path = self._path
        inputs = {
            tensor.name: np.ndarray(self._shapes[tensor.name], TYPES[tensor.type], memory[addresses[tensor.name]])
            for tensor in self._session.get_inputs()
        }

        def run_engine():
            assert memory[scratch_address].size >= scratch_size
            for name, result in run_on_cpu(path, inputs).items():
                np.ndarray(result.shape, result.dtype, memory[addresses[name]])[...] = result

        run_engine() if self._cuda.captured_work is None else self._cuda.captured_work.append(run_engine)
        return True


class FakeTensorRt:
    def __init__(self, model):
        self.cuda = FakeCuda()
        paths = model.get_graph_paths(half=True)
        engines = SimpleNamespace(
            logger=None, model=model, graphs=paths, load_engine=lambda graph, deserialise: deserialise(paths[graph])
        )
        trt = SimpleNamespace(
            Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=self._deserialise_engine),
            ExecutionContextAllocationStrategy=SimpleNamespace(USER_MANAGED=2),
            nptype=TYPES.get,
        )
        self.open_backend = partial(TensorRtBackend, trt, self.cuda.api, engines)

    def _deserialise_engine(self, path):
        return SimpleNamespace(
            create_execution_context=lambda strategy: FakeContext(path, self.cuda),
            get_tensor_dtype={output.name: output.type for output in open_cpu_session(path).get_outputs()}.get,
        )

    def open_estimator(self):
        return candidates.open_gpu_estimator(self.open_backend, SMALL_BATCHES)


class FakeDeviceValue:
    def __init__(self, array, device):
        self.array = array.copy()

    def update_inplace(self, array):
        self.array[...] = array

    def numpy(self):
        return self.array.copy()


class FakeBinding:
    def __init__(self):
        self.inputs = {}
        self.outputs = {}
        self.bind_ortvalue_input = self.inputs.__setitem__
        self.bind_ortvalue_output = self.outputs.__setitem__
        self.synchronize_inputs = lambda: None


class FakeSession:
    """Like the CUDA provider, it replays the buffers of its first run, and only on that run's thread."""

    def __init__(self, provider, path, options, providers, enable_fallback):
        if providers[0][1]["enable_cuda_graph"] == "1":
            operators = {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}
            if operators & provider.cpu_operators:
                raise onnxruntime.capi.onnxruntime_pybind11_state.Fail("not all nodes are on the CUDA provider")
        self.get_inputs = open_cpu_session(path).get_inputs
        self.run = open_cpu_session(path).run
        self.io_binding = FakeBinding
        self._provider = provider
        self._path = path
        self._binding = None
        self._thread = None

    def get_providers(self):
        return [onnx_cuda.PROVIDER]

    def run_with_iobinding(self, binding):
        if self._binding is None:
            self._binding = binding
            self._thread = threading.get_ident()
        elif self._provider.replays_are_stale:
            return
        assert self._thread == threading.get_ident()
        results = run_on_cpu(self._path, {name: value.array for name, value in self._binding.inputs.items()})
        for name in GRAPHS[BATCH_GRAPH].outputs:
            self._binding.outputs[name].update_inplace(results[name])


class FakeProvider:
    def __init__(self, patch):
        self.cpu_operators = set()
        self.replays_are_stale = False
        module = SimpleNamespace(
            preload_dlls=lambda: None,
            InferenceSession=partial(FakeSession, self),
            OrtValue=SimpleNamespace(ortvalue_from_numpy=FakeDeviceValue),
        )
        patch.setattr(onnx_cuda, "onnxruntime", module)


def open_fake_torch_backend(model, patch):
    """The `torch` back end on the CPU, where a "CUDA graph" calls the module again."""
    event = SimpleNamespace(record=lambda: None, synchronize=lambda: None)
    patch.setattr(torch.cuda, "Event", lambda blocking: event)
    patch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("pin_memory", "cuda"):
        patch.setattr(torch.Tensor, name, torch.Tensor.clone)

    def run_unless_blank(graph, *inputs):
        if inputs[0].any():
            return graph(*inputs)
        return map(torch.from_numpy, allocate_batch_outputs({"luma": inputs[0], "targets": inputs[-2]}).values())

    patch.setattr(torch_backend, "CudaGraph", lambda graph, *_, stream, pool: partial(run_unless_blank, graph))
    backend = torch_backend.TorchBackend.load_model(model)
    backend._stream = backend._pool = None
    return backend
