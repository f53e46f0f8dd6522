"""Distinguishes road markings from reflections: a vehicle occludes a marking, but not a reflection."""

import numpy as np

from undome.filter.tone import CURVE

MAX_LIGHT = 0.5  # on anything brighter, a camera flattens a true reflection too
MIN_STEP_LEVELS = 8  # a fainter edge is lost in the compression of a moving car
MIN_VOTING_FRACTION = 0.04
MIN_VOTE_RATIO = 2
EXPOSURE_RANGE = (0.55, 1.4)  # outside this range, the camera's tone curve would resemble an occlusion


class OcclusionVoter:
    """Counts each probe's votes, from frames in which an object covered it and the rest of the ring was unchanged."""

    def __init__(self, bright: np.ndarray, dark: np.ndarray, steps: np.ndarray) -> None:
        """`bright` and `dark` are the light on each side of the probes in the source frame. `steps` are the layer's."""
        self._dark = dark
        self._steps = steps
        self._can_vote = np.abs((bright - dark) / steps - 1) < 0.35  # otherwise it was already covered
        self._votes = np.zeros(len(dark), np.int8)
        self.is_marking: bool | None = None  # None until there are enough votes

    def update_votes(self, bright: np.ndarray, dark: np.ndarray, exposure: float) -> None:
        if not EXPOSURE_RANGE[0] < exposure < EXPOSURE_RANGE[1]:
            return
        expected = self._dark * exposure
        is_covered = np.abs(dark - expected) > 0.35 * expected + 0.01
        if not MIN_VOTING_FRACTION / 4 < np.count_nonzero(is_covered) / max(len(dark), 1) < 0.75:
            return
        steps = self._steps * exposure
        fractions = (bright - dark) / steps
        if not 0.7 < np.median(fractions[~is_covered]) < 1.4:
            return
        is_detectable = (CURVE.encode(dark + steps) - CURVE.encode(dark)) * 255 > MIN_STEP_LEVELS
        is_voting = self._can_vote & is_covered & is_detectable & (dark + steps < MAX_LIGHT)
        # A shadow dims paint along with the ground, and leaves a reflection unchanged.
        is_shaded = (dark < expected) & (np.abs(fractions - dark / (expected + 1e-6)) < 0.2) & (fractions < 0.65)
        is_occluded = is_voting & ((np.abs(fractions) < 0.25) | is_shaded)
        is_visible = is_voting & (np.abs(fractions - 1.05) < 0.25)
        self._votes = np.clip(self._votes + is_occluded - is_visible, -3, 3)
        occluded_count, visible_count = (np.count_nonzero(mask) for mask in (self._votes > 0, self._votes < 0))
        if occluded_count + visible_count >= MIN_VOTING_FRACTION * len(dark) and max(
            occluded_count, visible_count
        ) > MIN_VOTE_RATIO * min(occluded_count, visible_count):
            self.is_marking = bool(occluded_count > visible_count)
