"""One fixed camera's stills, in capture order, with the live filter's veil detector and baseline."""

import math
from dataclasses import replace

import numpy as np

from undome.filter.estimate import Estimator
from undome.filter.image import Cleaned, clean_image
from undome.filter.layer import Layer
from undome.filter.options import Mode, Options
from undome.filter.veils.detector import Detection, VeilDetector
from undome.filter.veils.thumbnail import Thumbnail
from undome.filter.yuv import Yuv

MAX_EPISODE_GAP_S = 2700  # between two stills whose veil counts as the same one, for the detector's hysteresis


class TimeLapseFilter:
    def __init__(self, estimator: Estimator, options: Options, veil_detector: VeilDetector) -> None:
        self._estimator = estimator
        self._options = options
        self._detector = veil_detector
        self._last_veil_s = -math.inf

    def clean_image(self, rgb: np.ndarray, time_s: float) -> Cleaned:
        """The result depends only on this image and on earlier ones."""
        observations: list[tuple[Thumbnail, Detection]] = []

        def detect_veil(thumbnail: Thumbnail, ring: Layer | None) -> Detection:
            observations.append((thumbnail, self._detect_veil(thumbnail, ring, time_s)))
            return observations[-1][1]

        cleaned = clean_image(self._estimator, rgb, self._options, detect_veil)
        if observations:
            self._add_sample(*observations[-1], time_s)
        return cleaned

    def observe_image(self, rgb: np.ndarray, time_s: float) -> None:
        """Adds an image to the baseline without cleaning it."""
        thumbnail = Thumbnail.from_frame(Yuv.from_rgb(rgb))
        self._add_sample(thumbnail, self._detect_veil(thumbnail, None, time_s), time_s)

    def _detect_veil(self, thumbnail: Thumbnail, ring: Layer | None, time_s: float) -> Detection:
        detection = self._detector.detect(thumbnail, ring, time_s, time_s - self._last_veil_s <= MAX_EPISODE_GAP_S)
        # A ring persists and leaves the view recognisable. Snow in an infrared beam does neither, and in video the
        # next frame would disprove it.
        is_obscured = bool(self._detector.baseline.samples) and not detection.is_known_view
        return replace(detection, max_ring_gain=0) if is_obscured and self._options.mode is Mode.AUTO else detection

    def _add_sample(self, thumbnail: Thumbnail, detection: Detection, time_s: float) -> None:
        self._detector.add_sample(thumbnail, time_s, detection)
        self._last_veil_s = time_s if detection.veil else -math.inf
