"""Estimating one frame at a time, with early exits and sparse tiles."""

import threading
from collections.abc import Sequence

from undome.filter.estimate import Backend, Estimate, EstimateRequest, estimate_in_stages


class StagedEstimator:
    """A `BatchEstimator` for the CPU, and for models that have no batch graph."""

    max_batch_size = 1
    concurrency = 1

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lock = threading.Lock()  # concurrent calls would each need their own memory, and compete for the cores

    def estimate_batch(self, requests: Sequence[EstimateRequest]) -> list[Estimate]:
        with self._lock:
            return [estimate_in_stages(self.backend, request) for request in requests]
