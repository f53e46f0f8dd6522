"""One encoded stream of a worker: its size, its frame rate and its encoder."""

import logging
import time
from collections.abc import Callable

import av

from undome.choices import STREAM_CODECS, resolve_output_codec
from undome.config.schema import Encoding
from undome.media import encoding
from undome.media.codec_checks import CodecChecks
from undome.media.frames import Frame
from undome.media.marking import insert_mark
from undome.media.packets import TICK, TICKS_PER_S, EncodedPacket
from undome.media.pyav import get_error_reason
from undome.media.timing import IntervalTimer
from undome.relay.messages import EncoderOutput
from undome.worker.circuit_breaker import CircuitBreaker
from undome.worker.rate_control import RateController

log = logging.getLogger(__name__)

FPS_TOLERANCE = 1.3  # the encoder budgets its bits by the frame rate that it was opened with
# Counted from construction. Moving from software to hardware changes the parameter sets, which some recorders reject.
CHECK_TIMEOUT_S = 2.0
RETRY_HARDWARE_S = 300  # all of the GPU's encoder sessions may have been in use. The retry is at the next reset


class Output:
    def __init__(
        self,
        camera: str,
        stream: str,
        settings: Encoding,
        try_hardware: bool,
        get_mark: Callable[[], str],
        checks: CodecChecks | None = None,
    ) -> None:
        self._label = camera + stream
        self._stream = stream
        self._settings = settings
        self._get_mark = get_mark
        self._checks = (checks or CodecChecks()) if try_hardware else None
        self._breakers: dict[str, CircuitBreaker] = {}  # of hardware encoders that passed their check and then failed
        self._check_deadline_s = time.monotonic() + CHECK_TIMEOUT_S
        self._encoder_parameters: object = None
        self._fps = 0.0
        self._camera_codec = ""
        self.is_fast_mode = False
        self.set_camera_codec("h264")
        self.reset()

    @property
    def encoder_name(self) -> str:
        """The open encoder, or else the one that would be opened."""
        return self._name if self._encoder else self._select_encoder()[0]

    @property
    def reasons(self) -> dict[str, str]:
        """Why each preferred encoder is not in use."""
        return self._select_encoder()[1]

    def _select_encoder(self, deadline_s: float = 0) -> tuple[str, dict[str, str]]:
        reasons: dict[str, str] = {}
        for name in (names[self._codec] for names in encoding.HARDWARE):
            if not self._checks:
                break
            breaker = self._breakers.get(name)
            timeout_s = max(0, deadline_s - time.monotonic())
            if not (reason := breaker.last_error if breaker else self._checks.get_failure_reason(name, timeout_s)):
                return name, reasons
            reasons[name] = reason
        return encoding.SOFTWARE[self._codec], reasons

    def set_camera_codec(self, camera_codec: str) -> None:
        if camera_codec == self._camera_codec:
            return
        self._camera_codec = camera_codec
        self._codec = resolve_output_codec(self._settings.codec, camera_codec)
        has_fixed_rate = self._settings.crf or self._settings.bitrate
        may_delay_keyframes = not self._settings.keyframe_s
        self._rate_controller = (
            None if has_fixed_rate else RateController(STREAM_CODECS[self._codec], camera_codec, may_delay_keyframes)
        )
        self._name = self._select_encoder()[0]  # this also starts the checks

    def reset(self) -> None:
        """Closes the encoder. The next frame is an IDR."""
        self._frame_timer = IntervalTimer(1 / self._settings.fps) if self._settings.fps else None
        self._encoder: av.VideoCodecContext | None = None
        self._keyframe_timer = IntervalTimer(self._settings.keyframe_s or encoding.DEFAULT_KEYFRAME_S)
        self._last_ticks = -1
        self._breakers = {name: breaker for name, breaker in self._breakers.items() if breaker.is_open}
        if self._rate_controller:
            self._rate_controller.close()

    @property
    def _is_hardware(self) -> bool:
        return self._name not in encoding.SOFTWARE.values()

    def set_fast_mode(self, is_requested: bool) -> None:
        is_fastest = self._is_hardware or (self._codec, self._settings.preset) == ("h264", "ultrafast")
        is_fast_mode = is_requested and not is_fastest
        if is_fast_mode and not self.is_fast_mode:
            log.warning("%s: the CPU is falling behind, so encoding is coarser for a while", self._label)
        self.is_fast_mode = is_fast_mode

    def count_camera_bytes(self, byte_count: int) -> None:
        """Call it for each camera packet that this stream replaces."""
        if self._rate_controller:
            self._rate_controller.count_camera_bytes(byte_count)

    def is_frame_due(self, ticks: int) -> bool:
        return self._frame_timer is None or self._frame_timer.is_due(ticks / TICKS_PER_S)

    def encode(self, frame: Frame, ticks: int, arrived_s: float, camera_fps: float) -> list[EncoderOutput]:
        frame = frame.limit_height(self._settings.height)
        fps = min(camera_fps, self._settings.fps or camera_fps)
        self._last_ticks = max(ticks, self._last_ticks + 1)
        packets = self._encode_packets(frame, self._last_ticks, fps)
        if self._rate_controller:
            for packet in packets:
                self._rate_controller.record_packet(packet, frame)
        codec = STREAM_CODECS[self._codec]
        return [
            EncoderOutput(self._stream, codec, frame.yuv.size, self._convert_packet(packet, arrived_s))
            for packet in packets
        ]

    def _encode_packets(self, frame: Frame, ticks: int, fps: float) -> list[av.Packet]:
        is_key = self._keyframe_timer.is_due(ticks / TICKS_PER_S)
        crf = self._settings.crf
        if self._rate_controller:
            is_key = self._rate_controller.schedule_keyframe(ticks / TICKS_PER_S, is_key, frame.is_keyframe)
            crf = self._rate_controller.crf
        while True:
            if is_key or self._encoder is None:
                self._name = self._select_encoder(self._check_deadline_s)[0]
            try:
                return encoding.encode_live_frame(self._ensure_encoder(frame, fps, crf), frame, ticks, is_key)
            except encoding.CODEC_ERRORS as error:
                if not self._is_hardware:
                    raise
                self._disable_encoder(f"it failed on this stream ({get_error_reason(error)})")

    def _disable_encoder(self, reason: str) -> None:
        self._encoder = None
        self._breakers.setdefault(self._name, CircuitBreaker(RETRY_HARDWARE_S)).trip(reason)
        log.warning("%s: %s is given up, since %s", self._label, self._name, reason)

    def _ensure_encoder(self, frame: Frame, fps: float, crf: int | None) -> av.VideoCodecContext:
        # An encoder would silently rescale a frame of another size, and PyAV cannot change an open encoder's CRF.
        parameters = frame.yuv.size, frame.tags, self.is_fast_mode, self._name, crf
        if (
            self._encoder is None
            or parameters != self._encoder_parameters
            or not 1 / FPS_TOLERANCE < fps / self._fps < FPS_TOLERANCE
        ):
            self._encoder = None  # close it first, since a GPU has few encoder sessions
            settings = self._settings.model_copy(update={"crf": crf})
            self._encoder = encoding.open_live_encoder(self._name, settings, frame, fps, TICK, self.is_fast_mode)
            self._encoder_parameters = parameters
            self._fps = fps
        return self._encoder

    def _convert_packet(self, packet: av.Packet, arrived_s: float) -> EncodedPacket:
        data = bytes(packet)
        if packet.is_keyframe:
            data = insert_mark(data, STREAM_CODECS[self._codec], self._get_mark())
        return EncodedPacket(data, packet.pts or 0, packet.is_keyframe, arrived_s)
