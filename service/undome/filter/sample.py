"""A frame in the shape that the graphs take."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from undome.filter.yuv import Yuv

BLOCK = 32
TILE = 256
# A reflection is never sharper than 1080p can show, so larger frames are estimated at about that size. This bounds
# the time and memory of one call. The layer is still subtracted from every original pixel.
MAX_PIXELS = 2048 * 1152
MIN_PIXELS = 960 * 540
MAX_SIDE = 4096
MAX_BLOCKS = 2560  # including the padding
TRAINED_ASPECTS = (0.5, 2.4)

type Tensors = dict[str, np.ndarray]  # a graph's inputs or outputs, by name
type BlockGrid = tuple[int, int]  # rows and columns of blocks


def compute_working_size(columns: int, rows: int) -> tuple[int, int]:
    scale = min(1.0, math.sqrt(MAX_PIXELS / (columns * rows)))
    if scale < 1:
        scale = min(scale, math.sqrt(1920 * 1080 / (columns * rows)))
    width, height = (min(max(2 * math.ceil(side * scale / 2 - 1e-6), TILE), MAX_SIDE) for side in (columns, rows))
    return width, height


def allocate_frame_inputs(grid: BlockGrid, batch_size: int) -> Tensors:
    rows, columns = (side * BLOCK for side in grid)
    return {
        "luma": np.zeros((batch_size, 1, rows, columns), np.uint8),
        "chroma": np.zeros((batch_size, 2, rows // 2, columns // 2), np.uint8),
        "colour": np.zeros((batch_size, 3, 4), np.float32),
        "aspect": np.ones(batch_size, np.float32),
    }


def _copy_padded(plane: np.ndarray, target: np.ndarray) -> None:
    bottom = target.shape[0] - plane.shape[0]
    right = target.shape[1] - plane.shape[1]
    cv2.copyMakeBorder(plane, 0, bottom, 0, right, cv2.BORDER_REPLICATE, dst=target)


@dataclass(frozen=True)
class Sample:
    frame: Yuv  # at the working size
    aspect: float  # of the original

    @classmethod
    def from_frame(cls, frame: Yuv) -> Sample:
        return cls(frame.resize(*compute_working_size(*frame.size)), frame.size[0] / frame.size[1])

    def upscale_if_small(self) -> Sample:
        """A layer has half the frame's resolution, which in a small frame is too coarse for a thin ring."""
        scale = min(2.0, math.sqrt(MIN_PIXELS / math.prod(self.frame.size)), MAX_SIDE / max(self.frame.size))
        columns, rows = (round(side * scale / 2) * 2 for side in self.frame.size)
        return Sample(self.frame.resize(columns, rows), self.aspect) if scale > 1.1 else self

    @property
    def grid(self) -> BlockGrid:
        columns, rows = self.frame.size
        return math.ceil(rows / BLOCK), math.ceil(columns / BLOCK)

    def write_inputs(self, inputs: Tensors, index: int) -> None:
        """Fills entry `index` of a batch from `allocate_frame_inputs`, padding the planes to whole blocks."""
        frame = self.frame
        for plane, target in zip(frame.planes, (*inputs["luma"][index], *inputs["chroma"][index]), strict=True):
            _copy_padded(plane, target)
        columns, rows = frame.size
        padded_rows, padded_columns = inputs["luma"].shape[2:]
        padded_aspect = self.aspect * (padded_columns / columns) / (padded_rows / rows)
        inputs["aspect"][index] = min(max(padded_aspect, TRAINED_ASPECTS[0]), TRAINED_ASPECTS[1])
        inputs["colour"][index] = frame.colour.to_rgb / 255

    def create_inputs(self) -> Tensors:
        """The staged graphs' inputs: a batch of one, whose colour matrix has no batch axis."""
        inputs = allocate_frame_inputs(self.grid, 1)
        self.write_inputs(inputs, 0)
        return inputs | {"colour": inputs["colour"][0]}
