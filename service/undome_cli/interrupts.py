"""Converts SIGINT, SIGTERM and SIGHUP to a single `KeyboardInterrupt`, raised where it is safe."""

import signal
import time
from types import FrameType

CLEANUP_TIMEOUT_S = 8.0  # further signals are ignored for this long, and then interrupt a hung cleanup
MAX_DELAY_S = 2.0
RETRY_INTERVAL_S = 0.02


def _is_called_from(frame: FrameType | None, *paths: str) -> bool:
    while frame and not any(path in frame.f_code.co_filename for path in paths):
        frame = frame.f_back
    return frame is not None


def _is_safe_to_raise(frame: FrameType | None) -> bool:
    # A library that is being imported would suppress the exception, or convert it to another error.
    if _is_called_from(frame, "<frozen importlib"):
        return False
    # These modules could be left holding a lock, and then a pool's threads would never exit.
    is_waiting = frame is not None and frame.f_code.co_qualname in ("Condition.wait", "Thread.join")
    return is_waiting or not _is_called_from(frame, "/threading.py", "/concurrent/futures/")


class InterruptHandler:
    """After the `with` block the process is exiting, so the signals are ignored."""

    def __init__(self) -> None:
        self._signal_numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGALRM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
            self._signal_numbers.append(signal.SIGHUP)
        self._pending_since_s: float | None = None
        self._ignored_until_s = 0.0

    def __enter__(self) -> None:
        for signal_number in self._signal_numbers:
            signal.signal(signal_number, self._handle_signal)

    def __exit__(self, *_: object) -> None:
        self._ignored_until_s = float("inf")
        for signal_number in self._signal_numbers:
            signal.signal(signal_number, signal.SIG_IGN)

    def _handle_signal(self, _: int, frame: FrameType | None) -> None:
        now_s = time.monotonic()
        if now_s < self._ignored_until_s:
            return
        self._pending_since_s = self._pending_since_s or now_s
        if not _is_safe_to_raise(frame) and now_s - self._pending_since_s < MAX_DELAY_S:
            signal.setitimer(signal.ITIMER_REAL, RETRY_INTERVAL_S)
            return
        self._pending_since_s = None
        self._ignored_until_s = now_s + CLEANUP_TIMEOUT_S
        raise KeyboardInterrupt
