"""All the streams that a worker encodes. Each has a circuit breaker, so a failed encoder stops no other stream."""

from collections.abc import Callable
from functools import partial

from undome.config.schema import Encoding
from undome.media.codec_checks import CodecChecks
from undome.media.frames import Frame
from undome.relay.messages import EncoderOutput
from undome.worker.circuit_breaker import ComponentBreaker
from undome.worker.output import Output
from undome.worker.spec import WorkerSpec

ENCODER_RETRY_S = 10


class Outputs(dict[str, Output]):
    """Keyed by stream."""

    def __init__(self, spec: WorkerSpec, checks: CodecChecks, get_mark: Callable[[], str]) -> None:
        self._spec = spec
        self._checks = checks
        self._get_mark = get_mark
        self._encodings: dict[str, Encoding] = {}
        self._breakers: dict[str, ComponentBreaker] = {}
        self._camera_codec = "h264"

    def apply_encodings(self, encodings: dict[str, Encoding]) -> None:
        """A stream whose settings are unchanged keeps its encoder."""
        spec = self._spec
        for stream in self._encodings.keys() - encodings.keys():
            del self[stream], self._breakers[stream]
        for stream, settings in encodings.items():
            if settings != self._encodings.get(stream):
                output = Output(spec.name, stream, settings, spec.try_hardware, self._get_mark, self._checks)
                output.set_camera_codec(self._camera_codec)
                self[stream] = output
                self._breakers[stream] = ComponentBreaker(
                    spec.name + stream, "the encoder", output.reset, ENCODER_RETRY_S
                )
        self._encodings = encodings

    def set_camera_codec(self, camera_codec: str) -> None:
        self._camera_codec = camera_codec
        for output in self.values():
            output.set_camera_codec(camera_codec)

    def get_problem(self, stream: str) -> str | None:
        return self._breakers[stream].problem

    def encode_frame(self, stream: str, frame: Frame, ticks: int, arrived_s: float, fps: float) -> list[EncoderOutput]:
        return self._breakers[stream].call(partial(self[stream].encode, frame, ticks, arrived_s, fps)) or []
