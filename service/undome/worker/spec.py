"""The messages between the main process and a worker."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path

from undome.config.schema import Encoding
from undome.filter.options import Options

HOLD_S = 30.0  # the initial duration of the transcode hold timer


class FilterState(StrEnum):
    STARTING = auto()
    OFF = auto()
    CLEAR = auto()
    REMOVING = auto()
    EXEMPT = auto()
    NO_VIDEO = auto()
    INFERENCE_UNAVAILABLE = auto()
    FILTER_FAILED = auto()
    ENCODER_FAILED = auto()
    OVERLOADED = auto()
    WORKER_RESTARTING = auto()

    @property
    def is_failure(self) -> bool:
        return self in _FAILURE_REASONS

    @property
    def description(self) -> str:
        return f"unfiltered: {_FAILURE_REASONS[self]}" if self.is_failure else _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    FilterState.STARTING: "starting",
    FilterState.OFF: "off",
    FilterState.CLEAR: "no reflection",
    FilterState.REMOVING: "removing a reflection",
    FilterState.EXEMPT: "a reflection only in untouched areas",
    FilterState.NO_VIDEO: "no video",
}
_FAILURE_REASONS = {
    FilterState.INFERENCE_UNAVAILABLE: "inference is not answering",
    FilterState.FILTER_FAILED: "the filter failed",
    FilterState.ENCODER_FAILED: "the encoder failed",
    FilterState.OVERLOADED: "the CPU cannot keep up",
    FilterState.WORKER_RESTARTING: "the worker is restarting",
}


@dataclass(frozen=True)
class WorkerSpec:
    """A change to any of these needs a new process."""

    name: str
    try_hardware: bool
    model_hash: str  # used until inference reports which weights it serves
    baseline_directory: Path
    relay_socket: Path
    inference_socket: Path
    snapshot_socket: Path
    hold_s: float = HOLD_S


@dataclass(frozen=True)
class WorkerOptions:
    """These are sent to the running process, which keeps its layers."""

    filter: Options
    encodings: dict[str, Encoding]  # by stream


@dataclass(frozen=True)
class ForgetView:
    """A command: delete the current view from the baseline."""


@dataclass(frozen=True)
class SetMotionDeadline:
    """A command: the camera pans, tilts or zooms until `deadline_s`."""

    deadline_s: float  # on the monotonic clock, which all processes share


type WorkerCommand = ForgetView | SetMotionDeadline


@dataclass(frozen=True)
class WorkerReport:
    filter_state: FilterState = FilterState.STARTING
    problem: str | None = None
    decoder: str | None = None
    encoder: str | None = None
    codec_reasons: dict[str, str] = field(default_factory=dict)
    is_fast_mode: bool = False
    confidence: float | None = None
    has_ring: bool = False
    is_veiled: bool = False
    reference_count: int = 0
    reflection_strength: float = 0
    frames_dropped: int = 0
    decode_errors: int = 0
