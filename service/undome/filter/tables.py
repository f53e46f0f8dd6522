"""The subtraction formula, precomputed for every layer code and pixel byte."""

from functools import lru_cache

import numpy as np

from undome.filter.layer import LIGHT_OF_CODE, scale_layer
from undome.filter.tone import CURVE, compute_headroom, subtract_light
from undome.filter.yuv import JPEG_COLOUR, Colour

# The scale of a pixel's codes, indexed by the byte of its brightest channel.
CODE_SCALES = np.sqrt(compute_headroom(CURVE.decode(np.linspace(0, 1, 256)))).astype(np.float32)
MAX_UNCLIPPED_BYTE = int(np.flatnonzero(CODE_SCALES == 1)[-1])


@lru_cache(8)
def _build_unit_gain_table(colour: Colour | None) -> np.ndarray:
    light = CURVE.decode((colour or JPEG_COLOUR).grey_values.astype(float))
    layer = LIGHT_OF_CODE[:, None].astype(float)
    removed = CURVE.encode(light) - CURVE.encode(
        subtract_light(light, layer * compute_headroom(light) if colour else layer)
    )
    return np.rint(np.arange(256) - removed * 255 / (colour or JPEG_COLOUR).to_rgb[0, 0]).astype(np.uint8)


@lru_cache(8)
def build_subtraction_table(colour: Colour | None, gain: float) -> np.ndarray:
    """`table[code, byte]` is a luma byte without `gain` times that layer.

    With no `colour` it is for red, green or blue, whose codes the caller first scales by `CODE_SCALES`.
    """
    return _build_unit_gain_table(colour)[scale_layer(np.arange(256, dtype=np.uint8)[None], gain)[0]]
