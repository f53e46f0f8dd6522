"""Sends responses in slices, so that clients that do not read them hold little memory."""

import asyncio
from http import HTTPStatus

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SLICE_BYTES = 256 << 10
MAX_UNREAD_BYTES = 128 << 20
RETRY_AFTER_HEADERS = {"Retry-After": "1"}


class ResponseSlicer:
    """A transport copies the data that it is given, so it gets the next slice only as its client reads."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._unread_bodies: list[bytes] = []

    def _can_buffer_body(self, body: bytes) -> bool:
        sizes_by_id = {id(unread): len(unread) for unread in self._unread_bodies}  # many responses share one snapshot
        return id(body) in sizes_by_id or sum(sizes_by_id.values()) < MAX_UNREAD_BYTES

    async def _send_slices(self, start_message: Message, message: Message, send: Send) -> None:
        body = message["body"]
        self._unread_bodies.append(body)
        try:
            await send(start_message)
            for start in range(0, len(body), SLICE_BYTES):
                await send({**message, "body": body[start : start + SLICE_BYTES], "more_body": True})
            await send({**message, "body": b""})
        finally:
            index = next(index for index, unread in enumerate(self._unread_bodies) if unread is body)
            del self._unread_bodies[index]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_message: Message = {}
        has_started = is_request_complete = False

        async def receive_message() -> Message:
            nonlocal is_request_complete
            message = await receive()
            is_request_complete = not message.get("more_body")
            return message

        async def send_unavailable(detail: str) -> None:
            await JSONResponse({"detail": detail}, 503, RETRY_AFTER_HEADERS)(scope, receive, send)

        async def send_message(message: Message) -> None:
            nonlocal start_message, has_started
            if message["type"] == "http.response.start":
                start_message = message
                return
            is_first = not has_started
            has_started = True
            if not is_first:  # a streamed response is already sliced
                await send(message)
            elif (
                start_message["status"] >= HTTPStatus.BAD_REQUEST
                and not is_request_complete
                and not message.get("more_body")
            ):
                # Many clients read only after sending the whole body. Closing earlier would lose the error response.
                await send(start_message)
                await send({**message, "more_body": True})
                while not is_request_complete:
                    await receive_message()
                await send({**message, "body": b""})
            elif message.get("more_body") or len(message.get("body", b"")) <= SLICE_BYTES:
                await send(start_message)
                await send(message)
            elif self._can_buffer_body(message["body"]):
                await self._send_slices(start_message, message, send)
            else:
                await send_unavailable("Too many responses are waiting to be read. Try again shortly.")

        try:
            await self._app(scope, receive_message, send_message)
        except asyncio.CancelledError:  # uvicorn would log it as a crash
            if not has_started:
                await send_unavailable("undome is stopping.")
