"""Lets only one service at a time use a state directory."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from undome.errors import UndomeError

LOCK_NAME = "service.lock"
LOCK_TIMEOUT_S = 5.0  # lets a service that is stopping finish
RETRY_INTERVAL_S = 0.1


def _acquire_lock(lock_file: BinaryIO) -> None:
    deadline_s = time.monotonic() + LOCK_TIMEOUT_S
    while True:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(RETRY_INTERVAL_S)


@contextmanager
def lock_state_directory(directory: Path) -> Iterator[None]:
    """The kernel releases the lock if the process is killed."""
    with ExitStack() as stack:
        try:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            _acquire_lock(stack.enter_context((directory / LOCK_NAME).open("ab")))
        except BlockingIOError:
            raise UndomeError(
                f"Another undome service is using the state directory {directory}. "
                "Add the cameras to that service's config, or set XDG_STATE_HOME to another directory."
            ) from None
        except OSError:  # video must not depend on a writable disk, and each store reports its own write errors
            pass
        yield
