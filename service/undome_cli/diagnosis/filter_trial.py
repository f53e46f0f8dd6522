"""Runs the live filter on a camera's packets, and summarises its behaviour."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from undome.filter.estimate import DEFAULT_MIN_CONFIDENCE, Estimator
from undome.filter.image import clean_image
from undome.filter.options import Mode, Options
from undome.filter.tracker import CPU_INTERVAL_S, MIN_TRACKING_CONFIDENCE, ClearState
from undome.filter.veils.detector import VeilDetector
from undome.filter.video import SyncEstimator, VideoFilter
from undome.media.decoder import Decoded, SoftwareDecoder
from undome.media.frames import Frame
from undome.media.packets import TICKS_PER_S, CodecParameters, EncodedPacket
from undome.media.timing import IntervalTimer

MIN_CLEANED_FRAMES = 2  # as in the worker: a passing car may cause a false positive for one frame
BORDERLINE_CONFIDENCE = 0.6  # a confidence that may reach the threshold on another frame


@dataclass(frozen=True)
class TrialResult:
    text: str
    advice: str | None
    confidences: list[float]
    size: tuple[int, int]
    fps: float | None
    images: dict[str, np.ndarray]  # by label: before, after, and optionally always


class FilterTrial:
    """Like a worker, it decodes only key frames until glare is suspected, and then every frame."""

    def __init__(self, estimator: Estimator, options: Options, veil_detector: VeilDetector) -> None:
        self._estimator = estimator
        self._options = options
        self._filter = VideoFilter(SyncEstimator(estimator), options, veil_detector, time.time)
        self._needs_every_frame = self._is_removing = False
        self._retry_timer = IntervalTimer(CPU_INTERVAL_S)
        self._ticks: list[int] = []
        self._confidences: list[float] = []
        self._cleaned_frame_count = 0
        self._last_frames: tuple[Frame, Frame] | None = None
        self._strongest_removal: tuple[float, tuple[Frame, Frame], str] | None = None

    def process_packets(self, codec: CodecParameters, packets: Iterable[EncodedPacket]) -> None:
        for frame, ticks, is_damaged in self._decode_frames(SoftwareDecoder(codec), packets):
            video_filter = self._filter
            if self._retry_timer.is_due(ticks / TICKS_PER_S):
                self._retry_if_borderline()
            cleaned = frame.with_buffer(video_filter.clean_frame(frame.yuv, ticks / TICKS_PER_S, is_damaged))
            confidence = video_filter.tracker.confidence
            self._needs_every_frame |= bool(video_filter.layers) or video_filter.is_suspicious
            if is_damaged:
                continue
            self._confidences += [] if confidence is None else [confidence]
            self._last_frames = (frame, cleaned)
            self._is_removing = cleaned is not frame
            self._cleaned_frame_count += self._is_removing
            if self._is_removing:
                strength = video_filter.compute_reflection_strength()
                if not self._strongest_removal or strength > self._strongest_removal[0]:
                    self._strongest_removal = strength, self._last_frames, self._describe_glare()

    def _retry_if_borderline(self) -> None:
        """In a still scene the filter retries only every 10 s. A stream has hours of retries, unlike a trial."""
        tracker = self._filter.tracker
        is_idle = isinstance(tracker.state, ClearState) and tracker.active.layer is None and not tracker.marking
        if is_idle and (tracker.confidence or 0) >= BORDERLINE_CONFIDENCE:
            self._filter.reset_ring_tracker()

    def _decode_frames(self, decoder: SoftwareDecoder, packets: Iterable[EncodedPacket]) -> Iterator[Decoded]:
        for packet in packets:
            self._ticks.append(packet.ticks)
            if self._needs_every_frame:
                yield from decoder.decode_packet(packet)
            elif packet.is_keyframe:
                frames = decoder.decode_keyframe(packet)
                self._needs_every_frame = not frames or frames[0].is_damaged  # later frames may repair it
                yield from frames

    def _describe_glare(self) -> str:
        layers_by_kind = {"a ring": self._filter.tracker.active, "a veil": self._filter.veils.active}
        return (
            " and ".join(kind for kind, layer in layers_by_kind.items() if self._filter.is_removing(layer)) or "glare"
        )

    def build_result(self) -> TrialResult | None:
        """Returns None if no undamaged frame was decoded."""
        if self._last_frames is None:
            return None
        frame, cleaned = self._last_frames
        advice = None
        is_glare_removed = True
        if self._strongest_removal is None or self._cleaned_frame_count < min(MIN_CLEANED_FRAMES, len(self._ticks)):
            cleaned = frame
            text, advice = self._explain_no_removal()
            is_glare_removed = False
        elif self._is_removing:
            text = f"removes {self._describe_glare()}" + " (mode is always)" * (self._options.mode is Mode.ALWAYS)
        else:
            _, (frame, cleaned), glare = self._strongest_removal
            text = f"removes {glare} at times"
        before = frame.yuv.to_rgb()
        images = {"before": before, "after": before if cleaned is frame else cleaned.yuv.to_rgb()}
        if not is_glare_removed and not self._options.is_off:
            always_options = replace(self._options, mode=Mode.ALWAYS)
            images["always"] = clean_image(self._estimator, before, always_options).picture
        span_s = (max(self._ticks) - min(self._ticks)) / TICKS_PER_S
        fps = (len(self._ticks) - 1) / span_s if span_s else None
        return TrialResult(text, advice, self._confidences, frame.yuv.size, fps, images)

    def _explain_no_removal(self) -> tuple[str, str | None]:
        video_filter = self._filter
        if self._options.is_off:
            return f"off ({'mode is off' if self._options.mode is Mode.OFF else 'strength is 0'})", None
        if video_filter.tracker.marking:
            return "leaves a painted ring alone", None
        if video_filter.compute_reflection_strength() and not video_filter.layers and self._options.untouched:
            return "leaves glare alone in an untouched area", None
        if video_filter.is_suspicious:
            return "may remove a veil", "it looks veiled, but was not yet steady. Watch for longer, with --seconds."
        if max(self._confidences, default=0) >= BORDERLINE_CONFIDENCE and self._options.mode is Mode.AUTO:
            return "may remove a ring", (
                f"the filter starts at a confidence of {DEFAULT_MIN_CONFIDENCE:.0%}, "
                f"and then goes on down to {MIN_TRACKING_CONFIDENCE:.0%}. "
                "So a stream that has run for longer may be removing a ring. "
                "If the picture -always.png is the better one, set `mode: always`."
            )
        return "leaves it alone", None
