"""Converts between PyAV's frames and the filter's planes."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Any

import av
import cv2
import numpy as np

from undome.filter.yuv import BT601, BT709, BT2020, Colour, Yuv
from undome.media.pyav import to_fraction

# FFmpeg's numbers, which are those of ITU-T H.273.
UNSPECIFIED = 2
RESERVED = 3
BT601_MATRIX = 6
WEIGHTS = {1: BT709, 5: BT601, 6: BT601, 9: BT2020, 10: BT2020}
LIMITED_RANGE = 1
FULL_RANGE = 2


_get_cached_colour = cache(Colour)  # cached, since each instance stores its matrices


@dataclass(frozen=True)
class ColorMetadata:
    """The tags that tell a player how to display a frame. The output carries the camera's."""

    colorspace: int = UNSPECIFIED
    color_range: int = LIMITED_RANGE
    color_primaries: int = UNSPECIFIED
    color_trc: int = UNSPECIFIED
    pixel_aspect: Fraction | None = None

    def get_colour(self, rows: int) -> Colour:
        # Players guess an untagged frame's matrix from its height.
        return _get_cached_colour(
            WEIGHTS.get(self.colorspace, BT709 if rows >= 720 else BT601), self.color_range == FULL_RANGE
        )

    def apply_tags(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        target.colorspace = self.colorspace
        target.color_range = self.color_range
        target.color_primaries = self.color_primaries
        target.color_trc = self.color_trc


def _convert_pixel_format(frame: av.VideoFrame, pixel_format: str, tags: ColorMetadata) -> av.VideoFrame:
    """Keeps the YUV values. The matrix is hidden from FFmpeg, which rejects some although it uses none here."""
    original_matrix = frame.colorspace
    frame.colorspace = UNSPECIFIED
    converted = frame.reformat(format=pixel_format, src_color_range=tags.color_range, dst_color_range=tags.color_range)
    frame.colorspace = original_matrix
    tags.apply_tags(converted)
    return converted


@dataclass(frozen=True)
class Frame:
    yuv: Yuv
    tags: ColorMetadata
    _native: av.VideoFrame | None = None
    is_keyframe: bool = False  # in the stream that it was decoded from

    @classmethod
    def from_native(cls, frame: av.VideoFrame, pixel_aspect: Any = None) -> Frame:
        """Uses views of the decoder's planes if possible. The decoder still refers to them: never write to them."""
        is_full_range = frame.color_range == FULL_RANGE or frame.format.name.startswith("yuvj")
        matrix, primaries, transfer = (
            UNSPECIFIED if tag == RESERVED else tag  # RESERVED has no meaning, and x265 rejects it
            for tag in (frame.colorspace, frame.color_primaries, frame.color_trc)
        )
        tags = ColorMetadata(
            matrix, FULL_RANGE if is_full_range else LIMITED_RANGE, primaries, transfer, to_fraction(pixel_aspect)
        )
        columns = max(2, frame.width & ~1)
        rows = max(2, frame.height & ~1)
        if frame.format.is_rgb or frame.format.has_palette:
            return cls.from_rgb(
                frame.to_ndarray(format="rgb24")[:rows, :columns],
                replace(tags, colorspace=BT601_MATRIX, color_range=LIMITED_RANGE),
            )
        if frame.format.name not in ("yuv420p", "yuvj420p"):
            frame = _convert_pixel_format(frame, "yuv420p", tags)
        y, u, v = (
            np.ndarray((rows // step, columns // step), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
            for plane, step in zip(frame.planes, (1, 2, 2), strict=True)
        )
        is_encodable = frame.format.name == "yuv420p" and (frame.width, frame.height) == (columns, rows)
        return cls(Yuv(y, u, v, tags.get_colour(rows)), tags, frame if is_encodable else None, frame.key_frame)

    @classmethod
    def from_rgb(cls, image: np.ndarray, tags: ColorMetadata) -> Frame:
        return cls(Yuv.from_rgb(image, tags.get_colour(len(image))), tags)

    def with_buffer(self, buffer: np.ndarray | None) -> Frame:
        """This frame with the pixels of a packed buffer, if there is one."""
        if buffer is None:
            return self
        native = av.VideoFrame.from_numpy_buffer(buffer, "yuv420p")
        self.tags.apply_tags(native)
        return Frame(Yuv.from_buffer(buffer, self.yuv.colour), self.tags, native, self.is_keyframe)

    def with_planes(self, yuv: Yuv) -> Frame:
        """Players guess an untagged frame's colours from its height, so another height may need a tag."""
        tags = self.tags
        if tags.get_colour(yuv.size[1]) != yuv.colour:
            tags = replace(tags, colorspace=next(matrix for matrix in WEIGHTS if WEIGHTS[matrix] == yuv.colour.weights))
        return Frame(yuv, tags, is_keyframe=self.is_keyframe)

    def resize_planes(self, columns: int, rows: int) -> Frame:
        return self if (columns, rows) == self.yuv.size else self.with_planes(self.yuv.resize(columns, rows))

    def limit_height(self, rows: int | None) -> Frame:
        width, height = self.yuv.size
        if rows is None or rows >= height:
            return self
        return self.resize_planes(max(2, round(width * rows / height / 2) * 2), rows & ~1)

    def to_encoder_frame(
        self, pts: int, time_base: Fraction, is_keyframe: bool = False, pixel_format: str = "yuv420p"
    ) -> av.VideoFrame:
        native = self._native or self.with_buffer(self.yuv.to_buffer())._native
        assert native is not None
        if pixel_format != native.format.name:
            native = _convert_pixel_format(native, pixel_format, self.tags)
        native.pts = pts
        native.time_base = time_base
        # Left as the decoder set it, this would force the camera's key frames on the encoder.
        native.pict_type = av.video.frame.PictureType.I if is_keyframe else av.video.frame.PictureType.NONE
        return native


def compute_psnr(distorted: Yuv, original: Yuv) -> float:
    """The PSNR in RGB, from the errors in the planes."""
    errors = [
        cv2.norm(plane, original_plane, cv2.NORM_L2SQR) / plane.size
        for plane, original_plane in zip(distorted.planes, original.planes, strict=True)
    ]
    error = float(np.square(original.colour.to_rgb[:, :3]).mean(axis=0) @ errors)
    return 10 * math.log10(255**2 / max(error, 1e-3))
