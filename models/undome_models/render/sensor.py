"""Sensor effects, which follow the glare, for single images. Training has a batched camera of its own."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

NOISE_SAMPLES = 1 << 24
NOISE_LEVELS = 2.0
SHARPENING = 0.6
JPEG_QUALITY = 80


@cache
def _get_noise_table() -> np.ndarray:
    # Drawing fresh normal numbers would cost more than all the rest of an image.
    return np.random.default_rng(0).standard_normal(NOISE_SAMPLES, np.float32)


def add_noise(rng: Generator, image: np.ndarray, deviation: float) -> np.ndarray:
    rows, columns = image.shape[:2]
    start = rng.integers(NOISE_SAMPLES - rows * columns)
    noise = cv2.cvtColor(_get_noise_table()[start : start + rows * columns].reshape(rows, columns), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(image, 1, noise, deviation, 0, dtype=cv2.CV_8U)


def simulate_sensor(image: np.ndarray, seed: int) -> np.ndarray:
    """Adds a typical camera's noise, sharpening and compression. The same seed gives the same noise."""
    noisy = add_noise(np.random.default_rng(seed), image, NOISE_LEVELS)
    sharpened = cv2.addWeighted(noisy, 1 + SHARPENING, cv2.blur(noisy, (3, 3)), -SHARPENING, 0)
    _, data = cv2.imencode(".jpg", cv2.cvtColor(sharpened, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))
    decoded = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
    assert decoded is not None
    return decoded
