"""Cross-fades between layers, so that a new estimate causes no flash."""

from typing import Protocol

import cv2
import numpy as np

from undome.filter.gain import GainController, LayerMeasurement
from undome.filter.layer import Layer, decode_layer, scale_layer
from undome.filter.tone import CURVE
from undome.filter.yuv import Yuv, resize_plane

MAX_STEP_LEVELS = 0.2  # RMS, from one frame to the next
DARK_GREY = 0.03
FADE_OUT_S = 0.25
LIMIT_RISE_S = 2.0
MIN_LIMIT = 0.25  # a lower limit does not justify a transcode


def _render_on_dark_grey(layer: Layer) -> np.ndarray:
    return CURVE.encode(decode_layer(resize_plane(layer, layer.shape[1] // 2, layer.shape[0] // 2)) + DARK_GREY) * 255


class Fade:
    """Advances by `MAX_STEP_LEVELS` per frame, or faster if the fade would otherwise exceed `max_s`."""

    def __init__(self, start: Layer, end: Layer, max_s: float) -> None:
        self._start = start
        self._end = end
        self._max_s = max_s
        rms_levels = cv2.norm(_render_on_dark_grey(start), _render_on_dark_grey(end)) / (start.size / 4) ** 0.5
        self._step = MAX_STEP_LEVELS / max(rms_levels, 1e-6)
        self._progress = 0.0

    @property
    def is_finished(self) -> bool:
        return self._progress >= 1

    @property
    def max_remaining_s(self) -> float:
        return self._max_s * (1 - self._progress)

    def advance_layer(self, elapsed_s: float) -> Layer:
        self._progress += max(self._step, elapsed_s / self._max_s)
        if self.is_finished:
            return self._end
        return cv2.addWeighted(self._start, 1 - self._progress, self._end, self._progress, 0)


class Probes(Protocol):
    def measure_frame(self, frame: Yuv) -> LayerMeasurement: ...


class ActiveLayer:
    """Subtract `gain` times `layer` after `advance_frame`. `layer` is replaced on a change, never mutated."""

    def __init__(self) -> None:
        self.layer: Layer | None = None
        self.target: Layer | None = None  # the layer at the end of the fade
        self.measurement = LayerMeasurement()
        self.gain_controller = GainController(0)
        self.is_enabled = False
        self._probes: Probes | None = None
        self._fade: Fade | None = None
        self._scale = 1.0  # the layer's gain relative to the amount that the probes measure as 1
        self._fade_out_gain = 1.0
        self.limit = 1.0  # scales what is subtracted, and not what the trackers measure

    @property
    def gain(self) -> float:
        return self.gain_controller.value * self._scale * self._fade_out_gain

    def set_target(
        self, layer: Layer, probes: Probes, fade_s: float, source_measurement: LayerMeasurement | None = None
    ) -> None:
        """`source_measurement` is the old probes' measurement of the frame that `layer` came from, if that is older."""
        source_gain = (
            self.gain_controller.estimate_gain(source_measurement) if source_measurement else self.gain_controller.value
        )
        is_continuous = self.layer is not None and min(source_gain, self.gain) > 0
        gain_ratio = self.gain_controller.value / source_gain if is_continuous else 1.0
        if self._fade and is_continuous:  # otherwise each new estimate would postpone the end
            fade_s = min(fade_s, self._fade.max_remaining_s)
        # Scale the old layer to the new frame's exposure, so that one gain is correct throughout the fade.
        start = (
            scale_layer(self.layer, self.gain / gain_ratio) if self.layer is not None and is_continuous else layer * 0
        )
        self.layer, self._fade = (start, Fade(start, layer, fade_s)) if fade_s else (layer, None)
        self.gain_controller = GainController(gain_ratio)
        self.measurement = LayerMeasurement()
        self._probes = probes
        self.target = layer
        self.is_enabled = True
        self._scale = 1.0
        self._fade_out_gain = 1.0

    def set_probes(self, probes: Probes) -> None:
        """Replaces the probes with ones that measure the current layer and gain as 1."""
        self._scale = self.gain
        self.gain_controller = GainController(1)
        self._probes = probes

    def set_limit(self, limit: float, elapsed_s: float) -> None:
        """`limit` decreases immediately, and increases over `LIMIT_RISE_S`."""
        self.limit = 0.0 if limit < MIN_LIMIT else min(limit, self.limit + elapsed_s / LIMIT_RISE_S)

    def start_fade_out(self) -> None:
        self.is_enabled = False

    def clear_layer(self) -> None:
        self.layer = self.target = self._probes = self._fade = None
        self.gain_controller = GainController(0)
        self.is_enabled = False

    def advance_frame(self, frame: Yuv, elapsed_s: float) -> None:
        if self._probes is None:
            return
        self.measurement = self._probes.measure_frame(frame)
        self.gain_controller.update_gain(self.measurement, elapsed_s)
        if not self.is_enabled:
            self._fade_out_gain -= elapsed_s / FADE_OUT_S
            if self.gain <= 0:
                self.clear_layer()
        elif self._fade:
            self.layer = self._fade.advance_layer(elapsed_s)
            self._fade = None if self._fade.is_finished else self._fade
