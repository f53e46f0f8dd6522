"""The status, for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from undome.relay.spec import CameraState
from undome.runtime.service import Service
from undome.runtime.status import CameraStatus, get_camera_statuses, get_service_status

CAMERA_METRICS: list[tuple[str, str, Callable[[CameraStatus], float | None]]] = [
    (
        "up",
        "1 while the camera is live and its cleaned stream is published",
        lambda camera: camera.state is CameraState.LIVE and camera.is_published,
    ),
    (
        "filter_up",
        "0 while video goes out unfiltered because a part has failed",
        lambda camera: not camera.filter_state.is_failure,
    ),
    ("passthrough", "1 while the cleaned stream is the camera's own packets", lambda camera: camera.is_passthrough),
    ("switches_total", "Switches between the camera's packets and the encoder's", lambda camera: camera.switches),
    (
        "output_bytes_per_day",
        "The cleaned video's size, going by the last day",
        lambda camera: camera.gigabytes_per_day * 1e9,
    ),
    (
        "reflection_strength",
        "The reflection's mean light, as a share of white",
        lambda camera: camera.reflection_strength,
    ),
    ("glare", "1 while an episode of glare is open", lambda camera: camera.has_glare),
    (
        "glare_seconds_per_day",
        "For how long glare was removed in the last 24 hours",
        lambda camera: camera.glare_seconds,
    ),
    (
        "needs_cleaning",
        "1 while the history shows glare for hours, or day after day",
        lambda camera: camera.needs_cleaning,
    ),
    ("reflection_confidence", "The model's confidence that there is a reflection", lambda camera: camera.confidence),
    ("fps", "Frames a second in the cleaned stream", lambda camera: camera.fps),
    ("input_bits_per_second", "The camera's bit rate", lambda camera: camera.bitrate_in),
    ("output_bits_per_second", "The cleaned video's bit rate", lambda camera: camera.bitrate_out),
    (
        "delay_seconds",
        "From a packet's arrival until its frame is ready to publish",
        lambda camera: camera.delay_ms / 1000,
    ),
    ("frames_in_total", "Frames received", lambda camera: camera.frames_in),
    ("frames_out_total", "Frames in the cleaned stream", lambda camera: camera.frames_out),
    ("frames_dropped_total", "Frames dropped because the worker was behind", lambda camera: camera.frames_dropped),
    ("decode_errors_total", "Packets that could not be decoded", lambda camera: camera.decode_errors),
    ("connections_total", "Connections made to the camera", lambda camera: camera.connections),
    ("restarts_total", "Restarts of the camera's processes", lambda camera: camera.restarts),
]


class StatusCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        status = get_service_status(self._service)
        info = GaugeMetricFamily("undome_info", "What is running", labels=["version", "model", "backend"])
        info.add_metric([status.version, status.model, status.backend or ""], 1)
        yield info
        yield GaugeMetricFamily("undome_ready", "1 while inference and the RTSP server work", status.is_ready)
        yield GaugeMetricFamily("undome_config_ok", "0 while a saved config is not applied", not status.config_problem)
        yield GaugeMetricFamily("undome_history_ok", "0 while episodes cannot be stored", not status.history_problem)
        yield CounterMetricFamily("undome_estimates", "Frames that the model has looked at", status.estimates)
        yield CounterMetricFamily("undome_inference_seconds", "Time spent on those", status.inference_seconds)
        cameras = get_camera_statuses(self._service).values()
        for name, description, get_value in CAMERA_METRICS:
            family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = family_type(f"undome_camera_{name}", description, labels=["camera"])
            for camera in cameras:
                if (value := get_value(camera)) is not None:
                    family.add_metric([camera.name], value)
            yield family
