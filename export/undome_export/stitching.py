"""Cutting and stitching tiles inside a graph, by the tables of `undome.filter.tiling`. The first axis is the batch."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from undome.filter.tiling import SEGMENT, TILE_CELLS


class TileTables(NamedTuple):
    """See `undome.filter.tiling.plan_tiles`."""

    segments: Tensor
    feathers: Tensor
    targets: Tensor
    sources: Tensor


def select_segments(cells: Tensor, indices: Tensor) -> Tensor:
    """From N x C x rows x columns to N x C x len(indices) x `SEGMENT`."""
    return cells.reshape(cells.shape[0], cells.shape[1], -1, SEGMENT).index_select(2, indices)


def cut_tiles(cells: Tensor, tables: TileTables) -> Tensor:
    """All tiles of all frames, as one batch."""
    segments = select_segments(cells, tables.segments.flatten())
    return segments.reshape(cells.shape[0], cells.shape[1], -1, TILE_CELLS, TILE_CELLS).transpose(1, 2).flatten(0, 1)


def repeat_per_tile(colour: Tensor, tables: TileTables) -> Tensor:
    """Each frame's colour matrix, once for each of its tiles."""
    return colour.reshape(-1, 1, 3, 4).expand(-1, tables.segments.shape[0], -1, -1).flatten(0, 1)


def stitch_tiles(tiles: Tensor, tables: TileTables) -> Tensor:
    """The feathered sum of the RGB tiles over each target segment."""
    weights = tables.feathers[:, :1, :, None] * tables.feathers[:, 1:, None, :]
    weighted = tiles.reshape(-1, weights.shape[0], 3, TILE_CELLS, TILE_CELLS) * weights
    batch_size = weighted.shape[0]
    segments = functional.pad(weighted.transpose(1, 2).reshape(batch_size, 3, -1, SEGMENT), (0, 0, 1, 0))
    return segments.index_select(2, tables.sources.T.flatten()).reshape(batch_size, 3, 4, -1, SEGMENT).sum(dim=2)
