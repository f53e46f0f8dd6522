"""The photographs that reflections are rendered over."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.data.photos import load_image
from undome_models.render.shapes import Canvas, draw_log_uniform

MAX_DOWNSCALE = 2.5  # beyond this, a view would alias
THUMBNAIL_SIDE = 12
SAME_SCENE_CORRELATION = 0.8


def _compute_sampling_weights(paths: list[Path]) -> np.ndarray:
    """A weight for each image that keeps repeated scenes and large directories from dominating the samples."""
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    with ThreadPoolExecutor() as pool:
        photos = pool.map(load_image, paths)
        thumbnails = np.stack([cv2.resize(photo[::4, ::4], size, interpolation=cv2.INTER_AREA) for photo in photos])
    centred = thumbnails.reshape(len(paths), -1) - thumbnails.mean(axis=(1, 2, 3))[:, None]
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-6
    duplicate_counts = np.array([max(1, np.count_nonzero(centred @ row > SAME_SCENE_CORRELATION)) for row in centred])
    directory_sizes = Counter(path.parent for path in paths)
    weights = duplicate_counts**-0.75 * np.array([directory_sizes[path.parent] ** -0.2 for path in paths])
    return weights / weights.sum()


class Backgrounds:
    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._weights = _compute_sampling_weights(paths)

    def sample_photo(self, rng: Generator) -> np.ndarray:
        return load_image(self._paths[rng.choice(len(self._paths), p=self._weights)])

    def sample_view(self, rng: Generator, canvas: Canvas) -> np.ndarray:
        """A random part of a random photograph, mirrored where the view leaves it."""
        photo = self.sample_photo(rng)
        while photo.shape[0] > MAX_DOWNSCALE * canvas.rows:
            photo = cv2.pyrDown(photo)
        rows, columns = photo.shape[:2]
        height = min(rows, columns / canvas.aspect) * draw_log_uniform(rng, 0.55, 1.45)
        angle = rng.normal(0, 0.06) if rng.random() < 0.8 else rng.uniform(0, 2 * np.pi)
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        steps = rotation * height * (rng.choice((-1, 1)) * canvas.aspect / canvas.columns, 1 / canvas.rows)
        margin = np.abs((columns - height * canvas.aspect, rows - height))
        centre = np.array((columns, rows)) / 2 + margin * rng.uniform(-0.5, 0.5, 2)
        transform = np.column_stack([steps, centre - steps @ (canvas.columns / 2, canvas.rows / 2)])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(photo, transform, (canvas.columns, canvas.rows), None, flags, cv2.BORDER_REFLECT)
