"""The reflection layer: the light that the dome adds.

A layer is an array of rows, columns and RGB that covers the whole frame, at any size. Each byte is a *code*, the
square root of the light, which spends precision on faint light as the eye does. Zero leaves the pixel unchanged.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from undome.filter.yuv import BT709

type Layer = np.ndarray

LIGHT_OF_CODE = (np.arange(256, dtype=np.float32) / 255) ** 2


def decode_layer(layer: Layer) -> np.ndarray:
    return cv2.LUT(layer, LIGHT_OF_CODE)


def encode_layer(light: np.ndarray) -> Layer:
    return cv2.convertScaleAbs(cv2.sqrt(light), alpha=255)


def compute_luma_codes(layer: Layer) -> np.ndarray:
    """Returns one code for each cell instead of three."""
    return cv2.transform(layer, np.array([BT709], np.float32))


def compute_mean_light(layer: Layer) -> float:
    return float(decode_layer(layer[::8, ::8]).mean())


def scale_layer(layer: Layer, gain: float) -> Layer:
    return layer if gain == 1 else cv2.convertScaleAbs(layer, alpha=gain**0.5)


def compute_relative_difference(layer: Layer, reference: Layer) -> float:
    """0 for equal layers, about 1 for layers with nothing in common."""
    light = decode_layer(layer)
    reference_light = decode_layer(reference)
    return cv2.norm(light, reference_light) / max(cv2.norm(light), cv2.norm(reference_light), 1e-6)


def compute_relative_gain(layer: Layer, reference: Layer) -> float:
    """The gain that brings `reference` closest to `layer`."""
    light = decode_layer(layer).ravel()
    reference_light = decode_layer(reference).ravel()
    return float(light @ reference_light) / max(float(reference_light @ reference_light), 1e-12)


def compute_cosine_similarity(layer: Layer, other: Layer) -> float:
    """1 for the same shape at any brightness, and 0 for layers that do not overlap."""
    return (compute_relative_gain(layer, other) * compute_relative_gain(other, layer)) ** 0.5


def compute_median_layer(layers: Sequence[Layer]) -> Layer:
    # An exchange sort of whole arrays is fifty times faster than `np.median` for a few layers.
    ordered = list(layers)
    for sweep in range(len(ordered)):
        for index in range(sweep % 2, len(ordered) - 1, 2):
            ordered[index : index + 2] = (
                np.minimum(*ordered[index : index + 2]),
                np.maximum(*ordered[index : index + 2]),
            )
    return cv2.addWeighted(ordered[(len(ordered) - 1) // 2], 0.5, ordered[len(ordered) // 2], 0.5, 0)
