"""Plays synthetic frames through the live filter, with simulated CPU inference latency."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from undome.errors import UndomeError
from undome.filter.estimate import Estimate, Estimator
from undome.filter.layer import Layer
from undome.filter.options import Options
from undome.filter.tracker import InferenceRequest
from undome.filter.video import SyncEstimator, VideoFilter
from undome.filter.yuv import Yuv
from undome.media.recordings.reader import VideoReader, open_video

INFERENCE_LATENCY_S = 0.12
SETTLED_S = 6.0  # by this time the filter's estimate history is full
MAX_ROWS = 540
MAX_FRAMES = 450


@dataclass(frozen=True)
class Scene:
    """The first frames of a clip without glare."""

    frames: list[np.ndarray]
    fps: float

    @classmethod
    def read(cls, path: Path) -> Scene:
        with open_video(path) as container:
            reader = VideoReader(container)
            decoded = (item[0] for item in reader.read_frames() if isinstance(item, tuple))
            frames = [frame.limit_height(MAX_ROWS).yuv.to_rgb() for frame in itertools.islice(decoded, MAX_FRAMES)]
        if not frames:
            raise UndomeError(f"{path}: no frame could be decoded.")
        return cls(frames, float(reader.fps))

    @property
    def size(self) -> tuple[int, int]:
        return self.frames[0].shape[1], self.frames[0].shape[0]

    def get_frame(self, time_s: float) -> np.ndarray:
        return self.frames[round(time_s * self.fps) % len(self.frames)]


class DelayedEstimator(SyncEstimator):
    now_s = _due_s = 0.0

    def __init__(self, estimator: Estimator, delay_s: Callable[[float], float]) -> None:
        super().__init__(estimator)
        self._delay_s = delay_s

    def submit_request(self, request: InferenceRequest) -> None:
        super().submit_request(request)
        self.is_idle = False
        self._due_s = request.time_s + self._delay_s(request.time_s)

    def poll_response(self) -> tuple[InferenceRequest, Estimate] | None:
        self.is_idle = self.now_s >= self._due_s
        return super().poll_response() if self.is_idle else None


@dataclass(frozen=True)
class PlayedFrame:
    time_s: float
    clean: np.ndarray
    reflected: np.ndarray
    filtered: np.ndarray
    layer: Layer | None  # the ring layer
    gain: float
    is_veiled: bool


Script = Callable[[float], tuple[np.ndarray, np.ndarray]]
"""Maps a time in seconds to the clean frame and the frame with glare."""


def play_script(
    script: Script,
    duration_s: float,
    fps: float,
    estimator: Estimator,
    options: Options,
    delay_s: Callable[[float], float] = lambda _: INFERENCE_LATENCY_S,
) -> Iterator[PlayedFrame]:
    """Yields each filtered frame. All three versions pass through 4:2:0, so that they differ only by the filter.

    `delay_s` maps a frame's time to the inference latency for that frame.
    """
    estimate_source = DelayedEstimator(estimator, delay_s)
    video_filter = VideoFilter(estimate_source, options)
    for index in range(round(duration_s * fps)):
        estimate_source.now_s = time_s = index / fps
        clean, reflected = map(Yuv.from_rgb, script(time_s))
        buffer = video_filter.clean_frame(reflected, time_s)
        filtered = reflected if buffer is None else Yuv.from_buffer(buffer, reflected.colour)
        ring = video_filter.tracker.active
        is_veiled = video_filter.veils.active.layer is not None
        yield PlayedFrame(
            time_s, clean.to_rgb(), reflected.to_rgb(), filtered.to_rgb(), ring.layer, ring.gain * ring.limit, is_veiled
        )
