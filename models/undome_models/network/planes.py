"""The input planes of the overview's three estimates."""

import torch
from torch import Tensor
from torch.nn import functional

from undome.filter.tone import CURVE
from undome_models.network.blocks import convert_to_layer
from undome_models.network.unrolled import compute_cell_centres

TYPICAL_LIGHT = 0.2
FIRST_PLANES = 16
REMAINDER_PLANES = 12


def summarise_image(image: Tensor) -> Tensor:
    """The mean and the minimum light of each 2x2 pixels.

    A reflection adds to both alike, and in a busy scene the darkest pixels show it far better than the mean does.
    """
    light = CURVE.decode(image)
    return torch.cat([functional.avg_pool2d(light, 2), -functional.max_pool2d(-light, 2)], dim=1)


def compute_exposure(summary: Tensor) -> Tensor:
    """A gain that normalises day and night, so that the network need not learn each twice."""
    return ((TYPICAL_LIGHT / (summary[:, :3].mean(dim=(1, 2, 3), keepdim=True) + 1e-3)) ** 0.7).clip(0.6, 5.0)


def compute_cell_offsets(aspect: Tensor, side: int) -> Tensor:
    """Each cell's offset from the middle of the frame, in image heights."""
    steps = compute_cell_centres(side, aspect) / 2
    return torch.stack(torch.broadcast_tensors(steps * aspect[:, None, None], steps[:, None]), dim=1)


def compute_first_planes(light: Tensor, exposure: Tensor, aspect: Tensor) -> Tensor:
    """The summary as pixel values, then as light, in which a ring's edge is the same anywhere, then the conditions."""
    offsets = compute_cell_offsets(aspect, light.shape[-1])
    conditions = torch.cat([aspect[:, None, None, None], exposure], dim=1).log().expand_as(offsets)
    return torch.cat([light.sqrt() - 0.4, light.clip(max=1.5) * 1.5 - 0.3, offsets * 0.2, conditions * 0.1], dim=1)


def compute_remainder_planes(light: Tensor, logits: Tensor) -> Tensor:
    """The image, its remainder after the current layer, and that layer. An error appears as a residual ring."""
    layer = convert_to_layer(logits.detach())
    remainder = light - torch.cat([layer, layer], dim=1)
    signed_root = remainder / (remainder.abs() + 0.01).sqrt()
    return torch.cat([light[:, :3].sqrt() - 0.4, signed_root * 1.5 - 0.55, (layer + 1e-4).sqrt() * 1.5], dim=1)
