"""Measures age in days on which the service ran, so that a wrong wall clock cannot expire the whole history."""

from collections.abc import Collection

from undome.history.summary import DAY_S


def get_day_number(time_s: float) -> int:
    return int(time_s // DAY_S)


def compute_cutoff_s(run_days: Collection[int], now_s: float, retention_days: int) -> float:
    """The time that is `retention_days` run days before `now_s`. Every day before the first of `run_days` counts."""
    today = get_day_number(now_s)
    days = sorted(day for day in run_days if day < today)
    if not days or days[-1] == today - 1:  # the first day after a gap may be a clock error, so it does not count yet
        days.append(today)
    index = len(days) - 1 - retention_days
    cutoff_day = days[index] if index >= 0 else days[0] + index
    return cutoff_day * DAY_S + now_s % DAY_S
