"""A drawn street with detail and dark regions throughout, which measuring a veil requires."""

from functools import cache

import cv2
import numpy as np

from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome_models.render.scene import VEIL, Dome

SIZE = (384, 216)
SUN = Dome(SIZE, 2, VEIL)


@cache
def _draw_cached_street(seed, shading=0.0):
    rng = np.random.default_rng(seed)
    orientation_rng = np.random.default_rng(3)
    image = np.full((*SIZE[::-1], 3), 110, np.uint8)
    for side in np.geomspace(60, 4, 900):
        corner = rng.random(2) * SIZE - side / 2
        colour = rng.uniform(15, 190) * rng.uniform(0.8, 1.1, 3)
        colour *= 1 - shading * orientation_rng.random()
        cv2.rectangle(image, [*corner.astype(int), *(side * rng.uniform(0.4, 1.2, 2)).astype(int)], colour.tolist(), -1)
    return cv2.GaussianBlur(image, (0, 0), 0.7)


def draw_street(seed=0):
    return _draw_cached_street(seed).copy()


def relight_image(image, lighting):
    return CURVE.to_bytes((LIGHT_OF_BYTE[image] * lighting).astype(np.float32))


def add_shadow(image):
    """The left part is shaded, and the camera has raised its exposure."""
    return relight_image(image, np.interp(np.arange(SIZE[0]), (140, 160), (0.45, 1.25))[:, None])


def draw_low_sun_street():
    """Each wall's lighting depends on its orientation, and the right end is in full sun."""
    return relight_image(
        _draw_cached_street(0, shading=0.9), np.interp(np.arange(SIZE[0]), (250, 280), (1, 3))[:, None]
    )


def add_van(image, left=150):
    """The van is chequered, so that any residue of it is measurable."""
    image = image.copy()
    image[120:180, left : left + 90] = (np.indices((60, 90)) // 10).sum(axis=0)[..., None] % 2 * 200 + 10
    return image


def add_fog(image, density):
    """The top rows are the furthest."""
    transmission = np.exp(-density * np.linspace(2, 0.1, len(image), dtype=np.float32))[:, None, None]
    return CURVE.to_bytes(LIGHT_OF_BYTE[image] * transmission + np.float32(0.35) * (1 - transmission))
