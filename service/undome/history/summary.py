"""Summarizes a camera's last week. It uses duration, not strength, since a typical ring is faint but constant."""

from collections.abc import Iterable
from dataclasses import dataclass

DAY_S = 24 * 3600
SUMMARY_DAYS = 7
BAD_DAY_S = 3600
MIN_BAD_DAYS = 3
RECENT_DAYS = 2  # a bad day must be among these, so that the advice ends soon after a cleaning
VERY_BAD_DAY_S = 6 * 3600


@dataclass(frozen=True)
class Summary:
    daily_s: tuple[float, ...] = (0.0,) * SUMMARY_DAYS  # seconds of glare per 24 hours, most recent first

    @classmethod
    def from_spans(cls, spans: Iterable[tuple[float, float]], now_s: float) -> Summary:
        ages = [(now_s - end_s, now_s - start_s) for start_s, end_s in spans]
        days = [(day * DAY_S, (day + 1) * DAY_S) for day in range(SUMMARY_DAYS)]
        daily_s = (
            sum(max(0, min(start_age_s, max_age_s) - max(end_age_s, min_age_s)) for end_age_s, start_age_s in ages)
            for min_age_s, max_age_s in days
        )
        return cls(tuple(daily_s))

    @property
    def needs_cleaning(self) -> bool:
        is_bad = [seconds >= BAD_DAY_S for seconds in self.daily_s]
        return self.daily_s[0] >= VERY_BAD_DAY_S or (sum(is_bad) >= MIN_BAD_DAYS and any(is_bad[:RECENT_DAYS]))
