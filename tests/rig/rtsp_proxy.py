import re
import socket
import threading
import time
from contextlib import suppress


class RtspProxy:
    """A loopback proxy in front of an RTSP server, which can stall, drop or edit what the server sends."""

    def __init__(self, port):
        self.connection_count = 0
        self.requests = b""
        self.is_unplugged = self.rejects_tcp = False
        self.dropped_channels = set()
        self.edit_sdp = lambda sdp: sdp
        self._upstream_port = port
        self._server = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def get_url(self, path, userinfo=""):
        return f"rtsp://{userinfo}127.0.0.1:{self.port}/{path}"

    def disconnect(self):
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._server)
        self.disconnect()

    def _accept_clients(self):
        with suppress(OSError), self._server:
            while True:
                client, _ = self._server.accept()
                self.connection_count += 1
                threading.Thread(target=self._serve_client, args=(client,), daemon=True).start()

    def _serve_client(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._upstream_port)) as server:
            self._sockets += [client, server]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._forward_requests, args=(client, server), daemon=True).start()
            with server.makefile("rb") as responses:
                while (message := self._read_message(responses)) is not None:
                    if not self.is_unplugged:
                        client.sendall(message)
            while self.is_unplugged:  # an unplugged cable sends no FIN
                time.sleep(0.05)
            client.shutdown(socket.SHUT_RDWR)

    def _forward_requests(self, client, server):
        with suppress(OSError):
            while data := client.recv(65536):
                self.requests += data
                if self.rejects_tcp and b"RTP/AVP/TCP" in data:
                    client.sendall(
                        b"RTSP/1.0 461 Unsupported Transport\r\n%s\r\n\r\n" % re.search(rb"CSeq: \d+", data)[0]
                    )
                else:
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _read_message(self, responses):
        header = responses.read(4)
        if len(header) < 4:
            return None
        if header[:1] == b"$":
            body = responses.read(int.from_bytes(header[2:]))
            return b"" if header[1] in self.dropped_channels else header + body
        while not header.endswith(b"\r\n\r\n"):
            if not (line := responses.readline()):
                return None
            header += line
        if not (length := re.search(rb"Content-Length: (\d+)", header)):
            return header
        body = self.edit_sdp(responses.read(int(length[1])).decode()).encode("latin-1")
        return header.replace(length[0], b"Content-Length: %d" % len(body)) + body
