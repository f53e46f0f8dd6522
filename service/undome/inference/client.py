"""The client of the inference process."""

import math
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

from undome import sockets
from undome.errors import UndomeError
from undome.filter.estimate import Estimate, EstimateRequest
from undome.inference.protocol import Reply, receive_message, send_message

REPLY_TIMEOUT_S = 20.0
CONNECT_TIMEOUT_S = 3.0


class InferenceUnavailableError(UndomeError):
    pass


class InferenceClient:
    """An `Estimator` with one request in flight."""

    def __init__(self, socket: Path) -> None:
        self.last_keep_alive_s = -math.inf
        self.model: str | None = None  # the hash of the weights that gave the last estimate
        self._socket = socket
        self._connection: Connection | None = None
        self._lock = threading.Lock()

    def __call__(self, request: EstimateRequest) -> Estimate:
        estimate = self.send_request(request).estimate
        assert estimate is not None
        return estimate

    def send_request(self, request: EstimateRequest) -> Reply:
        with self._lock:
            if self._connection and self._connection.poll():  # only EOF can be pending: the process was restarted
                self._disconnect()
            try:
                self._connection = self._connection or sockets.open_connection(self._socket, CONNECT_TIMEOUT_S)
                send_message(self._connection, request)
                while (reply := sockets.receive_reply(self._connection, REPLY_TIMEOUT_S, receive_message)) is None:
                    self.last_keep_alive_s = time.monotonic()
            except sockets.CONNECTION_ERRORS as error:
                self._disconnect()
                raise InferenceUnavailableError("Inference is not answering. Try again shortly.") from error
        if reply.estimate is None:
            raise InferenceUnavailableError("Inference failed. The log says why.")
        self.model = reply.model
        return reply

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
