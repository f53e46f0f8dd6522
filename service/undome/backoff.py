"""Delays that grow while a failure repeats."""

from collections.abc import Sequence


class Backoff:
    """Steps through `steps`, which are delays or multipliers of a delay, and stays at the last."""

    def __init__(self, steps: Sequence[float]) -> None:
        self._steps = steps
        self._index = 0

    @property
    def value(self) -> float:
        return self._steps[self._index]

    def advance(self, is_consecutive: bool) -> float:
        """Returns the next step for a consecutive failure, and the first step for any other."""
        self._index = min(self._index + 1, len(self._steps) - 1) if is_consecutive else 0
        return self.value
