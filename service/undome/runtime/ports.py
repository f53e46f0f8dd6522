"""Listening ports."""

import socket

from undome.config.schema import Listener
from undome.errors import UndomeError


def open_listener(listener: Listener, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
    try:
        server = socket.create_server(
            (listener.host, listener.port), family=family, dualstack_ipv6=listener.host == "::"
        )
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UndomeError(
            f"Cannot listen on {listener.host} port {listener.port} ({reason}). Change {setting}."
        ) from None
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
