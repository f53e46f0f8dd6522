"""The tone curve, and the one formula that subtracts a layer from an image.

NumPy arrays and PyTorch tensors both pass through `encode`, `decode`, `compute_headroom` and `subtract_light`.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

# A layer's relative uncertainty. Subtraction tapers off over this distance from black,
# so that a slightly too strong layer leaves no dark specks.
UNCERTAINTY = 0.15
# Above this light a pixel may be clipped, and what it would hold without the reflection is unknown.
# Subtraction fades out from here to white, which keeps lamps and burnt-in text bright.
CLIPPING_THRESHOLD = 0.9


def _sqrt[Array: Any](values: Array) -> Array:
    # PyTorch differentiates and exports a power of one half as a general power, which is far slower.
    return values.sqrt() if hasattr(values, "sqrt") else values**0.5


@dataclass(frozen=True)
class Curve:
    """Pixel value = gain * sqrt(light + toe^2) - shoulder * light - offset, both from 0 to 1.

    The default follows sRGB within three levels. Square roots cost a fraction of sRGB's powers on every back end.
    """

    toe: float = 0.025
    shoulder: float = 0.214

    @property
    def gain(self) -> float:
        return (1 + self.shoulder) / ((1 + self.toe**2) ** 0.5 - self.toe)

    @property
    def offset(self) -> float:
        return self.gain * self.toe

    def encode[Array: Any](self, light: Array) -> Array:
        return _sqrt(light + self.toe**2) * self.gain - light * self.shoulder - self.offset

    def to_bytes(self, light: np.ndarray) -> np.ndarray:
        """`encode`, clipped and rounded, in a third of the time."""
        shifted = np.minimum(light, 1)
        shifted += self.toe**2
        offset = self.shoulder * self.toe**2 - self.offset
        return cv2.addWeighted(
            cv2.sqrt(shifted), 255 * self.gain, shifted, -255 * self.shoulder, 255 * offset, dtype=cv2.CV_8U
        )

    def decode[Array: Any](self, value: Array) -> Array:
        shifted = value + (self.offset - self.shoulder * self.toe**2)
        root = shifted * 2 / (_sqrt(self.gain**2 - shifted * (4 * self.shoulder)) + self.gain)
        return (root * root - self.toe**2).clip(min=0)


CURVE = Curve()
LIGHT_OF_BYTE = CURVE.decode(np.linspace(0, 1, 256, dtype=np.float32))


def compute_headroom[Array: Any](brightest: Array) -> Array:
    """The fraction of the layer to subtract from a pixel, given the light of its brightest channel.

    It applies to all channels: lowering only the unclipped ones would strongly tint a pale pixel.
    """
    fraction: Any = (1 - brightest) / (1 - CLIPPING_THRESHOLD)
    return fraction.clip(0, 1)


def subtract_light[Array: Any](light: Array, layer: Array) -> Array:
    """Returns `light` minus `layer`: never more than `light`, and never negative."""
    difference = light - layer
    uncertainty = layer * UNCERTAINTY
    smoothed = (difference + _sqrt(difference * difference + uncertainty * uncertainty + 1e-12)) / 2
    return light - (light - smoothed).clip(min=0)
