"""Atomic file writes: a failure leaves no partially written file."""

import errno
import fcntl
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

LOCK_SUFFIX = ".undome-lock"
NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

type RenameHook = Callable[[Path], None]  # gets the complete temporary file, and may raise to discard it


@contextmanager
def _reserve_name(directory: Path) -> Iterator[str]:
    """Yields a hidden file name, reserved by a lock that the kernel releases if the process is killed.

    The lock is a separate file, so that the caller creates the partial file and can choose its mode.
    """
    while True:
        lock_path = directory / f".{uuid.uuid4().hex[:12]}{LOCK_SUFFIX}"
        try:
            with lock_path.open("xb") as lock_file:
                with suppress(OSError):  # on a file system without locks, no other process gets one either
                    fcntl.flock(lock_file, fcntl.LOCK_EX)
                if os.fstat(lock_file.fileno()).st_nlink:  # otherwise another process removed it before it was locked
                    yield lock_path.stem
                    return
        finally:
            with suppress(OSError):
                lock_path.unlink()


@lru_cache  # once per directory, which may receive a million images
def _remove_abandoned_files(directory: Path) -> None:
    for lock_path in directory.glob(f".*{LOCK_SUFFIX}"):
        with suppress(OSError), lock_path.open("r+b") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for partial_path in directory.glob(f"{lock_path.stem}.partial*"):
                partial_path.unlink()
            lock_path.unlink()


@contextmanager
def write_atomically(path: Path, before_rename: RenameHook | None = None) -> Iterator[Path]:
    """Yields a temporary path with `path`'s suffix, renamed to `path` if the block succeeds. Errors name `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_files(path.parent.absolute())
    try:
        with _reserve_name(path.parent) as name:
            partial_path = path.with_name(f"{name}.partial{path.suffix}")
            try:
                yield partial_path
                if before_rename:
                    before_rename(partial_path)
                partial_path.replace(path)
            finally:
                partial_path.unlink(missing_ok=True)
    except OSError as error:
        is_temporary_file = any(marker in Path(str(error.filename)).name for marker in (LOCK_SUFFIX, ".partial"))
        if error.errno and (is_temporary_file or error.errno in NO_SPACE_ERRNOS):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


def write_durably(path: Path, text: str, mode: int = 0o666) -> None:
    """Writes atomically and calls fsync, since hosts near cameras often lose power without a shutdown."""
    with write_atomically(path) as partial_path:
        partial_path.touch(mode)
        with partial_path.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())


def copy_modification_time(source: Path, target: Path) -> None:
    """Recorders and galleries sort by it."""
    source_stat = source.stat()
    with suppress(PermissionError):  # some network file systems let only the owner set it
        os.utime(target, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))
