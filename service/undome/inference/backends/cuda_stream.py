"""A CUDA stream with its memory and graphs, on NVIDIA's runtime bindings."""

import ctypes
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from undome.errors import UndomeError


def _check_result(result: tuple[Any, ...]) -> Any:
    """CUDA's bindings return an error code first."""
    if int(result[0]):
        raise UndomeError(f"CUDA failed with {result[0]!r}")
    return result[1] if len(result) > 1 else None


def _free_with(owner: object, free: Callable[[Any], object], handle: Any) -> None:
    weakref.finalize(owner, free, handle).atexit = False


class DeviceMemory:
    def __init__(self, cuda: ModuleType, size: int) -> None:
        self.size = size
        self.address = int(_check_result(cuda.cudaMalloc(size)))
        _free_with(self, cuda.cudaFree, self.address)


class MirroredBuffer:
    """An array in pinned host memory, and device memory of the same size."""

    def __init__(self, cuda: ModuleType, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.device = DeviceMemory(cuda, int(np.prod(shape)) * dtype.itemsize)
        address = _check_result(cuda.cudaMallocHost(self.device.size))
        pinned = (ctypes.c_byte * self.device.size).from_address(address)
        _free_with(pinned, cuda.cudaFreeHost, address)  # `host` and its views keep `pinned` alive
        self.host = np.frombuffer(pinned, dtype).reshape(shape)


class CudaStream:
    def __init__(self, cuda: ModuleType) -> None:
        """`cuda` is `cuda.bindings.runtime`."""
        self.cuda = cuda
        self.handle = _check_result(cuda.cudaStreamCreateWithFlags(cuda.cudaStreamNonBlocking))

    def upload_buffer(self, buffer: MirroredBuffer) -> None:
        kind = self.cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy_memory(buffer.device.address, buffer.host.ctypes.data, buffer.device.size, kind)

    def download_buffer(self, buffer: MirroredBuffer) -> None:
        kind = self.cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy_memory(buffer.host.ctypes.data, buffer.device.address, buffer.device.size, kind)

    def _copy_memory(self, target: int, source: int, size: int, kind: Any) -> None:
        _check_result(self.cuda.cudaMemcpyAsync(target, source, size, kind, self.handle))

    def synchronize(self) -> None:
        _check_result(self.cuda.cudaStreamSynchronize(self.handle))

    def capture_graph(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Returns a function that launches, as one CUDA graph, the work that `enqueue` puts on this stream."""
        cuda = self.cuda
        mode = cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _check_result(cuda.cudaStreamBeginCapture(self.handle, mode))
        try:
            enqueue()
        finally:
            graph = _check_result(cuda.cudaStreamEndCapture(self.handle))
        executable = _check_result(cuda.cudaGraphInstantiate(graph, 0))
        _check_result(cuda.cudaGraphDestroy(graph))

        def launch_graph() -> None:
            _check_result(cuda.cudaGraphLaunch(executable, self.handle))

        _free_with(launch_graph, cuda.cudaGraphExecDestroy, executable)
        return launch_graph
