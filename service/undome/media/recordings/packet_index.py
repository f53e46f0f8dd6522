"""A fast pass over a video file's packets, which determines their timestamps before anything is written."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from undome.errors import UndomeError
from undome.media.pyav import to_fraction
from undome.media.recordings import timing
from undome.media.recordings.damage import (
    count_late_tracks,
    demux_packets,
    describe_truncation,
    reject_concatenated_file,
)
from undome.media.recordings.packet_table import COLUMNS, PacketTable, Track
from undome.media.recordings.probing import (
    FALLBACK_FPS,
    FormatFinder,
    decode_indexed_frames,
    get_declared_fps,
    probe_display_order,
    select_video_stream,
)
from undome.media.recordings.video_format import VideoFormat

MAX_PACKETS = 10_000_000  # about 35 hours of 30 frames a second, with audio
MIN_FPS = 0.001
MAX_FPS = 1000
# These are recorded live, with the sender's clock. In other formats, a gap is elapsed time.
STREAM_FORMATS = ("mpegts", "mpeg", "dhav", "flv", "ogg")
MAX_STREAM_GAP_S = 10
MAX_GAP_S = 7 * 24 * 3600
FORMATS_WITHOUT_DTS = ("matroska", "nut", "dhav")
DECLARED_RATE_TOLERANCE = 0.04
MAX_DECLARED_FPS = 240
ADTS_FORMAT_MASK = 0xFFF0_FDC0  # masks the sync word, profile, sample rate and channels of an ADTS header


@dataclass(frozen=True)
class PacketIndex:
    video: Track
    tracks: dict[int, Track]  # by stream index, including the video
    formats: list[VideoFormat]
    fps: Fraction
    first_frame_index: int  # the packet index of the first frame that decodes
    is_hidden: np.ndarray  # for each video packet, whether an edit list excludes it
    notes: list[str]

    @property
    def first_keyframe_index(self) -> int:
        """The key frame from which the first frame is decoded. A recording may start before it."""
        return int(np.flatnonzero(self.video.is_keyframe[: self.first_frame_index + 1]).max(initial=0))

    @cached_property
    def duration_s(self) -> float:
        return float((self.video.pts + self.video.duration).max() * self.video.time_base)


def _has_adts(audio: av.AudioStream) -> bool:
    return audio.codec_context is not None and audio.name == "aac" and not audio.codec_context.extradata


def _read_packet_tables(
    path: Path, container: InputContainer, format_finder: FormatFinder
) -> tuple[dict[int, PacketTable], int]:
    """Returns a table for each track that has packets, and the byte offset of the last packet's end."""
    video = select_video_stream(container)
    frame_count = 0
    end_byte = 0
    tables = {
        stream.index: PacketTable(to_fraction(stream.time_base) or 1 / get_declared_fps(video))
        for stream in container.streams
    }
    adts_indices = {stream.index for stream in container.streams.audio if _has_adts(stream)}
    first_header = video.codec_context.extradata
    for packet_count, packet in enumerate(demux_packets(container, list(container.streams))):
        if packet_count == MAX_PACKETS:
            raise UndomeError(f"{path}: it has more than {MAX_PACKETS:,} packets. Split it into shorter files.")
        index = packet.stream_index
        frame_count += (is_video := index == video.index)
        tables[index].add_packet(packet, frame_count - 1)
        end_byte = max(end_byte, (packet.pos or 0) + packet.size)
        if is_video and packet.is_keyframe:
            format_finder.inspect_keyframe(packet)
            if packet.has_sidedata("new_extradata"):  # the container's header for the track, and not the frame's
                tables[index].headers |= {hash(first_header), hash(bytes(packet.get_sidedata("new_extradata")))}
        elif index in adts_indices:
            tables[index].headers.add(int.from_bytes(memoryview(packet)[:4]) & ADTS_FORMAT_MASK)
    return {index: table for index, table in tables.items() if table.rows}, end_byte


def _compute_end_s(table: PacketTable) -> float:
    pts, dts, duration = np.nan_to_num(table.columns[:3])
    return float((np.maximum(pts, dts) + np.maximum(duration, 1)).max() * table.time_base)


def build_packet_index(path: Path, open_container: Callable[[], InputContainer]) -> PacketIndex:
    no_frames_error = UndomeError(f"{path}: no frame of it can be decoded.")
    with open_container() as container:
        video = select_video_stream(container)
        format = container.format.name.partition(",")[0]
        video_index = video.index
        fps = get_declared_fps(video)
        may_reorder = video.codec_context.has_b_frames
        tables, end_byte = _read_packet_tables(path, container, format_finder := FormatFinder(path, video))
        if video_index not in tables:
            raise no_frames_error
        reject_concatenated_file(path, format, end_byte)
        # A stream's demuxer also flags the packet at which two recordings were concatenated.
        truncated_tables = [table for table in tables.values() if table.is_truncated and format != "mpegts"]
        fault = describe_truncation(
            path, container, max(map(_compute_end_s, tables.values())), end_byte, bool(truncated_tables)
        )
        for table in truncated_tables:
            if len(table.rows) > COLUMNS and format in ("mov", "flv"):  # in these, a partial frame cannot be decoded
                del table.rows[-COLUMNS:]
        late_count = count_late_tracks(container) if format in STREAM_FORMATS else 0
        audio_indices, subtitle_indices = (
            [stream.index for stream in streams if stream.index in tables]
            for streams in (container.streams.audio, container.streams.subtitles)
        )
    frame_count = len(tables[video_index].is_hidden)
    is_hidden = tables[video_index].is_hidden
    timestamps = {
        stream_index: tables[stream_index].get_timestamps(format, frame_count, stream_index in audio_indices)
        for stream_index in (video_index, *audio_indices, *subtitle_indices)
    }
    repaired = timing.repair_timestamps(
        timing.VideoTiming(
            timestamps[video_index],
            float(1 / fps) if fps <= MAX_DECLARED_FPS else 1 / FALLBACK_FPS,
            MAX_STREAM_GAP_S if format in STREAM_FORMATS else MAX_GAP_S,
            may_reorder,
            format not in FORMATS_WITHOUT_DTS,
            lambda count: probe_display_order(open_container, min(count, frame_count)),
        ),
        [timestamps[stream_index] for stream_index in audio_indices],
        [timestamps[stream_index] for stream_index in subtitle_indices],
    )
    first_frame_index = 0
    if (
        not format_finder.formats
        or not timestamps[video_index].is_keyframe[0]
        or is_hidden[0]
        or repaired.video.pts.argmin()
    ):
        with open_container() as container:
            if (frame := next(decode_indexed_frames(container), None)) is None:
                raise no_frames_error
            first_frame_index = frame.pts or 0
            format_finder.add_frame(frame, select_video_stream(container))
    start_s = repaired.video.pts[first_frame_index]
    for stream_index, times in zip(audio_indices, repaired.audio_tracks, strict=True):
        start_s = times.pts[~tables[stream_index].is_hidden].min(initial=start_s)
    tracks = {
        stream_index: tables[stream_index].build_track(times, start_s, is_video=stream_index == video_index)
        for stream_index, times in zip(
            timestamps, (repaired.video, *repaired.audio_tracks, *repaired.subtitles), strict=True
        )
    }
    notes = [fault] if fault else []
    if late_count > 0:
        notes.append(f"{late_count} of its tracks start too late to be read, and are left out.")
    if repaired.discontinuity_count:
        part_count = repaired.discontinuity_count + 1
        notes.append(f"its clock restarts or jumps. Its {part_count} parts follow one another in the output.")
    step_s = float(np.median(repaired.video.steps))
    if abs(step_s * fps - 1) > DECLARED_RATE_TOLERANCE:  # it may be 0, 180000, or the field rate
        fps = Fraction(min(max(1 / step_s, MIN_FPS), MAX_FPS)).limit_denominator(1001)
    return PacketIndex(tracks[video_index], tracks, format_finder.formats, fps, first_frame_index, is_hidden, notes)
