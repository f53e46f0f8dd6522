"""IBCLN's non-adversarial losses."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from undome_models.data.recipes import GAMMA
from undome_models.network.vgg import FIRST_RELUS, Vgg
from undome_models.training.perceptual import compute_feature_distance

SCALE_WEIGHTS = (1, 0.8, 0.6)


def compute_reconstruction_loss(image: Tensor, scene: Tensor, reflection: Tensor, attenuation: Tensor) -> Tensor:
    """The error between `image` and the sum of the two layers, in linear light."""
    blend = attenuation.round(decimals=1)[:, None, None, None] * scene**GAMMA + reflection**GAMMA
    return 10 * functional.mse_loss(blend, image**GAMMA)


def compute_multiscale_loss(vgg: Vgg, scenes: Sequence[Tensor], truth: Tensor) -> Tensor:
    distances = []
    for scene, weight in zip(scenes, SCALE_WEIGHTS, strict=True):
        resized = functional.interpolate(truth, scene.shape[2:], mode="area")
        distances.append(weight * compute_feature_distance(vgg, scene, resized, FIRST_RELUS[:2]))
    return torch.stack(distances).sum()
