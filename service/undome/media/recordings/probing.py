"""Decodes a few of a file's packets, to find properties that their headers omit."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

from undome.errors import UndomeError
from undome.media.images import MAX_PIXELS
from undome.media.pyav import to_fraction
from undome.media.recordings.damage import demux_packets
from undome.media.recordings.video_format import VideoFormat

MAX_HEADERS = 64
FALLBACK_FPS = 25


def select_video_stream(container: InputContainer) -> av.VideoStream:
    video = container.streams.best("video")
    assert isinstance(video, av.VideoStream)
    return video


def get_declared_fps(video: av.VideoStream) -> Fraction:
    return to_fraction(video.guessed_rate) or to_fraction(video.average_rate) or Fraction(FALLBACK_FPS)


def check_size(path: Path, columns: int, rows: int) -> None:
    if columns * rows > MAX_PIXELS:
        raise UndomeError(f"{path}: it is larger than 8K ({MAX_PIXELS:,} pixels). Scale it down.")


def decode_packet(video: av.VideoStream, packet: av.Packet | None) -> list[av.VideoFrame]:
    """Returns no frames for a damaged packet. If `packet` is None, it drains and resets the decoder."""
    try:
        return video.decode(packet)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        return []
    finally:
        if packet is None:
            video.codec_context.flush_buffers()


def decode_indexed_frames(container: InputContainer, packet_count: int | None = None) -> Iterator[av.VideoFrame]:
    """Each frame's `pts` is its packet's index."""
    video = select_video_stream(container)
    for index, packet in enumerate(islice(demux_packets(container, [video]), packet_count)):
        packet.pts = packet.dts = index
        yield from decode_packet(video, packet)
    yield from decode_packet(video, None)


def probe_display_order(open_container: Callable[[], InputContainer], packet_count: int) -> np.ndarray:
    with open_container() as container:
        select_video_stream(container).codec_context.options = {"skip_loop_filter": "all"}  # the pixels are not used
        packet_indices = [
            frame.pts for frame in decode_indexed_frames(container, packet_count) if frame.pts is not None
        ]
    display_indices = np.full(packet_count, -1)
    display_indices[packet_indices] = np.arange(len(packet_indices))
    # A packet that produced no frame is placed after its predecessor.
    last_decoded = np.maximum.accumulate(np.where(display_indices >= 0, np.arange(packet_count), 0))
    return np.argsort(display_indices[last_decoded], kind="stable")


class FormatFinder:
    """Decodes the first key frame, and each one that carries new parameter sets."""

    def __init__(self, path: Path, video: av.VideoStream) -> None:
        self.formats: list[VideoFormat] = []
        self._path = path
        self._video = video
        self._headers = set[bytes]()
        self._extractor: BitStreamFilterContext | None = None
        if (video.codec_context.extradata or b"").startswith(b"\0\0"):  # parameter sets are in-band
            with suppress(av.FFmpegError):
                self._extractor = BitStreamFilterContext("extract_extradata", video)

    def _extract_header(self, packet: av.Packet) -> bytes:
        if self._extractor and not packet.has_sidedata("new_extradata"):
            with suppress(av.FFmpegError):
                (packet,) = self._extractor.filter(av.Packet(packet))
        return bytes(packet.get_sidedata("new_extradata")) if packet.has_sidedata("new_extradata") else b""

    def inspect_keyframe(self, keyframe: av.Packet) -> None:
        if len(self._headers) < MAX_HEADERS and (header := self._extract_header(keyframe)) not in self._headers:
            self._headers.add(header)
            for frame in decode_packet(self._video, keyframe) + decode_packet(self._video, None):
                self.add_frame(frame, self._video)

    def add_frame(self, frame: av.VideoFrame, video: av.VideoStream) -> None:
        check_size(self._path, frame.width, frame.height)
        video_format = VideoFormat.from_frame(frame, video)
        if not any(video_format.is_equivalent(known_format) for known_format in self.formats):
            self.formats.append(video_format)
