"""RAGNet (Li et al., 2020): one network estimates the reflection, whose features guide a second to the scene."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from undome_models.network.contract import LEAK, ImageNetwork, NetworkConfig
from undome_models.network.vgg import Vgg

LAST_RELUS = ("relu1_2", "relu2_2", "relu3_4", "relu4_4", "relu5_4")
LEVELS = ((512, 4, 256), (256, 4, 128), (128, 2, 64), (64, 2, 64))  # input width, unit count, output width


class Separation(NamedTuple):
    scene: Tensor
    reflection: Tensor
    masks: list[Tensor]  # per level: channels for the feature difference, then for the decoder's features


class DecoderLevel(nn.Module):
    def __init__(self, width: int, unit_count: int, output_width: int, guided: bool) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(width, width, 2, 2)
        joint_width = 2 * width
        self.mask = None
        if guided:
            self.mask = nn.Sequential(
                nn.Conv2d(3 * width, 3 * width, 1), nn.ReLU(), nn.Conv2d(3 * width, joint_width, 1), nn.Sigmoid()
            )
        self.first = nn.Conv2d(joint_width, joint_width, 3, padding=1, bias=not guided)
        # The published batch norm has no running statistics and a batch size of 1, which equals instance norm.
        layers: list[nn.Module] = [nn.InstanceNorm2d(joint_width, affine=True), nn.ReLU()]
        for unit_width in [joint_width] * (unit_count - 2) + [output_width]:
            layers += [
                nn.Conv2d(joint_width, unit_width, 3, padding=1),
                nn.InstanceNorm2d(unit_width, affine=True),
                nn.ReLU(),
            ]
        self.rest = nn.Sequential(*layers)

    def forward(self, features: Tensor, skip: Tensor, guide: Tensor | None) -> tuple[Tensor, Tensor | None]:
        features = self.up(features)
        if self.mask is None or guide is None:
            return self.rest(self.first(torch.cat([skip, features], dim=1))), None
        mask = self.mask(torch.cat([features, skip, guide], dim=1))
        mask_coverage = functional.avg_pool2d(mask.mean(dim=1, keepdim=True), 3, 1, 1)
        mixed = self.first(torch.cat([skip - guide, features], dim=1) * mask)
        return self.rest(mixed / torch.where(mask_coverage == 0, 1, mask_coverage)), mask


class Subnetwork(nn.Module):
    def __init__(self, config: NetworkConfig, guided: bool) -> None:
        super().__init__()
        channels = config.scale_channels
        self.encoder = Vgg("vgg19", LAST_RELUS[-1], channels)
        self.guide = Vgg("vgg19", LAST_RELUS[-1], channels) if guided else None
        self.levels = nn.ModuleList(
            DecoderLevel(channels(width), unit_count, channels(output_width), guided)
            for width, unit_count, output_width in LEVELS
        )
        self.output = nn.Sequential(nn.Conv2d(channels(64), 3, 1), nn.Sigmoid())

    def forward(self, image: Tensor, reflection: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
        *skips, features = self.encoder(image, LAST_RELUS)
        guides = self.guide(reflection, LAST_RELUS[:-1]) if self.guide else [None] * len(skips)
        masks = []
        for level in self.levels:
            features, mask = level(features, skips.pop(), guides.pop())
            masks.append(mask)
        return self.output(features), masks


class Ragnet(ImageNetwork):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.first = Subnetwork(config, guided=False)
        self.second = Subnetwork(config, guided=True)

    def separate_layers(self, image: Tensor) -> Separation:
        reflection, _ = self.first(image)
        scene, masks = self.second(image, reflection)
        return Separation(scene, reflection, masks)

    def forward(self, image: Tensor) -> Tensor:
        return self.separate_layers(image).scene


def build_discriminator(config: NetworkConfig) -> nn.Sequential:
    """The network outputs logits: the published sigmoid is part of the loss."""
    width = config.scale_channels(64)
    layers: list[nn.Module] = []
    for input_channels in (6, width, width):
        layers += [nn.Conv2d(input_channels, width, 4, 2, 1), nn.BatchNorm2d(width), nn.LeakyReLU(LEAK)]
    return nn.Sequential(*layers, nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(width, 1, 4))
