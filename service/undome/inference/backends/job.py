"""The back end for a finite job. A GPU takes longer to start than most files take to clean."""

import threading
import time
from contextlib import suppress

from undome.choices import BackendName
from undome.errors import UndomeError
from undome.filter.estimate import Estimate, EstimateRequest
from undome.inference.backends import driver
from undome.inference.backends.selection import GPU_BACKENDS, BackendSelector
from undome.inference.backends.timings import Timings
from undome.inference.model import Model

IGNORED_ESTIMATES = 10  # a video's first estimates come close together, and do not predict the rest
MIN_MEASURED_S = 2.0
# Thresholds on the remaining inference time: generous guesses at loading the libraries, and at building engines.
GPU_START_S = 30.0
ENGINE_BUILD_S = 900.0


class JobEstimator:
    """An `Estimator`. With `auto` it starts on the CPU, and switches to a GPU once that would shorten the job."""

    def __init__(self, model: Model, choice: BackendName) -> None:
        self.progress = 0.0  # the fraction of the job that is done, which the caller updates
        self._may_switch = choice is BackendName.AUTO
        self._selector = BackendSelector(model, BackendName.CPU if self._may_switch else choice, wait=True)
        self._estimate_count = 0
        self._measured_s = 0.0
        self._start_progress = 0.0
        self._lock = threading.Lock()  # so that time spent waiting for another thread is not measured

    def __call__(self, request: EstimateRequest) -> Estimate:
        with self._lock:
            started_s = time.monotonic()
            estimate = self._selector(request)
            remaining_s = self._predict_remaining_s(time.monotonic() - started_s)
            should_switch = self._may_switch and self._measured_s > MIN_MEASURED_S and remaining_s > GPU_START_S
            self._may_switch &= not should_switch
        if should_switch:  # meanwhile, other threads continue on the CPU
            with suppress(UndomeError):  # there is no GPU
                self._switch_to_gpu(remaining_s)
        return estimate

    def _predict_remaining_s(self, duration_s: float) -> float:
        progress = self.progress
        self._measured_s += duration_s
        self._estimate_count += 1
        if self._estimate_count <= IGNORED_ESTIMATES:
            self._measured_s = 0.0
            self._start_progress = progress
        if progress <= self._start_progress:
            return 0.0
        return self._measured_s * (1 - progress) / (progress - self._start_progress)

    def _switch_to_gpu(self, remaining_s: float) -> None:
        model = self._selector.model
        has_engines = BackendName.TENSORRT in Timings(model, driver.find_gpu()).seconds
        allows_tensorrt = has_engines or remaining_s > ENGINE_BUILD_S
        names = [name for name in GPU_BACKENDS if name is not BackendName.TENSORRT or allows_tensorrt]
        self._selector = BackendSelector(model, BackendName.AUTO, wait=True, allowed=names)
