"""Simulated camera and glare events for the video trials."""

from collections.abc import Callable

import cv2
import numpy as np

from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome_models.evaluation.playback import SETTLED_S, Scene

RING_START_S = 2.1
VEIL_START_S = 11
VEIL_END_S = 25

Scenario = Callable[[Scene, float], tuple[np.ndarray, float]]
"""Maps a scene and a time in seconds to the clean frame and the glare's gain."""


def simulate_steady_ring(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    return scene.get_frame(time_s), 1


def simulate_ring_onset(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    return scene.get_frame(time_s), time_s >= RING_START_S


def simulate_transient_veil(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    return scene.get_frame(time_s), VEIL_START_S <= time_s < VEIL_END_S


def simulate_ring_end(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    return scene.get_frame(time_s), float(time_s < SETTLED_S)


def simulate_infrared_switch(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    frame, gain = simulate_ring_end(scene, time_s)
    return (frame if gain else cv2.transform(frame, np.full((3, 3), 0.25))), gain


def _apply_exposure(frame: np.ndarray, stops: float) -> tuple[np.ndarray, float]:
    exposure = 2 ** float(stops)
    return CURVE.to_bytes(cv2.LUT(frame, LIGHT_OF_BYTE * np.float32(exposure))), exposure


def simulate_cut(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    frame, gain = simulate_ring_end(scene, time_s)
    return (frame if gain else frame[::-1].copy()), gain


def simulate_exposure_drops(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    """Drops the exposure to a quarter three times: instantly, over 0.3 s, and over 2 s."""
    times_s = (0, 0.001, 1, 1.5, 2.5, 2.8, 3.5, 4, 5, 7)
    stops = (0, -2, -2, 0, 0, -2, -2, 0, 0, -2)
    return _apply_exposure(scene.get_frame(time_s), np.interp(time_s - SETTLED_S + 0.002, times_s, stops))


def _transform_frame(frame: np.ndarray, shift: float, zoom: float) -> np.ndarray:
    height, width = frame.shape[:2]
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), 0, zoom)
    transform[0, 2] += shift * width
    return cv2.warpAffine(frame, transform, (width, height), borderMode=cv2.BORDER_REFLECT)


def simulate_pan(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    return _transform_frame(scene.get_frame(time_s), 0.15 * max(0, time_s - SETTLED_S), 1), 1


def simulate_zoom(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    return _transform_frame(scene.get_frame(time_s), 0, 1.1 ** max(0, time_s - SETTLED_S)), 1


def simulate_tour(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    preset_index, elapsed_s = divmod(time_s, 6)
    return _transform_frame(scene.get_frame(time_s), 0.55 * (preset_index + max(0, elapsed_s - 5)), 1), 1


def simulate_exposure_ramp(scene: Scene, time_s: float) -> tuple[np.ndarray, float]:
    return _apply_exposure(scene.get_frame(time_s), np.interp(time_s - SETTLED_S, (0, 3, 5, 10), (0, -1.3, -1.3, 0.4)))
