"""Saving a camera's frames for training. It does not import PyTorch, so it runs on the host that serves the camera."""

import itertools
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from undome.files import write_atomically
from undome.filter.estimate import EstimateRequest, Estimator
from undome.filter.sample import Sample
from undome.filter.yuv import Yuv
from undome.media import images
from undome.media.frames import Frame
from undome.media.timing import IntervalTimer
from undome_models.data.photos import BACKGROUNDS, PLATES, list_images, resize_image
from undome_models.data.plates import extract_plate_from_dark_room, extract_plate_from_pan

THUMBNAIL_SIZE = (64, 36)
CHANGED_LEVELS = 8
CHANGED_FRACTION = 0.005  # more than noise or a clock changes, and less than a passer-by
PAN_CHANGED_FRACTION = 0.25  # or a pause in the pan would count as many views
PAN_INTERVAL_S = 0.2
PAN_ROWS = 540
MAX_VIEWS = 120

TimedFrames = Iterable[tuple[Frame, float]]


class DuplicateCheck:
    """Stores a thumbnail of each image that differs from all previous ones."""

    def __init__(self, changed_fraction: float = CHANGED_FRACTION) -> None:
        self._changed_fraction = changed_fraction
        self._thumbnails: list[np.ndarray] = []

    def is_new(self, image: np.ndarray) -> bool:
        thumbnail = resize_image(image, THUMBNAIL_SIZE)
        changes = (
            cv2.absdiff(thumbnail, known_thumbnail).max(axis=2) > CHANGED_LEVELS
            for known_thumbnail in reversed(self._thumbnails)
        )
        if differs := all(changed.mean() > self._changed_fraction for changed in changes):
            self._thumbnails.append(thumbnail)
        return differs


class ImageDirectory:
    """A directory that rejects duplicate images, including those of earlier captures."""

    def __init__(self, directory: Path, suffix: str) -> None:
        self.directory = directory
        self.added_count = 0
        self._suffix = suffix
        self._duplicates = DuplicateCheck()
        self._existing_paths = list_images(directory)
        for path in self._existing_paths:
            self._duplicates.is_new(images.read_image(path).rgb)

    def __len__(self) -> int:
        return len(self._existing_paths) + self.added_count

    def add_if_new(self, image: np.ndarray) -> None:
        if self._duplicates.is_new(image):
            with write_atomically(
                self.directory / f"{time.strftime('%Y%m%d-%H%M%S')}-{len(self):05}{self._suffix}"
            ) as path:
                Image.fromarray(image).save(path, **images.SAVE_OPTIONS[str(images.get_format(path))])
            self.added_count += 1


class ReflectionCheck:
    """Rejects frames in which the model detects a reflection: as backgrounds, they would teach it to keep one."""

    def __init__(self, estimator: Estimator) -> None:
        self.rejected_count = 0
        self._estimator = estimator

    def accept_image(self, image: np.ndarray) -> bool:
        is_clean = self._estimator(EstimateRequest(Sample.from_frame(Yuv.from_rgb(image)))).preview is None
        self.rejected_count += not is_clean
        return is_clean


def open_image_directory(directory: Path, for_plates: bool) -> ImageDirectory:
    return ImageDirectory(directory / PLATES, ".png") if for_plates else ImageDirectory(directory / BACKGROUNDS, ".jpg")


def sample_frames(frames: TimedFrames, interval_s: float, rows: int | None = None) -> Iterator[np.ndarray]:
    timer = IntervalTimer(interval_s)
    return (frame.limit_height(rows).yuv.to_rgb() for frame, time_s in frames if timer.is_due(time_s))


def extract_dark_room_plates(frames: TimedFrames, interval_s: float) -> Iterator[np.ndarray]:
    """Moments with the lamp off, or aimed elsewhere, give none."""
    plates = map(extract_plate_from_dark_room, sample_frames(frames, interval_s))
    return (plate for plate in plates if (plate.max(axis=2) > 2 * CHANGED_LEVELS).mean() > CHANGED_FRACTION)


def extract_pan_plate(frames: TimedFrames) -> np.ndarray:
    new_views = filter(DuplicateCheck(PAN_CHANGED_FRACTION).is_new, sample_frames(frames, PAN_INTERVAL_S, PAN_ROWS))
    views = list(itertools.islice(new_views, MAX_VIEWS))
    return extract_plate_from_pan([view for view in views if view.shape == views[-1].shape])
