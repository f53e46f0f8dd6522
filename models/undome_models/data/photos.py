"""Images on disk, as training and synthesis read them."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from undome.filter.sample import TRAINED_ASPECTS
from undome.media import images

BACKGROUNDS = "backgrounds"
PLATES = "plates"
MAX_SIDE = 1408
IMAGE_CACHE_SIZE = 2000  # about 4 GB


def list_images(directory: Path) -> list[Path]:
    """In subdirectories too, but not hidden ones."""
    paths = (path for path in directory.rglob("*") if images.get_format(path) and path.is_file())
    return sorted(path for path in paths if not any(part.startswith(".") for part in path.relative_to(directory).parts))


def resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR)


@lru_cache(IMAGE_CACHE_SIZE)
def load_image(path: Path) -> np.ndarray:
    image = images.read_image(path).rgb
    scale = min(1, MAX_SIDE / max(image.shape))
    return resize_image(image, (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))))


def get_clipped_aspect(image: np.ndarray) -> np.float32:
    return np.float32(np.clip(image.shape[1] / image.shape[0], *TRAINED_ASPECTS))
