"""Distinguishes a JPEG that lacks only its end marker, as some cameras write it, from a truncated one."""

import io
import re
from collections.abc import Iterator

from PIL import Image

END_MARKER = b"\xff\xd9"
START_OF_SCAN = 0xDA
PROGRESSIVE_FRAME = 0xC2
FRAME_MARKERS = (0xC0, 0xC1, 0xC2)
SEGMENT_PATTERN = re.compile(rb"\xff([^\x00\x01\xd0-\xd9\xff])(..)", re.DOTALL)  # a marker that has a length
# Entropy-coded data and every restart marker, so that a decoder which still expects either consumes some.
FILLER = b"".join(b"\x6d\xb3" * 32 + bytes((0xFF, 0xD0 + index % 8)) for index in range(16))
COEFFICIENTS = range(64)


def _iterate_segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while match := SEGMENT_PATTERN.search(data, position):
        position = match.start(2) + max(2, int.from_bytes(match[2]))
        yield match[1][0], data[match.end() : position]


def _has_every_scan(data: bytes) -> bool:
    missing = set[tuple[int, int]]()
    is_progressive = False
    for marker, body in _iterate_segments(data):
        if marker in FRAME_MARKERS:
            missing = {(channel, coefficient) for channel in body[6::3] for coefficient in COEFFICIENTS}
            is_progressive = marker == PROGRESSIVE_FRAME
        elif marker == START_OF_SCAN and body and len(body) == 2 * body[0] + 4:
            first, last, bits = body[-3:] if is_progressive else (0, 63, 0)
            if not bits & 0x0F:  # the scan includes the least significant bit
                missing -= {
                    (channel, coefficient) for channel in body[1:-3:2] for coefficient in range(first, last + 1)
                }
    return not missing


def is_complete(data: bytes) -> bool:
    """True if every scan is present and appending data changes no pixel."""

    def decode_pixels(suffix: bytes) -> bytes:
        return Image.open(io.BytesIO(data + suffix), formats=["JPEG"]).tobytes()

    return _has_every_scan(data) and decode_pixels(END_MARKER) == decode_pixels(FILLER + END_MARKER)
