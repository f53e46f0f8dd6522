"""The link to a device's real camera: caches its description and serializes its operations."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from undome.onvif import soap
from undome.onvif.camera.client import TIMEOUT_S, CameraClient, CameraLogin
from undome.onvif.camera.description import CameraDescription, fetch_description
from undome.onvif.camera.redaction import Redactor
from undome.onvif.elements import Element, get_qualified_name
from undome.onvif.soap import FaultError

log = logging.getLogger(__name__)

RETRY_INTERVAL_S = 3.0
REFRESH_INTERVAL_S = 600.0
QUEUE_TIMEOUT_S = 2.0  # an older move no longer reflects the operator's intent
# A Stop must wait longer than every move queued before it, or the camera would keep moving.
STOP_QUEUE_TIMEOUT_S = QUEUE_TIMEOUT_S + TIMEOUT_S + 1


async def repeat_forever(action: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await action()
        except Exception:  # retry regardless of what the camera sent
            log.exception("an ONVIF camera's response could not be handled")
        await asyncio.sleep(RETRY_INTERVAL_S)


class CameraLink:
    def __init__(self, name: str, login: CameraLogin, stream_path: str) -> None:
        self.settings = login, stream_path
        self.client = CameraClient(name, login)
        self.presets: dict[str, bool] = {}  # whether each token of the last listing may be used
        self._name = name
        self._stream_path = stream_path
        self._description: CameraDescription | None = None  # retained while the camera is offline
        self._fault: str | None = None
        self._refresh_at_s = 0.0
        self._first_attempt_done = asyncio.Event()
        self._command_lock = asyncio.Lock()
        self._query_lock = asyncio.Lock()
        self._refresh_task = asyncio.create_task(repeat_forever(self._refresh_description))

    @property
    def problem(self) -> str | None:
        return self.client.problem or (self._fault and self._fault[0].lower() + self._fault[1:])

    @property
    def redactor(self) -> Redactor:
        return Redactor(sorted(self.client.hosts))

    async def close(self) -> None:
        self._refresh_task.cancel()
        await asyncio.wait([self._refresh_task])
        await self.client.close()

    async def _refresh_description(self) -> None:
        if self._fault or self.client.has_connection_error or time.monotonic() > self._refresh_at_s:
            try:
                self._description = await fetch_description(self.client, self._name, self._stream_path)
                self._fault = None
            except FaultError as fault:
                self._fault = str(fault)
            finally:
                self._first_attempt_done.set()
            self._refresh_at_s = time.monotonic() + REFRESH_INTERVAL_S

    async def get_description(self) -> CameraDescription | None:
        """None if the camera has never responded. Waits only until the first attempt has ended."""
        with suppress(TimeoutError):
            async with asyncio.timeout(TIMEOUT_S):
                await self._first_attempt_done.wait()
        return self._description

    async def require_service(self, service: str) -> CameraDescription:
        if (description := await self.get_description()) is None:
            raise soap.create_action_fault(self._fault or "The camera has not responded yet.")
        if service not in description.endpoints:
            raise soap.create_unsupported_fault(f"The camera does not offer the service {service}.")
        return description

    async def forward_operation(self, operation: Element) -> Element:
        """Commands are serialized in order, so that no Stop overtakes its move. Queries use a separate lock."""
        service, _, name = get_qualified_name(operation).partition(":")
        endpoint = (await self.require_service(service)).endpoints[service]
        lock = self._query_lock if name.startswith("Get") else self._command_lock
        try:
            async with asyncio.timeout(STOP_QUEUE_TIMEOUT_S if name == "Stop" else QUEUE_TIMEOUT_S) as deadline, lock:
                deadline.reschedule(None)  # the call has its own timeout
                response = await self.client.call_operation(endpoint, operation)
        except TimeoutError:
            raise soap.create_action_fault("The camera is still busy with an earlier request.") from None
        return self.redactor.redact_element(response)
