"""Detects recordings that are truncated, were never finalised, or were concatenated illegally."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream

from undome.errors import UndomeError

MAX_CONSECUTIVE_ERRORS = 100
TS_PACKET_SIZES = (188, 192, 204)
DURATION_TOLERANCE_S = 0.5  # muxers differ by less than this in the duration that they declare
# The byte range of the signature, for formats that FFmpeg reads only up to the length in their header.
SIGNATURES = {"mov": slice(4, 12), "matroska": slice(0, 12), "flv": slice(0, 4)}
MAX_INDEX_BYTES = 1 << 26
MAX_UNREAD_FRACTION = 0.05
MAX_UNREAD_BYTES = 1 << 14


def demux_packets(container: InputContainer, streams: list[Stream]) -> Iterator[av.Packet]:
    """Yields every readable packet, and resumes after damaged data."""
    error_count = 0
    while error_count < MAX_CONSECUTIVE_ERRORS:
        try:
            for packet in container.demux(tuple(streams)):
                if packet.size:
                    error_count = 0
                    yield packet
            return
        except IndexError:  # PyAV raises it after the last packet, if a track appeared after the file was opened
            return
        except av.InvalidDataError, av.error.PatchWelcomeError:
            error_count += 1


def count_late_tracks(container: InputContainer) -> int:
    """Counts tracks that appeared after opening. PyAV yields none of their packets, and lists them only in a dump."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.INFO)
    try:
        text = container.dumps_format()
    finally:
        av.logging.set_level(level)
    return len(set(re.findall(r"Stream #0:(\d+)", text))) - len(container.streams)


def _read_boxes(path: Path) -> Iterator[tuple[bytes, bool]]:
    """Yields the type of each top-level box of an MP4 or MOV file, and whether the box is complete."""
    with path.open("rb") as file:
        start = 0
        end = os.fstat(file.fileno()).st_size
        while len(header := file.read(16)) >= 8 and header[4:8].isalnum():
            size = int.from_bytes(header[:4])
            start += max(8, int.from_bytes(header[8:]) if size == 1 else size or end - start)
            yield header[4:8], start <= end
            file.seek(min(start, end))


def is_index_missing(path: Path) -> bool:
    """Whether it is an MP4 or MOV file whose `moov` box is missing or incomplete."""
    boxes = dict(_read_boxes(path))
    return (b"ftyp" in boxes or b"mdat" in boxes) and not boxes.get(b"moov")


def has_truncated_fragment_index(path: Path) -> bool:
    return (b"moof", False) in _read_boxes(path)


def reject_concatenated_file(path: Path, format: str, end_byte: int) -> None:
    if format in SIGNATURES:
        with path.open("rb") as file:
            signature = file.read(16)[SIGNATURES[format]]
            file.seek(end_byte)
            if signature in file.read(MAX_INDEX_BYTES):
                raise UndomeError(
                    f"{path}: it is several files joined end to end, which this format does not allow. "
                    "Clean them one at a time."
                )


def _has_truncated_packet(path: Path, format: str) -> bool:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(max(0, size - 2 * max(TS_PACKET_SIZES)))
        tail = file.read()
    if format == "mpegts":
        return all(size % packet_size for packet_size in TS_PACKET_SIZES) and tail[-188:][:1] != b"G"
    return format == "dhav" and tail[-8:-4] != b"dhav"


def describe_truncation(
    path: Path, container: InputContainer, end_s: float, end_byte: int, is_truncated: bool
) -> str | None:
    """Describes a fault at the file's end, given its last packet's end and whether that packet is incomplete."""
    format = container.format.name.partition(",")[0]
    size = path.stat().st_size
    declared_s = (container.duration or 0) / av.time_base if format in ("matroska", "flv", "asf") else 0
    if format == "avi":
        declared_s = max(float(stream.frames * (stream.time_base or 0)) for stream in container.streams.video)
    last_entries = [
        stream.index_entries[-1] for stream in container.streams if format == "mov" and len(stream.index_entries)
    ]
    if (
        is_truncated
        or declared_s > end_s + DURATION_TOLERANCE_S
        or any(entry.pos + entry.size > size for entry in last_entries)
        or (format == "mov" and has_truncated_fragment_index(path))
        or _has_truncated_packet(path, format)
    ):
        return "it is cut short. The output has every frame before the cut."
    if format in ("matroska", "avi") and not declared_s:
        return "it has no index, as when a recording is cut short. The output has every frame that is there."
    if format in ("mpegts", "mpeg", "dhav") and size - end_byte > max(MAX_UNREAD_BYTES, MAX_UNREAD_FRACTION * size):
        return f"its last {1 - end_byte / size:.0%} is damaged or has other tracks, and is left out."
    return None
