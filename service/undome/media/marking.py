"""Marks H.264 and H.265 as processed, in a user-data SEI message that players ignore and ffprobe displays."""

import uuid
from functools import cache
from importlib.metadata import version

from undome.media.nal import START_CODE, SYNTAX, Head

MARK_UUID = uuid.UUID("7c1d0a52-9b3e-4e6f-a1c8-756e646f6d65")
USER_DATA_UNREGISTERED = 5


@cache
def format_mark(model_hash: str) -> str:
    return f"processed by undome {version('undome')}, model {model_hash}"


def insert_mark(access_unit: bytes, codec: str, text: str) -> bytes:
    """Inserts an SEI message with `text` before the first slice of the Annex B `access_unit`."""
    payload = MARK_UUID.bytes + text.encode("ascii")  # under 255 bytes and without NUL, so no escaping is needed
    message = START_CODE + SYNTAX[codec].sei_header + bytes((USER_DATA_UNREGISTERED, len(payload))) + payload + b"\x80"
    slice_offset = Head.parse(access_unit, codec).slice_offset
    return access_unit[:slice_offset] + message + access_unit[slice_offset:]
