"""Translates a config into the supervisor's jobs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from undome.config.address import RtspAddress
from undome.config.schema import Camera, Config
from undome.inference.protocol import InferenceSpec
from undome.relay.messages import MAIN, RAW, SUB
from undome.relay.spec import READ_TIMEOUT_S, ForwarderSpec, RelaySpec, StreamLimits
from undome.runtime import entry_points, launcher
from undome.runtime.camera_models import CameraModels
from undome.runtime.child import Task
from undome.runtime.process_names import LAUNCHER, get_forwarder_name, get_relay_name, get_worker_name
from undome.runtime.service_paths import ServicePaths
from undome.runtime.supervisor import Job
from undome.worker.spec import HOLD_S, WorkerOptions, WorkerSpec


@dataclass(frozen=True)
class Timeouts:
    """Unless noted, how long a peer may be silent before it counts as failed."""

    camera_s: float = READ_TIMEOUT_S
    process_s: float = 6.0
    inference_s: float = 20.0
    forwarder_s: float = 30.0  # a server that hangs stalls it for a few seconds at each step of connecting
    hold_s: float = HOLD_S  # how long glare may be absent before the stream returns to passthrough


DEFAULT_TIMEOUTS = Timeouts()


def list_streams(camera: Camera) -> list[str]:
    return [MAIN, RAW, *([SUB] if camera.sub else [])]


@dataclass(frozen=True)
class JobBuilder:
    config: Config
    models: CameraModels
    paths: ServicePaths
    timeouts: Timeouts

    def build_inference_jobs(self) -> Iterator[Job]:
        for name, model in self.models.by_process_name.items():
            spec = InferenceSpec(model, self.config.backend, self.paths.get_socket(name))
            yield Job(Task(name, entry_points.run_inference, spec), self.timeouts.inference_s)

    def build_camera_jobs(self, server: RtspAddress) -> Iterator[Job]:
        """The launcher, and the processes that it forks. `server` is where they publish."""
        launcher_socket = self.paths.get_socket(LAUNCHER)
        yield Job(Task(LAUNCHER, launcher.run_launcher, launcher_socket), self.timeouts.process_s)
        for name, camera in self.config.cameras.items():
            jobs = (
                self._build_relay_job(name, camera, server),
                self._build_worker_job(name, camera),
                *self._build_forwarder_jobs(name, camera, server),
            )
            yield from (replace(job, launcher=launcher_socket) for job in jobs)

    def _build_relay_job(self, name: str, camera: Camera, server: RtspAddress) -> Job:
        socket = self.paths.get_relay_socket(name)
        spec = RelaySpec(
            name, camera.source, camera.transport, self.timeouts.camera_s, camera.no_signal_s, server, socket
        )
        encoder = camera.encoder
        limits = StreamLimits(
            camera.passthrough, encoder.codec, encoder.bitrate, encoder.height, encoder.fps, encoder.keyframe_s
        )
        task = Task(get_relay_name(name), entry_points.run_relay, spec, limits)
        return Job(_add_secrets(task, name, camera, server), self.timeouts.process_s)

    def _build_worker_job(self, name: str, camera: Camera) -> Job:
        spec = WorkerSpec(
            name,
            try_hardware=camera.codecs == "auto",
            model_hash=self.models.get_model(name).hash,
            baseline_directory=self.paths.get_baseline_directory(name),
            relay_socket=self.paths.get_relay_socket(name),
            inference_socket=self.paths.get_socket(self.models.get_process_name(name)),
            snapshot_socket=self.paths.get_snapshot_socket(name),
            hold_s=self.timeouts.hold_s,
        )
        options = WorkerOptions(camera.options, {MAIN: camera.encoder} | ({SUB: camera.sub} if camera.sub else {}))
        return Job(Task(get_worker_name(name), entry_points.run_worker, spec, options), self.timeouts.process_s)

    def _build_forwarder_jobs(self, name: str, camera: Camera, server: RtspAddress) -> Iterator[Job]:
        for stream, target in ((MAIN, camera.publish), (RAW, camera.publish_raw)):
            if target:
                spec = ForwarderSpec(name + stream, server.with_path(name + stream), target)
                task = Task(get_forwarder_name(name, stream), entry_points.run_forwarder, spec)
                yield Job(_add_secrets(task, name, camera, server), self.timeouts.forwarder_s)


def _add_secrets(task: Task, name: str, camera: Camera, server: RtspAddress) -> Task:
    """The values that the child must redact from its log."""
    return replace(task, secrets=(*camera.secrets, server.password), names=(name, camera.url.host))
