"""ERRNet (Wei et al., 2019) and its discriminator. Submodule names match the published checkpoint's keys."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from undome.choices import NetworkName
from undome_models.network.contract import LEAK, ImageNetwork, NetworkConfig
from undome_models.network.pretrained import Features
from undome_models.network.vgg import FIRST_RELUS, WIDTHS, Vgg

HYPERCOLUMN_CHANNELS = 3 + sum(WIDTHS)
BLOCK_COUNT = 13
RESIDUAL_SCALE = 0.1
POOLING_WINDOWS = (4, 8, 16, 32)


def _build_layer(convolution: nn.Module, is_linear: bool = False) -> nn.Sequential:
    return nn.Sequential(OrderedDict(conv2d=convolution, activation=nn.Identity() if is_linear else nn.ReLU()))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = _build_layer(nn.Conv2d(width, width, 3, padding=1))
        self.conv2 = _build_layer(nn.Conv2d(width, width, 3, padding=1), is_linear=True)
        squeezed_width = max(1, width // 8)
        gate = nn.Sequential(
            nn.Linear(width, squeezed_width), nn.ReLU(), nn.Linear(squeezed_width, width), nn.Sigmoid()
        )
        self.se_layer = nn.Sequential(OrderedDict(fc=gate))

    def forward(self, features: Tensor) -> Tensor:
        residual = self.conv2(self.conv1(features))
        return features + residual * (self.se_layer(residual.mean(dim=(2, 3)))[:, :, None, None] * RESIDUAL_SCALE)


class PyramidPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.AvgPool2d(window), nn.Conv2d(width, width // 4, 1, bias=False), nn.LeakyReLU(LEAK))
            for window in POOLING_WINDOWS
        )
        self.bottleneck = nn.Conv2d(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        branches = [functional.interpolate(stage(features), features.shape[2:]) for stage in self.stages]
        return functional.leaky_relu(self.bottleneck(torch.cat([*branches, features], dim=1)), LEAK)


class Errnet(ImageNetwork):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        width = config.scale_channels(256)
        has_hypercolumn = config.architecture is NetworkName.ERRNET
        self.vgg = Vgg(config.features, FIRST_RELUS[-1]).requires_grad_(False) if has_hypercolumn else None
        self.icnn = nn.Sequential(
            OrderedDict(
                conv1=_build_layer(nn.Conv2d(HYPERCOLUMN_CHANNELS if has_hypercolumn else 3, width, 1)),
                conv2=_build_layer(nn.Conv2d(width, width, 3, padding=1)),
                conv3=_build_layer(nn.Conv2d(width, width, 3, 2, 1)),
                res_module=nn.Sequential(*(ResidualBlock(width) for _ in range(BLOCK_COUNT))),
                deconv1=_build_layer(nn.ConvTranspose2d(width, width, 4, 2, 1)),
                deconv2=_build_layer(nn.Conv2d(width, width, 3, padding=1)),
                pyramid_module=PyramidPooling(width),
                deconv3=_build_layer(nn.Conv2d(width, 3, 1)),
            )
        )
        # With a random bias, a channel can start negative everywhere, and the last ReLU would block its gradient.
        nn.init.constant_(self.icnn.get_parameter("deconv3.conv2d.bias"), 0.4)

    @classmethod
    def create_with_hypercolumn(cls, config: NetworkConfig, features: Features) -> Errnet:
        model = cls(config.model_copy(update={"features": features.name}))
        assert model.vgg is not None
        features.load_into(model.vgg)
        return model

    def forward(self, image: Tensor) -> Tensor:
        if self.vgg is not None:  # the published weights expect no ImageNet normalisation here
            levels = self.vgg(image, FIRST_RELUS)
            resized = [functional.interpolate(level, image.shape[2:], mode="bilinear") for level in levels]
            image = torch.cat([image.to(levels[0].dtype), *resized], dim=1)
        return self.icnn(image)


def build_discriminator(config: NetworkConfig) -> nn.Sequential:
    layers: list[nn.Module] = []
    input_channels = 3
    for index, width in enumerate(map(config.scale_channels, (64, 64, 128, 128, 256, 256, 512, 512, 512, 512))):
        norm = nn.GroupNorm(math.gcd(32, width), width) if index else nn.Identity()
        layers += [nn.Conv2d(input_channels, width, 3, 1 + index % 2, 1), norm, nn.LeakyReLU(LEAK)]
        input_channels = width
    hidden_width = config.scale_channels(1024)
    layers += [
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(input_channels, hidden_width, 1),
        nn.LeakyReLU(LEAK),
        nn.Conv2d(hidden_width, 1, 1),
    ]
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*layers)
