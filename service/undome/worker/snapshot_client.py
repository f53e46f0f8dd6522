"""Requests a worker's newest frame, without importing the worker's libraries."""

from pathlib import Path
from typing import NamedTuple

from undome import sockets
from undome.media.views import View

TIMEOUT_S = 3.0


class SnapshotRequest(NamedTuple):
    view: View
    height: int | None
    allow_stale: bool = False  # the last key frame is acceptable, so nothing more is decoded


def request_snapshot(socket: Path, request: SnapshotRequest) -> bytes | None:
    try:
        with sockets.open_connection(socket) as connection:
            connection.send(request)
            jpeg: bytes | None = sockets.receive_reply(connection, TIMEOUT_S)
            return jpeg
    except sockets.CONNECTION_ERRORS:
        return None
