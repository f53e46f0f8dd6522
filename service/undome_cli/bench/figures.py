"""One measured value, with the limit that it is compared with. The field names are the keys of `--json`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    what: str
    unit: str
    value: float
    limit: float | None = None
    limit_is: str = ""

    def format_row(self) -> tuple[str, ...]:
        if not self.limit:
            return self.what, self.unit, f"{self.value:.4g}"
        return (
            self.what,
            self.unit,
            f"{self.value:.4g}",
            f"{self.limit:.4g}",
            f"{self.value / self.limit:.3g}x",
            self.limit_is,
        )


def measure_median_times(*actions: Callable[[], object], repeats: int) -> list[float]:
    """Returns each action's median time. The actions are interleaved, so that a load spike affects all equally."""
    times_s: list[list[float]] = [[] for _ in actions]
    for _ in range(repeats):
        for action, action_times_s in zip(actions, times_s, strict=True):
            started_s = time.perf_counter()
            action()
            action_times_s.append(time.perf_counter() - started_s)
    return list(map(median, times_s))
