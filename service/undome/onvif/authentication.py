"""Authentication by WS-UsernameToken or HTTP Digest."""

import base64
import hashlib
import heapq
import hmac
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from enum import Enum
from urllib.parse import urlsplit
from urllib.request import parse_http_list, parse_keqv_list

from undome.config.access import Credentials
from undome.onvif.elements import Element, build_element, find_element, find_text, parse_epoch_s

MAX_CLOCK_ERROR_S = 300
NONCE_LIFETIME_S = 300
MAX_REPLAY_CACHE_SIZE = 50_000
REALM = "undome"
_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"


class AuthResult(Enum):
    """Only VALID and INVALID depend on the password, so the other results reveal nothing about it."""

    VALID = ""
    INVALID = "The username or the password is wrong. `undome urls` shows a generated one."
    MISSING = "This request requires undome's username and password, by WS-UsernameToken or HTTP Digest."
    NO_DIGEST = "The token must contain a password digest, a nonce and a creation time."
    CLOCK_SKEW = f"The token's time is over {MAX_CLOCK_ERROR_S // 60} minutes from undome's. Synchronize the clocks."
    REPLAYED = "This token has been used before."
    STALE = "This Digest nonce has expired, or has been used with this count before."


def _compute_password_digest(nonce: bytes, created: str, password: str) -> bytes:
    return hashlib.sha1(nonce + created.encode() + password.encode()).digest()


def _compute_md5(*parts: str) -> str:
    return hashlib.md5(":".join(parts).encode()).hexdigest()


def _compare_secrets(first: str, second: str) -> bool:
    return hmac.compare_digest(first.encode(), second.encode())


def build_username_token(username: str, password: str, now_s: float) -> Element:
    """The WS-Security header that authenticates undome to a camera."""
    nonce = secrets.token_bytes(16)
    created = build_element("wsu:Created", datetime.fromtimestamp(now_s, UTC))
    digest = base64.b64encode(_compute_password_digest(nonce, created.text or "", password)).decode()
    encoding = f"{_WSS}-soap-message-security-1.0#Base64Binary"
    token = build_element(
        "wsse:UsernameToken",
        build_element("wsse:Username", username),
        build_element("wsse:Password", digest, Type=f"{_WSS}-username-token-profile-1.0#PasswordDigest"),
        build_element("wsse:Nonce", base64.b64encode(nonce).decode(), EncodingType=encoding),
        created,
    )
    return build_element("wsse:Security", token)


class ReplayCache:
    """Digests of unexpired successful logins. Beyond `max_size`, the oldest expire early."""

    def __init__(self, max_size: int = MAX_REPLAY_CACHE_SIZE) -> None:
        self._max_size = max_size
        self._digests: set[bytes] = set()
        self._expiry_heap: list[tuple[float, bytes]] = []
        self._evicted_until_s = 0.0

    def contains_digest(self, digest: bytes, expires_s: float) -> bool:
        return digest in self._digests or expires_s <= self._evicted_until_s

    def add_digest(self, digest: bytes, expires_s: float, now_s: float) -> None:
        self._digests.add(digest)
        heapq.heappush(self._expiry_heap, (expires_s, digest))
        while self._expiry_heap[0][0] < now_s or len(self._digests) > self._max_size:
            oldest_expires_s, oldest_digest = heapq.heappop(self._expiry_heap)
            self._digests.discard(oldest_digest)
            if oldest_expires_s >= now_s:
                self._evicted_until_s = oldest_expires_s


class Authenticator:
    """Shared by all devices, so that a login accepted by one device cannot be replayed to another."""

    def __init__(self, credentials: Credentials, clock: Callable[[], float] = time.time) -> None:
        self._credentials = credentials
        self._clock = clock
        self._key = secrets.token_bytes(32)
        self._used_tokens = ReplayCache()
        self._used_digests = ReplayCache()

    def check_token(self, header: Element) -> AuthResult:
        token = find_element(header, "wsse:Security/wsse:UsernameToken")
        if token is None or not (username := find_text(token, "wsse:Username")):  # as sent during discovery
            return AuthResult.MISSING
        created = find_text(token, "wsu:Created")
        now_s = self._clock()
        try:
            nonce, digest = (base64.b64decode(find_text(token, name)) for name in ("wsse:Nonce", "wsse:Password"))
        except ValueError:
            return AuthResult.NO_DIGEST
        if not nonce or len(digest) != hashlib.sha1().digest_size or (created_s := parse_epoch_s(created)) is None:
            return AuthResult.NO_DIGEST
        if abs(created_s - now_s) > MAX_CLOCK_ERROR_S:
            return AuthResult.CLOCK_SKEW
        if self._used_tokens.contains_digest(digest, expires_s := created_s + MAX_CLOCK_ERROR_S):
            return AuthResult.REPLAYED
        is_password_valid = hmac.compare_digest(
            digest, _compute_password_digest(nonce, created, self._credentials.password)
        )
        if not is_password_valid & _compare_secrets(username, self._credentials.username):
            return AuthResult.INVALID
        self._used_tokens.add_digest(digest, expires_s, now_s)
        return AuthResult.VALID

    def create_challenge(self, is_stale: bool = False) -> str:
        """Offers only MD5: ONVIF requires it, and many clients fail on a second challenge."""
        nonce = self._sign_nonce(f"{int(self._clock()) + NONCE_LIFETIME_S:x}-{secrets.token_hex(6)}")
        return f'Digest realm="{REALM}", qop="auth", nonce="{nonce}", algorithm=MD5' + ", stale=true" * is_stale

    def _sign_nonce(self, nonce: str) -> str:
        """The signature makes challenges stateless, so that they use no memory."""
        return f"{nonce}-{hmac.digest(self._key, nonce.encode(), 'sha256')[:12].hex()}"

    def check_digest(self, authorization: str, method: str, target: str) -> AuthResult:
        scheme, _, parameter_list = authorization.partition(" ")
        try:
            parameters = parse_keqv_list(parse_http_list(parameter_list)) if scheme.lower() == "digest" else {}
            username, nonce, uri, response = (parameters[name] for name in ("username", "nonce", "uri", "response"))
            qop_values = [parameters[name] for name in ("nc", "cnonce", "qop")] if "qop" in parameters else []
            is_for_target = urlsplit(uri).path == target
        except LookupError, ValueError:
            return AuthResult.MISSING
        if not _compare_secrets(nonce, self._sign_nonce(nonce.rpartition("-")[0])):
            return AuthResult.STALE
        digest = response.lower().encode()
        expires_s = int(nonce.partition("-")[0], 16)
        now_s = self._clock()
        if expires_s < now_s or self._used_digests.contains_digest(digest, expires_s):
            return AuthResult.STALE
        credentials = self._credentials
        is_username_valid = _compare_secrets(username, credentials.username)
        expected = _compute_md5(
            _compute_md5(credentials.username, REALM, credentials.password),
            nonce,
            *qop_values,
            _compute_md5(method, uri),
        )
        if not is_for_target & _compare_secrets(response.lower(), expected) & is_username_valid:
            return AuthResult.INVALID
        self._used_digests.add_digest(digest, expires_s, now_s)
        return AuthResult.VALID
