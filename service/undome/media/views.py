"""Renders the original, the cleaned image or their difference for display."""

from enum import StrEnum

import cv2
import numpy as np

REMOVED_GAIN = 4
JPEG_QUALITY = 90


class View(StrEnum):
    CLEANED = "cleaned"
    ORIGINAL = "original"
    REMOVED = "removed"
    BOTH = "both"  # the original above the cleaned frame


def render_view(original: np.ndarray, cleaned: np.ndarray, view: View) -> np.ndarray:
    if view is View.BOTH:
        return np.vstack([original, cleaned])
    if view is View.REMOVED:
        return cv2.convertScaleAbs(cv2.subtract(original, cleaned), alpha=REMOVED_GAIN)
    return original if view is View.ORIGINAL else cleaned


def encode_jpeg(rgb: np.ndarray) -> bytes:
    _, data = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))
    return data.tobytes()
