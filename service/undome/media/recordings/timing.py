"""A file's timestamps, repaired so that its packets can be copied or decoded.

`Timeline` finds the clock's discontinuities, as it does for a camera. A file has no wall clock, so each packet counts
as arriving one typical step after the last. The intervals between discontinuities are *segments*. They are
concatenated, each with its audio.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from undome.media.recordings.timestamps import (
    Timestamps,
    estimate_steps,
    find_valid_indices,
    interpolate_gaps,
    remove_outliers,
)
from undome.media.timing import MAX_AUDIO_OFFSET_S, Timeline

MAX_REORDERED_FRAMES = 16  # the limit in H.264 and H.265
MIN_REORDERED_FRACTION = 0.04  # of PTS that step back while DTS increases. Faults are rarer
ORDER_PROBE_FRAMES = 32
EPSILON_S = 1e-5


@dataclass(frozen=True)
class VideoTiming:
    timestamps: Timestamps
    step_s: float  # as declared, and used if no step can be measured
    max_gap_s: float  # a longer step is a jump of the clock
    may_reorder: bool
    has_dts: bool  # otherwise the file stores only PTS
    # Decodes the given number of packets, and returns their indices in display order.
    probe_display_order: Callable[[int], np.ndarray]


@dataclass(frozen=True)
class Times:
    """The PTS of each packet of a track, and the typical step at that packet."""

    pts: np.ndarray
    steps: np.ndarray


@dataclass(frozen=True)
class RepairedTimes:
    video: Times
    audio_tracks: list[Times]
    subtitles: list[Times]
    discontinuity_count: int


@dataclass(frozen=True)
class _Segments:
    times: np.ndarray  # of each packet, increasing in storage order
    starts: np.ndarray  # the index of each segment's first packet
    offsets: np.ndarray  # from each segment's declared timestamps to its `times`

    @classmethod
    def from_clock(cls, clock: np.ndarray, steps: np.ndarray, max_gap_s: float) -> _Segments:
        timeline = Timeline(0, min_step_s=0, max_lead_s=max_gap_s)
        arrivals = zip(map(float, clock), map(float, np.cumsum(steps) - steps), strict=True)
        times = np.fromiter(
            (
                timeline.map_video_time(None if math.isnan(timestamp) else timestamp, now_s, is_keyframe=True)
                for timestamp, now_s in arrivals
            ),
            float,
        )
        if not len(indices := find_valid_indices(clock)):
            return cls(times, np.zeros(1, int), np.zeros(1))
        offsets = (times - clock)[indices]
        is_new = abs(np.diff(offsets, prepend=np.inf)) > EPSILON_S
        return cls(times, np.r_[0, indices[is_new][1:]], offsets[is_new])

    def find_segment(self, packets: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, packets, side="right") - 1


@dataclass(frozen=True)
class _AudioRun:
    """Audio with no discontinuity or pause."""

    track: int
    segment: int
    times: np.ndarray
    end_s: float


def _clean_clock(timestamps: Timestamps, clock: np.ndarray, step_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns `clock` without its outliers, and its typical steps."""
    steps = estimate_steps(clock, np.nan_to_num(timestamps.duration, nan=step_s))
    return remove_outliers(clock, steps), steps


def _is_reordered(video: VideoTiming) -> bool:
    timestamps = video.timestamps
    is_back = np.diff(timestamps.pts) < 0
    is_stored_in_order = np.diff(timestamps.dts) > 0
    if not video.may_reorder:  # FFmpeg derives this from the start of the file alone
        return bool((is_back & is_stored_in_order).any() and is_back.mean() > MIN_REORDERED_FRACTION) and video.has_dts
    if is_back.any() or np.isnan(timestamps.pts).any():
        return True
    return bool((np.diff(video.probe_display_order(ORDER_PROBE_FRAMES)) < 0).any())


def _sort_within_gops(timestamps: Timestamps) -> np.ndarray:
    return timestamps.any_time[np.lexsort((timestamps.any_time, np.cumsum(timestamps.is_keyframe)))]


def _compute_reordered_pts(
    video: VideoTiming, clock: np.ndarray, segments: _Segments, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each packet's PTS and segment. The PTS is NaN where the declared one is implausible."""
    declared = video.timestamps.pts
    indices = np.arange(len(clock))
    segment = segments.find_segment(indices)
    # At a jump, an encoder already uses the new clock for the frames that it reorders ahead.
    for index, start in enumerate(segments.starts[1:], 1):
        ahead = slice(max(segments.starts[index - 1], start - MAX_REORDERED_FRAMES), start)
        if segments.offsets[index] < segments.offsets[index - 1] - MAX_REORDERED_FRAMES * steps[start]:
            segment[ahead][declared[ahead] >= clock[start] - EPSILON_S] = index
    pts = declared + segments.offsets[segment]
    earliest, latest = (
        segments.times.take(indices + direction * MAX_REORDERED_FRAMES, mode="clip") for direction in (-1, 1)
    )
    latest[-MAX_REORDERED_FRAMES:] += video.max_gap_s
    pts[(pts < earliest - MAX_REORDERED_FRAMES * steps) | (pts > latest + MAX_REORDERED_FRAMES * steps)] = np.nan
    order = np.argsort(pts)
    repeats = np.flatnonzero(np.diff(pts[order]) < EPSILON_S)
    repeats = repeats[segment[order[repeats]] == segment[order[repeats + 1]]]
    pts[order[repeats]] = pts[order[repeats + 1]] = np.nan
    if not (np.diff(pts) < 0)[np.diff(segment) == 0].any():  # these timestamps only count the packets, as AVI's do
        pts[:] = np.nan
    return pts, segment


def _interpolate_pts(pts: np.ndarray, order: np.ndarray, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Interpolates the missing PTS from the display order."""
    display_pts = remove_outliers(pts[order], steps)
    indices = find_valid_indices(display_pts)
    if len(indices) and (np.diff(display_pts[indices]) > 0).all():
        elapsed = np.cumsum(steps)
        times = elapsed + np.interp(elapsed, elapsed[indices], (display_pts - elapsed)[indices])
    return times[np.argsort(order)]


def _repair_video(video: VideoTiming) -> tuple[Times, np.ndarray, _Segments]:
    timestamps = video.timestamps
    is_reordered = _is_reordered(video)
    declared = (
        timestamps.any_time if not is_reordered else timestamps.dts if video.has_dts else _sort_within_gops(timestamps)
    )
    valid, steps = _clean_clock(timestamps, declared, video.step_s)
    segments = _Segments.from_clock(clock := interpolate_gaps(valid, steps), steps, video.max_gap_s)
    if not is_reordered:
        return Times(segments.times.copy(), steps), segments.find_segment(np.arange(len(timestamps))), segments
    pts, segment = _compute_reordered_pts(video, clock, segments, steps)
    pts[np.isnan(valid) & ~np.isnan(declared)] = np.nan
    if np.isnan(pts).any():
        pts = _interpolate_pts(pts, video.probe_display_order(len(pts)), segments.times, steps)
    return Times(pts, steps), segment, segments


def _find_audio_runs(
    track: int, audio: Timestamps, video: VideoTiming, segments: _Segments
) -> tuple[list[_AudioRun], np.ndarray]:
    """Assigns each run to the segment whose clock puts it near the video that it is interleaved with."""
    valid, steps = _clean_clock(audio, audio.any_time, video.step_s)
    audio_segments = _Segments.from_clock(interpolate_gaps(valid, steps), steps, video.max_gap_s)
    durations = np.where(np.isnan(audio.duration), steps, np.minimum(audio.duration, 2 * steps))
    pauses = np.flatnonzero(np.diff(audio_segments.times) > 2 * steps[:-1]) + 1
    runs: list[_AudioRun] = []
    for first, end in pairwise(np.union1d(audio_segments.starts, np.r_[pauses, len(audio)])):
        declared = audio_segments.times[first:end] - audio_segments.offsets[audio_segments.find_segment(first)]
        video_s = segments.times[audio.video_index[first:end]]
        video_segment = int(segments.find_segment(audio.video_index[first]))
        last = runs[-1] if runs else None
        distances = {
            segment: abs(declared + segments.offsets[segment] - video_s).min()
            for segment in range(
                max(video_segment - 1, last.segment if last else 0), min(video_segment + 2, len(segments.starts))
            )
            if not last or segment > last.segment or declared[0] + segments.offsets[segment] > last.times[-1]
        }
        # Choose the earliest of the segments that are near.
        distance_s, segment = min(
            ((max(distance_s, MAX_AUDIO_OFFSET_S), segment) for segment, distance_s in distances.items()),
            default=(math.inf, 0),
        )
        if distance_s <= (
            video.max_gap_s if segment == video_segment else min(video.max_gap_s, 2 * MAX_AUDIO_OFFSET_S)
        ):
            times = declared + segments.offsets[segment]
        else:  # the audio has an independent clock
            segment = max(video_segment, last.segment if last else 0)
            start_s = last.end_s if last and last.end_s > video_s[0] - MAX_AUDIO_OFFSET_S else video_s[0]
            times = declared - declared[0] + start_s
        runs.append(_AudioRun(track, segment, times, times[-1] + durations[end - 1]))
    return runs, steps


def _compute_shifts(video: Times, segment: np.ndarray, is_keyframe: np.ndarray, runs: list[_AudioRun]) -> np.ndarray:
    """The shift of each segment, so that neither its video nor its audio overlaps the previous segment's."""
    segment_count = segment.max() + 1
    first = np.full(segment_count, len(segment) - 1)
    start_s = np.full(segment_count, np.inf)
    end_s = np.full(segment_count, -np.inf)
    np.minimum.at(first, segment, np.arange(len(segment)))
    np.minimum.at(start_s, segment, video.pts)
    np.maximum.at(end_s, segment, video.pts + video.steps)
    audio_boundaries: dict[int, list[tuple[_AudioRun, _AudioRun]]] = {}
    for previous_run, run in pairwise(runs):
        if previous_run.track == run.track and previous_run.segment != run.segment:
            audio_boundaries.setdefault(run.segment, []).append((previous_run, run))
    shifts = np.zeros(segment_count)
    for index in range(1, segment_count):
        shifts[index] = shifts[index - 1]
        if is_keyframe[first[index]]:  # otherwise B-frames may interleave with the other segment's frames
            shifts[index] += end_s[index - 1] - start_s[index]
            for previous_run, run in audio_boundaries.get(index, ()):
                shifts[index] = max(shifts[index], previous_run.end_s + shifts[previous_run.segment] - run.times[0])
    return shifts


def repair_timestamps(video: VideoTiming, audio_tracks: list[Timestamps], subtitles: list[Timestamps]) -> RepairedTimes:
    """Returns timestamps that preserve the file's spacing wherever it is plausible. Their origin is arbitrary."""
    times, segment, segments = _repair_video(video)
    tracks = [_find_audio_runs(index, audio, video, segments) for index, audio in enumerate(audio_tracks)]
    shifts = _compute_shifts(times, segment, video.timestamps.is_keyframe, [run for runs, _ in tracks for run in runs])

    def repair_subtitles(timestamps: Timestamps) -> Times:
        segment = segments.find_segment(timestamps.video_index)
        pts = timestamps.any_time + segments.offsets[segment]
        return Times(
            np.where(np.isnan(pts), segments.times[timestamps.video_index], pts) + shifts[segment], np.zeros(len(pts))
        )

    return RepairedTimes(
        replace(times, pts=times.pts + shifts[segment]),
        [Times(np.concatenate([run.times + shifts[run.segment] for run in runs]), steps) for runs, steps in tracks],
        [repair_subtitles(timestamps) for timestamps in subtitles],
        len(segments.starts) - 1,
    )
