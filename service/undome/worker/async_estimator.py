"""A live camera's estimates, and the loading of the compiled subtraction, both on background threads."""

import queue
import threading
import time
from pathlib import Path

from undome.filter.estimate import Estimate
from undome.filter.tracker import CPU_INTERVAL_S, InferenceRequest
from undome.inference.client import InferenceClient, InferenceUnavailableError
from undome.inference.protocol import KEEP_ALIVE_S

# Estimates may take this fraction of the time, for all cameras together, counting both the client and the server.
BUDGET_FRACTION = 0.5


class AsyncEstimator:
    """An `EstimateSource` for live video: no frame ever waits for it."""

    def __init__(self, socket: Path) -> None:
        self.interval_s = self._budget_interval_s = CPU_INTERVAL_S
        self.is_idle = True
        self._client = InferenceClient(socket)
        self._requests: queue.SimpleQueue[InferenceRequest] = queue.SimpleQueue()
        self._responses: queue.SimpleQueue[tuple[InferenceRequest, Estimate] | None] = queue.SimpleQueue()
        self._is_subtraction_loading = self._is_subtraction_loaded = False
        self._failure: Exception | None = None  # from a background thread; the next call raises it
        threading.Thread(target=self._process_requests, daemon=True).start()

    @property
    def model(self) -> str | None:
        return self._client.model

    @property
    def is_working(self) -> bool:
        return time.monotonic() - self._client.last_keep_alive_s < 3 * KEEP_ALIVE_S

    def record_delay(self, delay_s: float) -> None:
        """Applying a new layer costs about one frame time, so the estimate interval grows with `delay_s`."""
        self.interval_s = max(self._budget_interval_s, min(delay_s, CPU_INTERVAL_S))

    def can_subtract(self) -> bool:
        self._raise_failure()
        if not self._is_subtraction_loaded and not self._is_subtraction_loading:
            self._is_subtraction_loading = True
            threading.Thread(target=self._load_subtraction, daemon=True).start()
        return self._is_subtraction_loaded

    def _load_subtraction(self) -> None:
        try:
            import undome.filter.planes  # noqa: F401
        except Exception as error:
            self._failure = error
            self._is_subtraction_loading = False
        else:
            self._is_subtraction_loaded = True

    def _raise_failure(self) -> None:
        failure = self._failure
        self._failure = None
        if failure:
            raise failure

    def submit_request(self, request: InferenceRequest) -> None:
        self.is_idle = False
        self._requests.put(request)

    def poll_response(self) -> tuple[InferenceRequest, Estimate] | None:
        self._raise_failure()
        if self._responses.empty():
            return None
        self.is_idle = True
        return self._responses.get()

    def _process_requests(self) -> None:
        while True:
            request = self._requests.get()
            response = None
            try:
                response = self._fetch_estimate(request)
            except Exception as error:
                self._failure = error
            self._responses.put(response)

    def _fetch_estimate(self, request: InferenceRequest) -> tuple[InferenceRequest, Estimate] | None:
        started_s = time.thread_time()
        try:
            reply = self._client.send_request(request.to_estimate_request())
        except InferenceUnavailableError:
            return None
        assert reply.estimate is not None
        cost_s = reply.compute_s + time.thread_time() - started_s
        self._budget_interval_s = max(
            cost_s * reply.client_count / BUDGET_FRACTION, 0 if reply.on_gpu else CPU_INTERVAL_S
        )
        self.interval_s = self._budget_interval_s
        if reply.estimate.layer is not None:
            self._load_subtraction()  # before the response, so that its fade-in is visible
        return request, reply.estimate
