"""Pure timing rules. A camera's timestamps may be missing, jump, wrap or misstate the frame rate."""

from collections import deque
from statistics import median

MAX_REORDER_S = 1.0  # B-frames arrive after frames with a later PTS
MAX_LEAD_S = 2.0  # how much a timestamp's step may exceed the wall clock's
MIN_STEP_S = 0.001
MAX_AUDIO_OFFSET_S = 1.5


class Timeline:
    """Maps camera timestamps to seconds. It preserves plausible steps, and otherwise follows the wall clock."""

    def __init__(self, now_s: float, min_step_s: float = MIN_STEP_S, max_lead_s: float = MAX_LEAD_S) -> None:
        self._min_step_s = min_step_s
        self._max_lead_s = max_lead_s
        self._latest_s = 0.0
        self._latest_at_s = now_s
        self._offset_s: float | None = None
        self._audio_offset_s = 0.0

    def reset_offset(self) -> None:
        self._offset_s = None

    def map_video_time(self, camera_s: float | None, now_s: float, is_keyframe: bool = False) -> float:
        elapsed_s = now_s - self._latest_at_s
        time_s = self._latest_s + max(elapsed_s, MIN_STEP_S)
        if camera_s is not None:
            step_s = None if self._offset_s is None else camera_s + self._offset_s - self._latest_s
            min_step_s = self._min_step_s if is_keyframe else -MAX_REORDER_S
            if step_s is not None and step_s != 0 and min_step_s <= step_s <= elapsed_s + self._max_lead_s:
                time_s = self._latest_s + step_s
            self._offset_s = time_s - camera_s
        if time_s > self._latest_s:
            self._latest_s = time_s
            self._latest_at_s = now_s
        return time_s

    def map_audio_time(self, camera_s: float | None, now_s: float) -> float:
        """Uses the video's offset if both tracks share a clock, and otherwise an offset from the arrival time."""
        video_s = self._latest_s + now_s - self._latest_at_s
        if camera_s is None:
            return video_s
        for offset_s in (self._offset_s, self._audio_offset_s):
            if offset_s is not None and abs(camera_s + offset_s - video_s) < MAX_AUDIO_OFFSET_S:
                return camera_s + offset_s
        self._audio_offset_s = video_s - camera_s
        return video_s


class FrameRateMeter:
    """Measures the frame rate from timestamps, because a declared rate can be 0 or 180000."""

    STABLE_STEP_COUNT = 15
    MIN_SPAN_S = 0.15

    def __init__(self) -> None:
        self._steps_s: deque[float] = deque(maxlen=2 * self.STABLE_STEP_COUNT + 1)
        self._last_s: float | None = None

    def add_frame(self, time_s: float) -> None:
        if self._last_s is not None and time_s > self._last_s:
            self._steps_s.append(time_s - self._last_s)
        self._last_s = time_s

    @property
    def is_stable(self) -> bool:
        return len(self._steps_s) >= self.STABLE_STEP_COUNT

    @property
    def fps(self) -> float | None:
        if not self.is_stable and (len(self._steps_s) < 2 or sum(self._steps_s) < self.MIN_SPAN_S):
            return None
        return min(max(1 / median(self._steps_s), 0.2), 240)


class IntervalTimer:
    """Selects frames about `interval_s` apart. The average interval is exact, and small jitter is tolerated."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._due_s: float | None = None

    def is_due(self, time_s: float) -> bool:
        if self._due_s is not None and time_s < self._due_s - min(self._interval_s * 0.2, 0.01):
            return False
        is_on_time = self._due_s is not None and time_s < self._due_s + self._interval_s
        self._due_s = (self._due_s if is_on_time and self._due_s is not None else time_s) + self._interval_s
        return True


class RateMeter:
    """Measures a counter's growth per second over its last few samples."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=5)

    def measure_rate(self, total: float, now_s: float) -> float:
        self._samples.append((total, now_s))
        first_total, first_s = self._samples[0]
        return (total - first_total) / (now_s - first_s) if now_s > first_s else 0.0
