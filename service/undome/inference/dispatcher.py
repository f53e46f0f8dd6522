"""The request queue of the inference process, and the threads that run it in batches."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from undome.filter.estimate import Estimate, EstimateRequest
from undome.inference.backends.batched import MAX_STREAM_COUNT
from undome.inference.backends.candidates import CPU
from undome.inference.backends.selection import BackendSelector

log = logging.getLogger(__name__)

MAX_STALL_S = 3.0
MAX_BATCH_CPU_S = 30.0


class Result(NamedTuple):
    estimate: Estimate | None  # None if the back end failed
    compute_s: float  # this request's part of its batch's time
    on_gpu: bool


type PendingRequest = tuple[EstimateRequest, Future[Result]]


class Dispatcher:
    """Whenever the back end has capacity, the oldest pending requests run as one batch. None waits for a fuller one."""

    def __init__(self, create_selector: Callable[[], BackendSelector], niceness: int) -> None:
        # Linux keeps niceness for each thread, and the back end's own threads inherit it.
        self._executor = ThreadPoolExecutor(MAX_STREAM_COUNT, initializer=self._initialise_thread, initargs=(niceness,))
        self._cpu_clocks: list[int] = []
        self.selector = self._executor.submit(create_selector).result()
        self.is_failing = False
        self.request_count = 0
        self.total_compute_s = 0.0
        self._lock = threading.Lock()
        self._pending: deque[PendingRequest] = deque()
        self._drain_count = 0  # calls of `_drain_queue` that are submitted or running
        self._batch_starts_s: dict[int, float] = {}  # `_read_cpu_time_s` at the start of each thread's current batch
        self._last_progress = (0.0, time.monotonic())

    def _initialise_thread(self, niceness: int) -> None:
        os.nice(niceness)
        self._cpu_clocks.append(time.pthread_getcpuclockid(threading.get_ident()))

    def _read_cpu_time_s(self) -> float:
        return sum(map(time.clock_gettime, self._cpu_clocks))

    @property
    def is_stuck(self) -> bool:
        """True if CPU time stalls for `MAX_STALL_S` during a batch, or one batch exceeds `MAX_BATCH_CPU_S`."""
        oldest_start_s = min(self._batch_starts_s.copy().values(), default=None)
        cpu_s = self._read_cpu_time_s()
        if oldest_start_s is None or cpu_s != self._last_progress[0]:
            self._last_progress = cpu_s, time.monotonic()
        is_over_limit = oldest_start_s is not None and cpu_s - oldest_start_s > MAX_BATCH_CPU_S
        is_stalled = time.monotonic() - self._last_progress[1] > MAX_STALL_S
        return is_stalled or (is_over_limit and not self.selector.model.tile_by_tile)

    def submit_request(self, request: EstimateRequest) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            self._pending.append((request, future))
            if self._drain_count < self.selector.active.estimator.concurrency:
                self._drain_count += 1
                self._executor.submit(self._drain_queue)
        return future

    def _take_batch(self) -> list[PendingRequest]:
        """An empty batch ends the calling `_drain_queue`."""
        with self._lock:
            count = min(len(self._pending), self.selector.active.estimator.max_batch_size)
            self._drain_count -= not count
            return [self._pending.popleft() for _ in range(count)]

    def _drain_queue(self) -> None:
        while batch := self._take_batch():
            results = self._run_batch([request for request, _ in batch])
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)

    def _run_batch(self, requests: list[EstimateRequest]) -> list[Result]:
        on_gpu = self.selector.active.device != CPU
        started_s = time.monotonic()
        self._batch_starts_s[threading.get_ident()] = self._read_cpu_time_s()
        estimates: list[Estimate] | list[None]
        try:
            estimates = self.selector.estimate_batch(requests)
        except Exception as error:
            log.error("inference failed: %s", error)
            estimates = [None] * len(requests)
        del self._batch_starts_s[threading.get_ident()]
        compute_s = time.monotonic() - started_s
        with self._lock:
            self.is_failing = estimates[0] is None
            self.request_count += len(requests)
            self.total_compute_s += compute_s
        return [Result(estimate, compute_s / len(requests), on_gpu) for estimate in estimates]
