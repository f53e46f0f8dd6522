"""Serves the newest frame as a JPEG. It costs the worker nothing until a client requests one."""

import math
import os
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

from undome import sockets
from undome.media.frames import Frame
from undome.media.views import View, encode_jpeg, render_view
from undome.worker.snapshot_client import SnapshotRequest

CATCH_UP_TIMEOUT_S = 1.5  # for decoding from the last key frame up to the present
REQUEST_LINGER_S = 0.7  # longer than a preview's request interval, so that the decoder keeps running
MAX_AGE_S = 4.0
MAX_AGE_FRAMES = 3
MAX_TIME_FRACTION = 0.25  # so that video has priority regardless of the number of clients
MAX_BACKOFF_S = 1.0


class SnapshotServer:
    def __init__(self, socket: Path) -> None:
        self.latest_frames: tuple[Frame, Frame] | None = None  # the original, and the same frame cleaned
        self.request_event = os.eventfd(0)  # readable when `is_requested` may have become true
        self._requested_s = self._stale_at_s = self._next_render_s = -math.inf
        self._is_current = threading.Event()
        self._render_lock = threading.Lock()
        sockets.start_server(socket, self._handle_request)

    @property
    def is_requested(self) -> bool:
        return time.monotonic() - self._requested_s < REQUEST_LINGER_S

    def store_frames(self, original: Frame, cleaned: Frame, arrived_s: float, fps: float | None) -> None:
        self.latest_frames = (original, cleaned)
        self._stale_at_s = arrived_s + max(MAX_AGE_S, MAX_AGE_FRAMES / (fps or 1))

    def set_current(self, is_current: bool) -> None:
        """Whether every frame is being decoded."""
        if is_current != self._is_current.is_set():
            self._is_current.set() if is_current else self._is_current.clear()

    def _handle_request(self, connection: Connection) -> None:
        request: SnapshotRequest = connection.recv()
        if needs_decoder := not request.allow_stale or time.monotonic() > self._stale_at_s - 1:
            self._requested_s = time.monotonic()
            os.eventfd_write(self.request_event, 1)
            self._is_current.wait(CATCH_UP_TIMEOUT_S)
        with self._render_lock:
            if connection.poll():  # the client has disconnected
                return
            time.sleep(max(0.0, self._next_render_s - time.monotonic()))
            started_s = time.thread_time()
            jpeg = self._render_jpeg(request.view, request.height)
            now_s = time.monotonic()
            self._requested_s = now_s if needs_decoder else self._requested_s
            self._next_render_s = now_s + min(
                (time.thread_time() - started_s) * (1 / MAX_TIME_FRACTION - 1), MAX_BACKOFF_S
            )
        connection.send(jpeg)

    def _render_jpeg(self, view: View, height: int | None) -> bytes | None:
        if (frames := self.latest_frames) is None or time.monotonic() > self._stale_at_s:
            return None
        view_frames = {View.ORIGINAL: frames[:1], View.CLEANED: frames[1:]}.get(view, frames)
        images = [frame.limit_height(height).yuv.to_rgb() for frame in view_frames]
        return encode_jpeg(render_view(images[0], images[-1], view))
