"""Controls the gain of a known layer from frame to frame. It increases slowly, and decreases immediately."""

import math
from dataclasses import dataclass
from statistics import median

GOOD_FIT_RANGE = (0.7, 1.4)
MIN_FIT = 0.15
MAX_GAIN = 2.0
# Measurements are noisy, and following their noise would cause flicker.
FALLING_DEAD_BAND = 0.025
RISING_DEAD_BAND = 0.06
SMOOTHING_S = 0.3


def is_good_fit(fit: float) -> bool:
    return GOOD_FIT_RANGE[0] <= fit <= GOOD_FIT_RANGE[1]


@dataclass(frozen=True)
class LayerMeasurement:
    """A frame's values, relative to those of the frame that the layer was estimated from."""

    fit: float = 1.0  # the layer's measured gain
    exposure: float = 1.0  # the relative exposure
    error: float = 0.0  # the error bound of `fit`


class GainController:
    def __init__(self, value: float) -> None:
        self.value = self._smoothed = value
        self._gain_per_exposure = 1.0
        self._is_rising = False

    def calibrate_gain(self, gain: float, exposure: float) -> None:
        """Records that the model estimated the layer at `gain` in a frame with this `exposure`."""
        self._gain_per_exposure = gain / max(exposure, 1e-3)

    def estimate_gain(self, measurement: LayerMeasurement) -> float:
        """A moving object perturbs the fit, so within its error bound it counts only as far as the exposure agrees."""
        fit = measurement.fit
        error = measurement.error
        exposure = measurement.exposure
        if fit < MIN_FIT:
            return 0.0
        likely_gain = median((1, fit, self._gain_per_exposure * exposure)) if is_good_fit(fit) else fit
        return min(likely_gain, fit + error, max(exposure * max(self._gain_per_exposure, 1), fit - error), MAX_GAIN)

    def update_gain(self, measurement: LayerMeasurement, elapsed_s: float) -> None:
        target = self.estimate_gain(measurement)
        if target < self.value * (1 - FALLING_DEAD_BAND):  # over-subtraction leaves a dark ring: the worst artefact
            self.value = self._smoothed = target
            return
        weight = 1 - math.exp(-elapsed_s / SMOOTHING_S)
        self._smoothed += (target - self._smoothed) * weight
        gap = min(self._smoothed, target) - self.value
        self._is_rising = gap > RISING_DEAD_BAND * self.value * (0.1 if self._is_rising else 1)
        if self._is_rising:
            self.value += gap * weight
