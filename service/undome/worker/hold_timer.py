"""Keeps the encoder on after glare ends, so that intermittent glare does not switch the stream each time."""

import math

from undome.backoff import Backoff

HOLD_MULTIPLIERS = (1, 2, 4, 8)
RECURRENCE_WINDOW_HOLDS = 10  # glare that recurs within this many times `hold_s` lengthens the next hold


class TranscodeHoldTimer:
    def __init__(self, hold_s: float) -> None:
        self._hold_s = hold_s
        self._backoff = Backoff(HOLD_MULTIPLIERS)
        self._deadline_s = -math.inf

    def reset(self) -> None:
        self._deadline_s = -math.inf

    def record_glare(self, now_s: float) -> None:
        if not self.is_active(now_s):
            self._backoff.advance(now_s - self._deadline_s < RECURRENCE_WINDOW_HOLDS * self._hold_s)
        self._deadline_s = now_s + self._hold_s * self._backoff.value

    def is_active(self, now_s: float) -> bool:
        return now_s <= self._deadline_s
