"""Screens a sample of a file's frames for glare, which costs far less than decoding them all."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise

import numpy as np

from undome.filter.veils.tracker import SAMPLE_INTERVAL_S
from undome.filter.video import VideoFilter
from undome.media.frames import Frame
from undome.media.recordings.packet_index import PacketIndex
from undome.media.recordings.reader import VideoReader
from undome.media.recordings.timing import MAX_REORDERED_FRAMES

# Between sampled frames. It allows for a rate of 29.97, and for jitter.
MAX_SPACING_S = SAMPLE_INTERVAL_S * 1.03


def _select_packet_ranges(packet_index: PacketIndex) -> Iterator[range]:
    """The packets to decode: key frames, and as many after one as it takes to keep the spacing or reach the end."""
    packet_count = np.flatnonzero(~packet_index.is_hidden).max(initial=packet_index.first_frame_index) + 1
    times = packet_index.video.times_s[:packet_count]
    keyframes = np.flatnonzero(packet_index.video.is_keyframe[:packet_count])
    sampled_s = -math.inf
    starts = [packet_index.first_keyframe_index, *keyframes[keyframes > packet_index.first_frame_index].tolist()]
    for first, end in pairwise([*starts, len(times)]):
        next_s = times[end] if end < len(times) else math.inf
        if next_s - sampled_s > MAX_SPACING_S:
            candidates = np.flatnonzero(times[first:end] >= next_s - MAX_SPACING_S)
            last = first + int(candidates[0]) if len(candidates) else end - 1
            # An interlaced frame's second field may be a packet of its own.
            yield range(
                first,
                min(max(last, packet_index.first_frame_index) + 1 + bool(packet_index.formats[0].field_order), end),
            )
            sampled_s = times[first : last + 1].max()


def _decode_samples(reader: VideoReader) -> Iterator[tuple[Frame, float] | None]:
    """None where frames are missing: they are damaged, or need the packets that were skipped."""
    packets = reader.read_packets()
    position = 0
    packets_per_frame = 2 if reader.packet_index.formats[0].field_order else 1
    for packet_range in _select_packet_ranges(reader.packet_index):
        pending = None
        yielded_s = -math.inf
        frame_count = 0
        for packet in chain(islice(packets, packet_range.start - position, packet_range.stop - position), [None]):
            for frame, pts in reader.decode_frames(packet):
                time_s = float((pts or 0) * reader.time_base)
                if pending and time_s - yielded_s > MAX_SPACING_S:
                    yield pending
                    yielded_s = pending[1]
                pending = frame, time_s
                frame_count += 1
        position = packet_range.stop
        yield pending if frame_count * packets_per_frame >= len(packet_range) - MAX_REORDERED_FRAMES else None


def find_first_suspect(
    reader: VideoReader, video_filter: VideoFilter, on_progress: Callable[[float], None]
) -> int | None:
    """The index of the first sample that may have glare, if any. Sample 0 is the file's first frame."""
    if video_filter.options.is_off:
        return None
    for index, sample in enumerate(_decode_samples(reader)):
        if sample is None:
            return index
        # These timestamps make the filter analyse every sample, for a ring and for a veil.
        video_filter.clean_frame(sample[0].yuv, index * SAMPLE_INTERVAL_S)
        if video_filter.layers or video_filter.is_suspicious:
            return index
        on_progress(sample[1])

    return None
