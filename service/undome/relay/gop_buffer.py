"""The camera's packets since its last key frame, from which a worker can decode up to the present."""

import math

from undome.media.packets import TICKS_PER_S, EncodedPacket

MAX_BYTES = 16 << 20
MIN_SAMPLE_INTERVAL_S = 0.7  # of key frames that are closer together, some are not sampled
# With a "smart" codec, frames between key frames must be decoded too, or glare would long go undetected.
MAX_KEYFRAME_INTERVAL_S = 4.2
SAMPLE_INTERVAL_S = 2.1


class GopBuffer:
    def __init__(self) -> None:
        self._packets: list[EncodedPacket] = []
        self._total_bytes = self._unread_bytes = 0
        self._read_count = 0
        self._is_decodable = False  # whether the unread packets continue the read ones, or start at a key frame
        self._keyframe_s = self._last_read_s = self._newest_s = -math.inf
        self._keyframe_timeout_s = SAMPLE_INTERVAL_S  # how long to wait for a key frame before sampling other frames

    def add_packet(self, packet: EncodedPacket) -> None:
        self._newest_s = packet.ticks / TICKS_PER_S
        if packet.is_keyframe:
            self._drop_packets(len(self._packets))
            interval_s = self._newest_s - self._keyframe_s
            self._keyframe_s = self._newest_s
            self._is_decodable = True
            is_regular = SAMPLE_INTERVAL_S < interval_s <= MAX_KEYFRAME_INTERVAL_S
            self._keyframe_timeout_s = MAX_KEYFRAME_INTERVAL_S if is_regular else SAMPLE_INTERVAL_S
        elif self._total_bytes + len(packet.data) > MAX_BYTES:
            self._drop_packets(self._read_count)
            if self._total_bytes + len(packet.data) > MAX_BYTES:
                self._discard_gop()
        if self._is_decodable:
            self._packets.append(packet)
            self._total_bytes += len(packet.data)
            self._unread_bytes += len(packet.data)

    @property
    def is_sample_due(self) -> bool:
        """Whether a worker that only screens for glare should receive the unread packets now."""
        elapsed_s = self._newest_s - self._last_read_s
        if self._newest_s == self._keyframe_s:
            return elapsed_s >= MIN_SAMPLE_INTERVAL_S
        return self._newest_s - self._keyframe_s >= self._keyframe_timeout_s and elapsed_s >= SAMPLE_INTERVAL_S

    @property
    def is_flush_due(self) -> bool:
        """Whether to read the packets now, since only read packets can be dropped without loss."""
        return self._unread_bytes > MAX_BYTES / 2

    def read_packets(self) -> list[EncodedPacket]:
        """Returns the unread packets, and marks them as read."""
        packets = self._packets[self._read_count :]
        self._read_count = len(self._packets)
        self._unread_bytes = 0
        self._last_read_s = self._newest_s
        return packets

    def rewind(self) -> None:
        """Marks all packets as unread for a new worker. If the key frame was dropped, it waits for the next one."""
        self._read_count = 0
        self._unread_bytes = self._total_bytes
        if not self._packets or not self._packets[0].is_keyframe:
            self._discard_gop()

    def _discard_gop(self) -> None:
        self._drop_packets(len(self._packets))
        self._is_decodable = False

    def _drop_packets(self, count: int) -> None:
        self._packets = self._packets[count:]
        self._read_count = 0
        self._total_bytes = self._unread_bytes = sum(len(packet.data) for packet in self._packets)
