"""Subtracts a layer from YUV planes, only where it is non-zero. Importing this module loads numba, which is slow."""

from typing import Any

import cv2
import numba
import numpy as np

from undome.filter.layer import Layer, compute_luma_codes
from undome.filter.tables import CODE_SCALES, MAX_UNCLIPPED_BYTE, build_subtraction_table
from undome.filter.yuv import Colour, Yuv, resize_plane
from undome.paths import get_cache_directory

numba.config.CACHE_DIR = str(get_cache_directory() / "numba")  # type: ignore[attr-defined]

SKIP_CELLS = 16  # cells that are skipped together
PLANE = "u1[:, ::1]"
PLANES = "u1[:, :, ::1]"
MATRIX = "f4[:, ::1]"
SIGNATURE = f"void({PLANE}, {PLANE}, {PLANE}, {PLANE}, {PLANES}, i8[:, ::1], u1[::1], u1[::1], {MATRIX}, {MATRIX})"


@numba.njit(inline="always")
def _round_to_byte(value: Any) -> Any:
    return np.uint8(np.int32(min(max(value + np.float32(0.5), np.float32(0)), np.float32(255))))


@numba.njit(inline="always")
def _compute_weighted_sum(weights: np.ndarray, first: Any, second: Any, third: Any) -> Any:
    return weights[0] * np.float32(first) + weights[1] * np.float32(second) + weights[2] * np.float32(third)


@numba.njit(inline="always")
def _apply_table(
    table: np.ndarray, codes: np.ndarray, values: np.ndarray, keys: np.ndarray, results: np.ndarray
) -> None:
    for index in range(len(codes)):
        keys[index] = np.uint16(codes[index]) << 8 | values[index]
    for index in range(len(codes)):
        results[index] = table[keys[index]]


@numba.njit(SIGNATURE, cache=True, nogil=True, fastmath=True)
def _subtract_spans(
    y: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    luma_codes: np.ndarray,
    codes: np.ndarray,
    spans: np.ndarray,
    luma_table: np.ndarray,
    rgb_table: np.ndarray,
    to_rgb: np.ndarray,
    from_rgb: np.ndarray,
) -> None:
    """Each 2x2 cell goes through RGB once, which gives its chroma. Luma goes through a table, as if it were grey,
    and is then shifted by the error of that for the cell's colour.

    `codes` has planes for red, green, blue and luma. The work is split into short loops, because those without
    lookups compile to vector instructions.
    """
    before, after, luma = np.empty((3, 4, y.shape[1]), np.uint8)
    r, g, b, grey = before[0], before[1], before[2], before[3]
    new_r, new_g, new_b, new_grey = after[0], after[1], after[2], after[3]
    shift = np.empty(u.shape[1], np.float32)
    keys = np.empty(y.shape[1], np.uint16)
    for span in range(len(spans)):
        row, left, right = spans[span]
        cells = right - left
        upper, lower = y[2 * row, 2 * left : 2 * right], y[2 * row + 1, 2 * left : 2 * right]
        blue, red = u[row, left:right], v[row, left:right]
        for cell in range(cells):
            grey[cell] = (upper[2 * cell] + upper[2 * cell + 1] + lower[2 * cell] + lower[2 * cell + 1] + 2) >> 2
        _apply_table(luma_table, codes[3, row, left:right], grey, keys, new_grey)
        for channel in range(3):
            weights, values = to_rgb[channel], before[channel]
            for cell in range(cells):
                values[cell] = _round_to_byte(
                    _compute_weighted_sum(weights, grey[cell], blue[cell], red[cell]) + weights[3]
                )
        brightest = np.uint8(0)
        for cell in range(cells):
            brightest = max(brightest, r[cell], g[cell], b[cell])
        for channel in range(3):
            channel_codes = codes[channel, row, left:right]
            if brightest > MAX_UNCLIPPED_BYTE:
                for cell in range(cells):
                    luma[1, cell] = _round_to_byte(
                        np.float32(channel_codes[cell]) * CODE_SCALES[max(r[cell], g[cell], b[cell])]
                    )
                channel_codes = luma[1, :cells]
            _apply_table(rgb_table, channel_codes, before[channel], keys, after[channel])
        for channel in (1, 2, 0):
            weights = from_rgb[channel]
            for cell in range(cells):
                shift[cell] = _compute_weighted_sum(
                    weights, new_r[cell], new_g[cell], new_b[cell]
                ) - _compute_weighted_sum(weights, r[cell], g[cell], b[cell])
            if channel:
                plane = blue if channel == 1 else red
                for cell in range(cells):
                    plane[cell] = _round_to_byte(np.float32(plane[cell]) + shift[cell])
        for cell in range(cells):
            shift[cell] += np.float32(grey[cell]) - np.float32(new_grey[cell])
        for line, line_codes in ((upper, luma_codes[2 * row]), (lower, luma_codes[2 * row + 1])):
            new_line = luma[0]
            _apply_table(luma_table, line_codes[2 * left : 2 * right], line, keys, new_line)
            for cell in range(cells):
                line[2 * cell] = _round_to_byte(np.float32(new_line[2 * cell]) + shift[cell])
                line[2 * cell + 1] = _round_to_byte(np.float32(new_line[2 * cell + 1]) + shift[cell])


def _find_spans(codes: np.ndarray) -> np.ndarray:
    """The row, first cell and end of each span of cells in which the layer is non-zero."""
    rows, cells = codes.shape[1:]
    padded_codes = cv2.copyMakeBorder(
        codes[0] | codes[1] | codes[2], 0, 0, SKIP_CELLS, SKIP_CELLS + -cells % SKIP_CELLS, cv2.BORDER_CONSTANT
    )
    words = padded_codes.view(np.uint64).reshape(rows, -1, 2)
    row, edge = np.nonzero(np.diff((words[..., 0] | words[..., 1]) != 0))
    return np.column_stack([row[::2], edge[::2] * SKIP_CELLS, np.minimum(edge[1::2] * SKIP_CELLS, cells)])


class PreparedLayer:
    """A layer resized and indexed for frames of one size."""

    def __init__(self, layer: Layer, size: tuple[int, int]) -> None:
        cells = resize_plane(layer, size[0] // 2, size[1] // 2)
        self._codes = np.array([*cv2.split(cells), compute_luma_codes(cells)])
        self._luma_codes = resize_plane(
            self._codes[3] if len(layer) <= len(cells) else compute_luma_codes(layer), *size
        )
        self._spans = _find_spans(self._codes)

    def subtract_from(self, buffer: np.ndarray, colour: Colour, gain: float) -> None:
        """Changes a buffer from `Yuv.to_buffer` in place."""
        if buffer.size != self._luma_codes.size * 3 // 2 or buffer.shape[1] != self._luma_codes.shape[1]:
            # The compiled loop does not check bounds.
            rows, columns = self._luma_codes.shape
            raise ValueError(f"buffer shape {buffer.shape} does not match expected shape {(rows * 3 // 2, columns)}")
        tables = build_subtraction_table(colour, gain).ravel(), build_subtraction_table(None, gain).ravel()
        planes = Yuv.from_buffer(buffer, colour).planes
        _subtract_spans(*planes, self._luma_codes, self._codes, self._spans, *tables, colour.to_rgb, colour.from_rgb)
