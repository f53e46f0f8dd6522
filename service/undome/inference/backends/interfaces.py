"""What the inference process needs from a back end, and what batching needs from a GPU library."""

from collections.abc import Sequence
from typing import Protocol

from undome.filter.estimate import Backend, Estimate, EstimateRequest
from undome.filter.sample import Tensors


class BatchEstimator(Protocol):
    max_batch_size: int  # more requests than this take several calls of the model
    concurrency: int  # how many threads can make progress in `estimate_batch` at once; any number may call it

    def estimate_batch(self, requests: Sequence[EstimateRequest]) -> list[Estimate]:
        """One estimate for each request, in order. The frames may differ in size."""


class CapturedGraph(Protocol):
    """The batch graph as a CUDA graph, bound to buffers of fixed shapes."""

    inputs: Tensors  # host buffers, which the caller writes to

    def replay(self) -> Tensors:
        """The outputs may be host buffers that the next replay overwrites."""


class GpuBackend(Backend, Protocol):
    """One CUDA stream, for one thread at a time."""

    has_batch_graph: bool

    def capture_graph(self, inputs: Tensors) -> CapturedGraph:
        """Captures the batch graph for the shapes of `inputs`, whose values initialise its buffers."""
