"""Splices the camera's packets and the encoder's into one stream, with each frame once and in order."""

from collections.abc import Callable

from undome.media.packets import EncodedPacket
from undome.relay.messages import EncoderOutput
from undome.relay.tracks import EncodedTrack

DRAIN_TIMEOUT_S = 2.0  # how long to wait for a segment's last frames


class StreamSwitch:
    """Switches to the encoder at any frame, since it starts with an IDR, and to the camera only at a camera IDR."""

    def __init__(self, publish: Callable[[EncodedTrack, EncodedPacket], None]) -> None:
        self.segment: int | None = -1  # see `messages`
        self.switch_count = self.dropped_count = 0
        self._publish = publish
        self._newest_ticks = self._published_ticks = -1
        self._was_encoded: bool | None = None
        self._draining_segment: tuple[int, int] | None = (
            None  # a segment that is still being encoded, and its last frame's ticks
        )
        self._buffered_packets: list[tuple[EncodedTrack, EncodedPacket]] = []

    def assign_to_encoder(self, ticks: int) -> int:
        """Assigns the frame at `ticks` to the encoder, and returns its segment."""
        if self.segment is None:
            self.flush_packets()
            self.segment = self._newest_ticks
        self._newest_ticks = max(self._newest_ticks, ticks)
        return self.segment

    def offer_packet(
        self, track: EncodedTrack, packet: EncodedPacket, is_idr: bool, is_encoder_requested: bool
    ) -> None:
        """Handles a packet that could pass through. Either switch is deferred until it loses no frame."""
        if (is_encoder_requested and not self._draining_segment) or (self.segment is not None and not is_idr):
            self.assign_to_encoder(packet.ticks)
            return
        if self.segment is not None:
            if self._newest_ticks > max(self._published_ticks, self.segment):
                self._draining_segment = self.segment, self._newest_ticks
            self.segment = None
        self._newest_ticks = max(self._newest_ticks, packet.ticks)
        self._buffered_packets.append((track, packet))
        if (
            self._draining_segment is None
            or packet.arrived_s - self._buffered_packets[0][1].arrived_s > DRAIN_TIMEOUT_S
        ):
            self.flush_packets()

    def accept_encoder_output(self, output: EncoderOutput) -> None:
        """Publishes the encoder's packet, or drops it if its segment was abandoned."""
        if output.segment is None or output.segment != (
            self._draining_segment[0] if self._draining_segment else self.segment
        ):
            self.dropped_count += 1
            return
        self._send_packet(EncodedTrack(output.codec, output.size), output.packet, is_encoded=True)
        if self._draining_segment and output.packet.ticks >= self._draining_segment[1]:
            self.flush_packets()

    def reset_encoder(self) -> None:
        """Makes a new encoder resume after the last published frame."""
        self.flush_packets()
        if self.segment is not None:
            self.segment = max(self.segment, self._published_ticks)

    def flush_packets(self) -> None:
        """Publishes the buffered camera packets without waiting for the encoder's last frames."""
        for track, packet in self._buffered_packets:
            self._send_packet(track, packet, is_encoded=False)
        self._draining_segment = None
        self._buffered_packets = []

    def _send_packet(self, track: EncodedTrack, packet: EncodedPacket, is_encoded: bool) -> None:
        if packet.ticks <= self._published_ticks:  # a camera's clock can step back at an RTCP report
            packet = packet._replace(ticks=self._published_ticks + 1)
        self.switch_count += self._was_encoded not in (None, is_encoded)
        self._published_ticks = packet.ticks
        self._was_encoded = is_encoded
        self._publish(track, packet)
