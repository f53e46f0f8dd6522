"""Cleans a video file. A file with no glare is stream-copied, and any other is transcoded."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import av

from undome.cleaning.screening import find_first_suspect
from undome.config.schema import Encoding
from undome.errors import UndomeError
from undome.files import RenameHook, copy_modification_time, write_atomically
from undome.filter.video import VideoFilter
from undome.media.recordings.output import Muxer, get_container_format
from undome.media.recordings.packet_index import PacketIndex
from undome.media.recordings.reader import VideoReader, open_video
from undome.media.recordings.side_tracks import SideTracks
from undome.media.recordings.video_tracks import CopiedVideo, EncodedVideo, get_transcode_reason

KEYFRAME_S = 2
FILE_ENCODING = Encoding(preset="veryfast", crf=18, keyframe_s=KEYFRAME_S)
MAX_QUEUED_PIXELS = 16 * 1920 * 1080
MAX_QUEUED_FRAMES = 32
SCREENING_FRACTION = 0.5  # of the progress bar


@dataclass(frozen=True)
class Outcome:
    is_copied: bool
    is_changed: bool
    undecodable_count: int
    damaged_count: int
    notes: list[str]  # on what was repaired, converted or left out. Each is printed after the input's name and a colon


def clean_video(
    source: Path,
    target: Path,
    create_filter: Callable[[], VideoFilter],
    settings: Encoding,
    mark: str,
    on_progress: Callable[[float], None],
    passthrough: bool = True,
    before_rename: RenameHook | None = None,
) -> Outcome:
    """The filters must share no state. `on_progress` gets the fraction of the work that is done, which never falls."""
    with open_video(source) as container:
        format = get_container_format(target)
        reader = VideoReader(container)
        job = _Job(source, format, target, reader.packet_index, _Progress(on_progress, reader.packet_index.duration_s))
        transcode_reason = get_transcode_reason(reader, format) if passthrough else None
        can_copy = passthrough and not transcode_reason
        video_filter = create_filter()
        suspect = find_first_suspect(reader, video_filter, job.progress.update_position) if can_copy else 0
    if suspect:  # the filter has state from later frames. State from frame 0 alone is valid, and saves an inference
        video_filter = create_filter()
    try:
        with write_atomically(target, before_rename) as temporary_path:
            outcome = None if suspect is None else job.encode_video(temporary_path, video_filter, settings, mark)
            if outcome is None or (can_copy and not outcome.is_changed):
                try:
                    copy = job.copy_video(temporary_path)
                    outcome = replace(outcome, is_copied=True, notes=copy.notes) if outcome else copy
                except av.InvalidDataError:  # a muxer that reframes the packets also parses them
                    outcome = job.encode_video(temporary_path, create_filter(), settings, mark)
                    transcode_reason = "it is damaged"
            copy_modification_time(source, temporary_path)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise UndomeError(f"{source} could not be written as {target}: {error.strerror}.") from error
    reason_notes = (
        [f"it is encoded again and not copied, since {transcode_reason}."]
        if transcode_reason and not outcome.is_changed
        else []
    )
    return replace(outcome, notes=job.packet_index.notes + _describe_damage(outcome) + outcome.notes + reason_notes)


class _Progress:
    """A file is read more than once, and how often is not known. So each pass gets the remainder of the bar."""

    def __init__(self, on_progress: Callable[[float], None], duration_s: float) -> None:
        self._on_progress = on_progress
        self._duration_s = duration_s
        self._start = 0.0
        self._end = SCREENING_FRACTION
        self._fraction = 0.0

    def start_next_pass(self) -> None:
        self._start = self._fraction
        self._end = 1.0

    def update_position(self, position_s: float) -> None:
        pass_fraction = min(1.0, position_s / self._duration_s) if self._duration_s > 0 else 0.0
        self._fraction = max(self._fraction, self._start + (self._end - self._start) * pass_fraction)
        self._on_progress(self._fraction)


@dataclass(frozen=True)
class _Job:
    source: Path
    format: str
    target: Path
    packet_index: PacketIndex
    progress: _Progress

    @contextmanager
    def _open_streams(self, temporary_path: Path) -> Iterator[tuple[VideoReader, Muxer]]:
        self.progress.start_next_pass()
        with open_video(self.source) as container, av.open(f"file:{temporary_path}", "w", self.format) as output:
            output.metadata.update(container.metadata)
            output.set_chapters(container.chapters())
            yield VideoReader(container, self.packet_index), Muxer(output, self.target)

    def copy_video(self, temporary_path: Path) -> Outcome:
        with self._open_streams(temporary_path) as (reader, muxer):
            video = CopiedVideo(muxer, reader)
            side_tracks = SideTracks(muxer, reader)
            video.stream.metadata.update(reader.video.metadata)
            for packet in reader.read_packets(*side_tracks.sources):
                if packet.stream is not reader.video:
                    side_tracks.write_packet(packet)
                    continue
                if packet.is_keyframe:
                    self.progress.update_position(float((packet.pts or 0) * reader.time_base))
                video.write_packet(packet)
            side_tracks.flush_packets()
        return Outcome(True, False, video.skipped_count, 0, side_tracks.notes)

    def encode_video(self, temporary_path: Path, video_filter: VideoFilter, settings: Encoding, mark: str) -> Outcome:
        frame_count = 0
        is_changed = False
        with self._open_streams(temporary_path) as (reader, muxer):
            _add_comment(muxer.container.metadata, mark)
            video = EncodedVideo(muxer, reader, settings, mark)
            side_tracks = SideTracks(muxer, reader)
            with _run_in_background(min(MAX_QUEUED_PIXELS // video.pixel_count, MAX_QUEUED_FRAMES)) as submit_task:
                for item in reader.read_frames(*side_tracks.sources):
                    if isinstance(item, av.Packet):
                        submit_task(partial(side_tracks.write_packet, item))
                        continue
                    frame, pts = item
                    cleaned = video_filter.clean_frame(frame.yuv, time_s := float(pts * reader.time_base))
                    frame_count += 1
                    is_changed |= cleaned is not None
                    submit_task(partial(video.write_frame, frame.with_buffer(cleaned), pts))
                    self.progress.update_position(time_s)
            video.flush_packets()
            side_tracks.flush_packets()
        lost_count = int((~self.packet_index.is_hidden).sum()) - frame_count
        is_field_coded = (
            self.packet_index.formats[0].field_order and abs(lost_count - frame_count) <= 1
        )  # each field was a packet
        return Outcome(False, is_changed, 0 if is_field_coded else lost_count, reader.damaged_count, side_tracks.notes)


def _add_comment(metadata: dict[str, str], text: str) -> None:
    name = next((name for name in metadata if name.lower() == "comment"), "comment")
    metadata[name] = f"{metadata.get(name, '')} {text}".strip()


def _describe_damage(outcome: Outcome) -> list[str]:
    counts = (outcome.undecodable_count, "cannot be decoded"), (outcome.damaged_count, "are damaged")
    return [f"{count} of its frames {problem}." for count, problem in counts if count > 0]


@contextmanager
def _run_in_background(max_queued: int) -> Iterator[Callable[[Callable[[], None]], None]]:
    """Runs the submitted tasks in order on one thread, so that encoding overlaps inference."""
    futures: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as executor:

        def submit_task(action: Callable[[], None]) -> None:
            futures.append(executor.submit(action))
            if len(futures) > max_queued:
                futures.popleft().result()

        yield submit_task
        for future in futures:
            future.result()
