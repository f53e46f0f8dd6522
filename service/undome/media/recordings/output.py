"""Muxing a video file, and the capabilities of each container format."""

import io
import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Stream

from undome.errors import UndomeError
from undome.media.pyav import to_fraction
from undome.media.recordings.packet_index import PacketIndex

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".ts": "mpegts", ".avi": "avi"}
FORMATS_WITH_DISPLAY_MATRIX = ("mp4", "mov", "matroska")
FORMATS_WITH_EDIT_LIST = ("mp4", "mov")
MAX_STEP_TICKS = {"mp4": 2**31 - 1, "mov": 2**31 - 1, "mpegts": 2**32 - 1, "avi": 60_000}
VFR_AVI_TICKS_PER_S = 100
TICK_TOLERANCE = 0.1


def get_container_format(target: Path) -> str:
    if (format := CONTAINERS.get(target.suffix.lower())) is None:
        raise UndomeError(f"{target}: a cleaned video's name must end in one of {', '.join(CONTAINERS)}.")
    return format


def choose_video_time_base(format: str, packet_index: PacketIndex) -> Fraction:
    """AVI stores an entry per tick, so a tick is one frame, or as long as a variable frame rate allows."""
    if format != "avi":
        return packet_index.video.time_base
    ticks = (packet_index.video.times_s - packet_index.video.times_s[packet_index.first_frame_index]) * float(
        packet_index.fps
    )
    if abs(ticks - np.rint(ticks)).max() < TICK_TOLERANCE and (np.diff(np.sort(np.rint(ticks))) > 0).all():
        return 1 / packet_index.fps
    return Fraction(1, max(VFR_AVI_TICKS_PER_S, round(2 * packet_index.fps)))


def _get_codec_name(stream: Stream) -> str:
    assert stream.codec_context is not None
    name = stream.codec_context.codec.canonical_name
    return "mp3" if name == "mp2" else name  # several containers use one tag for both


def can_mux_stream(format: str, stream: Stream, packets: list[bytes]) -> bool:
    """Muxes and reads back `packets`, since FFmpeg also accepts tracks that it then writes as unreadable data."""
    file = io.BytesIO()
    step = max(1, round(Fraction(1, 25) / (to_fraction(stream.time_base) or 1)))
    try:
        with av.open(file, "w", format) as output:
            output_stream = output.add_stream_from_template(stream, opaque=True)
            for index, data in enumerate(packets):
                packet = av.Packet(data)
                packet.stream = output_stream
                packet.time_base = stream.time_base or Fraction(1)
                packet.pts = packet.dts = index * step
                packet.duration = step
                packet.is_keyframe = index == 0 or stream.type != "video"
                output.mux(packet)
        file.seek(0)
        with av.open(file, "r", format) as written:
            output_stream = written.streams[0]
            if output_stream.codec_context is None or _get_codec_name(output_stream) != _get_codec_name(stream):
                return False
            return stream.type == "subtitle" or next(written.decode(output_stream), None) is not None
    except av.FFmpegError, ValueError, IndexError:
        return False


class Muxer:
    """Keeps each track's DTS increasing in the output's time base, which may be coarser than the input's."""

    def __init__(self, container: OutputContainer, target: Path) -> None:
        self.container = container
        self.format = container.format.name
        self._target = target
        self._max_step = MAX_STEP_TICKS.get(self.format, math.inf)
        self._last_dts: dict[Stream, int] = {}

    def write_packets(self, stream: Stream, packets: Iterable[av.Packet]) -> None:
        for packet in packets:
            self.container.start_encoding()  # this fixes the streams' time bases
            time_base = stream.time_base
            source_time_base = packet.time_base
            assert time_base
            assert packet.pts is not None
            assert packet.dts is not None
            scale = (
                source_time_base.numerator
                * time_base.denominator
                / (source_time_base.denominator * time_base.numerator)
            )
            pts, dts, duration = (
                math.floor(value * scale + 0.5) for value in (packet.pts, packet.dts, packet.duration or 0)
            )
            last_dts = self._last_dts.get(stream, dts - 1)
            self._last_dts[stream] = dts = max(dts, last_dts + 1)
            if dts - last_dts > self._max_step:
                gap_s = round((dts - last_dts) * float(time_base))
                raise UndomeError(f"{self._target}: such a file cannot hold the input's {gap_s} s gap. Use .mkv.")
            packet.stream = stream
            packet.time_base = time_base
            packet.pts = max(pts, dts)
            packet.dts = dts
            packet.duration = duration
            self.container.mux(packet)
