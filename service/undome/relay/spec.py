"""The specifications that the main process passes to a relay, and the reports that it receives."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from undome.config.address import RtspAddress

READ_TIMEOUT_S = 3.5  # a camera that sends no video for this long is offline
AUTH_RETRY_S = 300.0  # many cameras lock the account after a few wrong passwords


class CameraState(StrEnum):
    CONNECTING = "connecting"
    WAITING = "waiting for a key frame"
    LIVE = "live"
    OFFLINE = "offline"
    REFUSED = "password refused"
    RESTARTING = "restarting"


@dataclass(frozen=True)
class RelaySpec:
    """Excludes filter and output settings, so changing those leaves readers connected."""

    name: str
    source: RtspAddress
    transport: str
    read_timeout_s: float
    no_signal_s: float
    server: RtspAddress  # undome's RTSP server
    socket: Path


@dataclass(frozen=True)
class StreamLimits:
    """The configured limits of the cleaned stream. Updates are sent to the running relay."""

    passthrough: bool = True
    codec: str = "h264"
    bitrate: int | None = None
    height: int | None = None
    fps: float | None = None
    keyframe_s: float | None = None


@dataclass(frozen=True)
class AudioFormat:
    codec: str
    sample_rate: int
    channels: int
    bitrate: int | None


@dataclass(frozen=True)
class StreamFormat:
    codec: str
    size: tuple[int, int]
    fps: float
    bitrate: float
    gop: int  # frames from one key frame to the next
    audio: AudioFormat | None


@dataclass
class RelayReport:
    state: CameraState = CameraState.CONNECTING
    problem: str | None = None
    publishing_problem: str | None = None
    is_published: bool = False
    is_passthrough: bool = False
    transcode_reason: str | None = None  # why the camera's packets cannot pass through
    switches: int = 0
    codec: str | None = None
    size: tuple[int, int] | None = None
    connections: int = 0
    frames_in: int = 0
    frames_out: int = 0
    frames_dropped: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    fps: float = 0
    bitrate_in: float = 0
    bitrate_out: float = 0
    daily_bytes_in: float = 0
    daily_bytes_out: float = 0
    delay_s: float = 0
    formats: dict[str, StreamFormat] = field(default_factory=dict)  # the latest measurements of MAIN and SUB


@dataclass(frozen=True)
class ForwarderSpec:
    name: str
    source: RtspAddress  # on undome's RTSP server
    target: RtspAddress


@dataclass(frozen=True)
class ForwarderReport:
    problem: str | None = None
