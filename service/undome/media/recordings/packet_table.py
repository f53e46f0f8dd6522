"""The timestamps that a track's packets declare, and the track that results from repairing them."""

import math
from array import array
from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np

from undome.media.recordings import timing
from undome.media.recordings.timestamps import Timestamps, make_increasing

FIRST_PACKET_COUNT = 16
COLUMNS = 6
FORMATS_WITHOUT_PTS = ("avi", "asf")


@dataclass(frozen=True)
class Track:
    """The repaired timestamps of a track's packets, in its time base. The output starts at zero."""

    time_base: Fraction
    pts: np.ndarray
    dts: np.ndarray
    duration: np.ndarray
    is_keyframe: np.ndarray
    first_packets: list[bytes]
    has_format_change: bool

    @property
    def times_s(self) -> np.ndarray:
        return self.pts * float(self.time_base)

    @property
    def longest_pause_s(self) -> float:
        return float((np.diff(self.pts) - self.duration[:-1]).max(initial=0) * self.time_base)


@dataclass
class PacketTable:
    """The fields of a track's packets, one row for each packet read so far."""

    time_base: Fraction
    rows: array = field(default_factory=lambda: array("d"))
    first_packets: list[bytes] = field(default_factory=list)
    headers: set[int] = field(default_factory=set)
    is_truncated: bool = False

    def add_packet(self, packet: av.Packet, video_index: int) -> None:
        pts = packet.pts
        dts = packet.dts
        duration = packet.duration or 0
        # A duration of one tick is FFmpeg's guess, unless a tick is one frame, and then the timestamps imply it.
        declared = (
            math.nan if pts is None else pts,
            math.nan if dts is None else dts,
            duration if duration > 1 else math.nan,
        )
        self.rows.extend((*declared, packet.is_keyframe, video_index, packet.is_discard))
        self.is_truncated = packet.is_corrupt
        if len(self.first_packets) < FIRST_PACKET_COUNT and (self.first_packets or packet.is_keyframe):
            self.first_packets.append(bytes(packet))

    @property
    def columns(self) -> np.ndarray:
        return np.frombuffer(self.rows).reshape(-1, COLUMNS).T

    @property
    def is_hidden(self) -> np.ndarray:
        return self.columns[5] > 0

    def get_timestamps(self, format: str, frame_count: int, is_audio: bool) -> Timestamps:
        pts, dts, duration = self.columns[:3] * float(self.time_base)
        if format == "avi" and is_audio:  # FFmpeg's timestamps for G.726 count bytes, and not ticks
            durations = np.nan_to_num(duration, nan=float(self.time_base))
            if len(dts) > 1 and np.median(np.diff(dts)) > 2 * np.median(durations):
                dts = np.cumsum(durations) - durations
        video_index = np.clip(self.columns[4], 0, frame_count - 1).astype(np.int32)
        return Timestamps(
            dts if format in FORMATS_WITHOUT_PTS else pts, dts, duration, self.columns[3] > 0, video_index
        )

    def build_track(self, times: timing.Times, start_s: float, is_video: bool = False) -> Track:
        ticks, steps = (
            np.rint(seconds / float(self.time_base)).astype(np.int64) for seconds in (times.pts - start_s, times.steps)
        )
        declared = self.columns[2]
        durations = np.where(np.isnan(declared), steps, declared).astype(np.int64)
        pts = dts = make_increasing(ticks) if times.steps.any() else np.maximum(ticks, 0)
        if is_video:
            order = np.argsort(ticks, kind="stable")
            sorted_pts = make_increasing(ticks[order])
            display_index = np.argsort(order)
            reorder_depth = (np.arange(len(display_index)) - display_index).max()
            pts = sorted_pts[display_index]
            dts = np.r_[sorted_pts[0] - np.arange(reorder_depth, 0, -1) * max(1, steps[0]), sorted_pts][
                : len(sorted_pts)
            ]
            # With B-frames, a declared duration is that of another frame.
            durations = np.r_[np.diff(sorted_pts), (steps if reorder_depth else durations)[order[-1]]][display_index]
        is_keyframe = self.columns[3] > 0
        return Track(self.time_base, pts, dts, durations, is_keyframe, self.first_packets, len(self.headers) > 1)
