"""Reads a video file as packets or frames, with timestamps that start at zero and never jump."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream

from undome.errors import UndomeError
from undome.media.frames import Frame
from undome.media.images import FORMAT_NAMES
from undome.media.pyav import to_fraction
from undome.media.recordings.damage import demux_packets, has_truncated_fragment_index, is_index_missing
from undome.media.recordings.packet_index import PacketIndex, build_packet_index
from undome.media.recordings.probing import check_size, decode_packet, get_declared_fps, select_video_stream
from undome.media.recordings.video_format import get_pixel_aspect

# An allowlist, because FFmpeg would also open a text file as video, or follow a playlist to other files and hosts.
READABLE_FORMATS = "mov,matroska,mpegts,mpeg,avi,flv,asf,h264,hevc,dhav,mjpeg,jpeg_pipe,yuv4mpegpipe,nut,mxf,ogg"
# In a directory, files with these suffixes are treated as videos.
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ps", ".vob", ".avi"),
    *(".flv", ".asf", ".wmv", ".264", ".h264", ".265", ".h265", ".hevc", ".dav", ".mjpeg", ".mjpg", ".y4m", ".nut"),
    *(".mxf", ".ogv"),
}


def _create_open_error(path: Path) -> UndomeError:
    if path.is_file() and is_index_missing(path):
        return UndomeError(
            f"{path}: it has no index (its moov box), as when a recording is cut short, so no frame can be decoded. "
            "Export it from the recorder again."
        )
    return UndomeError(f"{path}: it is neither a picture ({FORMAT_NAMES}) nor a video that can be read.")


def open_video(path: Path) -> InputContainer:
    options = {"format_whitelist": READABLE_FORMATS}
    if path.is_file() and has_truncated_fragment_index(path):  # FFmpeg would read every index first, and fail
        options["seekable"] = "0"
    try:
        container = av.open(f"file:{path}", container_options=options)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise _create_open_error(path) from error
    try:
        video = container.streams.best("video")
        if not isinstance(video, av.VideoStream) or video.codec_context is None or not video.codec_context.width:
            raise _create_open_error(path)
        check_size(path, video.codec_context.width, video.codec_context.height)
    except UndomeError:
        container.close()
        raise
    video.codec_context.thread_type = "AUTO"
    return container


class VideoReader:
    """Reads its container once. Another pass needs a new container, and can reuse `packet_index`."""

    def __init__(self, container: InputContainer, packet_index: PacketIndex | None = None) -> None:
        self.container = container
        self.video = select_video_stream(container)
        self._cached_index = packet_index
        self.path = Path(container.name.removeprefix("file:"))
        self.fps = get_declared_fps(self.video)
        self.time_base = to_fraction(self.video.time_base) or 1 / self.fps
        self.damaged_count = 0  # frames that were decoded with errors

    @cached_property
    def packet_index(self) -> PacketIndex:
        return self._cached_index or build_packet_index(self.path, partial(open_video, self.path))

    def read_packets(self, *side_streams: Stream) -> Iterator[av.Packet]:
        """Yields the packets of the video and of `side_streams`, in storage order."""
        tracks = self.packet_index.tracks
        counts = dict.fromkeys(tracks, 0)
        for packet in demux_packets(self.container, [self.video, *side_streams]):
            track = tracks[packet.stream_index]
            index = counts[packet.stream_index]
            counts[packet.stream_index] += 1
            if index < len(track.pts):  # else it is incomplete, or was recorded since the file was indexed
                packet.pts = int(track.pts[index])
                packet.dts = int(track.dts[index])
                packet.duration = int(track.duration[index])
                packet.time_base = track.time_base
                yield packet

    def decode_frames(self, packet: av.Packet | None) -> Iterator[tuple[Frame, int | None]]:
        """Yields each frame with its PTS. If `packet` is None, it drains the decoder."""
        for frame in decode_packet(self.video, packet):
            check_size(self.path, frame.width, frame.height)
            self.damaged_count += frame.is_corrupt
            yield Frame.from_native(frame, get_pixel_aspect(self.video)), frame.pts

    def read_frames(self, *side_streams: Stream) -> Iterator[tuple[Frame, int] | av.Packet]:
        """Yields frames with increasing timestamps, interleaved with the packets of `side_streams`."""
        last_pts = -1
        for packet in chain(self.read_packets(*side_streams), [None]):
            if packet is not None and packet.stream is not self.video:
                yield packet
                continue
            for frame, pts in self.decode_frames(packet):
                yield frame, (last_pts := max(pts or 0, last_pts + 1))
