"""A video's display format: its size, orientation and field order."""

from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction

import av
import numpy as np
from av.filter import Graph

from undome.filter.yuv import NEUTRAL_CHROMA, Yuv
from undome.media.frames import Frame
from undome.media.pyav import to_fraction

ASPECT_TOLERANCE = 0.01


class FieldOrder(StrEnum):
    """Which field of an interlaced frame is displayed first, by FFmpeg's names."""

    TOP = "tff"
    BOTTOM = "bff"


# FFmpeg's AVFieldOrder. Despite its header's comment, FFmpeg treats TB as top field first.
FIELD_ORDERS = {2: FieldOrder.TOP, 3: FieldOrder.BOTTOM, 4: FieldOrder.TOP, 5: FieldOrder.BOTTOM}


def build_filter_graph(reference_frame: av.VideoFrame, name: str, arguments: str) -> Graph:
    """PyAV can neither read nor set a frame's field order, but FFmpeg's filters can."""
    graph = Graph()
    source = graph.add_buffer(
        width=reference_frame.width, height=reference_frame.height, format=reference_frame.format, time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    return graph


def _detect_field_order(frame: av.VideoFrame, declared_order: int) -> FieldOrder | None:
    if not frame.interlaced_frame:
        return FIELD_ORDERS.get(declared_order)
    graph = build_filter_graph(frame, "select", "eq(interlace_type,TOPFIRST)")
    graph.vpush(frame)
    try:
        graph.vpull()
    except av.BlockingIOError:
        return FieldOrder.BOTTOM
    return FieldOrder.TOP


@dataclass(frozen=True)
class VideoFormat:
    reference_frame: Frame
    field_order: FieldOrder | None
    matrix: tuple[int, ...] | None  # the display matrix, if it rotates or mirrors
    coded_aspect: Fraction | None  # the pixel aspect ratio in the bitstream. The container may declare another

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, stream: av.VideoStream) -> VideoFormat:
        data = frame.side_data.get("DISPLAYMATRIX")
        matrix = tuple(np.frombuffer(bytes(data), np.int32).tolist()) if data else None
        if matrix and matrix[0] > 0 and matrix[4] > 0 and not (matrix[1] or matrix[3]):
            matrix = None
        reference_frame = Frame.from_native(frame, get_pixel_aspect(stream))
        decoder = stream.codec_context
        return cls(
            reference_frame,
            _detect_field_order(frame, decoder.field_order),
            matrix,
            to_fraction(decoder.sample_aspect_ratio),
        )

    @property
    def size(self) -> tuple[int, int]:
        return self.reference_frame.yuv.size

    def is_equivalent(self, other: VideoFormat) -> bool:
        return (self.size, self.field_order, self.reference_frame.yuv.colour) == (
            other.size,
            other.field_order,
            other.reference_frame.yuv.colour,
        )

    def fit_frame(self, frame: Frame) -> Frame:
        """Converts `frame` to this format's size and colour space. A different aspect ratio gets black bars."""
        reference_frame = self.reference_frame
        (columns, rows) = self.size
        (source_columns, source_rows) = frame.yuv.size
        if frame.yuv.colour != reference_frame.yuv.colour:
            frame = Frame(Yuv.from_rgb(frame.yuv.to_rgb(), reference_frame.yuv.colour), frame.tags)
        elif frame.yuv.size == self.size:
            return frame
        pixel_aspect_ratio = (frame.tags.pixel_aspect or 1) / (reference_frame.tags.pixel_aspect or 1)
        width_scale = float(pixel_aspect_ratio) * source_columns * rows / (source_rows * columns)
        if abs(width_scale - 1) > ASPECT_TOLERANCE:
            columns, rows = (
                max(2, round(side / 2) * 2) for side in (columns * min(width_scale, 1), rows / max(width_scale, 1))
            )
        return pad_frame(Frame(frame.yuv.resize(columns, rows), reference_frame.tags), *self.size)

    def orient_frame(self, frame: Frame) -> Frame:
        """Applies the display matrix to the pixels, for containers that cannot store one."""
        if not self.matrix:
            return frame
        a, b, _, c, d, *_ = self.matrix
        planes = frame.yuv.planes
        tags = frame.tags
        if abs(b) > abs(a):
            planes = (planes[0].T, planes[1].T, planes[2].T)
            a = c
            d = b
            tags = replace(tags, pixel_aspect=tags.pixel_aspect and 1 / tags.pixel_aspect)
        y, u, v = (plane[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1] for plane in planes)
        return Frame(frame.yuv, tags).with_planes(Yuv(y, u, v, frame.yuv.colour))

    @property
    def oriented_field_order(self) -> FieldOrder | None:
        if not self.matrix or not self.field_order:
            return self.field_order
        a, b, _, _, d, *_ = self.matrix
        return (
            None if abs(b) > abs(a) else self.field_order if d > 0 else next(iter(set(FieldOrder) - {self.field_order}))
        )


def pad_frame(frame: Frame, columns: int, rows: int) -> Frame:
    """Centres `frame` on a black frame. The vertical offset is a whole number of field pairs."""
    yuv = frame.yuv
    if yuv.size == (columns, rows):
        return frame
    left = (columns - yuv.size[0]) // 4 * 2
    top = (rows - yuv.size[1]) // 8 * 4
    margins = np.array([(top, rows - yuv.size[1] - top), (left, columns - yuv.size[0] - left)])
    y = np.pad(yuv.y, margins, constant_values=round(yuv.colour.from_rgb[0, 3]))
    u, v = (np.pad(plane, margins // 2, constant_values=NEUTRAL_CHROMA) for plane in (yuv.u, yuv.v))
    return frame.with_planes(Yuv(y, u, v, yuv.colour))


def get_pixel_aspect(stream: av.VideoStream) -> Fraction | None:
    return to_fraction(stream.sample_aspect_ratio) or to_fraction(stream.codec_context.sample_aspect_ratio)
