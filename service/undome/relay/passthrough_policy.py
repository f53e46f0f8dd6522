"""Decides whether a camera's packets may be published in place of the encoder's."""

from undome.choices import STREAM_CODECS, resolve_output_codec
from undome.media.packets import TICKS_PER_S
from undome.relay.inspection import InspectedPacket
from undome.relay.spec import StreamLimits

# Rates are measured from key frame to key frame, if those are frequent enough.
MIN_WINDOW_S = 4
MAX_WINDOW_S = 10
TOLERANCE = 1.05  # a camera that is set to exactly the limit measures slightly above it
VIOLATION_HOLD_S = 600  # hysteresis for a stream that fluctuates around a limit
CODEC_NAMES = {"h264": "H.264", "hevc": "H.265"}


class PassthroughPolicy:
    """Uses the frames' timestamps as its clock."""

    def __init__(self, limits: StreamLimits) -> None:
        self._limits = limits
        self._violation: tuple[str, float] | None = None  # the latest violation's reason and time
        self._has_idr = False
        self._keyframe_interval_s: float | None = None
        self._is_measured = False
        self.start_connection("")

    def set_limits(self, limits: StreamLimits) -> None:
        if limits != self._limits:
            self._limits = limits
            self._violation = None
            self._is_measured = False
            self._keyframe_interval_s = None

    def start_connection(self, codec: str) -> None:
        self._codec = codec
        self._keyframe_s: float | None = None
        self._window_start_s: float | None = None
        self._frame_count = self._byte_count = 0

    def get_transcode_reason(self, frame: InspectedPacket) -> str | None:
        """Returns why the stream must be transcoded from this frame on, or None. Call it for every frame."""
        time_s = frame.packet.ticks / TICKS_PER_S
        self._has_idr |= frame.is_idr
        keyframe_violation = self._check_keyframe_interval(frame, time_s)
        rate_violation = self._check_rates(frame, time_s)
        if reason := ("the camera sends B-frames" if frame.is_b_frame else keyframe_violation or rate_violation):
            self._violation = reason, time_s
        if self._violation and time_s - self._violation[1] > VIOLATION_HOLD_S:
            self._violation = None
        return self._check_format(frame) or (self._violation[0] if self._violation else self._check_measurements(frame))

    def _check_format(self, frame: InspectedPacket) -> str | None:
        limits = self._limits
        frame_format = frame.frame_format
        if not limits.passthrough:
            return "passthrough is off"
        if self._codec not in CODEC_NAMES:
            return f"the camera sends {self._codec}"
        if STREAM_CODECS[resolve_output_codec(limits.codec, self._codec)] != self._codec:
            return f"the camera sends {CODEC_NAMES[self._codec]}, and encoder.codec is {limits.codec}"
        if frame_format is None:
            return "the camera's last key frame was damaged"
        if not frame_format.is_standard:
            return "the camera's pictures are interlaced, or not 8-bit 4:2:0"
        if limits.height and frame_format.size[1] > limits.height:
            return "the camera's height is over encoder.height"
        return None if self._has_idr else "the camera's key frames are not IDR frames"

    def _check_measurements(self, frame: InspectedPacket) -> str | None:
        limits = self._limits
        needs_rates = limits.bitrate or limits.fps or (frame.frame_format and frame.frame_format.may_reorder)
        if (needs_rates and not self._is_measured) or (limits.keyframe_s and self._keyframe_interval_s is None):
            return "the camera's stream is being measured"
        return None

    def _check_keyframe_interval(self, frame: InspectedPacket, time_s: float) -> str | None:
        elapsed_s = None if self._keyframe_s is None else time_s - self._keyframe_s
        if frame.packet.is_keyframe:
            self._keyframe_s = time_s
            self._keyframe_interval_s = elapsed_s or self._keyframe_interval_s
        if elapsed_s and self._limits.keyframe_s and elapsed_s > self._limits.keyframe_s * TOLERANCE:
            return "the camera's key frames are further apart than encoder.keyframe_s"
        return None

    def _check_rates(self, frame: InspectedPacket, time_s: float) -> str | None:
        limits = self._limits
        violation = None
        self._window_start_s = time_s if self._window_start_s is None else self._window_start_s
        if (window_s := time_s - self._window_start_s) >= (MIN_WINDOW_S if frame.packet.is_keyframe else MAX_WINDOW_S):
            if limits.bitrate and self._byte_count * 8 / window_s > limits.bitrate * TOLERANCE:
                violation = "the camera's bit rate is over encoder.bitrate"
            elif limits.fps and self._frame_count / window_s > limits.fps * TOLERANCE:
                violation = "the camera's frame rate is over encoder.fps"
            self._window_start_s = time_s
            self._frame_count = 0
            self._byte_count = 0
            self._is_measured = True
        self._frame_count += 1
        self._byte_count += len(frame.packet.data)
        return violation
