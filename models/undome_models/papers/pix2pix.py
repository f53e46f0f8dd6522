"""The U-Net and the PatchGAN of Isola et al. (2017), which several published networks build on."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from undome_models.network.contract import LEAK, NetworkConfig

UNET_WIDTHS = (64, 128, 256, 512, 512, 512, 512, 512)
PATCH_WIDTHS = (64, 128, 256, 512)
DROPOUT_LAYERS = (2, 3, 4)  # decoder layers, numbered from 1


class UNet(nn.Module):
    """The input's width and height must be multiples of 256. `regularised` adds batch norm and dropout."""

    def __init__(self, config: NetworkConfig, output_channels: int, regularised: bool) -> None:
        super().__init__()
        widths = list(map(config.scale_channels, UNET_WIDTHS))
        deepest_level = len(widths) - 1
        self.down = nn.ModuleList()
        self.up = nn.ModuleList()
        for level, width in enumerate(widths):
            outer_width = widths[level - 1] if level else 3
            is_outermost = level == 0
            self.down.append(
                nn.Sequential(
                    nn.Identity() if is_outermost else nn.LeakyReLU(LEAK),
                    nn.Conv2d(outer_width, width, 4, 2, 1, bias=False),
                    nn.BatchNorm2d(width) if regularised and 0 < level < deepest_level else nn.Identity(),
                )
            )
            input_channels = width if level == deepest_level else 2 * width
            self.up.append(
                nn.Sequential(
                    nn.ReLU(),
                    nn.ConvTranspose2d(
                        input_channels, output_channels if is_outermost else outer_width, 4, 2, 1, bias=is_outermost
                    ),
                    nn.BatchNorm2d(outer_width) if regularised and not is_outermost else nn.Identity(),
                    nn.Dropout(0.5) if regularised and len(widths) - level in DROPOUT_LAYERS else nn.Identity(),
                )
            )

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            skips.append(features := down(features))
        features = self.up[-1](skips.pop())
        while skips:
            features = self.up[len(skips) - 1](torch.cat([skips.pop(), features], dim=1))
        return features


def build_patch_gan(
    config: NetworkConfig,
    input_channels: int,
    norm: Callable[[int], nn.Module],
    padding: int = 1,
    widths: Sequence[int] = PATCH_WIDTHS,
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for index, width in enumerate(map(config.scale_channels, widths)):
        stride = 1 if index == len(widths) - 1 else 2
        has_bias = not index or norm is not nn.BatchNorm2d
        layers += [
            nn.Conv2d(input_channels, width, 4, stride, padding, bias=has_bias),
            norm(width) if index else nn.Identity(),
            nn.LeakyReLU(LEAK),
        ]
        input_channels = width
    return nn.Sequential(*layers, nn.Conv2d(input_channels, 1, 4, padding=padding))
