"""HTTP authentication, and the rejection of cross-origin requests."""

import base64
import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from undome.config.access import Credentials
from undome.web.login_throttle import LoginThrottle, TooManyAttemptsError, get_source_address
from undome.web.responses import RETRY_AFTER_HEADERS

PROBE_PATHS = ("/healthz", "/readyz")
PAGE_PATHS = ("/", "/docs")
READ_ONLY_METHODS = ("GET", "HEAD", "POST")  # the only POST route cleans an image, and changes no state
LOGIN_REQUIRED_DETAIL = "This needs the username and password. `undome urls` shows a generated one."
ADMIN_REQUIRED_DETAIL = (
    "Changes need `auth.admin_password`, not the recorders' password. `undome urls` shows a generated one."
)
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def get_host_name(headers: Headers) -> str | None:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return None


def _is_loopback_host(headers: Headers) -> bool:
    """Detects DNS rebinding: a page whose domain resolves to 127.0.0.1 still sends that domain as Host."""
    name = get_host_name(headers)
    try:
        return name == "localhost" or ipaddress.ip_address(name or "").is_loopback
    except ValueError:
        return False


def _is_from_foreign_page(scope: Scope, headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        is_link = (
            scope["method"] == "GET" and scope["path"] in PAGE_PATHS and headers.get("sec-fetch-dest") == "document"
        )
        return site not in ("same-origin", "none") and not is_link
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def get_origin_error(scope: Scope, has_password: bool) -> str | None:
    """Returns the reason why the request is forbidden regardless of its credentials, or None."""
    headers = Headers(scope=scope)
    if _is_from_foreign_page(scope, headers):
        return "Other web pages may not use undome."
    if not has_password and not _is_loopback_host(headers):
        return "With no password set, undome answers only as localhost. Set auth.password."
    return None


def _encode_basic_token(username: str, password: str) -> bytes:
    return base64.b64encode(f"{username}:{password}".encode())


class AuthMiddleware:
    def __init__(self, app: ASGIApp, credentials: Credentials | None, admin: Credentials | None = None) -> None:
        """The `admin` credentials also authorize everything that `credentials` do."""
        self._app = app
        self._token = _encode_basic_token(credentials.username, credentials.password) if credentials else None
        self._admin_tokens = (
            [_encode_basic_token(name, admin.password) for name in (admin.username, "admin")] if admin else []
        )
        self._login_throttle = LoginThrottle()

    async def _check_request(self, scope: Scope) -> JSONResponse | None:
        if scope["path"] in PROBE_PATHS:
            return None
        if detail := get_origin_error(scope, has_password=bool(self._token)):
            return JSONResponse({"detail": detail}, 403)
        needs_admin = bool(self._admin_tokens) and scope["method"] not in READ_ONLY_METHODS
        return await self._check_login(scope, needs_admin) if self._token or needs_admin else None

    async def _check_login(self, scope: Scope, needs_admin: bool) -> JSONResponse | None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if has_login := scheme.lower() == "basic":  # a browser's first request has none, which is not a failure
            is_admin = any(secrets.compare_digest(token.encode(), admin_token) for admin_token in self._admin_tokens)
            is_valid = is_admin or bool(self._token and secrets.compare_digest(token.encode(), self._token))
            source = get_source_address(scope["client"][0] if scope.get("client") else "")
            try:
                await self._login_throttle.throttle_attempt(
                    source, is_valid, max_waiting=scope["state"]["max_connections"] // 4
                )
            except TooManyAttemptsError as error:
                return JSONResponse({"detail": str(error)}, 429, RETRY_AFTER_HEADERS)
            if is_valid:
                return JSONResponse({"detail": ADMIN_REQUIRED_DETAIL}, 403) if needs_admin and not is_admin else None
        # The dashboard displays the error itself. A challenge would open the browser's login dialog over it.
        is_handled_by_dashboard = "x-requested-with" in headers and (has_login or needs_admin)
        challenge = {} if is_handled_by_dashboard else {"WWW-Authenticate": 'Basic realm="undome"'}
        return JSONResponse({"detail": ADMIN_REQUIRED_DETAIL if needs_admin else LOGIN_REQUIRED_DETAIL}, 401, challenge)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        error_response = await self._check_request(scope) if scope["type"] == "http" else None
        await (error_response or self._app)(scope, receive, send_with_headers)
