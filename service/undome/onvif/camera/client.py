"""Calls the real camera at one fixed address, with timeouts, and without triggering an account lockout."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

import httpx

from undome.errors import UndomeError
from undome.onvif import soap
from undome.onvif.authentication import build_username_token
from undome.onvif.elements import (
    NAMESPACES,
    Element,
    build_element,
    build_fields,
    find_elements,
    find_text,
    get_local_name,
    get_qualified_name,
)
from undome.onvif.soap import FaultError
from undome.relay.spec import AUTH_RETRY_S
from undome.web.bodies import read_limited_body

TIMEOUT_S = 4.0
MAX_RESPONSE_BYTES = 1 << 20
MAX_HOSTS = 32
KEEP_ALIVE_S = 2.0  # shorter than cameras' idle timeouts
MIN_CLOCK_CORRECTION_S = 2.5  # the camera's clock has a resolution of one second
AUTH_FAULT_CODES = {
    "NotAuthorized",
    "FailedAuthentication",
    "InvalidSecurityToken",
    "InvalidSecurity",
    "MessageExpired",
}
# A camera's fault text may contain its address or credentials, so only the codes that ONVIF defines are forwarded.
KNOWN_CODES = {
    *("Action", "ActionNotSupported", "InvalidArgVal", "InvalidArgs", "OperationProhibited", "ConfigModify"),
    *("NoProfile", "NoPTZProfile", "NoConfig", "NoEntity", "NoToken", "NoSource", "NoStatus", "NoHomePosition"),
    *("InvalidPosition", "InvalidSpeed", "InvalidTranslation", "InvalidVelocity", "InvalidPresetName", "MovingPTZ"),
    *("PresetExist", "TooManyPresets", "CannotOverwriteHome", "SpaceNotSupported", "TimeoutNotSupported"),
    *("PTZNotSupported", "NoImagingForSource", "SettingsInvalid"),
}


@dataclass(frozen=True)
class CameraLogin:
    url: str = field(repr=False)
    username: str
    password: str = field(repr=False)


class Endpoint(NamedTuple):
    """The target of a request on the camera."""

    path: bytes
    address: str = ""  # as reported by the camera, used only for the `To` header
    parameters: Sequence[Element] = ()  # headers by which some cameras identify a subscription


class CameraFaultError(FaultError):
    """The camera responded, but rejected the operation."""


class _AuthError(Exception):
    pass


class CameraClient:
    def __init__(self, name: str, login: CameraLogin) -> None:
        self.clock_offset_s = 0.0
        self.verified_call: tuple[Endpoint, Element] | None = None  # an authenticated call that succeeded
        self._config_key = f"cameras.{name}"
        self._login = login
        self._url = _parse_url(name, login.url)
        self.hosts = {self._url.host}  # every known host name and address of the camera
        self.device_endpoint = Endpoint(self._url.raw_path)
        # A bare transport follows no redirect and ignores proxy variables. Cameras use self-signed
        # certificates, so none is verified, as with rtsps.
        limits = httpx.Limits(keepalive_expiry=KEEP_ALIVE_S)
        self._transport = httpx.AsyncHTTPTransport(verify=False, trust_env=False, limits=limits)
        self._digest_auth = httpx.DigestAuth(login.username, login.password)
        self._challenges: list[str] = []
        self._connection_error: str | None = None
        # The deadline and the reason, keyed by operation. The key None applies to all operations.
        self._backoffs: dict[str | None, tuple[float, str]] = {}
        self._auth_check_lock = asyncio.Lock()

    @property
    def problem(self) -> str | None:
        reasons = (reason for deadline_s, reason in self._backoffs.values() if time.monotonic() < deadline_s)
        return self._connection_error or next(reasons, None)

    @property
    def has_connection_error(self) -> bool:
        """True if the last call got no parsable response."""
        return self._connection_error is not None

    async def close(self) -> None:
        await self._transport.aclose()

    def parse_endpoint(self, address: str) -> Endpoint | None:
        """Uses only the path of `address`, which the camera reported."""
        authority, slash, path = address.partition("://")[2].partition("/")
        try:
            endpoint = Endpoint(httpx.URL(f"http://camera{slash}{path}").raw_path, address)
        except httpx.InvalidURL:
            return None
        host = authority.rpartition("@")[2]
        if len(self.hosts) < MAX_HOSTS:
            self.hosts.add(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])
        return endpoint if authority else None

    async def synchronize_clock(self) -> None:
        """Measures the camera's clock offset, because a token must carry the camera's time."""
        self._check_backoff(None)
        with suppress(_AuthError, CameraFaultError, ValueError, OverflowError):
            response = await self._send_operation(
                self.device_endpoint, build_element("tds:GetSystemDateAndTime"), with_login=False
            )
            names = "Year", "Month", "Day", "Hour", "Minute", "Second"
            year, month, day, hour, minute, second = (
                int(find_text(response, f".//tt:UTCDateTime//tt:{name}")) for name in names
            )
            offset_s = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp() + 0.5 - time.time()
            if abs(offset_s - self.clock_offset_s) > MIN_CLOCK_CORRECTION_S:
                self.clock_offset_s = offset_s

    async def call_operation(self, endpoint: Endpoint, operation: Element, wait_s: float = 0) -> Element:
        """`wait_s` is how long the operation allows the camera to delay its response."""
        name = get_qualified_name(operation)
        offset_s = self.clock_offset_s
        async with self._auth_check_lock:
            self._check_backoff(name)
        with suppress(_AuthError):
            return await self._send_operation(endpoint, operation, wait_s)
        async with self._auth_check_lock:
            self._check_backoff(name)
            await self.synchronize_clock()
            if not (await self._verify_login() if self.verified_call else self.clock_offset_s != offset_s):
                raise self._start_backoff(None)
        with suppress(_AuthError):
            return await self._send_operation(endpoint, operation, wait_s)
        raise self._start_backoff(name if self.verified_call else None)

    async def _verify_login(self) -> bool:
        """Repeats `verified_call`, to distinguish a wrong password from a missing permission for one operation."""
        assert self.verified_call
        with suppress(_AuthError):
            await self._send_operation(*self.verified_call, may_retry=False)
            return True
        return False

    def _check_backoff(self, name: str | None) -> None:
        for deadline_s, reason in filter(None, map(self._backoffs.get, (None, name))):
            if time.monotonic() < deadline_s:
                raise _create_fault(reason)

    def _start_backoff(self, name: str | None) -> FaultError:
        reason = f"the camera rejected the login. Check {self._config_key}.password, and that it is an ONVIF user's."
        if name:
            reason = f"the camera does not permit {self._config_key}.username to call {name.partition(':')[2]}."
        reason += f" Retrying in {AUTH_RETRY_S / 60:.0f} min to avoid an account lockout."
        self._backoffs[name] = time.monotonic() + AUTH_RETRY_S, reason
        return _create_fault(reason)

    async def _send_operation(
        self,
        endpoint: Endpoint,
        operation: Element,
        wait_s: float = 0,
        with_login: bool = True,
        may_retry: bool = True,
    ) -> Element:
        with_login = with_login and bool(self._login.username)
        try:
            async with asyncio.timeout(TIMEOUT_S + wait_s):
                status, data = await self._post_operation(endpoint, operation, with_login)
                if status == HTTPStatus.UNAUTHORIZED and self._challenges and with_login and may_retry:
                    status, data = await self._post_operation(endpoint, operation, with_login)
        except TimeoutError:
            raise self._record_connection_error(f"the camera did not respond within {TIMEOUT_S:g} s") from None
        except httpx.TransportError:
            raise self._record_connection_error("the camera cannot be reached") from None
        self._connection_error = None
        if data is None:
            raise self._record_connection_error(f"the camera's response exceeds {MAX_RESPONSE_BYTES >> 20} MB")
        if status == HTTPStatus.UNAUTHORIZED:
            raise _AuthError
        try:
            response = soap.parse_message(data).content
        except FaultError:
            if status == HTTPStatus.FORBIDDEN:
                raise _AuthError from None
            raise self._record_connection_error(f"the camera's response is not ONVIF (HTTP {status})") from None
        if get_qualified_name(response) != f"{get_qualified_name(operation)}Response":
            raise _convert_fault(response, get_local_name(operation))
        return response

    def _record_connection_error(self, description: str) -> FaultError:
        self._connection_error = (
            f"{description}. Check that ONVIF is enabled on it, and check {self._config_key}.onvif.camera."
        )
        return _create_fault(self._connection_error)

    async def _post_operation(
        self, endpoint: Endpoint, operation: Element, with_login: bool
    ) -> tuple[int, bytes | None]:
        request = self._build_request(endpoint, operation, with_login)
        http_response = await self._transport.handle_async_request(request)
        try:
            if peer := http_response.extensions["network_stream"].get_extra_info("server_addr"):
                self.hosts.add(peer[0])
            challenges = http_response.headers.get_list("www-authenticate")
            self._challenges = [
                challenge for challenge in challenges if challenge.lower().startswith("digest ")
            ] or self._challenges
            return http_response.status_code, await read_limited_body(http_response.aiter_raw(), MAX_RESPONSE_BYTES)
        finally:
            await http_response.aclose()

    def _build_request(self, endpoint: Endpoint, operation: Element, with_login: bool) -> httpx.Request:
        """Authenticates with a token, and also with Digest once the camera has sent a challenge."""
        login = self._login
        name = get_qualified_name(operation)
        headers = []
        action = f"{NAMESPACES[name.partition(':')[0]]}/{get_local_name(operation)}"
        if port_type := soap.EVENT_PORT_TYPES.get(name):
            action = f"{port_type}/{get_local_name(operation)}Request"
            headers = build_fields("wsa", Action=action, MessageID=uuid.uuid4().urn, To=endpoint.address)
        if with_login:
            headers.append(build_username_token(login.username, login.password, time.time() + self.clock_offset_s))
        content = soap.build_envelope(deepcopy(operation), headers, map(deepcopy, endpoint.parameters))
        url = self._url.copy_with(raw_path=endpoint.path)
        media_type = f'{soap.MEDIA_TYPE}; action="{action}"'
        request = httpx.Request("POST", url, headers={"Content-Type": media_type}, content=content)
        if with_login:
            self._add_digest_auth(request)
        return request

    def _add_digest_auth(self, request: httpx.Request) -> None:
        """`httpx.AsyncClient` would replay the token after a challenge, and read the 401 body without a size limit."""
        challenges = [("WWW-Authenticate", challenge) for challenge in self._challenges]
        self._challenges = []
        try:
            next(flow := self._digest_auth.auth_flow(request))
            if challenges:
                flow.send(httpx.Response(HTTPStatus.UNAUTHORIZED, headers=challenges, request=request))
        except httpx.ProtocolError, LookupError, ValueError, NotImplementedError:  # the token may suffice
            self._digest_auth = httpx.DigestAuth(self._login.username, self._login.password)


def _parse_url(name: str, value: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if ((url := httpx.URL(value)).port or 0) <= 65535:
            return url
    raise UndomeError(f"cameras.{name}.onvif.camera has an invalid host or port.")


def _create_fault(problem: str) -> FaultError:
    return soap.create_action_fault(problem[0].upper() + problem[1:])


def _convert_fault(response: Element, operation: str) -> Exception:
    codes = [(value.text or "").strip().rpartition(":")[2] for value in find_elements(response, "s:Code//s:Value")]
    if AUTH_FAULT_CODES & set(codes) or "not authorized" in find_text(response, "s:Reason/s:Text").lower():
        return _AuthError()
    known_codes = [code for code in codes if code in KNOWN_CODES][:3] or ["Action"]
    top_level_code = "s:Sender" if codes[:1] == ["Sender"] else "s:Receiver"
    return CameraFaultError(
        f"The camera rejected {operation} ({known_codes[-1]}).",
        top_level_code,
        *(f"ter:{code}" for code in known_codes),
    )
