"""CUDA graphs. The compact networks are so small that kernel launches would take most of their time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class CudaGraph[Result]:
    """Runs `function` once and captures it. Each call replays it, and overwrites the previous call's result.

    Graphs that replay concurrently need a `stream` each, because cuBLAS keeps one workspace per capture stream.
    Graphs that share a memory `pool` overwrite each other's results.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        *inputs: Tensor,
        stream: torch.cuda.Stream | None = None,
        pool: Any = None,
    ) -> None:
        self._inputs = [tensor.clone() for tensor in inputs]
        warm_up_stream = stream or torch.cuda.Stream()
        warm_up_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up_stream):  # cuDNN must select its kernels before the capture
            function(*self._inputs)
        torch.cuda.current_stream().wait_stream(warm_up_stream)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool, stream, capture_error_mode="thread_local"):
            self._result = function(*self._inputs)

    def __call__(self, *inputs: Tensor) -> Result:
        for target, source in zip(self._inputs, inputs, strict=True):
            target.copy_(source, non_blocking=True)
        self._graph.replay()
        return self._result
