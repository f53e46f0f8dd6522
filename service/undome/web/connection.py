"""An HTTP connection that tracks what it is waiting for, and for how long."""

import asyncio
import json
import math
import time
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_PIPELINED_BYTES = 512 << 10


@dataclass(frozen=True)
class HttpTimeouts:
    headers_s: float = 10  # from connecting, or from the previous response
    body_s: float = 60
    unread_s: float = 20  # for each slice of a response


class WaitState(Enum):
    HEADERS = auto()
    BODY = auto()
    RESPONSE = auto()  # from the application, which has its own timeouts
    READER = auto()


class Connection(H11Protocol):
    """uvicorn's protocol times only the interval between requests, and only until the next byte arrives."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._stage: tuple[WaitState, Any] = WaitState.HEADERS, None
        self._stage_start_s = self.last_received_s = time.monotonic()

    def data_received(self, data: bytes) -> None:
        self.last_received_s = time.monotonic()
        super().data_received(data)
        if len(self.conn.trailing_data[0]) > MAX_PIPELINED_BYTES:
            self.transport.abort()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stage_start_s = time.monotonic()

    def update_wait_state(self) -> tuple[WaitState, float]:
        """Returns the state and its duration in seconds. The server calls this at every tick."""
        if self.transport.get_write_buffer_size():
            wait_state = WaitState.READER
        elif self.conn.their_state is h11.SEND_BODY:
            wait_state = WaitState.BODY
        else:
            wait_state = WaitState.RESPONSE if self.is_serving else WaitState.HEADERS
        if self._stage != (wait_state, self.cycle):
            self._stage = (wait_state, self.cycle)
            self._stage_start_s = time.monotonic()
        return wait_state, time.monotonic() - self._stage_start_s

    @property
    def is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def is_response_pending(self) -> bool:
        return self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE) and not self.transport.is_closing()

    def close_after_response(self) -> None:
        if self.is_serving:
            self.cycle.keep_alive = False

    def enforce_timeouts(self, timeouts: HttpTimeouts) -> None:
        wait_state, waited_s = self.update_wait_state()
        timeouts_s = {
            WaitState.HEADERS: timeouts.headers_s,
            WaitState.BODY: timeouts.body_s,
            WaitState.READER: timeouts.unread_s,
        }
        if waited_s <= (timeout_s := timeouts_s.get(wait_state, math.inf)):
            return
        is_request_incomplete = wait_state is WaitState.BODY or self.conn.trailing_data[0]
        if is_request_incomplete and self.is_response_pending:
            body = json.dumps(
                {"detail": f"The request's {wait_state.name.lower()} took over {timeout_s:g} s."}
            ).encode()
            self.transport.write(
                b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\nconnection: close\r\n"
                b"content-length: %d\r\n\r\n%b" % (len(body), body)
            )
        self.transport.abort()
