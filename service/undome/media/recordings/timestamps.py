"""One track's timestamps, as arrays of seconds in which NaN means "missing"."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MIN_STEPS = 3
MEDIAN_WINDOW = 9
MAX_OUTLIERS = 32  # consecutive ones. A longer run is a clock that was set, and then set back
MAX_BURST_S = 1.0  # of frames that a recorder gives one timestamp, because they arrived together


@dataclass(frozen=True)
class Timestamps:
    """The timing that a file declares for a track's packets, in storage order."""

    pts: np.ndarray
    dts: np.ndarray
    duration: np.ndarray
    is_keyframe: np.ndarray
    video_index: np.ndarray  # the index of the most recently stored video packet

    def __len__(self) -> int:
        return len(self.pts)

    @property
    def any_time(self) -> np.ndarray:
        return np.where(np.isnan(self.pts), self.dts, self.pts)


def find_valid_indices(clock: np.ndarray) -> np.ndarray:
    return np.flatnonzero(~np.isnan(clock))


def estimate_steps(clock: np.ndarray, default_steps: np.ndarray) -> np.ndarray:
    """The median step around each packet, since concatenated recordings can differ in frame rate."""
    indices = find_valid_indices(clock)
    steps = np.diff(clock[indices]) / np.diff(indices)
    indices = indices[:-1][steps > 0]
    steps = steps[steps > 0]
    if len(steps) < min(MIN_STEPS, len(clock) // 2) or not len(steps):  # so few steps may all be jumps
        return default_steps
    padded = np.pad(steps, MEDIAN_WINDOW // 2, constant_values=np.quantile(steps, 0.5, method="lower"))
    return np.interp(np.arange(len(clock)), indices, np.median(sliding_window_view(padded, MEDIAN_WINDOW), axis=1))


def remove_outliers(clock: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Sets to NaN the timestamps that repeat, and those that leave the linear trend and then return to it."""
    clock = clock.copy()
    indices = find_valid_indices(clock)
    clock[indices[1:][np.diff(clock[indices]) == 0]] = np.nan
    indices = find_valid_indices(clock)
    values = clock[indices]
    residuals = (clock - np.cumsum(steps))[indices]
    for last in np.flatnonzero(np.diff(values) < 0).tolist():
        if np.isnan(values[last : last + 2]).any():
            continue
        before = np.arange(max(0, last - MAX_OUTLIERS), last + 1)[:, None]
        after = np.arange(last + 1, min(len(indices), last + 2 + MAX_OUTLIERS))[None]
        outlier_counts = after - before - 1
        deviation = abs(residuals[after] - residuals[before]) / steps[indices[last]]
        # A variable rate has no linear trend, but one timestamp between two ordered ones is still an outlier.
        cost = np.where(
            deviation < 0.5,
            outlier_counts + deviation,
            np.where(outlier_counts == 1, 2 * MAX_OUTLIERS + deviation, np.inf),
        )
        cost[~(values[after] > values[before])] = np.inf
        row, column = np.unravel_index(cost.argmin(), cost.shape)
        if np.isfinite(cost[row, column]):
            values[before[row, 0] + 1 : after[0, column]] = np.nan
    clock[indices] = values
    return clock


def interpolate_gaps(clock: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Interpolates missing timestamps between their neighbours, unless the clock jumped or stalled there."""
    clock = clock.copy()
    indices = find_valid_indices(clock)
    for gap in np.flatnonzero(np.diff(indices) > 1):
        first, last = indices[gap : gap + 2]
        span_s = clock[last] - clock[first]
        expected_s = steps[first:last].sum()
        if 0 < span_s <= 2 * expected_s and (span_s >= expected_s / 2 or expected_s <= MAX_BURST_S):
            clock[first : last + 1] = np.linspace(clock[first], clock[last], last + 1 - first)
    return clock


def make_increasing(ticks: np.ndarray) -> np.ndarray:
    indices = np.arange(len(ticks))
    return np.maximum.accumulate(ticks - indices) + indices
