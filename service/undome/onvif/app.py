"""The ASGI application that serves every device's port."""

import asyncio
import logging
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from undome.config.access import Credentials
from undome.media.views import View
from undome.onvif import soap
from undome.onvif.authentication import Authenticator, AuthResult
from undome.onvif.device import Device
from undome.onvif.elements import Element, build_element, build_fields, find_text, get_local_name, get_qualified_name
from undome.onvif.names import MAIN_PROFILE, SNAPSHOT_PATH
from undome.onvif.services import device_management, events, forwarded, media, media2
from undome.onvif.services.call import Call
from undome.onvif.soap import FaultError
from undome.web.auth import SECURITY_HEADERS, get_origin_error
from undome.web.bodies import read_limited_body
from undome.web.login_throttle import LoginThrottle, TooManyAttemptsError, get_source_address
from undome.web.responses import RETRY_AFTER_HEADERS
from undome.web.shared_snapshots import BusyError, SharedSnapshots

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 << 10
OPERATIONS = {
    **device_management.operations,
    **media.operations,
    **media2.operations,
    **events.operations,
    **forwarded.operations,
}
# A client needs the time to create a token, so this operation is served even with an invalid token.
CLOCK_OPERATION = "tds:GetSystemDateAndTime"
# ONVIF requires these operations to be available before authentication.
PRE_AUTH_OPERATIONS = {
    *("tds:GetCapabilities", "tds:GetServices", "tds:GetServiceCapabilities"),
    *("tds:GetHostname", "tds:GetEndpointReference", "tds:GetWsdlUrl"),
}
# libonvif changes its nonce only once a second, so two of its tokens from one millisecond would be identical.
MIN_TOKEN_SPACING_S = 0.001


def _create_auth_fault(reason: str, status: HTTPStatus, challenge: str | None = None) -> FaultError:
    return FaultError(reason, "s:Sender", "ter:NotAuthorized", status=status, challenge=challenge)


def _create_unavailable_fault(reason: str) -> FaultError:
    return FaultError(reason, "s:Receiver", "ter:Action", status=HTTPStatus.SERVICE_UNAVAILABLE)


def _build_fault_response(fault: FaultError) -> Response:
    headers = {"WWW-Authenticate": fault.challenge} if fault.challenge else {}
    if fault.status in (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.TOO_MANY_REQUESTS):
        headers |= RETRY_AFTER_HEADERS
    return Response(soap.build_envelope(fault.build_element()), fault.status, headers, soap.MEDIA_TYPE)


class OnvifApp:
    """`request.state.device` is the device whose port received the request."""

    def __init__(self, credentials: Credentials | None) -> None:
        self._authenticator = Authenticator(credentials) if credentials else None
        self._login_throttle = LoginThrottle()
        self._snapshots = SharedSnapshots()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._handle_request(Request(scope, receive))
        except FaultError as fault:
            response = _build_fault_response(fault)
        except ClientDisconnect:
            return
        except Exception:
            log.exception("an ONVIF request failed")
            response = _build_fault_response(
                soap.create_action_fault("Internal error. See undome's log for the cause.")
            )
        response.headers.update(SECURITY_HEADERS)
        # Some clients, including libonvif, match header names case-sensitively against their canonical form.
        response.raw_headers = [(name.title().replace(b"Www", b"WWW"), value) for name, value in response.raw_headers]
        await response(scope, receive, send)

    async def _handle_request(self, request: Request) -> Response:
        if reason := get_origin_error(request.scope, has_password=bool(self._authenticator)):
            raise _create_auth_fault(reason, HTTPStatus.FORBIDDEN)
        path = request.scope["path"]
        if request.method in ("GET", "HEAD") and path.startswith(SNAPSHOT_PATH):
            await self._authenticate_request(request, None)
            return await self._serve_snapshot(request, path.removeprefix(SNAPSHOT_PATH))
        if request.method != "POST":
            reason = f"Method {request.method[:16]} is not allowed. This is an ONVIF device: add its URL to a recorder."
            raise FaultError(reason, "s:Sender", "ter:InvalidArgs", status=HTTPStatus.METHOD_NOT_ALLOWED)
        header, operation = soap.parse_message(await self._read_body(request))
        # Dispatch by operation, not by path: some recorders send every request to the Device service.
        if (name := get_qualified_name(operation)) != CLOCK_OPERATION:
            await self._authenticate_request(request, header, is_optional=name in PRE_AUTH_OPERATIONS)
        if name not in OPERATIONS:
            reason = (
                f"{get_local_name(operation)[:64]} is not implemented, and undome does not forward it to the camera."
            )
            raise soap.create_unsupported_fault(reason)
        content = await OPERATIONS[name](Call(request.state.device, operation, request))
        addressing_headers = []
        if port_type := soap.EVENT_PORT_TYPES.get(name):
            action = f"{port_type}/{get_local_name(operation)}Response"
            addressing_headers = build_fields(
                "wsa", Action=action, RelatesTo=find_text(header, "wsa:MessageID") or None
            )
        return Response(
            soap.build_envelope(build_element(f"{name}Response", content), addressing_headers),
            media_type=soap.MEDIA_TYPE,
        )

    async def _read_body(self, request: Request) -> bytes:
        is_too_long = int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES
        if is_too_long or (data := await read_limited_body(request.stream(), MAX_REQUEST_BYTES)) is None:
            reason = f"The request body exceeds the limit of {MAX_REQUEST_BYTES >> 10} KB."
            raise FaultError(reason, "s:Sender", "ter:InvalidArgs", status=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if not data:  # curl and others request the Digest challenge with an empty body
            await self._authenticate_request(request, None)
        return data

    async def _authenticate_request(self, request: Request, header: Element | None, is_optional: bool = False) -> None:
        if not (authenticator := self._authenticator):
            return
        result = token_result = AuthResult.MISSING if header is None else authenticator.check_token(header)
        if token_result not in (AuthResult.VALID, AuthResult.INVALID):  # at most one password check per request
            authorization = request.headers.get("authorization", "")
            digest_result = authenticator.check_digest(authorization, request.method, request.scope["path"])
            result = token_result if digest_result is AuthResult.MISSING else digest_result
        if result in (AuthResult.VALID, AuthResult.INVALID):
            source = get_source_address(request.client.host if request.client else "")
            try:
                await self._login_throttle.throttle_attempt(
                    source, result is AuthResult.VALID, request.state.max_connections // 4
                )
            except TooManyAttemptsError as error:
                raise _create_auth_fault(str(error), HTTPStatus.TOO_MANY_REQUESTS) from None
        if token_result is AuthResult.VALID:
            await asyncio.sleep(MIN_TOKEN_SPACING_S)
        if result is AuthResult.VALID or (is_optional and result is not AuthResult.INVALID):
            return
        if token_result is AuthResult.INVALID:
            raise _create_auth_fault(f"Not authorized. {result.value}", HTTPStatus.BAD_REQUEST)
        if result is AuthResult.CLOCK_SKEW:
            log.warning("an ONVIF login was rejected. %s", result.value)
        challenge = authenticator.create_challenge(is_stale=result is AuthResult.STALE)
        raise _create_auth_fault(f"Not authorized. {result.value}", HTTPStatus.UNAUTHORIZED, challenge)

    async def _serve_snapshot(self, request: Request, profile: str) -> Response:
        device: Device = request.state.device
        if profile not in device.profiles:
            reason = f"Unknown profile token {profile[:64]!r}."
            raise FaultError(reason, "s:Sender", "ter:NoProfile", status=HTTPStatus.NOT_FOUND)
        encoding = device.camera.encoder if profile == MAIN_PROFILE else device.camera.sub
        socket_path = device.service.paths.get_snapshot_socket(device.name)
        max_waiting = request.state.max_connections // 4
        try:
            jpeg = await self._snapshots.fetch_snapshot(
                socket_path, View.CLEANED, encoding.height if encoding else None, max_waiting
            )
        except BusyError:
            raise _create_unavailable_fault("Too many snapshot requests are pending. Retry shortly.") from None
        if jpeg is None:
            raise _create_unavailable_fault("The camera has no current frame.")
        return Response(jpeg, media_type="image/jpeg")
