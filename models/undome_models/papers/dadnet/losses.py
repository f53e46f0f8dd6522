"""DADNet's non-adversarial losses. A pair of layers has six channels: the scene, then the reflection."""

import torch
from torch import Tensor

from undome_models.data.camera import draw_uniform


def swap_layers(layers: Tensor) -> Tensor:
    return layers.roll(3, dims=1)


def compute_layers_loss(estimate: Tensor, truth: Tensor, crossroad: bool) -> Tensor:
    """With `crossroad`, each image's two output layers may match `truth` in either order."""
    targets = (truth, swap_layers(truth)) if crossroad else (truth,)
    return 2 * torch.stack([(estimate - target).abs().mean(dim=(1, 2, 3)) for target in targets]).amin(dim=0).mean()


def mix_layers(layers: Tensor) -> Tensor:
    return torch.lerp(swap_layers(layers), layers, draw_uniform(layers, 0.4, 0.6))
