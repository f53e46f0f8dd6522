"""The running service: it owns the current config, and updates the supervisor's jobs to match it."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from undome import logs
from undome.config.access import resolve_admin_credentials, resolve_credentials
from undome.config.schema import Config
from undome.filter.options import Mode
from undome.history.recorder import GlareObservation, HistoryRecorder
from undome.inference.model import Model
from undome.paths import get_state_directory
from undome.runtime import mediamtx_install
from undome.runtime.camera_models import CameraModels
from undome.runtime.camera_reports import CameraReports
from undome.runtime.jobs import DEFAULT_TIMEOUTS, JobBuilder, Timeouts
from undome.runtime.mediamtx import MediaMtx
from undome.runtime.overrides import Adjustments, Overrides, get_storage_key, load_overrides
from undome.runtime.process_names import LAUNCHER, MEDIAMTX, get_worker_name
from undome.runtime.service_paths import ServicePaths
from undome.runtime.state_lock import lock_state_directory
from undome.runtime.supervisor import Job, Supervisor
from undome.worker.spec import ForgetView, SetMotionDeadline


class Service:
    def __init__(
        self,
        config: Config,
        timeouts: Timeouts = DEFAULT_TIMEOUTS,
        state_directory: Path | None = None,
        config_file: Path | None = None,
    ) -> None:
        """`state_directory` replaces the user's, which holds the cameras' references, settings and history."""
        self.state_directory = state_directory or get_state_directory()
        self.config = config
        self.config_problem: str | None = None
        self.onvif_problems: dict[str, str] = {}  # by camera
        self.credentials = resolve_credentials(config)
        self.admin_credentials = resolve_admin_credentials(config)
        self.overrides: dict[str, Overrides] = {}  # by camera. `config` has them applied
        self.history = HistoryRecorder(
            self.state_directory / "history", config.history, self._observe_glare, config_file
        )
        self.models = CameraModels(Model.open(config.model))
        self._timeouts = timeouts
        self._config_file = config_file
        self._server_job: Job | None = None
        self._added_jobs: dict[str, Job] = {}
        self._jobs_lock = threading.RLock()
        self._settings_lock = threading.Lock()  # held during disk writes

    def __enter__(self) -> Self:
        """Returns once the children are launched. `wait_until_ready` raises if one of them fails."""
        with ExitStack() as stack:
            stack.enter_context(lock_state_directory(self.state_directory))
            runtime_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="undome-")))
            self.paths = ServicePaths(self.state_directory, runtime_directory)
            self.supervisor = Supervisor()
            stack.callback(self.supervisor.stop)
            self.apply_config(self.config)
            stack.enter_context(self.history.run_threads())
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def wait_until_ready(self) -> None:
        for name in (*((MEDIAMTX, LAUNCHER) if self._server_job else ()), *self.models.by_process_name):
            self.supervisor.wait_for_report(name)

    def apply_config(self, config: Config) -> None:
        """Applies the config's cameras. Unchanged cameras are not disturbed."""
        public_names = [text for name, camera in config.cameras.items() for text in (name, camera.url.host)]
        logins = filter(None, (self.credentials, self.admin_credentials))
        logs.register_secrets([*config.secrets, *(login.password for login in logins)], public_names)
        models = self.models.open_camera_models(config.cameras)
        if config.cameras and not self._server_job:
            binary = mediamtx_install.ensure_binary(self.config.mediamtx)
            self._server = MediaMtx(binary, self.config.rtsp, self.credentials)
            self._server_job = self._server.build_job(self.paths.runtime_directory, MEDIAMTX, self._timeouts.process_s)
        with self._settings_lock:
            overrides = {
                name: load_overrides(self.state_directory, name, camera, self._config_file)
                for name, camera in config.cameras.items()
            }
            with self._jobs_lock:
                self.models = models
                self.overrides = overrides
                self._apply_overrides()

    def adjust_camera(self, camera: str, adjustments: Adjustments) -> None:
        """Raises KeyError for an unknown camera."""
        with self._settings_lock:
            self.overrides[camera].apply_adjustments(adjustments)
            self._apply_overrides()

    def forget_view(self, camera: str) -> None:
        self.supervisor.send_command(get_worker_name(camera), ForgetView())

    def announce_motion(self, camera: str, duration_s: float) -> None:
        """The camera pans, tilts or zooms for `duration_s` from now. A worker that restarts meanwhile is told too."""
        command = SetMotionDeadline(time.monotonic() + duration_s)
        self.supervisor.send_command(get_worker_name(camera), command, is_retained=True)

    def add_job(self, job: Job) -> None:
        """The supervisor runs this additional child until `remove_job`."""
        self._added_jobs[job.task.name] = job
        self._update_jobs()

    def remove_job(self, name: str) -> None:
        self._added_jobs.pop(name, None)
        self._update_jobs()

    def _apply_overrides(self) -> None:
        cameras = {name: overrides.camera for name, overrides in self.overrides.items()}
        self.config = self.config.model_copy(update={"cameras": cameras})
        self._update_jobs()

    def _update_jobs(self) -> None:
        with self._jobs_lock:
            self.supervisor.set_jobs([*self._build_jobs(), *self._added_jobs.values()])

    def _build_jobs(self) -> Iterator[Job]:
        builder = JobBuilder(self.config, self.models, self.paths, self._timeouts)
        yield from builder.build_inference_jobs()
        if self._server_job:
            yield self._server_job
            yield from builder.build_camera_jobs(self._server.publish_address)

    def _observe_glare(self) -> dict[str, GlareObservation]:
        observations = {}
        for name, camera in self.config.cameras.items():
            glare = CameraReports.collect(self.supervisor, name).get_glare(camera.mode is Mode.ALWAYS)
            observations[get_storage_key(name, camera)] = GlareObservation(
                name, glare, self.paths.get_snapshot_socket(name)
            )
        return observations
