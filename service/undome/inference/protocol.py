"""What passes between the inference process, its clients and the main process."""

import pickle
import socket
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from undome.choices import BackendName
from undome.filter.estimate import Estimate
from undome.inference.model import Model


@dataclass(frozen=True)
class InferenceSpec:
    model: Model
    backend: BackendName
    socket: Path


@dataclass
class InferenceReport:
    model: str | None = None  # the hash of the weights in use
    backend: BackendName | None = None
    device: str | None = None
    reasons: dict[BackendName, str] = field(default_factory=dict)
    is_failing: bool = False
    estimates: int = 0
    compute_s: float = 0


KEEP_ALIVE_S = 1.0


class Reply(NamedTuple):
    """Until it is ready, the client gets None every `KEEP_ALIVE_S`, as long as the back end makes progress."""

    estimate: Estimate | None  # None if the back end failed
    compute_s: float  # the recent mean over all clients
    client_count: int
    on_gpu: bool
    model: str


def _duplicate_socket(connection: Connection) -> socket.socket:
    return socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)


def send_message(connection: Connection, message: object) -> None:
    """Arrays follow the pickle, from their own memory. Copying a frame in and out of one takes milliseconds."""
    arrays: list[pickle.PickleBuffer] = []
    header = pickle.dumps(message, 5, buffer_callback=arrays.append)
    connection.send((header, [array.raw().nbytes for array in arrays]))
    with _duplicate_socket(connection) as stream:
        for array in arrays:
            stream.sendall(array.raw())


def receive_message(connection: Connection) -> Any:
    header, sizes = connection.recv()
    arrays = [np.empty(size, np.uint8) for size in sizes]
    with _duplicate_socket(connection) as stream:
        for remaining in (array.data for array in arrays):
            while remaining:
                if not (count := stream.recv_into(remaining, 0, socket.MSG_WAITALL)):
                    raise EOFError
                remaining = remaining[count:]
    return pickle.loads(header, buffers=arrays)
