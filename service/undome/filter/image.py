"""Cleans one image in RGB, since a round trip through 4:2:0 would change most of its pixels."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from undome.filter.areas import exclude_areas, is_inside_areas
from undome.filter.estimate import DEFAULT_MIN_CONFIDENCE, EstimateRequest, Estimator
from undome.filter.fade import MIN_LIMIT
from undome.filter.layer import Layer, decode_layer, encode_layer, scale_layer
from undome.filter.options import Options
from undome.filter.sample import Sample
from undome.filter.tables import CODE_SCALES, MAX_UNCLIPPED_BYTE, build_subtraction_table
from undome.filter.veils.detector import Detection
from undome.filter.veils.thumbnail import Thumbnail
from undome.filter.yuv import Yuv, resize_plane

type VeilCallback = Callable[[Thumbnail, Layer | None], Detection]  # given the ring; see `VeilDetector.detect`

BAND_ROWS = 32  # small enough to stay in the cache


@dataclass(frozen=True)
class Cleaned:
    picture: np.ndarray  # the input array itself, if nothing was removed
    confidence: float | None  # None if the model did not run
    layer: Layer | None = None
    is_known_view: bool = False  # whether a reference matches the view


def subtract_from_rgb(image: np.ndarray, layer: Layer, gain: float = 1.0) -> np.ndarray:
    rows, columns = image.shape[:2]
    codes = resize_plane(layer, columns, rows)
    table = build_subtraction_table(None, gain).ravel()
    result = image.copy()
    for top in range(0, rows, BAND_ROWS):
        left, _, width, _ = cv2.boundingRect(codes[top : top + BAND_ROWS].reshape(-1, columns * 3))
        if width:
            band = np.s_[top : top + BAND_ROWS, left // 3 : (left + width + 2) // 3]
            values = image[band]
            band_codes = codes[band]
            if values.max() > MAX_UNCLIPPED_BYTE:
                scales = cv2.LUT(np.maximum.reduce(cv2.split(values)), CODE_SCALES)
                band_codes = cv2.multiply(band_codes, cv2.cvtColor(scales, cv2.COLOR_GRAY2RGB), dtype=cv2.CV_8U)
            keys = cv2.merge([array.reshape(len(array), -1) for array in (values, band_codes)]).view("<u2")[..., 0]
            result[band] = cv2.LUT(keys, table).reshape(values.shape)
    return result


def _add_layers(first: Layer | None, second: Layer) -> Layer:
    if first is None:
        return second
    return encode_layer(decode_layer(first) + decode_layer(resize_plane(second, first.shape[1], first.shape[0])))


def _estimate_ring(estimator: Estimator, image: np.ndarray, frame: Yuv, options: Options) -> tuple[Layer | None, float]:
    """Each further pass estimates the residual of the earlier ones (Chou, 2017)."""
    layer = None
    confidences = []
    for _ in range(options.passes):
        frame = frame if layer is None else Yuv.from_rgb(subtract_from_rgb(image, layer))
        estimate = estimator(EstimateRequest(Sample.from_frame(frame), options.get_threshold(DEFAULT_MIN_CONFIDENCE)))
        confidences.append(estimate.confidence)
        if estimate.layer is None:
            break
        layer = _add_layers(layer, estimate.layer)
    return layer, confidences[0]


def _estimate_glare(
    estimator: Estimator, image: np.ndarray, options: Options, detect_veil: VeilCallback | None
) -> tuple[Layer | None, float, Detection | None]:
    """Returns the sum of the ring and the veil, the model's confidence, and the veil's detection."""
    frame = Yuv.from_rgb(image)
    ring, confidence = _estimate_ring(estimator, image, frame, options)
    if detect_veil is None or not options.veils:
        return ring, confidence, None
    thumbnail = Thumbnail.from_frame(frame)
    detection = detect_veil(thumbnail, ring)
    if ring is not None and detection.veil_layer is not None:  # the ring's layer may have absorbed some of the veil
        unveiled = subtract_from_rgb(image, detection.veil_layer)
        ring, _ = _estimate_ring(estimator, unveiled, Yuv.from_rgb(unveiled), options)
        detection = detect_veil(thumbnail, ring)
    if ring is not None:
        ring = scale_layer(ring, detection.max_ring_gain) if detection.max_ring_gain >= MIN_LIMIT else None
    if detection.veil_layer is None:
        return ring, confidence, detection
    return _add_layers(ring, resize_plane(detection.veil_layer, *frame.u.shape[::-1])), confidence, detection


def clean_image(
    estimator: Estimator, image: np.ndarray, options: Options, detect_veil: VeilCallback | None = None
) -> Cleaned:
    """The sum of the ring and the veil is subtracted from the original."""
    if options.is_off:
        return Cleaned(image, None)
    layer, confidence, detection = _estimate_glare(estimator, image, options, detect_veil)
    is_known_view = detection is not None and detection.is_known_view
    if layer is not None and not is_inside_areas(layer, options.untouched):
        layer = exclude_areas(layer, options.untouched)
        if cv2.norm(cleaned := subtract_from_rgb(image, layer, options.strength), image, cv2.NORM_INF):
            return Cleaned(cleaned, confidence, layer, is_known_view)
    return Cleaned(image, confidence, None, is_known_view)
