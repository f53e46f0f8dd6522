"""A run's pictures as one camera's time-lapse."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from undome.cleaning.plan import Plan
from undome.errors import UndomeError
from undome.filter.image import Cleaned
from undome.filter.time_lapse import TimeLapseFilter
from undome.filter.veils.baseline import MAX_AGE_S
from undome.media import images
from undome.media.capture_time import read_capture_times


def sort_by_capture_time(plan: Plan) -> dict[Path, float]:
    """Puts the plan's pictures in capture order, before its videos, and returns their capture times."""
    times_s, warning = read_capture_times(job.source for job in plan.jobs if job.is_image)
    if not times_s:
        raise UndomeError("--time-lapse is for pictures, and the input has none. A video needs no such option.")
    indices = {path: index for index, path in enumerate(times_s)}
    plan.jobs.sort(key=lambda job: indices.get(job.source, len(indices)))
    if warning:
        plan.notes.append(warning)
    return times_s


class TimeLapseCleaner:
    """Call it from one thread, in capture order."""

    def __init__(self, time_lapse_filter: TimeLapseFilter, times_s: dict[Path, float]) -> None:
        self._filter = time_lapse_filter
        self._times_s = times_s
        self._skipped: list[Path] = []

    def skip_image(self, path: Path) -> None:
        """An image that an earlier run cleaned is read only if a later one needs it for its baseline."""
        self._skipped.append(path)

    def clean_image(self, path: Path, rgb: np.ndarray) -> Cleaned:
        time_s = self._times_s[path]
        for skipped_path in self._skipped:
            if time_s - self._times_s[skipped_path] < MAX_AGE_S:
                with suppress(UndomeError, OSError):  # it has been deleted or damaged since
                    self._filter.observe_image(images.read_image(skipped_path).rgb, self._times_s[skipped_path])
        self._skipped.clear()
        return self._filter.clean_image(rgb, time_s)
