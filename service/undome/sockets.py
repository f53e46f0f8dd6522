"""Connections between undome's processes: Unix sockets in a directory that only its user can access.

Each pair of processes has a separate connection and shares no lock, so either may die at any time.
"""

import os
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

CONNECTION_ERRORS = (EOFError, OSError)
RECONNECT_INTERVAL_S = 0.05
PATH_CHECK_INTERVAL_S = 2.0
BACKLOG = 128


def check_private_directory(directory: Path) -> None:
    """After a temporary-file cleaner has removed `directory`, any user could create one with that name."""
    directory_stat = directory.lstat()
    if (
        not stat.S_ISDIR(directory_stat.st_mode)
        or directory_stat.st_uid != os.getuid()
        or directory_stat.st_mode & 0o022
    ):
        raise PermissionError(0, "another user could write to it", str(directory))


def create_private_directory(directory: Path) -> None:
    directory.mkdir(0o700, parents=True, exist_ok=True)
    check_private_directory(directory)


def _create_listener(path: Path, timeout_s: float) -> socket.socket:
    create_private_directory(path.parent)
    path.unlink(missing_ok=True)
    listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=BACKLOG)
    listener.settimeout(timeout_s)
    return listener


def accept_clients(path: Path, timeout_s: float = PATH_CHECK_INTERVAL_S) -> Iterator[Connection | None]:
    """Also yields None once it listens, and after each `timeout_s` without a client. Recreates a deleted socket."""
    listener = _create_listener(path, timeout_s)
    yield None
    while True:
        try:
            yield Connection(listener.accept()[0].detach())
        except TimeoutError:
            if not path.exists():
                with suppress(OSError):
                    unlinked_listener = listener
                    listener = _create_listener(path, timeout_s)
                    unlinked_listener.close()
            yield None


def start_server(path: Path, handle_connection: Callable[[Connection], None]) -> None:
    """Calls `handle_connection` in a new thread for each client. A connection error ends only that thread."""
    connections = accept_clients(path)
    next(connections)

    def run_session(connection: Connection) -> None:
        with connection, suppress(*CONNECTION_ERRORS):
            handle_connection(connection)

    def start_sessions() -> None:
        for client in filter(None, connections):
            threading.Thread(target=run_session, args=(client,), daemon=True).start()

    threading.Thread(target=start_sessions, daemon=True).start()


def open_connection(path: Path, timeout_s: float = 0) -> Connection:
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            check_private_directory(path.parent)
            return Client(str(path), "AF_UNIX")
        except OSError:
            if time.monotonic() >= deadline_s:
                raise
            time.sleep(RECONNECT_INTERVAL_S)


def receive_reply(
    connection: Connection, timeout_s: float, receive: Callable[[Connection], Any] = Connection.recv
) -> Any:
    if not connection.poll(timeout_s):
        raise TimeoutError(f"no reply within {timeout_s:g} s")
    return receive(connection)
