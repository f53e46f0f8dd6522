"""The video filter of a live stream: it never waits for inference, and a failure leaves frames unfiltered."""

import time
from functools import partial

from undome.filter.options import Options
from undome.filter.veils.baseline import Baseline
from undome.filter.veils.detector import VeilDetector
from undome.filter.video import VideoFilter
from undome.media.decoder import Decoded
from undome.media.frames import Frame
from undome.media.marking import format_mark
from undome.media.packets import TICKS_PER_S
from undome.worker.async_estimator import AsyncEstimator
from undome.worker.circuit_breaker import ComponentBreaker
from undome.worker.spec import ForgetView, SetMotionDeadline, WorkerCommand, WorkerSpec

FILTER_RETRY_S = 60


class LiveFilter:
    def __init__(self, spec: WorkerSpec, options: Options, baseline: Baseline) -> None:
        self._model_hash = spec.model_hash
        self._estimator = AsyncEstimator(spec.inference_socket)
        self.video_filter = VideoFilter(self._estimator, options, VeilDetector(baseline), time.time)
        self._breaker = ComponentBreaker(spec.name, "the filter", self.video_filter.reset_state, FILTER_RETRY_S)
        self._motion_deadline_s = 0.0
        self._is_forget_pending = False

    @property
    def problem(self) -> str | None:
        return self._breaker.problem

    @property
    def is_awaiting_estimate(self) -> bool:
        return not self._estimator.is_idle and not self._breaker.is_open

    @property
    def needs_all_frames(self) -> bool:
        return self.video_filter.is_suspicious or self._is_forget_pending

    @property
    def needs_damage_checks(self) -> bool:
        return self.video_filter.tracker.needs_every_frame or self.video_filter.is_suspicious

    def get_mark(self) -> str:
        return format_mark(self._estimator.model or self._model_hash)

    def handle_command(self, command: WorkerCommand) -> None:
        match command:
            case ForgetView():
                self._is_forget_pending = True  # the next undamaged frame identifies the view
            case SetMotionDeadline(deadline_s):
                self._motion_deadline_s = deadline_s

    def poll_estimate(self) -> None:
        self._breaker.call(self.video_filter.apply_response)

    def record_delay(self, delay_s: float) -> None:
        self._estimator.record_delay(delay_s)

    def clean_frame(self, decoded: Decoded, now_s: float) -> Frame:
        """Returns `decoded.frame` itself if nothing was subtracted."""
        frame, ticks, is_damaged = decoded
        self.video_filter.is_moving = now_s < self._motion_deadline_s
        if self._is_forget_pending and not is_damaged:
            self._is_forget_pending = False
            self._breaker.call(partial(self.video_filter.forget_view, frame.yuv))
        buffer = self._breaker.call(partial(self.video_filter.clean_frame, frame.yuv, ticks / TICKS_PER_S, is_damaged))
        return frame.with_buffer(buffer)
