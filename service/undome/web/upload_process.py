"""The upload process. It has a low CPU priority, and is killed first when memory runs out."""

import ctypes
import logging
import os
import resource
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import cv2
import psutil
import uvicorn

from undome.parent import Parent
from undome.web.upload_app import create_upload_app

NICENESS = 10
MAX_MEMORY_BYTES = 2 << 30  # in addition to its size at start-up
MAX_OPENCV_THREADS = 8  # each thread's stack counts towards the memory limit
MAX_HEADER_BYTES = 16 << 20  # the parameters include the camera's untouched areas
REPORT_INTERVAL_S = 1.0
RETAINED_HEAP_BYTES = 96 << 20
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


def _apply_resource_limits() -> None:
    os.nice(NICENESS)  # threads that start later inherit it
    with suppress(OSError):  # some sandboxes have no such file
        Path("/proc/self/oom_score_adj").write_text("1000")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + MAX_MEMORY_BYTES
    if soft_limit == resource.RLIM_INFINITY or limit < soft_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))
    cv2.setNumThreads(min(cv2.getNumThreads(), MAX_OPENCV_THREADS))


def _configure_allocator() -> None:
    """glibc would unmap an image's buffers after each upload, and faulting them in again takes 10 ms at 1080p."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)  # secondary arenas release memory regardless of the thresholds
        mallopt(M_MMAP_THRESHOLD, RETAINED_HEAP_BYTES // 4)
        mallopt(M_TRIM_THRESHOLD, RETAINED_HEAP_BYTES)


def serve_uploads(socket_path: Path, parent: Parent) -> None:
    _apply_resource_limits()
    _configure_allocator()
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs the contents of malformed forms
    config = uvicorn.Config(
        create_upload_app(),
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
    )
    socket_path.unlink(missing_ok=True)
    listener = socket.create_server(str(socket_path), family=socket.AF_UNIX)
    # Outside the main thread uvicorn installs no signal handlers, so SIGTERM ends the process at once.
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    while True:
        parent.send_report(socket_path)
        time.sleep(REPORT_INTERVAL_S)
