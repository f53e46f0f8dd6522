"""The `tensorrt` back end."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from undome.errors import UndomeError
from undome.filter.sample import Tensors
from undome.inference.backends.cuda_stream import CudaStream, DeviceMemory, MirroredBuffer
from undome.inference.backends.engines import EngineCache
from undome.inference.model import BATCH_GRAPH, GRAPHS, select_inputs


class BoundContext:
    """A `CapturedGraph`. Its execution context keeps one set of shapes and addresses, as a CUDA graph requires."""

    def __init__(
        self,
        stream: CudaStream,
        context: Any,
        inputs: Tensors,
        output_types: dict[str, np.dtype],
        get_scratch: Callable[[int], DeviceMemory],
    ) -> None:
        self._stream = stream
        self._context = context
        self._graph_launcher: Callable[[], None] | None = None
        for name, array in inputs.items():
            if not context.set_input_shape(name, array.shape):
                raise UndomeError(f"TensorRT rejected the shape {array.shape} for the input {name}")
        self._input_buffers = {
            name: MirroredBuffer(stream.cuda, array.shape, array.dtype) for name, array in inputs.items()
        }
        self._output_buffers = {
            name: MirroredBuffer(stream.cuda, tuple(context.get_tensor_shape(name)), dtype)
            for name, dtype in output_types.items()
        }
        for name, buffer in (self._input_buffers | self._output_buffers).items():
            context.set_tensor_address(name, buffer.device.address)
        self._scratch = get_scratch(context.update_device_memory_size_for_shapes())
        context.set_device_memory(self._scratch.address, self._scratch.size)
        self.inputs = {name: buffer.host for name, buffer in self._input_buffers.items()}
        for name, array in inputs.items():
            self.inputs[name][...] = array

    def _enqueue_engine(self) -> None:
        if not self._context.execute_async_v3(int(self._stream.handle)):
            raise UndomeError("TensorRT could not run the engine")

    def capture_graph(self) -> None:
        self.replay()  # TensorRT requires one ordinary run with new shapes before a capture
        self._graph_launcher = self._stream.capture_graph(self._enqueue_engine)

    def replay(self) -> Tensors:
        for buffer in self._input_buffers.values():
            self._stream.upload_buffer(buffer)
        (self._graph_launcher or self._enqueue_engine)()
        for buffer in self._output_buffers.values():
            self._stream.download_buffer(buffer)
        self._stream.synchronize()
        return {name: buffer.host for name, buffer in self._output_buffers.items()}


class TensorRtBackend:
    """A `GpuBackend`."""

    def __init__(self, trt: ModuleType, cuda: ModuleType, engines: EngineCache) -> None:
        """`cuda` is `cuda.bindings.runtime`."""
        self.tile_by_tile = engines.model.tile_by_tile
        self.has_batch_graph = engines.model.has_batch_graph
        self._trt = trt
        self._stream = CudaStream(cuda)
        self._runtime = trt.Runtime(engines.logger)
        self._engines = {
            graph: engines.load_engine(graph, self._runtime.deserialize_cuda_engine) for graph in engines.graphs
        }
        self._scratch = DeviceMemory(cuda, 1)

    def _get_scratch(self, size: int) -> DeviceMemory:
        """The contexts of one stream never run concurrently, so they share their activation memory."""
        if self._scratch.size < size:
            self._scratch = DeviceMemory(self._stream.cuda, size)
        return self._scratch

    def _bind_context(self, graph: str, inputs: Tensors) -> BoundContext:
        engine = self._engines[graph]
        # By default, each context would allocate enough for the largest shapes of the profile.
        context = engine.create_execution_context(self._trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if context is None:
            raise UndomeError(f"TensorRT could not create an execution context for the {graph} engine")
        types = {name: np.dtype(self._trt.nptype(engine.get_tensor_dtype(name))) for name in GRAPHS[graph].outputs}
        return BoundContext(self._stream, context, select_inputs(graph, inputs), types, self._get_scratch)

    def run_graph(self, graph: str, inputs: Tensors) -> Tensors:
        return self._bind_context(graph, inputs).replay()

    def capture_graph(self, inputs: Tensors) -> BoundContext:
        context = self._bind_context(BATCH_GRAPH, inputs)
        context.capture_graph()
        return context
