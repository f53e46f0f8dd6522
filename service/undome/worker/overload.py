"""Detects overload from the frames' queueing delay, and sheds load."""

import math
import random

from undome.backoff import Backoff

LATE_DELAY_S = 0.3
MAX_LATE_DURATION_S = 1.0
COOLDOWN_S = 120.0
MAX_DELAY_S = 1.0  # a later frame is decoded, since subsequent frames reference it, and then dropped
# During warm-up the worker loads libraries, opens the encoder and decodes buffered frames.
# Only a delay that keeps growing then counts as overload.
WARM_UP_S = 10.0
MAX_WARM_UP_DELAY_S = 2.5
MAX_WARM_UP_LATE_DURATION_S = 2.5
JITTER_S = 0.05
DROP_WINDOW_RANGE_S = (2.0, 5.0)
WARM_UP_WINDOW_FRACTION = 0.2
MAX_DROPPED_FRACTION = 0.25
SHEDDING_RANGE_S = (30.0, 90.0)
SHEDDING_MULTIPLIERS = (1, 2, 4, 8)


class OverloadDetector:
    """Decides when the encoder needs its fast mode, before any frame must be dropped."""

    def __init__(self) -> None:
        self._warm_up_start_s = math.inf
        self._late_since_s = math.inf
        self._overloaded_until_s = -math.inf
        self._peak_delay_s = 0.0

    def start_warm_up(self, now_s: float) -> None:
        self._warm_up_start_s = now_s
        self._reset_late_period()

    def is_warming_up(self, now_s: float) -> bool:
        self._warm_up_start_s = min(self._warm_up_start_s, now_s)
        return now_s - self._warm_up_start_s < WARM_UP_S

    def is_too_late(self, delay_s: float, now_s: float) -> bool:
        return delay_s > (MAX_WARM_UP_DELAY_S if self.is_warming_up(now_s) else MAX_DELAY_S)

    def is_overloaded(self, delay_s: float, now_s: float) -> bool:
        is_warming_up = self.is_warming_up(now_s)
        if delay_s < LATE_DELAY_S:
            self._reset_late_period()
            return now_s < self._overloaded_until_s
        self._late_since_s = min(self._late_since_s, now_s)
        self._peak_delay_s = max(self._peak_delay_s, delay_s)
        max_duration_s = MAX_WARM_UP_LATE_DURATION_S if is_warming_up else MAX_LATE_DURATION_S
        is_catching_up = is_warming_up and delay_s < self._peak_delay_s - JITTER_S
        if now_s - self._late_since_s > max_duration_s and not is_catching_up:
            self._overloaded_until_s = now_s + COOLDOWN_S
        return now_s < self._overloaded_until_s

    def _reset_late_period(self) -> None:
        self._late_since_s = math.inf
        self._peak_delay_s = 0.0


class LoadShedder:
    """Falls back to passthrough for a while if the encoder drops many frames even in its fast mode."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._backoff = Backoff(SHEDDING_MULTIPLIERS)
        self._shedding_until_s = -math.inf
        self._window_end_s: float | None = None
        self._frame_count = 0
        self._dropped_count = 0

    def is_shedding(self, now_s: float) -> bool:
        return now_s < self._shedding_until_s

    def record_frame(self, delay_s: float, is_dropped: bool, is_warming_up: bool, now_s: float) -> None:
        """The window is jittered so that workers do not shed load simultaneously. The newest encoder sheds first."""
        if delay_s < LATE_DELAY_S or self.is_shedding(now_s):
            self._window_end_s = None
        elif self._window_end_s is None and is_dropped:
            window_s = self._rng.uniform(*DROP_WINDOW_RANGE_S) * (WARM_UP_WINDOW_FRACTION if is_warming_up else 1)
            self._window_end_s = now_s + window_s
            self._frame_count = 0
            self._dropped_count = 0
        self._frame_count += 1
        self._dropped_count += is_dropped
        if self._window_end_s is not None and now_s > self._window_end_s:
            self._window_end_s = None
            if self._dropped_count > MAX_DROPPED_FRACTION * self._frame_count:
                multiplier = self._backoff.advance(now_s - self._shedding_until_s < COOLDOWN_S)
                self._shedding_until_s = now_s + self._rng.uniform(*SHEDDING_RANGE_S) * multiplier


class LoadController:
    """Decides for each frame whether to drop it, and whether the encoders need their fast mode."""

    def __init__(self, rng: random.Random) -> None:
        self.dropped_count = 0
        self.needs_fast_mode = False
        self._detector = OverloadDetector()
        self._shedder = LoadShedder(rng)
        self.reset_session()

    def reset_session(self) -> None:
        """A new relay first sends its buffered packets. Those are late by design, and do not count as dropped."""
        self._has_admitted_frame = False

    def start_warm_up(self, now_s: float) -> None:
        self._detector.start_warm_up(now_s)

    def is_shedding(self, now_s: float) -> bool:
        return self._shedder.is_shedding(now_s)

    def admit_frame(self, delay_s: float, is_main_encoded: bool, is_sub_encoded: bool, now_s: float) -> bool:
        """False if the frame must be dropped. A frame that no stream encodes is never too late."""
        is_encoded = is_main_encoded or is_sub_encoded
        self.needs_fast_mode = is_encoded and self._detector.is_overloaded(delay_s, now_s)
        is_dropped = is_encoded and self._detector.is_too_late(delay_s, now_s)
        if is_main_encoded:
            self._shedder.record_frame(delay_s, is_dropped, self._detector.is_warming_up(now_s), now_s)
            self.dropped_count += is_dropped and self._has_admitted_frame
        self._has_admitted_frame |= not is_dropped
        return not is_dropped
