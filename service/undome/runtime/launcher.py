"""Starts child processes.

A camera's processes are forked from the *launcher*, a child that has loaded their libraries once. So they start in
milliseconds and share most of their memory. They are then adopted by the main process, and outlive the launcher.
"""

import gc
import importlib.util
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import NoReturn

from undome import sockets
from undome.parent import Parent
from undome.paths import get_cache_directory
from undome.runtime import child

PRELOADED_MODULES = ("undome.relay.process", "undome.relay.forwarder", "undome.worker.process")
COMPILED_MODULE = "undome.filter.planes"
REPORT_INTERVAL_S = 2.0
FORK_TIMEOUT_S = 2.0
CONNECTION_DESCRIPTOR = 3
PR_SET_CHILD_SUBREAPER = 36
# Any other variable may hold a password.
INHERITED_NAMES = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", "CC", "CXX", "VIRTUAL_ENV")
INHERITED_PREFIXES = (
    *("LC_", "LD_", "XDG_", "PYTHON", "SSL_CERT_", "OMP_", "MKL_", "OPENCV_", "NUMBA_", "LIBVA_"),
    *("CUDA_", "CUDNN_", "CUBLAS_", "NVIDIA_", "TRT_", "ORT_", "TORCH", "PYTORCH_", "TRITON_"),
)
# No child does linear algebra, and each idle pool would cost threads and memory.
CHILD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}


def spawn_child(child_end: Connection) -> int:
    """Starts a new interpreter, and returns its pid."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in INHERITED_NAMES or name.startswith(INHERITED_PREFIXES)
    }
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-P", "-m", child.__name__, str(CONNECTION_DESCRIPTOR)],
        inherited | CHILD_ENVIRONMENT,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, child_end.fileno(), CONNECTION_DESCRIPTOR),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ],
        setpgroup=0,  # so that Ctrl-C reaches only the parent. Not a new session: niceness applies within one
    )


def fork_child(child_end: Connection, launcher_socket: Path) -> int | None:
    """Forks the launcher at `launcher_socket`. Returns the pid, or None if no launcher responds."""
    child.call_prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        with sockets.open_connection(launcher_socket) as connection:
            send_handle(connection, child_end.fileno(), None)
            return int(sockets.receive_reply(connection, FORK_TIMEOUT_S))
    except sockets.CONNECTION_ERRORS:
        return None


def run_launcher(socket_path: Path, parent: Parent) -> None:
    """Forks from the main thread, while no other thread of this process holds a lock."""
    for module in PRELOADED_MODULES:
        importlib.import_module(module)
    gc.freeze()  # otherwise each child's first garbage collection would copy every page
    compiler_pid = _start_precompilation()
    for client in sockets.accept_clients(socket_path, REPORT_INTERVAL_S):
        parent.send_report(True)
        if compiler_pid and os.waitpid(compiler_pid, os.WNOHANG)[0]:
            compiler_pid = None
        if client:
            with client, suppress(*sockets.CONNECTION_ERRORS), socket.socket(fileno=recv_handle(client)) as child_end:
                client.send(_fork_orphan(child_end.fileno()))


def _start_precompilation() -> int | None:
    """Fills numba's cache while the host is idle, so that the first glare does not wait for the compiler."""
    source = Path(str(importlib.util.find_spec(COMPILED_MODULE).origin))  # type: ignore[union-attr]
    with suppress(OSError):
        if any(index.stat().st_mtime > source.stat().st_mtime for index in get_cache_directory().glob("numba/*/*.nbi")):
            return None
    if pid := os.fork():
        return pid
    try:
        child.call_prctl(child.PR_SET_PDEATHSIG, signal.SIGKILL)
        os.nice(19)
        importlib.import_module(COMPILED_MODULE)
    finally:  # a worker will get the same error, and log it
        os._exit(0)


def _fork_orphan(descriptor: int) -> int:
    """The intermediate process exits at once, so the main process adopts its child. Returns that child's pid."""
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb") as pid_reader, open(write_descriptor, "wb", buffering=0) as pid_writer:  # noqa: PTH123
        if not (intermediate_pid := os.fork()):
            try:
                pid_writer.write(str(os.fork() or _run_forked_child(descriptor)).encode())
            finally:
                os._exit(0)
        pid_writer.close()
        os.waitpid(intermediate_pid, 0)
        if not (pid := pid_reader.read()):
            raise OSError("fork failed")
        return int(pid)


def _run_forked_child(descriptor: int) -> NoReturn:
    os.dup2(descriptor, CONNECTION_DESCRIPTOR)
    os.closerange(CONNECTION_DESCRIPTOR + 1, os.sysconf("SC_OPEN_MAX"))
    child.main(CONNECTION_DESCRIPTOR)
