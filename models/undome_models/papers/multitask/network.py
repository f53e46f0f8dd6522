"""The multi-task GAN (Chou, 2017): two U-Nets estimate the reflection, one for dark regions and one for bright."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from undome_models.network.contract import ImageNetwork, NetworkConfig
from undome_models.papers.pix2pix import UNet, build_patch_gan

MIN_TRANSPARENCY = 0.001


class Reflections(NamedTuple):
    low: Tensor
    high: Tensor
    fused: Tensor


def invert_screen_blend(image: Tensor, layer: Tensor) -> Tensor:
    """Inverts a screen blend: returns the layer that gives `image` when blended with `layer`."""
    return (image - layer) / (1 - layer).clip(min=MIN_TRANSPARENCY)


class Generator(UNet):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config, 3, regularised=True)

    def forward(self, features: Tensor) -> Tensor:
        return (super().forward(features * 2 - 1).float().tanh() + 1) / 2


class MultitaskGan(ImageNetwork):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.low = Generator(config)
        self.high = Generator(config)

    def estimate_reflections(self, image: Tensor) -> Reflections:
        low = self.low(image)
        high = self.high(image)
        return Reflections(low, high, torch.lerp(low, high, invert_screen_blend(image, low).clip(0, 1)))

    def forward(self, image: Tensor) -> Tensor:
        return invert_screen_blend(image, self.estimate_reflections(image).fused)


def build_critic(config: NetworkConfig) -> nn.Sequential:
    return build_patch_gan(config, 6, nn.InstanceNorm2d)
