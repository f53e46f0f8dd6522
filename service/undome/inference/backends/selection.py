"""Which back end serves, and why not the others. The CPU serves first, and whenever a GPU back end cannot."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from undome.choices import BackendName
from undome.errors import UndomeError
from undome.filter.estimate import Estimate, EstimateRequest
from undome.inference.backends import driver
from undome.inference.backends.candidates import CANDIDATES, CPU, Candidate
from undome.inference.backends.interfaces import BatchEstimator
from undome.inference.backends.self_check import SelfCheck, create_checks, measure_errors
from undome.inference.backends.timings import Timings
from undome.inference.model import Model

log = logging.getLogger(__name__)

MAX_ERROR_LEVELS = 0.5  # RMS, from the CPU's result
STARTING = "it is starting, which the first time can take minutes"
GPU_BACKENDS: list[BackendName] = [name for name in CANDIDATES if name is not BackendName.CPU]


@dataclass(frozen=True)
class ActiveBackend:
    name: BackendName
    device: str
    estimator: BatchEstimator
    warning: str | None = None


def _summarise_error(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


def _open_and_check(
    open_estimator: Callable[[], BatchEstimator], get_checks: Callable[[], list[SelfCheck]]
) -> BatchEstimator:
    try:
        estimator = open_estimator()
        for levels in measure_errors(estimator, get_checks()):
            if not levels <= MAX_ERROR_LEVELS:
                raise UndomeError(f"it failed its self-check: {levels:.1f} grey levels from the CPU's result")
    except Exception as error:  # each GPU library has its own error types
        raise UndomeError(_summarise_error(error)) from error
    return estimator


@lru_cache(1)
def _get_checks(model: Model, for_gpu: bool) -> list[SelfCheck]:
    return create_checks(CANDIDATES[BackendName.CPU](model).open(), model.tile_by_tile, for_gpu)


def start_backend(name: BackendName, candidate: Candidate, model: Model) -> ActiveBackend:
    """Opens a back end, which must then match the `cpu` back end on built-in images."""

    def get_checks() -> list[SelfCheck]:
        return [] if name is BackendName.CPU else _get_checks(model, candidate.device != CPU)

    try:
        return ActiveBackend(name, candidate.device, _open_and_check(candidate.open, get_checks))
    except UndomeError as error:
        if not candidate.open_fallback:
            raise
        warning = f"it runs without CUDA graphs or batches, since with them: {error}"
    backend = ActiveBackend(name, candidate.device, _open_and_check(candidate.open_fallback, get_checks), warning)
    log.warning("the %s back end is slower than it could be: %s", name, warning)
    return backend


class BackendSelector:
    """An `Estimator`. Threads may share one."""

    def __init__(
        self, model: Model, choice: BackendName, wait: bool = False, allowed: list[BackendName] = GPU_BACKENDS
    ) -> None:
        """Without `wait`, it returns as soon as the CPU can serve, and a slow GPU back end takes over later."""
        self.reasons: dict[BackendName, str] = {}  # why a back end is not serving, or is degraded
        self.model = model
        self.active = self._cpu = start_backend(BackendName.CPU, CANDIDATES[BackendName.CPU](model), model)
        deferred = self._filter_usable(allowed) if choice is BackendName.AUTO else self._start_named(choice, wait)
        self.search_thread = threading.Thread(target=self._select_fastest, args=(deferred,), daemon=True)
        self.reasons |= dict.fromkeys(deferred, STARTING)
        self.search_thread.start()
        if wait:
            self.search_thread.join()

    def _filter_usable(self, names: list[BackendName]) -> list[BackendName]:
        try:
            driver.find_gpu()
        except UndomeError as error:
            self.reasons = dict.fromkeys(names, _summarise_error(error))
            log.info("no GPU back end: %s", error)
            return []
        return names

    def _start_named(self, name: BackendName, wait: bool) -> list[BackendName]:
        """Returns `[name]` if its start is deferred to the background."""
        if name is BackendName.CPU:
            return []
        try:
            candidate = CANDIDATES[name](self.model)
            if candidate.is_slow_to_open and not wait:
                return [name]
            self._activate_backend(start_backend(name, candidate, self.model))
        except UndomeError as error:
            raise UndomeError(f"backend: {name} cannot run: {_summarise_error(error)}.") from error
        return []

    def _activate_backend(self, backend: ActiveBackend) -> None:
        reasons = {name: reason for name, reason in self.reasons.items() if name is not backend.name}
        self.active = backend
        self.reasons = reasons | ({backend.name: backend.warning} if backend.warning else {})

    def _select_fastest(self, names: list[BackendName]) -> None:
        """No GPU back end serves meanwhile: it would distort the timing, and could invalidate another's capture."""
        if not names:
            return
        timings = Timings(self.model, driver.find_gpu())
        seconds = timings.seconds
        best = None
        for name in sorted(names, key=lambda name: seconds.get(name, 0)):
            may_be_faster = best is None or seconds.get(name, 0) < seconds[best.name]
            if may_be_faster and (backend := self._start_and_time(name, timings)):
                best = backend if best is None or seconds[name] < seconds[best.name] else best
                del backend  # the slower one frees its memory
        if best:
            for name in (name for name in names if name is not best.name and self.reasons[name] == STARTING):
                self.reasons[name] = (
                    f"it is slower: {seconds[name] * 1000:.1f} ms for a frame, beside {seconds[best.name] * 1000:.1f}"
                )
            self._activate_backend(best)
        _get_checks.cache_clear()

    def _start_and_time(self, name: BackendName, timings: Timings) -> ActiveBackend | None:
        try:
            if timings.is_crash_looping(name):
                raise UndomeError("its last three starts never finished. A start in an hour will try it again")
            with timings.track_start(name):
                candidate = CANDIDATES[name](self.model)
                if candidate.device == CPU:
                    raise UndomeError("this PyTorch cannot use the GPU. Install its CUDA build")
                backend = start_backend(name, candidate, self.model)
                timings.seconds[name] = _get_checks(self.model, True)[0].measure_time_s(backend.estimator)
        except Exception as error:
            self.reasons[name] = _summarise_error(error)
            log.warning("the %s back end cannot run: %s", name, self.reasons[name])
            return None
        return backend

    def estimate_batch(self, requests: Sequence[EstimateRequest]) -> list[Estimate]:
        backend = self.active
        try:
            return backend.estimator.estimate_batch(requests)
        except Exception as error:
            if backend is self._cpu:
                raise
            reason = _summarise_error(error)
            self.active = self._cpu
            self.reasons[backend.name] = f"it failed while running: {reason}"
            log.error("the %s back end failed (%s). The CPU serves until undome is restarted", backend.name, reason)
            return self.estimate_batch(requests)

    def __call__(self, request: EstimateRequest) -> Estimate:
        return self.estimate_batch([request])[0]
