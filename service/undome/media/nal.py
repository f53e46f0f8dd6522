"""Parses an Annex B H.264 or H.265 access unit up to its first slice, without decoding it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

START_CODE = b"\x00\x00\x00\x01"
_START_CODE_PATTERN = re.compile(b"\x00\x00\x01(?=.)", re.DOTALL)
H264_B_SLICE = 1
H264_I_SLICE = 2
H264_RECOVERY_POINT = b"\x06\x06\x01\xc4\x80"  # an SEI message with recovery_frame_cnt 0: this frame is complete


class Syntax(NamedTuple):
    """A codec's NAL header layout and NAL unit types."""

    header_bytes: int
    type_shift: int
    type_mask: int
    slices: range
    idr: tuple[int, ...]
    parameter_sets: tuple[int, ...]  # in decoding order, so the last two are the SPS and the PPS
    delimiter: int
    sei_header: bytes


SYNTAX = {
    "h264": Syntax(1, 0, 0x1F, range(1, 6), (5,), (7, 8), 9, b"\x06"),
    "hevc": Syntax(2, 1, 0x3F, range(32), (19, 20), (32, 33, 34), 35, b"\x4e\x01"),
}


def read_exp_golomb(payload: bytes) -> Iterator[int]:
    """Yields the Exp-Golomb codes at the start of `payload`. Small values contain no emulation prevention bytes."""
    bits = f"{int.from_bytes(payload[:6].ljust(6, bytes(1))):048b}"
    while (zero_count := bits.find("1")) >= 0:
        yield int(bits[: 2 * zero_count + 1], 2) - 1
        bits = bits[2 * zero_count + 1 :]


class Head(NamedTuple):
    units: list[tuple[int, bytes]]  # NAL unit types, and the units without their start codes
    slice_offset: int  # of the first slice's start code
    is_idr: bool = False
    slice_type: int | None = None  # H.264 only

    @classmethod
    def parse(cls, data: bytes, codec: str) -> Head:
        syntax = SYNTAX[codec]
        units = []
        unit_type = -1
        unit_start = 0
        for start in _START_CODE_PATTERN.finditer(data):
            end = start.start() - (data[start.start() - 1 : start.start()] == b"\x00")
            if unit_start:
                units.append((unit_type, data[unit_start:end].rstrip(b"\x00")))
            unit_start = start.end()
            unit_type = data[unit_start] >> syntax.type_shift & syntax.type_mask
            if unit_type in syntax.slices:
                slice_type = _read_slice_type(data, unit_start) if codec == "h264" else None
                return cls(units, end, unit_type in syntax.idr, slice_type)
        return cls([*units, (unit_type, data[unit_start:].rstrip(b"\x00"))] if unit_start else [], len(data))


def _read_slice_type(data: bytes, unit_start: int) -> int | None:
    header = read_exp_golomb(data[unit_start + 1 : unit_start + 7])
    next(header, None)  # skip first_mb_in_slice
    slice_type = next(header, None)
    return None if slice_type is None else slice_type % 5


def add_recovery_point(key_frame: bytes, codec: str) -> bytes:
    """A decoder can start from a non-IDR H.264 I-frame only if it is marked as a recovery point."""
    if codec != "h264" or not key_frame.startswith((START_CODE, START_CODE[1:])):
        return key_frame
    head = Head.parse(key_frame, codec)
    if head.is_idr or head.slice_type != H264_I_SLICE:
        return key_frame
    return key_frame[: head.slice_offset] + START_CODE + H264_RECOVERY_POINT + key_frame[head.slice_offset :]


class ParameterSets:
    """A stream's latest parameter sets. Some cameras send them only in the SDP, or only once."""

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._syntax = SYNTAX[codec]
        self._units: dict[tuple[int, int], bytes] = {}
        self.update_from(Head.parse(extradata or b"", codec))

    @property
    def sps(self) -> bytes | None:
        return self._units.get((self._syntax.parameter_sets[-2], 0))

    def update_from(self, head: Head) -> None:
        *_, sps_type, pps_type = self._syntax.parameter_sets
        for unit_type, unit in head.units:
            if unit_type == sps_type and unit != self.sps:
                # Earlier PPSs may not match the new SPS. Keep PPS 0, which is in use and may never be resent.
                self._units = {key: stored_unit for key, stored_unit in self._units.items() if not key[1]}
            if unit_type in self._syntax.parameter_sets:
                set_id = next(read_exp_golomb(unit[self._syntax.header_bytes :]), 0) if unit_type == pps_type else 0
                self._units[unit_type, min(set_id, 255)] = unit

    def insert_in_band(self, data: bytes, head: Head) -> bytes:
        """Returns the key frame `data` with the parameter sets in band, so that it decodes from any decoder state."""
        if set(self._units.values()) <= {unit for _, unit in head.units}:
            return data
        syntax = self._syntax
        delimiters = [unit for unit_type, unit in head.units if unit_type == syntax.delimiter]
        other_units = [
            unit for unit_type, unit in head.units if unit_type not in (syntax.delimiter, *syntax.parameter_sets)
        ]
        units = [*delimiters, *(unit for _, unit in sorted(self._units.items())), *other_units]
        return b"".join(START_CODE + unit for unit in units) + data[head.slice_offset :]
