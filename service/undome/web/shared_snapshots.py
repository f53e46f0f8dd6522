"""Coalesces concurrent snapshot requests."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from weakref import WeakValueDictionary

from undome.media.views import View
from undome.worker.snapshot_client import SnapshotRequest, request_snapshot

MAX_CONCURRENT_FETCHES = 32  # one per camera
LOCK_TIMEOUT_S = 5.0

FetchKey = tuple[Path, SnapshotRequest]


class BusyError(Exception):
    pass


class SharedSnapshots:
    """Identical requests share a fetch, and a camera has one fetch at a time. Only that fetch holds a thread."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(MAX_CONCURRENT_FETCHES)
        self._fetches: dict[FetchKey, asyncio.Task[bytes | None]] = {}
        self._camera_locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()
        self._waiting_count = 0

    async def fetch_snapshot(
        self, socket: Path, view: View, height: int | None, max_waiting: int, allow_stale: bool = False
    ) -> bytes | None:
        if self._waiting_count >= max_waiting:
            raise BusyError
        if (key := (socket, SnapshotRequest(view, height, allow_stale))) not in self._fetches:
            self._fetches[key] = asyncio.create_task(self._fetch_under_lock(key))
        self._waiting_count += 1
        try:
            return await asyncio.shield(self._fetches[key])
        finally:
            self._waiting_count -= 1

    async def _fetch_under_lock(self, key: FetchKey) -> bytes | None:
        lock = self._camera_locks.setdefault(key[0], asyncio.Lock())
        try:
            async with asyncio.timeout(LOCK_TIMEOUT_S) as deadline, lock:
                deadline.reschedule(None)  # a fetch has its own timeout, and must hold the lock until it ends
                return await asyncio.wrap_future(self._executor.submit(request_snapshot, *key))
        except TimeoutError:
            raise BusyError from None
        finally:
            del self._fetches[key]
