"""Derives a stream's properties from its packets, decoding as few as possible."""

import re
from typing import NamedTuple

import av

from undome.media import nal
from undome.media.packets import CodecParameters, EncodedPacket

JPEG_SIZE_PATTERN = re.compile(b"\xff\xc0.{7}", re.DOTALL)


class FrameFormat(NamedTuple):
    size: tuple[int, int]
    is_standard: bool  # 8-bit 4:2:0 and progressive, like the encoder's output
    may_reorder: bool


class InspectedPacket(NamedTuple):
    packet: EncodedPacket  # a key frame includes its parameter sets
    frame_format: FrameFormat | None  # None until a key frame could be decoded
    is_idr: bool = False
    is_b_frame: bool = False


def _probe_frame_format(codec: CodecParameters, keyframe: bytes) -> FrameFormat | None:
    decoder = av.CodecContext.create(codec.name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.extradata = codec.extradata
    decoder.thread_count = 1
    try:
        frames = decoder.decode(av.Packet(nal.add_recovery_point(keyframe, codec.name))) + decoder.decode(None)
    except av.FFmpegError:
        return None
    if not frames:
        return None
    frame = frames[0]
    is_standard = frame.format.name in ("yuv420p", "yuvj420p") and not frame.interlaced_frame
    return FrameFormat((frame.width, frame.height), is_standard, decoder.has_b_frames)


class PacketInspector:
    """Inspects one connection. It decodes the first key frame, and then only those that declare another format."""

    def __init__(self, codec: CodecParameters) -> None:
        self._codec = codec
        self._parameter_sets = nal.ParameterSets(*codec) if codec.name in nal.SYNTAX else None
        self._frame_format: FrameFormat | None = None
        self._declared_format: object = None
        self._newest_ticks = -1

    def inspect_packet(self, packet: EncodedPacket) -> InspectedPacket:
        if self._parameter_sets is None:
            size_match = JPEG_SIZE_PATTERN.search(packet.data) if self._codec.name == "mjpeg" else None
            return InspectedPacket(packet, self._update_frame_format(packet, size_match and size_match[0]))
        header = nal.Head.parse(packet.data, self._codec.name)
        self._parameter_sets.update_from(header)
        if packet.is_keyframe:
            packet = packet._replace(data=self._parameter_sets.insert_in_band(packet.data, header))
        frame_format = self._update_frame_format(packet, self._parameter_sets.sps)
        # H.265 cameras use B-slices that reference only past frames, so detect B-frames by reordering.
        is_reordered = bool(frame_format and frame_format.may_reorder and packet.ticks < self._newest_ticks)
        self._newest_ticks = max(self._newest_ticks, packet.ticks)
        is_b_frame = header.slice_type == nal.H264_B_SLICE if self._codec.name == "h264" else is_reordered
        return InspectedPacket(packet, frame_format, header.is_idr, is_b_frame)

    def _update_frame_format(self, packet: EncodedPacket, declared_format: object) -> FrameFormat | None:
        if packet.is_keyframe and (self._frame_format is None or declared_format != self._declared_format):
            self._frame_format = _probe_frame_format(self._codec, packet.data)
            self._declared_format = declared_format
        return self._frame_format
