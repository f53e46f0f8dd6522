"""The small ERRNet that sharpens the overview's layer on one 256x256 tile."""

import math

import torch
from torch import Tensor, nn

from undome.filter.tone import CURVE
from undome_models.network.blocks import (
    PyramidPooling,
    Residual,
    Shuffle,
    UNet,
    add_norm_and_relu,
    build_conv_block,
    initialise_mixed_signs,
    prepare_input,
)
from undome_models.network.cells import convert_to_rgb

MAX_GAIN = 8
VISIBLE_OVERSHOOT = 0.01


class TilePlanes(nn.Module):
    """The tile, its darkest pixels' depth below the mean, the coarse layer, and the remainder after that layer."""

    def forward(self, cells: Tensor, colour: Tensor) -> Tensor:
        mean, minimum, chroma, coarse = cells.split((1, 1, 2, 3), dim=1)
        values = convert_to_rgb(mean, chroma, colour)
        remainder = (CURVE.decode(values) - coarse + VISIBLE_OVERSHOOT).clip(min=0)
        return torch.cat([values - 0.4, (mean - minimum) / 64, coarse.sqrt() * 2, remainder.sqrt() - 0.4], dim=1)


class TileNetwork(nn.Module):
    """It scales the coarse layer and adds nothing, so a tile that is skipped for being empty leaves no seam."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.planes = TilePlanes()
        self.stem = add_norm_and_relu(nn.Conv2d(10, widths[0], 4, 2, 1, bias=False))
        self.body = UNet(widths, Residual, PyramidPooling(widths[-1], (2, 4)))
        output = initialise_mixed_signs(nn.Conv2d(widths[0], 12, 3, padding=1), 0.04, bias=-math.log(MAX_GAIN - 1))
        self.head = nn.Sequential(build_conv_block(widths[0], widths[0]), output, Shuffle(2))

    def forward(self, cells: Tensor, colour: Tensor) -> Tensor:
        """The gain for each cell and colour of a tile of `compute_cell_planes`."""
        features = self.stem(prepare_input(self, self.planes(cells, colour)))
        return self.head(self.body(features)[0]).float().sigmoid() * MAX_GAIN
