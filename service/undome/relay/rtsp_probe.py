"""Single unauthenticated requests to an RTSP server."""

import re
import socket
import ssl
from contextlib import suppress
from dataclasses import replace

from undome.config.address import RtspAddress

MAX_RESPONSE_BYTES = 8192
DIGEST_PATTERN = re.compile(r"^www-authenticate:\s*digest\b(.*)", re.IGNORECASE | re.MULTILINE)
SUPPORTED_ALGORITHMS = re.compile("(MD5|SHA-256|SHA-512-256)(-sess)?")
ALGORITHM_PATTERN = re.compile(r"""\balgorithm\s*=\s*"?([\w-]{1,20})""", re.IGNORECASE)


def _fetch_headers(address: RtspAddress, method: str, timeout_s: float) -> str:
    """Returns the response's status line and headers, or "" if there is no response."""
    response = b""
    url = replace(address, username="", password="").url
    with (
        suppress(OSError),
        socket.create_connection((address.host, address.port), timeout_s) as tcp_socket,
        _create_tls_context().wrap_socket(tcp_socket) if address.scheme == "rtsps" else tcp_socket as connection,
    ):
        connection.sendall(f"{method} {url} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
        while b"\r\n\r\n" not in response and len(response) < MAX_RESPONSE_BYTES and (data := connection.recv(1024)):
            response += data
    return response.decode("latin-1")


def _create_tls_context() -> ssl.SSLContext:
    """Skips verification, as FFmpeg does, because cameras use self-signed certificates."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def is_responding(address: RtspAddress, timeout_s: float) -> bool:
    return _fetch_headers(address.with_path(""), "OPTIONS", timeout_s).startswith("RTSP/")


def find_unsupported_digest(address: RtspAddress, timeout_s: float) -> str | None:
    """Returns the algorithm that kept FFmpeg from sending the password. FFmpeg uses only the last challenge."""
    challenges = DIGEST_PATTERN.findall(_fetch_headers(address, "DESCRIBE", timeout_s))
    algorithm = ALGORITHM_PATTERN.search(challenges[-1]) if challenges else None
    return algorithm[1] if algorithm and not SUPPORTED_ALGORITHMS.fullmatch(algorithm[1]) else None
