"""Measures the gain of a known veil in a frame, from a few hundred of its pixels."""

import numpy as np

from undome.filter.fit import compute_quantile
from undome.filter.gain import LayerMeasurement
from undome.filter.layer import Layer, compute_luma_codes, decode_layer
from undome.filter.tone import CURVE
from undome.filter.yuv import Yuv

GRID_SIZE = (96, 64)
PROBE_COUNT = 400  # of each kind
UNCHANGED_TOLERANCE = 0.2
MIN_UNCHANGED_FRACTION = 0.45


class VeilProbes:
    """A veil has no edges, but it is most of the light in the darkest pixels. The brightest ones give the exposure."""

    def __init__(self, layer: Layer, frame: Yuv) -> None:
        coordinates = (np.indices(GRID_SIZE).reshape(2, -1).T + 0.5) / GRID_SIZE
        columns, rows = (coordinates * frame.size).astype(int).T
        veil = decode_layer(compute_luma_codes(layer))[tuple((coordinates[:, ::-1] * layer.shape[:2]).astype(int).T)]
        self._light_of_byte = CURVE.decode(frame.colour.grey_values)
        light = self._light_of_byte[frame.y[rows, columns]]
        usable = np.flatnonzero((light < 0.8) & (light > veil / 2))
        order = usable[np.argsort((veil / (light + 0.01))[usable])]
        # The brighter half is subsampled evenly, so that these probes also cover the frame.
        indices = np.concatenate(
            [order[-PROBE_COUNT:], np.resize(order[: len(order) // 2 : 7], min(PROBE_COUNT, len(order)))]
        )
        self._rows = rows[indices]
        self._columns = columns[indices]
        self._veil = veil[indices] + 1e-4
        self._scene = light[indices] - veil[indices] - 1e-4

    def measure_frame(self, frame: Yuv) -> LayerMeasurement:
        if len(self._veil) < 2 * PROBE_COUNT:  # nearly all of it is white
            return LayerMeasurement(0, 1, 0)
        light = self._light_of_byte[frame.y[self._rows, self._columns]]
        dark = slice(PROBE_COUNT)
        bright = slice(PROBE_COUNT, None)
        gain = exposure = 1.0
        for _ in range(3):
            exposure = compute_quantile(
                (light - gain * self._veil)[bright] / np.maximum(self._scene[bright], 0.002), 0.5
            )
            gain = compute_quantile((light - exposure * self._scene)[dark] / self._veil[dark], 0.45)
        expected = exposure * self._scene + gain * self._veil
        if (np.abs(light - expected) < UNCHANGED_TOLERANCE * expected + 0.003).mean() < MIN_UNCHANGED_FRACTION:
            return LayerMeasurement(0, 1, 0)  # the camera has moved, or the lighting has changed
        gain = min(max(gain, 0), max(exposure, 1))  # only a new estimate can tell more veil from smoke
        return LayerMeasurement(gain, gain, 0)
