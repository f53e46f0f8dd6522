"""Estimating several frames in one call of the batch graph, on several CUDA streams."""

import itertools
import math
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from undome.filter.estimate import Estimate, EstimateRequest, build_estimate, crop_layer, is_screened_out
from undome.filter.sample import BlockGrid, Sample, Tensors, allocate_frame_inputs
from undome.filter.tiling import plan_all_tiles
from undome.inference.backends.interfaces import CapturedGraph, GpuBackend
from undome.inference.model import BATCH_GRAPH

FULL_HD_GRID = (34, 60)  # also the grid of every larger 16:9 frame
MAX_BATCH_SIZE = 8
MAX_STREAM_COUNT = 2
# Capturing a frame size pauses all cameras. A camera's size recurs within seconds, and most uploads' sizes never do.
CAPTURE_AT_USE = 3
MAX_IDLE_S = 120.0  # a size that is unused for this long frees its graphs


@dataclass(frozen=True)
class BatchConfig:
    batch_sizes: tuple[int, ...] = (1, 2, 4, MAX_BATCH_SIZE)  # ascending; each has its own CUDA graph
    stream_count: int = MAX_STREAM_COUNT  # so that one batch's copies overlap another's kernels
    max_captured_sizes: int = 4  # frame sizes, including 1080p; other sizes run without a CUDA graph


@dataclass
class SizeState:
    use_count: int = 0
    last_used_s: float = math.inf
    graphs: dict[tuple[GpuBackend, int], CapturedGraph] = field(default_factory=dict)  # by stream and batch size


def _allocate_inputs(grid: BlockGrid, batch_size: int) -> Tensors:
    return allocate_frame_inputs(grid, batch_size) | plan_all_tiles(grid)


def _read_estimate(request: EstimateRequest, sample: Sample, outputs: Tensors, index: int) -> Estimate:
    screening_score = float(outputs["screening_score"][index])
    if is_screened_out(request, screening_score):
        return Estimate(screening_score)
    confidence = float(outputs["confidence"][index])
    return build_estimate(
        request,
        screening_score,
        confidence,
        outputs["preview"][index],
        lambda: crop_layer(outputs["codes"][index], sample),
    )


class BatchedEstimator:
    """A `BatchEstimator`. Every tile of every frame runs, so the shapes depend only on the frame size."""

    def __init__(self, backends: Sequence[GpuBackend], config: BatchConfig) -> None:
        self.max_batch_size = config.batch_sizes[-1]
        self.concurrency = len(backends)
        self._config = config
        self._idle_backends: queue.SimpleQueue[GpuBackend] = queue.SimpleQueue()
        for backend in backends:
            self._idle_backends.put(backend)
        self._lock = threading.Lock()  # guards `_sizes`, and taking from `_idle_backends`
        self._sizes: dict[BlockGrid, SizeState] = defaultdict(SizeState)
        if config.max_captured_sizes:
            self._capture_graphs(FULL_HD_GRID)

    def estimate_batch(self, requests: Sequence[EstimateRequest]) -> list[Estimate]:
        samples = [request.sample.upscale_if_small() for request in requests]
        indices_by_grid = defaultdict(list)
        for index, sample in enumerate(samples):
            indices_by_grid[sample.grid].append(index)
        estimates: dict[int, Estimate] = {}
        for indices in indices_by_grid.values():
            for batch in itertools.batched(indices, self.max_batch_size, strict=False):
                with self._run_batch([samples[index] for index in batch]) as outputs:
                    for position, index in enumerate(batch):
                        estimates[index] = _read_estimate(requests[index], samples[index], outputs, position)
        return [estimates[index] for index in range(len(requests))]

    @contextmanager
    def _run_batch(self, samples: list[Sample]) -> Iterator[Tensors]:
        """The outputs are valid until the block ends. Entries beyond `samples` hold earlier frames' results."""
        grid = samples[0].grid
        batch_size = next(size for size in self._config.batch_sizes if size >= len(samples))
        with self._lock:
            state = self._record_use(grid)
            backend = self._idle_backends.get()
        try:
            graph = state.graphs.get((backend, batch_size))
            inputs = graph.inputs if graph else _allocate_inputs(grid, batch_size)
            for index, sample in enumerate(samples):
                sample.write_inputs(inputs, index)
            yield graph.replay() if graph else backend.run_graph(BATCH_GRAPH, inputs)
        finally:
            self._idle_backends.put(backend)

    def _record_use(self, grid: BlockGrid) -> SizeState:
        """Counts a batch of this size, frees idle sizes, and captures this one if it is due."""
        now_s = time.monotonic()
        state = self._sizes[grid]
        state.use_count += 1
        state.last_used_s = now_s
        for other_grid, other in list(self._sizes.items()):
            if other_grid != FULL_HD_GRID and now_s - other.last_used_s > MAX_IDLE_S:
                del self._sizes[other_grid]
        captured_count = sum(bool(other.graphs) for other in self._sizes.values())
        if not state.graphs and state.use_count >= CAPTURE_AT_USE and captured_count < self._config.max_captured_sizes:
            self._capture_graphs(grid)
        return state

    def _capture_graphs(self, grid: BlockGrid) -> None:
        """Waits until all streams are idle, because a CUDA call on another thread can invalidate a capture."""
        backends = [self._idle_backends.get() for _ in range(self.concurrency)]
        try:
            # The largest first, so that the others fit into its memory.
            self._sizes[grid].graphs = {
                (backend, batch_size): backend.capture_graph(_allocate_inputs(grid, batch_size))
                for backend in backends
                for batch_size in reversed(self._config.batch_sizes)
            }
        finally:
            for backend in backends:
                self._idle_backends.put(backend)
