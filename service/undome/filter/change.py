"""Detects scene changes since the last inference, which may have brought a new reflection."""

import math
from collections import deque

import cv2
import numpy as np

from undome.filter.yuv import Yuv

THUMBNAIL_SIZE = (160, 90)
COMPARISON_INTERVAL_S = 0.25
MAX_SETTLING_S = 0.6  # frames further apart, such as keyframes, are too sparse to wait for a change to settle
MIN_CHANGE_LEVELS = 8
MAX_STATIC_LEVELS = 4
# A reflection persists, while a moving object does not, so a small change counts once it has settled.
MIN_SETTLED_FRACTION = 0.006
MIN_UNSETTLED_FRACTION = 0.2
BRIGHTENING_SAMPLE_COUNT = 16
MIN_MOVING_FRACTION = 0.3
MOTION_HOLD_S = 1.0


def _create_thumbnail(frame: Yuv) -> np.ndarray:
    return cv2.resize(frame.y, THUMBNAIL_SIZE)


class BrighteningDetector:
    """Detects a region that stays brighter than just before the last inference. Moving objects seldom cause that."""

    def __init__(self, frame: Yuv, time_s: float, previous: BrighteningDetector | None) -> None:
        self._brightest = np.max([_create_thumbnail(frame), *(previous._recent if previous else ())], axis=0)
        self._recent: deque[np.ndarray] = deque(maxlen=BRIGHTENING_SAMPLE_COUNT)
        self._latest_s = time_s
        self._has_brightened = False

    def detect_change(self, frame: Yuv, time_s: float) -> bool:
        if time_s - self._latest_s >= COMPARISON_INTERVAL_S:
            self._recent.append(_create_thumbnail(frame))
            self._latest_s = time_s
            brightened = cv2.subtract(np.min(self._recent, axis=0), self._brightest) > MIN_CHANGE_LEVELS
            self._has_brightened = len(self._recent) == BRIGHTENING_SAMPLE_COUNT and bool(
                brightened.mean() > MIN_SETTLED_FRACTION
            )
        return self._has_brightened


class SceneChangeDetector:
    """Detects a small change that has settled, or any large change."""

    def __init__(self, frame: Yuv, time_s: float) -> None:
        self._reference = self._latest = _create_thumbnail(frame)
        self._latest_s = time_s
        self._has_changed = False

    def detect_change(self, frame: Yuv, time_s: float) -> bool:
        if not self._has_changed and time_s - self._latest_s >= COMPARISON_INTERVAL_S:
            thumbnail = _create_thumbnail(frame)
            changed = cv2.absdiff(thumbnail, self._reference) > MIN_CHANGE_LEVELS
            is_sparse = time_s - self._latest_s > MAX_SETTLING_S
            settled = changed if is_sparse else changed & (cv2.absdiff(thumbnail, self._latest) < MAX_STATIC_LEVELS)
            self._has_changed = bool(settled.mean() > MIN_SETTLED_FRACTION or changed.mean() > MIN_UNSETTLED_FRACTION)
            self._latest = thumbnail
            self._latest_s = time_s
        return self._has_changed


class MotionDetector:
    """Detects camera motion and lighting changes. Both change much of the frame, unlike moving objects."""

    def __init__(self) -> None:
        self._reference: np.ndarray | None = None
        self._reference_s = -math.inf
        self._hold_until_s = -math.inf

    def detect_motion(self, frame: Yuv, time_s: float) -> bool:
        thumbnail = cv2.resize(
            _create_thumbnail(frame), None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA
        )  # averages out noise
        has_changed = (
            self._reference is not None
            and (cv2.absdiff(thumbnail, self._reference) > MAX_STATIC_LEVELS).mean() > MIN_MOVING_FRACTION
        )
        if has_changed:
            self._hold_until_s = time_s + MOTION_HOLD_S
        if has_changed or time_s - self._reference_s > MOTION_HOLD_S:
            self._reference = thumbnail
            self._reference_s = time_s
        return time_s < self._hold_until_s
