"""A bounded packet queue that never blocks its writer."""

import queue
import threading
from collections import deque

from undome.media.packets import EncodedPacket

MAX_DELAY_S = 3.0


class PacketQueue[Item]:
    """If the oldest item is over `max_delay_s` old, it drops all items and resumes at the next key frame."""

    def __init__(self, max_delay_s: float = MAX_DELAY_S) -> None:
        self.dropped_count = 0
        self._max_delay_s = max_delay_s
        self._items: deque[tuple[Item, EncodedPacket]] = deque()
        self._lock = threading.Lock()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()  # much cheaper than a Condition
        self._needs_keyframe = False

    def put(self, item: Item, packet: EncodedPacket) -> None:
        with self._lock:
            if self._items and packet.arrived_s - self._items[0][1].arrived_s > self._max_delay_s:
                self.dropped_count += sum(not queued.is_audio for _, queued in self._items)
                self._items.clear()
                self._needs_keyframe = True
            if self._needs_keyframe and (packet.is_audio or not packet.is_keyframe):
                self.dropped_count += not packet.is_audio
                return
            self._needs_keyframe = False
            self._items.append((item, packet))
        if self._wakeups.empty():
            self._wakeups.put(None)

    def get(self, timeout_s: float) -> tuple[Item, EncodedPacket] | None:
        while True:
            with self._lock:
                if self._items:
                    return self._items.popleft()
            try:
                self._wakeups.get(timeout=timeout_s)
            except queue.Empty:
                return None
