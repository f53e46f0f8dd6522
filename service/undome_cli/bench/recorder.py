"""An RTSP reader that behaves like a recorder."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import av

from undome.config.address import RtspAddress
from undome.media.decoder import Decoder
from undome.media.frames import Frame
from undome.media.packets import TICKS_PER_S, CodecParameters, EncodedPacket
from undome.relay.camera import CameraConnection
from undome.relay.camera_errors import CameraError


@dataclass(frozen=True)
class ReceivedPacket:
    codec: CodecParameters
    packet: EncodedPacket


class Recorder:
    """Buffers every packet from the first keyframe on, and reconnects. Only `decode_frames` decodes them."""

    def __init__(self, url: str) -> None:
        self.received: list[ReceivedPacket] = []
        self.connection_count = 0
        self.is_connected = False
        self._address = RtspAddress.parse(url)
        self._is_stopping = False
        threading.Thread(target=self._record_with_reconnect, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopping = True

    def _record_with_reconnect(self) -> None:
        while not self._is_stopping:
            with (
                suppress(CameraError),
                CameraConnection("recorder", self._address, "tcp", read_timeout_s=15) as connection,
            ):
                self.connection_count += 1
                self.is_connected = True
                self._record_packets(connection)
            self.is_connected = False
            time.sleep(0.05)

    def _record_packets(self, connection: CameraConnection) -> None:
        has_keyframe = False
        for packet, is_audio in connection.read_packets():
            if self._is_stopping:
                return
            has_keyframe = has_keyframe or (packet.is_keyframe and not is_audio)
            if has_keyframe:
                ticks = round(packet.pts * float(packet.time_base) * TICKS_PER_S) if packet.pts else 0
                self.received.append(
                    ReceivedPacket(
                        connection.codec,
                        EncodedPacket(bytes(packet), ticks, packet.is_keyframe, time.monotonic(), is_audio),
                    )
                )

    def get_video_packets(self, since_s: float = 0) -> list[EncodedPacket]:
        return [
            received.packet
            for received in self.received
            if not received.packet.is_audio and received.packet.arrived_s >= since_s
        ]

    def decode_frames(self, since_s: float = 0) -> Iterator[tuple[Frame, float]]:
        """Yields each frame that arrived at or after `since_s`, with its arrival time."""
        video = [received for received in self.received if not received.packet.is_audio]
        start_index = max(
            (
                index
                for index, received in enumerate(video)
                if received.packet.is_keyframe and received.packet.arrived_s <= since_s
            ),
            default=0,
        )
        codec = None
        for received in video[start_index:]:
            if received.codec is not codec:
                codec = received.codec
                decoder = Decoder("recorder", received.codec, try_hardware=False)
            with suppress(av.FFmpegError):
                yield from (
                    (frame, received.packet.arrived_s)
                    for frame, _, _ in decoder.decode_packet(received.packet)
                    if received.packet.arrived_s >= since_s
                )
