"""Whether a frame is veiled, and by how much. Live video, video files, time-lapses and single images all use this.

A frame is compared with up to three things, in this order:

1. A reference that the user gave.
2. A clear frame of the last minutes, which has the same lighting and so gives the best fit.
3. The view's baseline, which also finds veils that rise slowly, or that began before the process started.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from undome.filter.layer import Layer, encode_layer
from undome.filter.veils import evidence
from undome.filter.veils.baseline import Baseline
from undome.filter.veils.comparison import Comparison, RingLight
from undome.filter.veils.estimate import VeilEstimate
from undome.filter.veils.features import Features
from undome.filter.veils.floor import BlackFloor
from undome.filter.veils.matching import MIN_DETAIL_FRACTION
from undome.filter.veils.onset import OnsetDetector
from undome.filter.veils.thumbnail import Thumbnail, downscale_layer
from undome.filter.yuv import Yuv


@dataclass(frozen=True)
class Detection:
    view_id: str | None  # in the baseline
    is_known_view: bool  # by the baseline or by the given reference
    veil: VeilEstimate | None = None
    # Only such frames are discounted in the baseline. Discounting a doubtful one would let a false alarm persist.
    is_decisive: bool = False
    limited_light: np.ndarray | None = None  # the veil's light after the floor, if the view has one
    max_ring_gain: float = 1.0  # at which the ring reaches the floor

    @cached_property
    def veil_layer(self) -> Layer | None:
        if self.veil is None:
            return None
        return encode_layer(self.veil.light if self.limited_light is None else self.limited_light)


class VeilDetector:
    def __init__(self, baseline: Baseline | None = None, reference_rgb: np.ndarray | None = None) -> None:
        """`reference_rgb` is an image that the user vouches for as a clear view."""
        self.baseline = baseline or Baseline()
        self._given = None if reference_rgb is None else Thumbnail.from_frame(Yuv.from_rgb(reference_rgb))
        self._onset = OnsetDetector(self.baseline)
        self._unveiled_ring_light: np.ndarray | None = None

    @property
    def has_given_reference(self) -> bool:
        return self._given is not None

    def detect(self, thumbnail: Thumbnail, ring: Layer | None, time_s: float = 0, is_active: bool = False) -> Detection:
        """`thumbnail` is of the camera's own frame, and `ring` is what is being subtracted from that.

        `is_active` says that a veil is being removed, which lowers the thresholds.
        """
        ring_light = None if ring is None else RingLight(downscale_layer(ring), self._unveiled_ring_light)
        detection = self._compare_frame(thumbnail, ring_light, time_s, evidence.HYSTERESIS if is_active else 1.0)
        if detection.veil is None:
            self._unveiled_ring_light = ring_light.current if ring_light else None
        return detection

    def _compare_frame(
        self, thumbnail: Thumbnail, ring: RingLight | None, time_s: float, threshold_scale: float
    ) -> Detection:
        view_id = self.baseline.find_view(thumbnail)
        detection = Detection(view_id, is_known_view=view_id is not None)
        if given := self._compare_with_given(thumbnail, ring):
            detection = Detection(view_id, is_known_view=True)
            if evidence.is_veiled_against_given(given, threshold_scale):
                return replace(detection, veil=given.veil, is_decisive=True)

        features = Features.from_rgb(thumbnail.rgb)
        if sudden_veil := self._onset.detect(thumbnail, features, ring, time_s, threshold_scale):
            detection = replace(detection, veil=sudden_veil, is_decisive=True)
        # A veil raises the brightness, so the frame before it identifies the mode better.
        brightness = self._onset.clear_brightness or features.brightness
        peers = self.baseline.select_peers(view_id, thumbnail.is_grey, brightness, time_s)
        if peers is None:
            return detection

        typical = Comparison(thumbnail, lambda: peers.get_reference(thumbnail), ring)
        if peers.statistics.compute_black_excess(features) < evidence.MIN_EXCESS * threshold_scale:
            if peers.is_mature:  # the recent frame was darker than is typical
                detection = Detection(view_id, detection.is_known_view)
                self._onset.discard_reference()
        elif detection.veil is None and evidence.is_veiled_against_peers(typical, peers, threshold_scale):
            detection = replace(detection, veil=typical.veil, is_decisive=evidence.is_decisive(typical, peers))
        if not peers.is_mature or (detection.veil is None and ring is None) or not typical.raw_match.is_same_view:
            return detection
        floor = BlackFloor(typical, peers.statistics)
        limited_light = floor.limit_veil(detection.veil.light) if detection.veil else None
        return replace(detection, limited_light=limited_light, max_ring_gain=floor.compute_max_ring_gain())

    def is_sample_due(self, time_s: float, detection: Detection) -> bool:
        """Whether `add_sample` would store anything."""
        if detection.veil is None and self._onset.is_sample_due(time_s):
            return True
        return self.baseline.is_sample_due(detection.view_id, time_s)

    def add_sample(self, thumbnail: Thumbnail, time_s: float, detection: Detection) -> None:
        """`thumbnail` must be of the camera's own frame, with nothing subtracted."""
        if thumbnail.detail_fraction < MIN_DETAIL_FRACTION:
            return
        if detection.veil is None and self._onset.is_sample_due(time_s):
            self._onset.add_sample(thumbnail, time_s)
        if self.baseline.is_sample_due(detection.view_id, time_s):
            self.baseline.add_sample(thumbnail, detection.view_id, time_s, detection.is_decisive)

    def forget_view(self, thumbnail: Thumbnail) -> None:
        self.baseline.remove_view(thumbnail)
        self._onset = OnsetDetector(self.baseline)

    def forget_all_views(self) -> None:
        self.baseline.clear()
        self._onset = OnsetDetector(self.baseline)
        self._given = None

    def _compare_with_given(self, thumbnail: Thumbnail, ring: RingLight | None) -> Comparison | None:
        if (reference := self._given) is None:
            return None
        comparison = Comparison(thumbnail, lambda: reference, ring)
        return comparison if comparison.raw_match.is_same_view else None
