"""Which tiles to run, and the index tables with which the graph cuts and stitches them.

The graph works on *cells* of 2x2 pixels and moves them in *segments*: the 16 cells of one row of one 32 px block.
Gathering whole segments is several times cheaper than gathering pixels, and it builds in TensorRT.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from undome.filter.layer import Layer
from undome.filter.sample import BLOCK, TILE, BlockGrid, Tensors

SEGMENT = BLOCK // 2
TILE_BLOCKS = TILE // BLOCK
TILE_CELLS = TILE // 2
STRIDE_BLOCKS = TILE_BLOCKS - 1
MAX_TILES = 72
# A layer fainter than this code has no edge worth sharpening, and keeps the overview's values.
MIN_TILE_CODE = 20


@dataclass(frozen=True)
class Axis:
    """The tiles along one side of a frame."""

    starts: np.ndarray  # each tile's first block
    feathers: np.ndarray  # each tile's weight on each of its cells; at any cell the weights add up to 1
    covering: np.ndarray  # the one or two tiles over each block; -1 if there is no second tile


@lru_cache(64)
def compute_axis(blocks: int) -> Axis:
    starts = np.append(np.arange(0, blocks - TILE_BLOCKS, STRIDE_BLOCKS), blocks - TILE_BLOCKS)
    cells = starts[:, None] * SEGMENT + np.arange(TILE_CELLS)
    from_edge = np.minimum(np.arange(TILE_CELLS), np.arange(TILE_CELLS)[::-1]) + 0.5
    ramps = np.broadcast_to(np.minimum(from_edge / SEGMENT, 1), cells.shape)
    feathers = ramps / np.bincount(cells.ravel(), ramps.ravel())[cells]
    first = np.searchsorted(starts + TILE_BLOCKS, np.arange(blocks), side="right")
    last = np.searchsorted(starts, np.arange(blocks), side="right") - 1
    return Axis(starts, feathers.astype(np.float32), np.stack([first, np.where(last > first, last, -1)], axis=1))


def compute_block_peaks(preview: Layer, rows: int, columns: int) -> np.ndarray:
    """The highest code that the enlarged preview can reach in each block."""
    peaks = cv2.dilate(np.maximum.reduce(cv2.split(preview)), np.ones((3, 3), np.uint8))
    for dimension, blocks in enumerate((rows, columns)):
        edges = np.arange(blocks) * peaks.shape[dimension] // blocks
        peaks = np.maximum.reduceat(peaks, edges, axis=dimension)
    return peaks


def plan_tiles(peaks: np.ndarray) -> Tensors:
    """The tile graph's tables for a frame with these block peaks, of which at least one is not zero.

    `segments`: the frame indices of each tile's segments. `feathers`: each tile's weights, down and across.
    `targets`: the frame's segments that have any layer. `sources`: for each of those, the up to four segments of
    tiles that cover it, indexed from 1, with 0 for none.
    """
    down, across = map(compute_axis, peaks.shape)
    windows = np.lib.stride_tricks.sliding_window_view(peaks, (TILE_BLOCKS, TILE_BLOCKS))
    tile_peaks = windows[np.ix_(down.starts, across.starts)].max(axis=(2, 3))
    tile_rows, tile_columns = np.nonzero(tile_peaks >= min(MIN_TILE_CODE, tile_peaks.max()))

    # The extra last row and column are what the index -1 in `covering` selects.
    tile_indices = np.full((len(down.starts) + 1, len(across.starts) + 1), -1)
    tile_indices[tile_rows, tile_columns] = np.arange(len(tile_rows))
    rows, columns = np.nonzero(peaks)
    covering_rows = down.covering[rows][:, :, None]
    covering_columns = across.covering[columns][:, None, :]
    covering = tile_indices[covering_rows, covering_columns].reshape(-1, 4)
    offsets = (
        (rows[:, None, None] - down.starts[covering_rows]) * SEGMENT * TILE_BLOCKS
        + columns[:, None, None]
        - across.starts[covering_columns]
    )
    # Each block's first segment. Each further segment is one tile row later.
    first = np.where(covering < 0, 0, 1 + covering * (TILE_CELLS * TILE_BLOCKS) + offsets.reshape(-1, 4))
    lines = np.arange(SEGMENT, dtype=np.int32)
    sources = np.tile(first.astype(np.int32), SEGMENT)
    sources += (sources > 0) * np.repeat(lines * TILE_BLOCKS, 4)
    first_targets = (rows * (SEGMENT * peaks.shape[1]) + columns).astype(np.int32)
    first_segments = down.starts[tile_rows] * (SEGMENT * peaks.shape[1]) + across.starts[tile_columns]
    tile_offsets = np.arange(TILE_CELLS)[:, None] * peaks.shape[1] + np.arange(TILE_BLOCKS)
    return {
        "segments": first_segments.astype(np.int32)[:, None, None] + tile_offsets.astype(np.int32),
        "feathers": np.stack([down.feathers[tile_rows], across.feathers[tile_columns]], axis=1),
        "targets": (first_targets[:, None] + lines * peaks.shape[1]).ravel(),
        "sources": sources.reshape(-1, 4),
    }


@lru_cache(8)
def plan_all_tiles(grid: BlockGrid) -> Tensors:
    """The constant tables that run every tile. `targets` lists all segments in order, so the result is the layer."""
    tables = plan_tiles(np.full(grid, 255))
    order = np.argsort(tables["targets"])
    return tables | {name: tables[name][order] for name in ("targets", "sources")}


def split_plan(tables: Tensors) -> Iterator[Tensors]:
    """One plan per tile. A published network needs a gigabyte of memory for each tile."""
    sources = np.zeros((TILE_CELLS * TILE_BLOCKS, 4), np.int32)
    sources[:, 0] = 1 + np.arange(len(sources))
    for segments, feathers in zip(tables["segments"], tables["feathers"], strict=True):
        yield {"segments": segments[None], "feathers": feathers[None], "targets": segments.ravel(), "sources": sources}
