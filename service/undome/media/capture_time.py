"""When a still was captured: by its path, else its EXIF data, else its modification time."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from PIL import ExifTags, Image

from undome.media import images

DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_./:]?(?P<month>\d\d)[-_./:]?(?P<day>\d\d)"
TIME = (
    r"(?:[-_./T ]{0,3}| at )(?P<hour>\d\d|\d(?=\D))[-_.:/h]?(?P<minute>\d\d)"
    r"(?:[-_.:/m]?(?P<second>\d\d)(?:[-_.,]?(?P<millisecond>\d{3}))?)?(?:[\s_]?(?P<meridiem>[ap])m(?![a-z]))?"
)
# A lookahead, so that an invalid candidate, such as a serial number, cannot hide an overlapping valid one.
DATE_TIME_PATTERN = re.compile(f"(?={DATE}{TIME})", re.IGNORECASE)
DATE_PATTERN = re.compile(rf"(?={DATE}(?!\d))")
UNIX_TIME_PATTERN = re.compile(r"(?<!\d)(1\d{9})(?:\.?(\d{3})(?:\d{3})?)?(?!\d)")
PATH_PART_COUNT = 6  # as in 2025/06/25/04/20/03.jpg

MIN_PLAUSIBLE_INTERVAL_S = 0.5  # modification times that are closer come from a copy, not from a camera
ASSUMED_INTERVAL_S = 600


class CaptureTimes(NamedTuple):
    times_s: dict[Path, float]  # in capture order
    warning: str | None


def _parse_date_time(text: str, pattern: re.Pattern[str] = DATE_TIME_PATTERN) -> float | None:
    """In local time. Of several candidates, the last one wins, since it is nearest to the file's own name."""
    for match in reversed(list(pattern.finditer(text))):
        groups = match.groupdict()
        meridiem = groups.pop("meridiem", None)
        fields = {name: int(value) for name, value in groups.items() if value}
        if meridiem:
            fields["hour"] = fields["hour"] % 12 + 12 * (meridiem.lower() == "p")
        fields["microsecond"] = fields.pop("millisecond", 0) * 1000
        with suppress(ValueError):
            return datetime(**fields, tzinfo=None).timestamp()
    return None


def _parse_name_time(path: Path) -> float | None:
    if time_s := _parse_date_time(path.stem):
        return time_s
    if match := UNIX_TIME_PATTERN.search(path.stem):
        return int(match[1]) + int(match[2] or 0) / 1000
    return None


def _parse_directory_time(path: Path) -> float | None:
    """For a date in the directories' names and a time in the file's. A time in the former alone does not count."""
    parts = path.with_suffix("").parts[-PATH_PART_COUNT:]
    time_s = _parse_date_time("/".join(parts))
    return None if time_s == _parse_date_time("/".join(parts[:-1])) else time_s


def _read_exif_time(path: Path) -> float | None:
    try:
        with Image.open(path, formats=images.FORMATS) as image:
            exif = image.getexif()
            text = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, exif.get(ExifTags.Base.DateTime))
    except Exception:  # Pillow's parsers raise a dozen types, and decoding the file will report the cause
        return None
    return _parse_date_time(str(text))


def _get_natural_sort_key(path: Path) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", str(path))]


def read_capture_times(paths: Iterable[Path]) -> CaptureTimes:
    paths = sorted(paths, key=_get_natural_sort_key)
    times_s = {}
    undated_count = 0
    for path in paths:
        time_s = (
            _parse_name_time(path)
            or _read_exif_time(path)
            or _parse_directory_time(path)
            or _parse_date_time(path.stem, DATE_PATTERN)
        )
        undated_count += time_s is None
        times_s[path] = time_s or path.stat().st_mtime
    warning = f"{undated_count} of {len(paths)} pictures have no capture time in their name or EXIF data"
    intervals_s = [later - earlier for earlier, later in pairwise(sorted(times_s.values()))]
    if undated_count == len(paths) > 1 and median(intervals_s) < MIN_PLAUSIBLE_INTERVAL_S:
        return CaptureTimes(
            {path: float(index * ASSUMED_INTERVAL_S) for index, path in enumerate(paths)},
            f"{warning}, and their modification times are those of a copy. "
            f"They are taken in name order, as {ASSUMED_INTERVAL_S // 60} minutes apart.",
        )
    return CaptureTimes(
        dict(sorted(times_s.items(), key=lambda item: item[1])),
        f"{warning}, so their modification times are used." if undated_count else None,
    )
