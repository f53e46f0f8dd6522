"""Encoded packets, in a form that can pass between processes."""

from fractions import Fraction
from typing import NamedTuple

TICKS_PER_S = 90_000
TICK = Fraction(1, TICKS_PER_S)


class EncodedPacket(NamedTuple):
    """A packet whose timestamp `ticks` is on the relay's timeline."""

    data: bytes
    ticks: int
    is_keyframe: bool
    arrived_s: float  # when the camera's packet reached the relay, on the host's monotonic clock
    is_audio: bool = False


class CodecParameters(NamedTuple):
    """The parameters that are needed to open a decoder."""

    name: str
    extradata: bytes | None
