"""The inference process: one back end for all cameras and uploads."""

import logging
import time
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection

import cv2

from undome import sockets
from undome.inference.backends.selection import BackendSelector
from undome.inference.dispatcher import Dispatcher
from undome.inference.protocol import (
    KEEP_ALIVE_S,
    InferenceReport,
    InferenceSpec,
    Reply,
    receive_message,
    send_message,
)
from undome.parent import Parent

log = logging.getLogger(__name__)

NICENESS = 5  # under overload, estimates slow down before frames drop
REPORT_INTERVAL_S = 1.0


class InferenceServer:
    def __init__(self, spec: InferenceSpec, niceness: int = 0) -> None:
        self.dispatcher = Dispatcher(partial(BackendSelector, spec.model, spec.backend), niceness)
        self._model_hash = spec.model.hash
        self._clients: set[Connection] = set()
        self._logged_backend: tuple[str, str] | None = None
        self._mean_compute_s = 0.0
        self._was_on_gpu = False

    def serve_client(self, client: Connection) -> None:
        """Each client's own thread reads and writes, so a client that stalls delays no other."""
        self._clients.add(client)
        try:
            while True:
                future = self.dispatcher.submit_request(receive_message(client))
                while not wait([future], KEEP_ALIVE_S).done:
                    if not self.dispatcher.is_stuck:
                        send_message(client, None)
                estimate, compute_s, on_gpu = future.result()
                mean_compute_s = self._update_mean_compute_s(compute_s, on_gpu)
                send_message(client, Reply(estimate, mean_compute_s, len(self._clients), on_gpu, self._model_hash))
        finally:
            self._clients.discard(client)

    def _update_mean_compute_s(self, compute_s: float, on_gpu: bool) -> float:
        if on_gpu != self._was_on_gpu:  # the other device's times do not apply
            self._mean_compute_s = compute_s
            self._was_on_gpu = on_gpu
        self._mean_compute_s += (compute_s - self._mean_compute_s) / (len(self._clients) + 1)
        return self._mean_compute_s

    def create_report(self) -> InferenceReport:
        dispatcher = self.dispatcher
        backend = dispatcher.selector.active
        if self._logged_backend != (backend.name, backend.device):
            log.info("inference runs on the %s back end (%s)", backend.name, backend.device)
            self._logged_backend = backend.name, backend.device
        return InferenceReport(
            model=self._model_hash,
            backend=backend.name,
            device=backend.device,
            reasons=dict(dispatcher.selector.reasons),
            is_failing=dispatcher.is_failing,
            estimates=dispatcher.request_count,
            compute_s=dispatcher.total_compute_s,
        )


def run(spec: InferenceSpec, parent: Parent) -> None:
    cv2.setNumThreads(1)
    sockets.create_private_directory(spec.socket.parent)
    model = spec.model.create_private_copy(spec.socket.with_suffix(".model"))
    if model.hash != spec.model.hash:
        log.info("%s has changed, so the model %s now serves", spec.model.folder, model.hash)
    server = InferenceServer(replace(spec, model=model), NICENESS)
    sockets.start_server(spec.socket, server.serve_client)
    while True:
        if not server.dispatcher.is_stuck:  # reports are the heartbeat
            parent.send_report(server.create_report())
        time.sleep(REPORT_INTERVAL_S)
