"""The `untouched` areas, which the filter does not change."""

from functools import lru_cache

import cv2
import numpy as np

from undome.filter.layer import Layer, decode_layer
from undome.filter.options import Area, get_corners

FEATHER_WIDTH = 0.015  # as a fraction of the frame's height
MARGIN_CELLS = 2  # upscaling the layer to the frame's size spreads it
MIN_REMAINING_FRACTION = 0.02  # of a layer's light. Less is only the edge of a reflection that lies inside the areas


@lru_cache(maxsize=4)  # a camera has two layer sizes (ring and veil), and a fading layer is new at every frame
def _build_mask(areas: tuple[Area, ...], rows: int, columns: int) -> np.ndarray:
    is_outside = np.ones((rows, columns), np.uint8)
    for area in areas:
        cells = np.minimum(np.array(get_corners(area)) * (columns, rows), (columns - 1, rows - 1))
        cv2.fillPoly(is_outside, [cells.astype(np.int32)], (0,))
    distance = cv2.distanceTransform(is_outside, cv2.DIST_C, 3)
    weights = np.clip((distance - MARGIN_CELLS) / max(1.0, rows * FEATHER_WIDTH), 0, 1)
    return cv2.cvtColor(cv2.convertScaleAbs(weights, alpha=255), cv2.COLOR_GRAY2RGB)


def exclude_areas(layer: Layer, areas: tuple[Area, ...]) -> Layer:
    """Returns `layer` with zeros inside `areas`, feathered around them."""
    return cv2.multiply(layer, _build_mask(areas, *layer.shape[:2]), scale=1 / 255) if areas else layer


def is_inside_areas(layer: Layer, areas: tuple[Area, ...]) -> bool:
    """Whether at most `MIN_REMAINING_FRACTION` of the layer's light is outside `areas`."""
    return bool(
        areas and decode_layer(exclude_areas(layer, areas)).sum() <= MIN_REMAINING_FRACTION * decode_layer(layer).sum()
    )
