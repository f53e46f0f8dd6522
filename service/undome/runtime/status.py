"""The service's status, as the API returns it. It contains no secret and no camera's URL path."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, Field

from undome.config.address import format_url_host
from undome.config.schema import DEVICE_PATH, Camera, Listener
from undome.filter.options import HELP, Area, Mode
from undome.inference.protocol import InferenceReport
from undome.logs import redact_secrets
from undome.relay.messages import MAIN, RAW
from undome.relay.spec import CameraState, ForwarderReport
from undome.runtime.camera_reports import CameraReports
from undome.runtime.jobs import list_streams
from undome.runtime.overrides import get_storage_key
from undome.runtime.process_names import MEDIAMTX, get_forwarder_name
from undome.runtime.service import Service
from undome.worker.spec import FilterState

VERSION = version("undome")


class CameraStatus(BaseModel):
    name: str
    state: CameraState
    problem: str | None = Field(description="What is wrong and what to change")
    is_published: bool = Field(description="Whether the cleaned stream can be read now")
    is_passthrough: bool = Field(description="Whether it carries the camera's own packets now, and not the encoder's")
    why_always_encoded: str | None = Field(description="What keeps the camera's packets from ever passing through")
    switches: int = Field(description="Between the camera's packets and the encoder's")
    filter_state: FilterState = Field(description="What the filter is doing, for programs")
    filter: str = Field(
        description="The same in words", json_schema_extra={"enum": [state.description for state in FilterState]}
    )
    mode: Mode
    strength: float
    veils: bool
    untouched: tuple[Area, ...] = Field(description=HELP["untouched"])
    overridden: dict[str, Any] = Field(description="The config's own value of each setting that was changed over HTTP")
    has_glare: bool = Field(description="Whether an episode of glare is open. It outlasts a short gap")
    has_ring: bool = Field(description="Whether a ring is being removed now")
    is_veiled: bool = Field(description="Whether a veil is being removed now")
    references: int = Field(description="How many pictures of its views the camera has, to find veils by")
    confidence: float | None = Field(description="That there is a reflection, from 0 to 1")
    reflection_strength: float = Field(
        description="The mean light of the ring and the veil over the picture, as a share of white"
    )
    glare_seconds: int = Field(description="For how long glare was removed in the last 24 hours")
    needs_cleaning: bool = Field(description="Whether the history shows glare for hours, or day after day")
    width: int | None
    height: int | None
    codec: str | None = Field(description="The camera's")
    decoder: str | None
    encoder: str | None
    codec_reasons: dict[str, str] = Field(description="Why each hardware codec is not in use")
    is_hurried: bool = Field(description="Whether the encoder cuts corners, because the CPU fell behind")
    backend: str | None
    model: str = Field(description="The hash of the camera's model")
    fps: float = Field(description="Of the cleaned stream")
    bitrate_in: int
    bitrate_out: int
    gigabytes_per_day: float = Field(description="Of the cleaned stream's video, going by the last 24 hours")
    camera_gigabytes_per_day: float = Field(description="The same of what the camera sends")
    delay_ms: float = Field(description="From a packet's arrival until its frame is ready to publish")
    frames_in: int
    frames_out: int
    frames_dropped: int
    decode_errors: int
    connections: int
    restarts: int = Field(description="Of the camera's two processes")
    urls: dict[str, str] = Field(description="Of the streams `cleaned`, `raw` and `sub`")
    onvif_url: str | None = Field(description="Where a recorder adds the camera by ONVIF")


class ServiceStatus(BaseModel):
    version: str
    model: str = Field(description="The model's hash")
    is_ready: bool
    backend: str | None
    device: str | None
    backend_reasons: dict[str, str] = Field(description="Why each other back end is not serving")
    estimates: int
    inference_seconds: float
    config_problem: str | None = Field(description="Why the saved config is not in use")
    history_days: int = Field(description="For how long episodes are kept")
    history_problem: str | None = Field(description="Why episodes are not being stored")
    username: str | None = Field(description="The one that recorders log in with, if they need to")
    is_password_generated: bool = Field(description="Then `undome urls` shows it")
    needs_admin_password: bool = Field(description="Whether changes do")
    is_rtsp_loopback: bool = Field(description="Whether only this machine can reach the streams")


def get_stream_urls(name: str, camera: Camera, host: str, port: int) -> dict[str, str]:
    return {
        stream.lstrip("/") or "cleaned": f"rtsp://{format_url_host(host)}:{port}/{name}{stream}"
        for stream in list_streams(camera)
    }


def get_onvif_url(camera: Camera, rtsp: Listener, host: str | None) -> str | None:
    if camera.onvif is None:
        return None
    device = camera.onvif.resolve_listener(rtsp)
    return f"http://{format_url_host(device.get_advertised_host(host))}:{device.port}{DEVICE_PATH}"


def _get_inference_report(service: Service, camera: str | None = None) -> InferenceReport:
    return service.supervisor.get_report(service.models.get_process_name(camera)) or InferenceReport(is_failing=True)


def _list_problems(service: Service, camera: str, reports: CameraReports) -> Iterator[str | None]:
    """In order of priority."""
    yield from (reports.relay.problem, reports.relay.publishing_problem, reports.worker.problem)
    for stream in (MAIN, RAW):
        yield (service.supervisor.get_report(get_forwarder_name(camera, stream)) or ForwarderReport()).problem
    yield service.onvif_problems.get(camera)
    if overrides := service.overrides.get(camera):
        yield overrides.problem


def get_camera_statuses(service: Service, host: str | None = None) -> dict[str, CameraStatus]:
    """`host` is the name that the client used for this machine."""
    return {name: get_camera_status(service, name, camera, host) for name, camera in service.config.cameras.items()}


def get_camera_status(service: Service, name: str, camera: Camera, host: str | None) -> CameraStatus:
    rtsp = service.config.rtsp
    reports = CameraReports.collect(service.supervisor, name)
    relay = reports.relay
    worker = reports.worker
    overrides = service.overrides.get(name)
    history_key = get_storage_key(name, camera)
    summary = service.history.get_summary(history_key)
    inference = _get_inference_report(service, name)
    problem = next(filter(None, _list_problems(service, name, reports)), None)
    return CameraStatus(
        name=name,
        state=relay.state,
        problem=problem and redact_secrets(problem),
        is_published=relay.is_published,
        is_passthrough=relay.is_passthrough,
        why_always_encoded=relay.transcode_reason,
        switches=relay.switches,
        filter_state=worker.filter_state,
        filter=worker.filter_state.description,
        mode=camera.mode,
        strength=camera.strength,
        veils=camera.veils,
        untouched=camera.untouched,
        overridden=overrides.configured_values if overrides else {},
        has_glare=service.history.get_open_episode(history_key) is not None,
        has_ring=worker.has_ring,
        is_veiled=worker.is_veiled,
        references=worker.reference_count,
        confidence=worker.confidence,
        reflection_strength=round(worker.reflection_strength, 5),
        glare_seconds=round(summary.daily_s[0]),
        needs_cleaning=summary.needs_cleaning,
        width=relay.size and relay.size[0],
        height=relay.size and relay.size[1],
        codec=relay.codec,
        decoder=worker.decoder,
        encoder=worker.encoder,
        codec_reasons=worker.codec_reasons,
        is_hurried=worker.is_fast_mode,
        backend=inference.backend,
        model=inference.model or service.models.get_model(name).hash,
        fps=round(relay.fps, 1),
        bitrate_in=round(relay.bitrate_in),
        bitrate_out=round(relay.bitrate_out),
        gigabytes_per_day=round(relay.daily_bytes_out / 1e9, 2),
        camera_gigabytes_per_day=round(relay.daily_bytes_in / 1e9, 2),
        delay_ms=round(relay.delay_s * 1000, 1),
        frames_in=relay.frames_in,
        frames_out=relay.frames_out,
        frames_dropped=relay.frames_dropped + worker.frames_dropped,
        decode_errors=worker.decode_errors,
        connections=relay.connections,
        restarts=reports.restart_count,
        urls=get_stream_urls(name, camera, rtsp.get_advertised_host(host), rtsp.port),
        onvif_url=get_onvif_url(camera, rtsp, host),
    )


def get_service_status(service: Service) -> ServiceStatus:
    inference = _get_inference_report(service)
    cameras = service.config.cameras
    is_failing = inference.is_failing or any(_get_inference_report(service, name).is_failing for name in cameras)
    return ServiceStatus(
        version=VERSION,
        model=inference.model or service.models.default.hash,
        is_ready=not is_failing and (not cameras or bool(service.supervisor.get_report(MEDIAMTX))),
        backend=inference.backend,
        device=inference.device,
        backend_reasons={str(name): reason for name, reason in inference.reasons.items()},
        estimates=inference.estimates,
        inference_seconds=round(inference.compute_s, 3),
        config_problem=service.config_problem and redact_secrets(service.config_problem),
        history_days=service.history.days,
        history_problem=service.history.problem,
        username=service.credentials.username if service.credentials else None,
        is_password_generated=bool(service.credentials and service.credentials.generated),
        needs_admin_password=service.admin_credentials is not None,
        is_rtsp_loopback=service.config.rtsp.is_loopback,
    )
