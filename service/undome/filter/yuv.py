"""A frame as 8-bit YUV 4:2:0 planes: the only format that the filter analyses."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

BT601 = (0.299, 0.587, 0.114)
BT709 = (0.2126, 0.7152, 0.0722)
BT2020 = (0.2627, 0.678, 0.0593)
NEUTRAL_CHROMA = 128
GREY_TOLERANCE = 2


@dataclass(frozen=True)
class Colour:
    """The colour matrix and range of the planes."""

    weights: tuple[float, float, float] = BT601
    full_range: bool = True

    @cached_property
    def from_rgb(self) -> np.ndarray:
        """The 3x4 matrix from (R, G, B, 1) to (Y, U, V), all as bytes."""
        luma = np.array(self.weights)
        black, luma_range, chroma_range = (0, 255, 255) if self.full_range else (16, 219, 224)
        blue, red = ((np.eye(3)[index] - luma) / (2 - 2 * luma[index]) for index in (2, 0))
        linear = np.stack([luma * luma_range, blue * chroma_range, red * chroma_range]) / 255
        return np.column_stack([linear, (black, NEUTRAL_CHROMA, NEUTRAL_CHROMA)]).astype(np.float32)

    @cached_property
    def to_rgb(self) -> np.ndarray:
        return np.linalg.inv(np.vstack([self.from_rgb, (0, 0, 0, 1)]))[:3].astype(np.float32)

    @cached_property
    def grey_values(self) -> np.ndarray:
        """Each luma byte as a pixel value from 0 to 1."""
        return np.clip((self.to_rgb[0, 0] * (np.arange(256, dtype=np.float32) - self.from_rgb[0, 3])) / 255, 0, 1)


JPEG_COLOUR = Colour()


def resize_plane(plane: np.ndarray, columns: int, rows: int) -> np.ndarray:
    if plane.shape[:2] == (rows, columns):
        return plane
    # Area averaging is slow for odd ratios, and bilinear sampling only aliases beyond a factor of two.
    interpolation = cv2.INTER_AREA if plane.shape[1] > 2 * columns else cv2.INTER_LINEAR
    return cv2.resize(plane, (columns, rows), interpolation=interpolation)


@dataclass(frozen=True)
class Yuv:
    y: np.ndarray
    u: np.ndarray
    v: np.ndarray
    colour: Colour

    @classmethod
    def from_rgb(cls, image: np.ndarray, colour: Colour = JPEG_COLOUR) -> Yuv:
        y, u, v = cv2.split(cv2.transform(image, colour.from_rgb))
        chroma_size = (image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2
        return cls(y, resize_plane(u, *chroma_size), resize_plane(v, *chroma_size), colour)

    @classmethod
    def from_buffer(cls, buffer: np.ndarray, colour: Colour) -> Yuv:
        """Views of the three planes packed one after another, as rows of the frame's width."""
        rows = len(buffer) * 2 // 3
        u, v = buffer[rows:].reshape(2, rows // 2, -1)
        return cls(buffer[:rows], u, v, colour)

    @property
    def size(self) -> tuple[int, int]:
        return self.y.shape[1], self.y.shape[0]

    @property
    def planes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.y, self.u, self.v

    @property
    def is_grey(self) -> bool:
        return all(
            cv2.absdiff(plane[::4], np.array([float(NEUTRAL_CHROMA)])).max() <= GREY_TOLERANCE
            for plane in (self.u, self.v)
        )

    def to_buffer(self) -> np.ndarray:
        """Returns a packed copy, for `from_buffer`."""
        columns, rows = self.size
        buffer = np.empty((rows * 3 // 2, columns), np.uint8)
        for target, source in zip(Yuv.from_buffer(buffer, self.colour).planes, self.planes, strict=True):
            target[:] = source
        return buffer

    def resize(self, columns: int, rows: int) -> Yuv:
        u, v = (resize_plane(plane, columns // 2, rows // 2) for plane in (self.u, self.v))
        return Yuv(resize_plane(self.y, columns, rows), u, v, self.colour)

    def to_rgb(self) -> np.ndarray:
        return cv2.transform(cv2.merge([resize_plane(plane, *self.size) for plane in self.planes]), self.colour.to_rgb)
