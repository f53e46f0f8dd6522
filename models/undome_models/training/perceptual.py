"""Distances between VGG's features."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from undome_models.network.vgg import Vgg

LEVEL_WEIGHTS = (1 / 2.6, 1 / 4.8, 1 / 3.7, 1 / 5.6, 10 / 1.5)
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))  # the means and the deviations


def normalise_image(image: Tensor) -> Tensor:
    mean, deviation = image.new_tensor(IMAGENET)[:, :, None, None]
    return (image - mean) / deviation


def compute_feature_distance(
    vgg: Vgg, estimate: Tensor, truth: Tensor, taps: Sequence[str], weights: Sequence[float] = LEVEL_WEIGHTS
) -> Tensor:
    levels = zip(vgg(estimate, taps), vgg(truth, taps), weights, strict=False)
    return torch.stack(
        [
            weight * functional.l1_loss(estimate_features.float(), true_features.float())
            for estimate_features, true_features, weight in levels
        ]
    ).sum()


def compute_unaligned_loss(vgg: Vgg, estimate: Tensor, truth: Tensor) -> Tensor:
    """ERRNet's. Only the deepest features, which a shift of some pixels hardly changes."""
    return 0.1 * compute_feature_distance(vgg, normalise_image(estimate), normalise_image(truth), ("conv5_2",), (1,))
