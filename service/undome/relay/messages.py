"""The messages between a camera's relay and its worker.

A *segment* is a sequence of frames that the worker encodes for MAIN. Its identifier is the ticks of the last frame
before it. Outside a segment, MAIN carries the camera's packets.
"""

from enum import IntEnum
from typing import NamedTuple

from undome.media.packets import CodecParameters, EncodedPacket

MAIN = ""
SUB = "/sub"
RAW = "/raw"


class PacketBatch(NamedTuple):
    """To the worker: packets to decode. They start with a key frame, or continue the previous batch."""

    connection: int  # the number of the camera connection
    codec: CodecParameters
    packets: list[EncodedPacket]
    is_continuous: bool  # whether every further packet will be sent as it arrives
    segment: int | None

    @property
    def is_lone_keyframe(self) -> bool:
        return not self.is_continuous and len(self.packets) == 1 and self.packets[0].is_keyframe


class Outage(NamedTuple):
    """To the worker: encode a "no signal" frame with this timestamp."""

    ticks: int
    segment: int


class FeedMode(IntEnum):
    """To the relay: which packets the worker needs. The worker repeats it as a heartbeat."""

    NOTHING = 0
    KEY_FRAMES = 1
    ALL_FRAMES = 2
    ENCODING = 3

    @property
    def is_continuous(self) -> bool:
        return self >= FeedMode.ALL_FRAMES


class EncoderOutput(NamedTuple):
    """To the relay: a packet of the stream MAIN or SUB."""

    stream: str
    codec: str
    size: tuple[int, int]
    packet: EncodedPacket
    segment: int | None = None
