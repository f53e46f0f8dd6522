"""Metrics of the frames that a video trial has played."""

from collections.abc import Iterable, Iterator
from statistics import fmean

import cv2
import numpy as np

from undome.filter.image import subtract_from_rgb
from undome_models.evaluation.metrics import compute_psnr_gain
from undome_models.evaluation.playback import SETTLED_S, PlayedFrame


def compute_frame_gain(played: PlayedFrame) -> float:
    return compute_psnr_gain(played.reflected, played.filtered, played.clean)


def _compute_rms(difference: np.ndarray) -> float:
    return float(np.sqrt(np.square(difference, dtype=np.float32).mean()))


def compute_darkening(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.subtract(before, after), cv2.COLOR_RGB2GRAY).astype(np.float32)


def _compute_correction(played: PlayedFrame, probe: np.ndarray) -> np.ndarray:
    """Applies the layer to the fixed `probe` image, so that scene motion does not count as flicker."""
    cleaned = probe if played.layer is None else subtract_from_rgb(probe, played.layer, round(played.gain, 2))
    return compute_darkening(probe, cleaned)


def measure_settled_frames(
    frames: Iterator[PlayedFrame], probe: np.ndarray
) -> tuple[list[PlayedFrame], list[np.ndarray], float]:
    """Returns the frames from `SETTLED_S` on, their corrections, and the largest RMS step between corrections."""
    settled = [played for played in frames if played.time_s >= SETTLED_S]
    corrections = [_compute_correction(played, probe) for played in settled]
    return settled, corrections, max(map(_compute_rms, np.diff(corrections, axis=0)))


def measure_suppression_delay(frames: Iterable[PlayedFrame], start_s: float) -> float | None:
    """Returns the time from `start_s` to half of the final gain in dB, or None if that gain is under 1 dB."""
    gains = [(played.time_s - start_s, compute_frame_gain(played)) for played in frames if played.time_s >= start_s]
    final_gain = fmean(gain for _, gain in gains[-10:])
    return next(time_s for time_s, gain in gains if gain >= final_gain / 2) if final_gain >= 1 else None
