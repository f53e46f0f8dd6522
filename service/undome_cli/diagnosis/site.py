"""Runs a filter trial on all configured cameras concurrently. It writes only their images."""

import io
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from undome.choices import BackendName
from undome.config.schema import Config
from undome.errors import UndomeError
from undome.files import write_atomically
from undome.filter.veils.baseline import Baseline
from undome.filter.veils.detector import VeilDetector
from undome.filter.veils.storage import BaselineStore
from undome.inference.backends.selection import BackendSelector
from undome.inference.model import Model
from undome.media.images import SAVE_OPTIONS
from undome.media.views import View, render_view
from undome.paths import get_references_directory, get_state_directory
from undome_cli.diagnosis.filter_trial import FilterTrial, TrialResult
from undome_cli.diagnosis.recording import Recording

MAX_CONCURRENT_RECORDINGS = 64  # cameras whose packets are buffered
MAX_THREADS = 8
IMAGE_LABELS = ("before", "after", "removed", "always")


@dataclass(frozen=True)
class CameraReport:
    name: str
    error_message: str | None
    codec: str = ""
    reference_count: int = 0
    result: TrialResult | None = None


def _encode_png(image: np.ndarray) -> bytes:
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG", **SAVE_OPTIONS["PNG"])
    return buffer.getvalue()


class SiteDiagnosis:
    def __init__(self, config: Config, model: Model, duration_s: float, output_directory: Path) -> None:
        """Starts recording immediately."""
        self._model = model
        self._output_directory = output_directory
        self._estimators: dict[Path | None, BackendSelector] = {}
        self._estimator_lock = threading.Lock()
        self._recording_slots = threading.Semaphore(MAX_CONCURRENT_RECORDINGS)
        self._ready_recordings: queue.SimpleQueue[Recording] = queue.SimpleQueue()
        self._recordings: list[Recording] = []
        login_leaders: dict[tuple[str, ...], Recording] = {}
        for name, camera in config.cameras.items():
            login = camera.source.server, camera.source.username, camera.source.password
            self._recordings.append(recording := Recording(name, camera, duration_s, login_leaders.get(login)))
            if camera.source.password:
                login_leaders.setdefault(login, recording)
            recording.start(self._recording_slots, self._ready_recordings.put)

    def collect_reports(self, on_report: Callable[[], None]) -> list[CameraReport]:
        """Returns one report per camera, in config order."""
        futures: dict[Recording, Future[CameraReport]] = {}
        pool = ThreadPoolExecutor(min(MAX_THREADS, len(os.sched_getaffinity(0)) + 1))
        try:
            for _ in self._recordings:
                recording = self._ready_recordings.get()
                futures[recording] = pool.submit(self._diagnose_camera, recording)
                futures[recording].add_done_callback(lambda _: on_report())
            return [futures[recording].result() for recording in self._recordings]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for recording in self._recordings:
                recording.stop()
            pool.shutdown()

    def _get_estimator(self, model_directory: Path | None) -> BackendSelector:
        with self._estimator_lock:
            if model_directory not in self._estimators:
                self._estimators[model_directory] = BackendSelector(
                    Model.open(model_directory) if model_directory else self._model, BackendName.CPU
                )
            return self._estimators[model_directory]

    def _diagnose_camera(self, recording: Recording) -> CameraReport:
        try:
            return self._run_trial(recording)
        except UndomeError as error:
            return CameraReport(recording.name, str(error))
        finally:
            recording.stop()
            self._recording_slots.release()

    def _run_trial(self, recording: Recording) -> CameraReport:
        name = recording.name
        camera = recording.camera
        if recording.codec is None:
            return CameraReport(name, recording.error_message or "it could not be read.")
        baseline = (
            BaselineStore(get_references_directory(get_state_directory(), name)).load() if camera.veils else Baseline()
        )
        sample_count = len(baseline.samples)
        trial = FilterTrial(self._get_estimator(camera.model), camera.options, VeilDetector(baseline))
        trial.process_packets(recording.codec, recording.iterate_packets())
        if (result := trial.build_result()) is None:
            no_frame_message = "no whole frame came. Check the cable, set its transport to tcp, or watch for longer."
            return CameraReport(name, recording.error_message or no_frame_message)
        images = result.images
        self._save_images(name, images | {"removed": render_view(images["before"], images["after"], View.REMOVED)})
        images.clear()  # keeping every camera's images would exhaust memory
        return CameraReport(name, recording.error_message, recording.codec.name, sample_count, result)

    def _save_images(self, name: str, images: dict[str, np.ndarray]) -> None:
        encoded: dict[int, bytes] = {}  # by array identity: without glare, several labels share one array
        for label in IMAGE_LABELS:
            path = self._output_directory / f"{name}-{label}.png"
            if (image := images.get(label)) is None:
                path.unlink(missing_ok=True)
                continue
            encoded[id(image)] = encoded.get(id(image)) or _encode_png(image)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(encoded[id(image)])
