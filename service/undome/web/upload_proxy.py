"""Proxies uploads to the upload process, which runs only while it is needed."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from fastapi import HTTPException
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from undome.runtime.child import Task
from undome.runtime.service import Service
from undome.runtime.supervisor import Job
from undome.web.responses import RETRY_AFTER_HEADERS, SLICE_BYTES
from undome.web.upload_entry import run_upload_process
from undome.web.upload_parameters import MAX_UPLOADS, PARAMETERS_HEADER, UploadParameters

PROCESS_NAME = "uploads"
IDLE_TIMEOUT_S = 600.0
START_TIMEOUT_S = 30.0
UPLOAD_TIMEOUT_S = 300
HEARTBEAT_TIMEOUT_S = 60.0  # at its priority, a busy host may give it little CPU time
RECONNECT_INTERVAL_S = 0.01


class _ProxiedResponse(StreamingResponse):
    """Reads the upstream response only as fast as the client does, and then closes `resources`."""

    def __init__(self, upstream: httpx.Response, resources: AsyncExitStack) -> None:
        super().__init__(upstream.aiter_raw(SLICE_BYTES), upstream.status_code, upstream.headers)
        self._resources = resources

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._resources:
            with suppress(httpx.TransportError):  # the process has died, and the client gets a truncated response
                await super().__call__(scope, receive, send)


class UploadProxy:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._socket: Path | None = None
        self._start_count = 0
        self._active_count = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        # Unused, but without one httpx would load the CA certificates.
        self._ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    async def forward_upload(
        self, parameters: UploadParameters, content_type: str, body: AsyncIterator[bytes]
    ) -> StreamingResponse:
        """The upload holds its slot until the response has been sent."""
        headers = {PARAMETERS_HEADER: parameters.encode_header(), "content-type": content_type}
        request = httpx.Request("POST", "http://uploads/", headers=httpx.Headers(headers, "latin-1"), content=body)
        async with AsyncExitStack() as resources:
            resources.enter_context(self._acquire_slot())
            try:
                async with asyncio.timeout(UPLOAD_TIMEOUT_S):
                    upstream = await self._send_request(request, resources)
            except TimeoutError:
                self._stop_process()  # nothing else ends a stuck thread
                raise HTTPException(503, f"Cleaning took over {UPLOAD_TIMEOUT_S} s.", RETRY_AFTER_HEADERS) from None
            except httpx.TransportError:
                detail = "The process that cleans uploads ended, perhaps for lack of memory."
                raise HTTPException(503, f"{detail} Try again, or scale it down.", RETRY_AFTER_HEADERS) from None
            return _ProxiedResponse(upstream, resources.pop_all())

    @contextmanager
    def _acquire_slot(self) -> Iterator[None]:
        if self._active_count >= MAX_UPLOADS:
            raise HTTPException(503, f"{MAX_UPLOADS} uploads are under way. Try again shortly.", RETRY_AFTER_HEADERS)
        self._active_count += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            yield
        finally:
            self._active_count -= 1
            if not self._active_count:
                self._idle_timer = asyncio.get_running_loop().call_later(IDLE_TIMEOUT_S, self._stop_process)

    async def _send_request(self, request: httpx.Request, resources: AsyncExitStack) -> httpx.Response:
        """Retries until the process listens. A failed connection has consumed nothing of the body."""
        deadline_s = time.monotonic() + START_TIMEOUT_S
        while time.monotonic() < deadline_s:
            async with AsyncExitStack() as attempt:
                transport = httpx.AsyncHTTPTransport(uds=str(self._ensure_process()), verify=self._ssl_context)
                await attempt.enter_async_context(transport)
                with suppress(httpx.ConnectError):
                    response = await transport.handle_async_request(request)
                    resources.push_async_exit(attempt.pop_all())
                    return response
            await asyncio.sleep(RECONNECT_INTERVAL_S)
        raise HTTPException(
            503, "The process that cleans uploads did not start. The log says why.", RETRY_AFTER_HEADERS
        )

    def _ensure_process(self) -> Path:
        """Returns its socket, which may not exist yet."""
        has_listened = self._service.supervisor.get_report(PROCESS_NAME) == self._socket
        if self._socket and has_listened and not self._socket.exists():
            self._stop_process()  # a cleaner of temporary files has deleted the socket
        if self._socket is None:
            self._start_count += 1  # the previous process may still be stopping, so its socket is not reused
            self._socket = self._service.paths.get_socket(f"{PROCESS_NAME}.{self._start_count}")
            self._service.add_job(Job(Task(PROCESS_NAME, run_upload_process, self._socket), HEARTBEAT_TIMEOUT_S))
        return self._socket

    def _stop_process(self) -> None:
        """The next upload starts a new process."""
        self._service.remove_job(PROCESS_NAME)
        if self._socket:
            self._socket.unlink(missing_ok=True)
        self._socket = None
