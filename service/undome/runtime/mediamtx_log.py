"""Forwards MediaMTX's errors and authentication failures to undome's log."""

import logging
import os
import re
import threading
from pathlib import Path

log = logging.getLogger(__name__)

# Each line starts with the date, the time and the level. Text that a client sent is never logged.
AUTH_FAILURE_PATTERN = re.compile(
    rb"\S+ \S+ INF \[RTSP\] \[conn \[?([0-9a-fA-F.:]+?)\]?:\d+\] closed: authentication failed"
)
ERROR_PATTERN = re.compile(rb"(?:\S+ \S+ )?ERR:? (.*)")


class MediaMtxLog:
    def __init__(self) -> None:
        read_descriptor, self._write_descriptor = os.pipe()
        self.path = Path(f"/proc/{os.getpid()}/fd/{self._write_descriptor}")  # for a child to open
        threading.Thread(target=self._forward_lines, args=(read_descriptor,), daemon=True).start()

    def _forward_lines(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as lines:
            for line in lines:
                if auth_failure := AUTH_FAILURE_PATTERN.match(line):
                    log.warning("RTSP: a wrong login from %s", auth_failure[1].decode())
                elif error := ERROR_PATTERN.match(line):
                    log.error("MediaMTX: %s", error[1].decode(errors="replace"))
