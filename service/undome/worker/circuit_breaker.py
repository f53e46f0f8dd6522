"""Disables a failed component until its retry time."""

import logging
import math
import time
from collections.abc import Callable

log = logging.getLogger(__name__)


class CircuitBreaker:
    """Open for `retry_s` after each failure."""

    def __init__(self, retry_s: float) -> None:
        self.retry_s = retry_s
        self.last_error: str | None = None
        self._retry_at_s = -math.inf

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._retry_at_s

    def trip(self, error: str) -> None:
        self.last_error = error
        self._retry_at_s = time.monotonic() + self.retry_s


class ComponentBreaker(CircuitBreaker):
    """Calls into a component. If it raises, the breaker logs the error, resets the component and opens."""

    def __init__(self, label: str, component: str, reset_component: Callable[[], None], retry_s: float) -> None:
        super().__init__(retry_s)
        self._label = label
        self._component = component
        self._reset_component = reset_component

    @property
    def problem(self) -> str | None:
        return self.last_error if self.is_open else None

    def call[Result](self, function: Callable[[], Result]) -> Result | None:
        """Returns None if `function` raises, and without calling it while the breaker is open."""
        if self.is_open:
            return None
        try:
            return function()
        except Exception as error:
            self.trip(f"{self._component} failed ({type(error).__name__}: {error}). Next try in {self.retry_s:g} s.")
            log.error("%s: %s", self._label, self.last_error, exc_info=error)
            self._reset_component()
            return None
