"""A child process's end of its connection to the supervisor."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from undome import sockets


class SetOptions(NamedTuple):
    """The message that replaces a child's options. Any other message is a command."""

    options: Any


class Parent:
    def __init__(self, connection: Connection, options: Any) -> None:
        self.options = options  # the latest that the supervisor has sent
        self.message_event = os.eventfd(0)  # readable after new options or a command arrived
        self._connection = connection
        self._commands: deque[Any] = deque()
        threading.Thread(target=self._receive_messages, daemon=True).start()

    def send_report(self, report: Any) -> None:
        """Reports also serve as the child's heartbeat."""
        self._connection.send(report)

    def take_commands(self) -> Iterator[Any]:
        while self._commands:
            yield self._commands.popleft()

    def _receive_messages(self) -> None:
        with suppress(*sockets.CONNECTION_ERRORS):
            while True:
                match self._connection.recv():
                    case SetOptions(options):
                        self.options = options
                    case command:
                        self._commands.append(command)
                os.eventfd_write(self.message_event, 1)
