"""Camera timeouts. They are short by default, to detect an outage quickly, and longer for slow cameras."""

from dataclasses import dataclass

MIN_OPEN_TIMEOUT_S = 6.0
MAX_OPEN_TIMEOUT_S = 30.0  # a battery camera or a bridge must first wake up
LONG_ATTEMPT_PERIOD = 3  # every third attempt gets the maximum, since a fast camera may now be asleep
SLOW_READ_TIMEOUT_S = 9.0  # beyond this, RTSP servers drop a stream anyway
MAX_SLOW_FRAMES = 2  # a connection that times out after so few frames may only have been slow
SLOW_FRAME_INTERVAL_S = 1.5


@dataclass
class AdaptiveTimeout:
    default_read_timeout_s: float
    _open_duration_s: float | None = None
    _failure_count: int = 0
    _is_slow: bool = False

    @property
    def open_timeout_s(self) -> float:
        is_long_attempt = self._failure_count % LONG_ATTEMPT_PERIOD == LONG_ATTEMPT_PERIOD - 1
        if self._open_duration_s is None or self._is_slow or is_long_attempt:
            return MAX_OPEN_TIMEOUT_S
        return min(max(MIN_OPEN_TIMEOUT_S, 2 * self._open_duration_s), MAX_OPEN_TIMEOUT_S)

    @property
    def read_timeout_s(self) -> float:
        return max(self.default_read_timeout_s, SLOW_READ_TIMEOUT_S * self._is_slow)

    def record_open_timeout(self) -> None:
        self._failure_count += 1

    def record_open(self, duration_s: float) -> None:
        self._open_duration_s = duration_s
        self._failure_count = 0

    def record_close(self, frame_count: int, duration_s: float, has_timed_out: bool) -> None:
        """`duration_s` is the time from the first frame to the last."""
        if frame_count > MAX_SLOW_FRAMES:
            self._is_slow = duration_s / (frame_count - 1) > SLOW_FRAME_INTERVAL_S
        elif frame_count and has_timed_out:
            self._is_slow = True
