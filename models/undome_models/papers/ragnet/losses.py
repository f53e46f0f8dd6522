"""RAGNet's non-adversarial losses."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from undome.filter.yuv import BT601
from undome_models.network.vgg import SECOND_CONVOLUTIONS, Vgg
from undome_models.training.perceptual import compute_feature_distance

SCALE_COUNT = 3
STRONG_REFLECTION_LUMA = 0.3
WEAK_REFLECTION_LUMA = 0.01


def compute_feature_loss(vgg: Vgg, estimate: Tensor, truth: Tensor) -> Tensor:
    return 0.2 * compute_feature_distance(vgg, estimate, truth, SECOND_CONVOLUTIONS)


def compute_exclusion_loss(scene: Tensor, reflection: Tensor) -> Tensor:
    """Penalises edges that appear in both layers."""
    overlaps = []
    for _ in range(SCALE_COUNT):
        for dim in (2, 3):
            scene_gradient = scene.diff(dim=dim)
            reflection_gradient = reflection.diff(dim=dim)
            balance = scene_gradient.abs().mean() / (reflection_gradient.abs().mean() + 1e-12)
            overlap = (scene_gradient / 2).tanh() * (reflection_gradient * balance).tanh()
            overlaps.append((overlap.square().mean() + 1e-24) ** 0.25)
        scene, reflection = (
            functional.interpolate(layer, scale_factor=0.5, mode="bilinear") for layer in (scene, reflection)
        )
    return torch.stack(overlaps).mean()


def compute_mask_loss(masks: Sequence[Tensor], reflection: Tensor) -> Tensor:
    """Under a strong reflection, masks should suppress the image's features. Without one, they should pass all."""
    luma = (reflection * reflection.new_tensor(BT601)[:, None, None]).sum(dim=1, keepdim=True)
    regions = torch.cat([luma > STRONG_REFLECTION_LUMA, luma < WEAK_REFLECTION_LUMA], dim=1).float()
    terms = []
    for mask in masks:
        strong, weak = functional.max_pool2d(regions, regions.shape[-1] // mask.shape[-1]).chunk(2, dim=1)
        terms.append((strong * mask.chunk(2, dim=1)[0]).mean() + (weak * (1 - mask)).mean())
    return torch.stack(terms).sum()
