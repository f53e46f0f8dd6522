"""The entry point of every child: `python -m undome.runtime.child DESCRIPTOR`, or `main` after a fork.

Its task, which may contain passwords, arrives over that socket and never on the command line. SIGTERM raises
`SystemExit` in the main thread, so that `finally` blocks can save state.
"""

import ctypes
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from setproctitle import setproctitle

from undome import logs
from undome.errors import UndomeError
from undome.parent import Parent

PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Task:
    name: str
    run: Callable[[Any, Parent], None]
    spec: Any
    options: Any = field(default=None, compare=False)  # changed options are sent to the running child
    secrets: tuple[str, ...] = field(default=(), repr=False, compare=False)
    names: tuple[str, ...] = field(default=(), compare=False)  # see `logs.register_secrets`


def _exit_on_thread_error(error: threading.ExceptHookArgs) -> None:
    """A process without one of its threads is only partly functional. It exits, and the supervisor restarts it."""
    logging.critical("a thread crashed", exc_info=error.exc_value)
    os._exit(1)


def _handle_sigterm(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends a second one, which must not interrupt saving
    sys.exit()


def call_prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def main(descriptor: int) -> NoReturn:
    connection = Connection(descriptor)
    try:
        task: Task = connection.recv()  # by then the main process has adopted a forked child
        # The kernel sends this signal, so it also kills a hung or suspended child, and the setting survives exec.
        call_prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        connection.send(None)  # fails if the parent died before PR_SET_PDEATHSIG was set
        setproctitle(f"undome: {task.name}")
        logs.register_secrets(task.secrets, task.names)
        logs.start_logging()
        threading.excepthook = _exit_on_thread_error
        signal.signal(signal.SIGTERM, _handle_sigterm)
        task.run(task.spec, Parent(connection, task.options))
    except UndomeError as error:
        connection.send(UndomeError(str(error)))
    except EOFError, ConnectionError, SystemExit:
        os._exit(0)
    except Exception as error:
        if isinstance(error, ImportError) and signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
            os._exit(0)  # an import in progress converted the SystemExit into an ImportError
        logging.critical("a process crashed", exc_info=True)
    os._exit(1)  # without waiting for threads


if __name__ == "__main__":
    main(int(sys.argv[1]))
