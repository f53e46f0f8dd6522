"""From YUV bytes to the networks' inputs. Training and the exported graphs share this."""

import torch
from torch import Tensor
from torch.nn import functional

from undome_models.network.overview import SIDE
from undome_models.network.planes import summarise_image


def convert_to_rgb(luma: Tensor, chroma: Tensor, colour: Tensor) -> Tensor:
    """Pixel values from 0 to 1. `colour` is the 3x4 matrix from (Y, U, V, 1), or one such matrix per image."""
    luma_weights, blue_weights, red_weights, offset = colour.reshape(-1, 3, 4, 1, 1).unbind(2)
    return (luma * luma_weights + (chroma[:, :1] * blue_weights + (chroma[:, 1:] * red_weights + offset))).clip(0, 1)


def compute_overview_summary(luma: Tensor, chroma: Tensor, colour: Tensor) -> Tensor:
    # Area resizing would export wrongly for every size but the traced one.
    luma = functional.avg_pool2d(functional.interpolate(luma, size=(4 * SIDE, 4 * SIDE), mode="bilinear"), 2)
    return summarise_image(
        convert_to_rgb(luma, functional.interpolate(chroma, size=(2 * SIDE, 2 * SIDE), mode="bilinear"), colour)
    )


def compute_cell_planes(luma: Tensor, chroma: Tensor, coarse: Tensor) -> Tensor:
    """For each 2x2 pixels: the mean luma, the minimum luma, the chroma and the coarse layer."""
    upsampled = functional.interpolate(coarse, size=chroma.shape[2:], mode="bilinear")
    return torch.cat([functional.avg_pool2d(luma, 2), -functional.max_pool2d(-luma, 2), chroma, upsampled], dim=1)
