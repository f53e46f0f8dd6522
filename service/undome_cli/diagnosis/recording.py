"""Buffers a few seconds of a camera's packets. That takes almost no CPU, so all cameras are recorded concurrently."""

import queue
import threading
import time
from collections.abc import Callable, Iterator

from undome.config.schema import Camera
from undome.errors import UndomeError
from undome.media.packets import CodecParameters, EncodedPacket
from undome.media.timing import Timeline
from undome.relay.camera import CameraConnection, timestamp_packet
from undome.relay.camera_errors import CameraError
from undome.relay.timeouts import SLOW_READ_TIMEOUT_S
from undome_cli.camera_frames import TIMEOUT_S

MAX_BUFFERED_BYTES = 32 << 20  # the recording ends early above this


class Recording:
    def __init__(self, name: str, camera: Camera, duration_s: float, login_leader: Recording | None) -> None:
        """Waits for `login_leader` to authenticate first: failures on many channels would lock a recorder's account."""
        self.name = name
        self.camera = camera
        self.codec: CodecParameters | None = None  # set before the first packet
        self.error_message: str | None = None  # final once the packets have ended
        self._duration_s = duration_s
        self._login_leader = login_leader
        self._login_attempted = threading.Event()
        self._is_login_rejected = False
        self._packets: queue.SimpleQueue[EncodedPacket | None] = queue.SimpleQueue()
        self._enqueued_bytes = self._dequeued_bytes = 0
        self._is_stopped = False

    def start(self, slots: threading.Semaphore, on_ready: Callable[[Recording], None]) -> None:
        """Acquires one of `slots`, which the caller releases. Calls `on_ready` at the first packet, or on failure."""
        # A daemon thread, so that Ctrl-C does not wait for an unresponsive camera.
        threading.Thread(target=self._record_packets, args=(slots, on_ready), daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True
        self._packets.put(None)

    def iterate_packets(self) -> Iterator[EncodedPacket]:
        """Yields the packets as they arrive, starting at a key frame."""
        while (packet := self._packets.get()) and not self._is_stopped:
            self._dequeued_bytes += len(packet.data)
            yield packet

    def _record_packets(self, slots: threading.Semaphore, on_ready: Callable[[Recording], None]) -> None:
        if self._login_leader:
            self._login_leader._login_attempted.wait()
        slots.acquire()
        try:
            for packet in self._read_packets():
                if not self._enqueued_bytes:
                    on_ready(self)
                self._enqueued_bytes += len(packet.data)
                self._packets.put(packet)
        except CameraError as error:
            self.error_message = error.reason
            self._is_login_rejected = error.is_auth_failure
            if self._enqueued_bytes:
                self.error_message = (
                    f"it stopped while it was being watched: {self.error_message.removesuffix(' Reconnecting.')}"
                )
        except UndomeError as error:
            self.error_message = str(error)
        finally:
            self._login_attempted.set()
            self._packets.put(None)
            if not self._enqueued_bytes:
                on_ready(self)

    def _read_packets(self) -> Iterator[EncodedPacket]:
        if (leader := self._login_leader) and leader._is_login_rejected:
            raise UndomeError(
                f"not tried, so as not to lock the account: {leader.name} has the same login and was refused."
            )
        with CameraConnection(self.name, self.camera.source, self.camera.transport, SLOW_READ_TIMEOUT_S) as connection:
            self._login_attempted.set()
            self.codec = connection.codec
            timeline = Timeline(time.monotonic())
            deadline_s = time.monotonic() + TIMEOUT_S
            for packet, is_audio in connection.read_packets():
                if not is_audio and (self._enqueued_bytes or packet.is_keyframe):
                    deadline_s = deadline_s if self._enqueued_bytes else time.monotonic() + self._duration_s
                    yield timestamp_packet(packet, False, timeline)
                is_full = self._enqueued_bytes - self._dequeued_bytes > MAX_BUFFERED_BYTES
                if time.monotonic() > deadline_s or is_full or self._is_stopped:
                    break
        if not self._enqueued_bytes:
            raise UndomeError(f"no key frame came in {TIMEOUT_S} s. Shorten the camera's key-frame interval.")
