"""The relay's end of its connection to the worker, which receives only the packets that its feed mode requests."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from undome import sockets
from undome.media.packets import CodecParameters, EncodedPacket
from undome.relay.gop_buffer import GopBuffer
from undome.relay.messages import EncoderOutput, FeedMode, Outage, PacketBatch
from undome.relay.packet_queue import PacketQueue
from undome.relay.switch import StreamSwitch

HEARTBEAT_TIMEOUT_S = 2.5  # a worker repeats its feed mode several times within this


class WorkerLink:
    """Call it with `lock` held. Its threads take that lock too, and then use `switch` and `on_encoded`."""

    def __init__(
        self, socket: Path, lock: threading.Lock, switch: StreamSwitch, on_encoded: Callable[[EncoderOutput], None]
    ):
        self.dropped_count = 0
        self._lock = lock
        self._switch = switch
        self._on_encoded = on_encoded
        self._queue: PacketQueue[PacketBatch | Outage] | None = None
        self._gop_buffer = GopBuffer()
        self._camera_connection: tuple[int, CodecParameters] | None = None
        self._feed_mode = FeedMode.NOTHING
        self._last_heartbeat_s = 0.0
        self._was_continuous = False  # according to the last message to the worker
        sockets.start_server(socket, self._serve_worker)

    @property
    def feed_mode(self) -> FeedMode | None:
        """None while the worker is dead or hangs."""
        is_alive = self._queue and time.monotonic() - self._last_heartbeat_s < HEARTBEAT_TIMEOUT_S
        return self._feed_mode if is_alive else None

    def set_camera_connection(self, number: int, codec: CodecParameters) -> None:
        self._camera_connection = number, codec

    def send_packet(self, packet: EncodedPacket) -> None:
        self._gop_buffer.add_packet(packet)
        is_sample_due = self._feed_mode is FeedMode.KEY_FRAMES and self._gop_buffer.is_sample_due
        if self._is_continuous or is_sample_due or self._gop_buffer.is_flush_due:
            self._send_batch(self._gop_buffer.read_packets())
        elif self._was_continuous:
            self._send_batch([])

    def send_outage(self, ticks: int, segment: int) -> None:
        if packets := self._gop_buffer.read_packets():  # "no signal" takes its size and its colours from the last frame
            self._send_batch(packets)
        self._was_continuous = True
        self._enqueue_message(Outage(ticks, segment), EncodedPacket(b"", ticks, True, time.monotonic()))

    @property
    def _is_continuous(self) -> bool:
        return self._feed_mode.is_continuous or self._switch.segment is not None

    def _send_batch(self, packets: list[EncodedPacket]) -> None:
        if self._camera_connection:
            summary = EncodedPacket(b"", 0, bool(packets) and packets[0].is_keyframe, time.monotonic())
            self._was_continuous = self._is_continuous
            batch = PacketBatch(*self._camera_connection, packets, self._is_continuous, self._switch.segment)
            self._enqueue_message(batch, summary)

    def _enqueue_message(self, message: PacketBatch | Outage, summary: EncodedPacket) -> None:
        if queue := self._queue:
            previous_count = queue.dropped_count
            queue.put(message, summary)
            if message.segment is not None:  # outside a segment, the frames were published regardless
                self.dropped_count += queue.dropped_count - previous_count

    def _serve_worker(self, connection: Connection) -> None:
        queue: PacketQueue[PacketBatch | Outage] = PacketQueue()
        with self._lock:
            self._queue = queue
            self._feed_mode = FeedMode.NOTHING
            self._switch.reset_encoder()
            self._gop_buffer.rewind()
            self._set_feed_mode(FeedMode.ALL_FRAMES)
        sender = threading.Thread(target=self._send_queue, args=(connection, queue), daemon=True)
        sender.start()
        try:
            while True:
                message = connection.recv()
                with self._lock:
                    self._set_feed_mode(message) if isinstance(message, FeedMode) else self._on_encoded(message)
        finally:
            with self._lock:
                if self._queue is queue:
                    self._queue = None
            sender.join()

    def _set_feed_mode(self, feed_mode: FeedMode) -> None:
        becomes_continuous = feed_mode.is_continuous and not self._feed_mode.is_continuous
        self._feed_mode = feed_mode
        self._last_heartbeat_s = time.monotonic()
        if becomes_continuous:
            self._send_batch(self._gop_buffer.read_packets())

    def _send_queue(self, connection: Connection, queue: PacketQueue[PacketBatch | Outage]) -> None:
        with suppress(*sockets.CONNECTION_ERRORS):
            while self._queue is queue:
                if item := queue.get(timeout_s=2):
                    connection.send(item[0])
