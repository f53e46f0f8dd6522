"""Commands on their way to a child process."""

import threading


class Mailbox:
    """Holds commands until the child runs. It keeps only the newest of each type, so its size is bounded."""

    def __init__(self) -> None:
        self._pending: dict[type, object] = {}
        self._retained: dict[type, object] = {}
        self._lock = threading.Lock()

    def put_command(self, command: object, is_retained: bool) -> None:
        with self._lock:
            self._pending[type(command)] = command
            if is_retained:
                self._retained[type(command)] = command

    def replay_retained(self) -> None:
        """For a new process, which has not received them."""
        with self._lock:
            self._pending = self._retained | self._pending

    def take_commands(self) -> list[object]:
        with self._lock:
            commands = list(self._pending.values())
            self._pending.clear()
        return commands
