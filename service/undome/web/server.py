"""An HTTP server whose clients cannot exhaust the process's descriptors or memory."""

import asyncio
import heapq
import logging
import math
import os
import resource
import signal
import socket
import time
from collections import ChainMap
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import psutil
import uvicorn
from starlette.types import ASGIApp

from undome.web.connection import Connection, HttpTimeouts, WaitState
from undome.web.responses import SLICE_BYTES, ResponseSlicer

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 512
MIN_CONNECTIONS = 4
# A connection may also hold a file or a second socket, so this leaves half of the free descriptors unused.
DESCRIPTORS_PER_CONNECTION = 4
MAX_HEADER_BYTES = 64 << 10
# At the connection limit, a connection may be evicted after it has been idle, or stalled, for this long.
IDLE_AFTER_S = 0.02
STALLED_AFTER_S = 1.0
EVICTION_FRACTION = 1 / 16  # of the connections. Evicting one at a time would let a flood delay queued clients
RETRY_INTERVAL_S = 0.005
SHUTDOWN_TIMEOUT_S = 2
TCP_NOTSENT_LOWAT = 25  # a Python built for old Linux versions, such as conda-forge's, lacks this constant
DEFAULT_TIMEOUTS = HttpTimeouts()


class BoundedServer(uvicorn.Server):
    """Accepts connections one at a time. asyncio would accept thousands before any could be rejected.

    Each request's `state` holds `max_connections`, so that handlers that queue requests can leave capacity free.
    """

    def __init__(self, app: ASGIApp, timeouts: HttpTimeouts = DEFAULT_TIMEOUTS) -> None:
        config = uvicorn.Config(
            ResponseSlicer(app),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            # By default uvicorn trusts X-Forwarded-For from any local process.
            forwarded_allow_ips=os.environ.get("FORWARDED_ALLOW_IPS", []),
            h11_max_incomplete_event_size=MAX_HEADER_BYTES,
            timeout_keep_alive=int(timeouts.headers_s) + 1,  # `Connection` closes it first
        )
        super().__init__(config)
        self._timeouts = timeouts
        self._connections = cast(set[Connection], self.server_state.connections)
        self._state = {"max_connections": MIN_CONNECTIONS}
        self._process = psutil.Process()
        self._accept_tasks: set[asyncio.Task[None]] = set()

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        """Serves until a signal arrives, and raises that signal again after the server has stopped."""
        caught_signals: list[int] = []

        def handle_signal(signal_number: int, _: object) -> None:
            caught_signals.append(signal_number)
            self.should_exit = True

        signal_numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        previous_handlers = {
            number: signal.signal(number, handle_signal)
            for number in signal_numbers
            if signal.getsignal(number) != signal.SIG_IGN
        }
        try:
            super().run(sockets)
        finally:
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)
        if caught_signals:
            signal.raise_signal(caught_signals[0])

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """`run` handles signals. uvicorn's handlers print tracebacks at a second Ctrl-C."""
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        for listener in sockets or []:
            self.add_listener(listener)

    def add_listener(self, listener: socket.socket, **extra_state: object) -> Callable[[], Awaitable[None]]:
        """Adds `extra_state` to the listener's requests. Returns a function that closes it and its connections."""
        listener.setblocking(False)
        listener.listen(self.config.backlog)
        # Otherwise the kernel buffers megabytes for each client that does not read.
        listener.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, SLICE_BYTES)
        state = cast(dict[str, Any], ChainMap[str, Any](extra_state, self._state))
        self._accept_tasks.add(accept_task := asyncio.create_task(self._accept_connections(listener, state)))

        async def close_listener() -> None:
            self._accept_tasks.discard(accept_task)
            accept_task.cancel()
            await asyncio.wait([accept_task])
            listener.close()
            for connection in [connection for connection in self._connections if connection.app_state is state]:
                connection.shutdown()

        return close_listener

    async def on_tick(self, counter: int) -> bool:
        for connection in list(self._connections):
            connection.enforce_timeouts(self._timeouts)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Requests get `SHUTDOWN_TIMEOUT_S` to finish. The remaining ones are cancelled when the event loop ends."""
        for task in self._accept_tasks:
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_TIMEOUT_S):
                await asyncio.gather(*self._accept_tasks, return_exceptions=True)
                await super().shutdown(sockets)
        for connection in list(self._connections):
            if not connection.is_response_pending:
                connection.transport.abort()
        await asyncio.sleep(0)

    async def _accept_connections(self, listener: socket.socket, state: dict[str, Any]) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
                await self._evict_idle_connections()
                await loop.connect_accepted_socket(lambda: Connection(self.config, self.server_state, state), client)
            except OSError as error:
                log.warning("HTTP cannot accept a connection (%s)", error.strerror)
                await asyncio.sleep(RETRY_INTERVAL_S)

    def _update_max_connections(self) -> int:
        with suppress(OSError, psutil.Error):  # counting descriptors needs a free descriptor
            other_descriptor_count = self._process.num_fds() - len(self._connections)
            capacity = (
                resource.getrlimit(resource.RLIMIT_NOFILE)[0] - other_descriptor_count
            ) // DESCRIPTORS_PER_CONNECTION
            self._state["max_connections"] = max(MIN_CONNECTIONS, min(MAX_CONNECTIONS, capacity))
        return self._state["max_connections"]

    async def _evict_idle_connections(self) -> None:
        """Closes the connections that have been idle longest. If all are busy, waits for one to finish."""
        while len(self._connections) >= self._update_max_connections():
            log.warning("HTTP has as many connections as it takes, so it closes idle ones")
            candidates = heapq.nlargest(
                math.ceil(len(self._connections) * EVICTION_FRACTION), self._connections, _get_evictable_duration_s
            )
            if evictable := [connection for connection in candidates if _get_evictable_duration_s(connection) > 0]:
                for connection in evictable:
                    connection.transport.abort()
            else:
                for connection in self._connections:
                    connection.close_after_response()
            await asyncio.sleep(0 if evictable else RETRY_INTERVAL_S)


def _get_evictable_duration_s(connection: Connection) -> float:
    """For how long `connection` has been eligible for eviction. It is not eligible unless this is positive."""
    wait_state, waited_s = connection.update_wait_state()
    if wait_state is WaitState.READER:
        return waited_s - STALLED_AFTER_S
    if not connection.is_serving or (wait_state is WaitState.BODY and not connection.is_response_pending):
        return waited_s - IDLE_AFTER_S
    if wait_state is WaitState.BODY and not connection.flow.read_paused:
        return time.monotonic() - connection.last_received_s - STALLED_AFTER_S
    return 0
