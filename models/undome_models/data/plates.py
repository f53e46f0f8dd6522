"""Reflection plates: images of the reflection alone, over black."""

from collections.abc import Sequence

import cv2
import numpy as np

from undome.errors import UndomeError
from undome.filter.tone import CURVE, LIGHT_OF_BYTE

MIN_VIEWS = 24
UNLIT_PERCENTILE = 15  # this percentage of a frame, and of each row, is assumed to have no reflection
MAX_WALL_LIGHT = 0.03
NOISE_LIGHT = 0.002
CLIPPED_BYTE = 245
GLOW_RADIUS = 0.025  # in image heights
MIN_MOVING_FRACTION = 0.6
MOVING_LEVELS = 12


def _mask_clipped_regions(light: np.ndarray, image: np.ndarray) -> np.ndarray:
    """A lamp or burnt-in text left in a plate would teach the model to erase lamps and text."""
    clipped = (image.min(axis=2) >= CLIPPED_BYTE).astype(np.float32)
    clipped_mask = np.minimum(cv2.GaussianBlur(clipped, (0, 0), len(image) * GLOW_RADIUS) * 60 + clipped, 1)
    return CURVE.to_bytes(np.maximum(light - NOISE_LIGHT, 0) * (1 - clipped_mask[..., None]))


def extract_plate_from_dark_room(image: np.ndarray) -> np.ndarray:
    light = cv2.GaussianBlur(cv2.LUT(image, LIGHT_OF_BYTE), (0, 0), 1)
    wall = np.percentile(light[::4, ::4], UNLIT_PERCENTILE, axis=(0, 1)).astype(np.float32)
    if wall.mean() > MAX_WALL_LIGHT:
        raise UndomeError("The view is not dark, so it would go into the plate. Darken the room, or use --plates pan.")
    return _mask_clipped_regions(light - wall, image)


def _integrate_gradients(y_gradient: np.ndarray, x_gradient: np.ndarray) -> np.ndarray:
    """The image whose gradients best match the given ones, solved by the cosine transform."""
    laplacian = np.diff(y_gradient, axis=0, prepend=0, append=0) + np.diff(x_gradient, axis=1, prepend=0, append=0)
    rows, columns = (2 * np.cos(np.pi * np.arange(side) / side) - 2 for side in laplacian.shape)
    gains = rows[:, None] + columns
    gains[0, 0] = np.inf
    return cv2.idct(cv2.dct(laplacian.astype(float)) / gains)


def extract_plate_from_pan(images: Sequence[np.ndarray]) -> np.ndarray:
    """Recovers the component that is static while the scene moves (Weiss, 2001).

    Most of a scene is smooth, so at each pixel the median gradient over the views is the reflection's.
    The darkest views give a second estimate. The two leave different traces of the scene, so the lesser is taken.
    """
    if len(images) < MIN_VIEWS:
        raise UndomeError(f"Only {len(images)} different views came, and a plate needs {MIN_VIEWS}. Keep panning.")
    views = np.array(images)
    darkest = views.min(axis=0)
    if ((views.max(axis=0) - darkest).max(axis=2) > MOVING_LEVELS).mean() < MIN_MOVING_FRACTION:
        raise UndomeError("Much of the view stood still, so it would go into the plate. Pan further, without stopping.")
    channels = []
    for channel in range(3):
        light = LIGHT_OF_BYTE[views[..., channel]]
        static_light = _integrate_gradients(*(np.median(np.diff(light, axis=axis), axis=0) for axis in (1, 2)))
        estimates = np.array([static_light, np.sort(light, axis=0)[: len(light) // 3].mean(axis=0)])
        # Subtract each row's floor, since the horizon is also static during a pan.
        channels.append((estimates - np.percentile(estimates, UNLIT_PERCENTILE, axis=2, keepdims=True)).min(axis=0))
    return _mask_clipped_regions(np.minimum(np.dstack(channels).astype(np.float32), LIGHT_OF_BYTE[darkest]), darkest)
