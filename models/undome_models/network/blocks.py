"""ERRNet's building blocks (Wei et al., 2019), and the U that the compact networks arrange them in."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

# The layer is softplus(logits) times this, so that logits near zero mean a typical ring.
LAYER_SCALE = 0.05
NO_SKIPS: Mapping[int, Tensor] = {}


def convert_to_layer(logits: Tensor) -> Tensor:
    logits = logits.float()
    if torch.compiler.is_exporting():  # ONNX Runtime's own Softplus takes ten times as long
        return (logits.relu() - logits.abs().sigmoid().log()) * LAYER_SCALE
    return functional.softplus(logits) * LAYER_SCALE


def prepare_input(network: nn.Module, planes: Tensor) -> Tensor:
    """Converts `planes` to the network's precision and layout.

    Convolutions train fastest with channels last, and arithmetic on three colours with channels first.
    """
    if network.training:
        return planes.contiguous(memory_format=torch.channels_last)
    return planes.to(next(network.parameters()).dtype)


def upsample_features(features: Tensor, factor: int) -> Tensor:
    """Nearest-neighbour upsampling. The first branch has a much cheaper gradient, and stays in half precision."""
    if torch.compiler.is_compiling() and not torch.compiler.is_exporting():
        return features[:, :, :, None, :, None].expand(-1, -1, -1, factor, -1, factor).flatten(4).flatten(2, 3)
    return functional.interpolate(features, scale_factor=factor)


class Shuffle(nn.PixelShuffle):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.contiguous())


def add_norm_and_relu(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU())


def build_conv_block(input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    return add_norm_and_relu(
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    )


def initialise_constant(convolution: nn.Conv2d, bias: float = 0.0) -> nn.Conv2d:
    """Makes an output convolution start as the constant `bias`."""
    assert convolution.bias is not None
    nn.init.zeros_(convolution.weight)
    nn.init.constant_(convolution.bias, bias)
    return convolution


def initialise_mixed_signs(
    convolution: nn.Conv2d, weight_range: float, mean: float = 0.0, bias: float = 0.0
) -> nn.Conv2d:
    """Initialises an output convolution, which precedes a shuffle, with weights of both signs.

    From zero, they would all turn negative, since most pixels have no reflection. The features would then learn to
    be zero on a ring, which caps its brightness and leaves it no colour.
    """
    initialise_constant(convolution, bias)
    weights = mean + weight_range * (
        torch.linspace(-1, 1, convolution.in_channels) + torch.randn(3, convolution.in_channels) * 0.4
    )
    centre_index = convolution.weight.shape[-1] // 2
    convolution.weight.data[:, :, centre_index, centre_index] = weights.repeat_interleave(4, dim=0)
    return convolution


class Residual(nn.Module):
    """Two convolutions, gated by squeeze-and-excitation, added to the input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        last_norm = nn.BatchNorm2d(width)
        nn.init.constant_(last_norm.weight, 0.4)
        self.body = nn.Sequential(
            build_conv_block(width, width), nn.Conv2d(width, width, 3, padding=1, bias=False), last_norm
        )
        self.gate = nn.Sequential(nn.Linear(width, width // 4), nn.ReLU(), nn.Linear(width // 4, width), nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        residual = self.body(features)
        return features + residual * self.gate(residual.mean(dim=(2, 3)))[:, :, None, None]


class PyramidPooling(nn.Module):
    """Adds context averaged over windows of several sizes."""

    def __init__(self, width: int, windows: Sequence[int]) -> None:
        super().__init__()
        self.windows = windows
        self.stages = nn.ModuleList(nn.Sequential(nn.Conv2d(width, width, 1), nn.LeakyReLU(0.2)) for _ in windows)

    def forward(self, features: Tensor) -> Tensor:
        context = []
        for window, stage in zip(self.windows, self.stages, strict=True):
            context.append(upsample_features(stage(functional.avg_pool2d(features, window)), window))
        return features + sum(context) / len(context)


class UNet(nn.Module):
    """Halves the resolution for each width after the first, and upsamples again with skip connections.

    Returns the decoder's features at every size, largest first. The largest size has no blocks: there they would
    cost the most and have the smallest receptive field.
    """

    def __init__(self, widths: Sequence[int], block: Callable[[int], nn.Module], bottom: nn.Module) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            build_conv_block(shallow_width, deep_width, stride=2) for shallow_width, deep_width in pairwise(widths)
        )
        self.blocks = nn.ModuleList(map(block, widths[1:]))
        self.bottom = bottom
        self.narrow = nn.ModuleList(
            nn.Conv2d(deep_width, shallow_width, 1, bias=False) for shallow_width, deep_width in pairwise(widths)
        )
        self.up = nn.ModuleList([nn.Identity(), *map(block, widths[1:-1])])

    def forward(self, features: Tensor, skips: Mapping[int, Tensor] = NO_SKIPS) -> list[Tensor]:
        """Each of `skips` is added to the encoder level whose index is its key."""
        return self.decode(self.encode(features, skips))

    def encode(self, features: Tensor, skips: Mapping[int, Tensor] = NO_SKIPS) -> list[Tensor]:
        levels = [features + skips[0] if 0 in skips else features]
        for level, (down, block) in enumerate(zip(self.down, self.blocks, strict=True), start=1):
            features = down(levels[-1])
            levels.append(block(features + skips[level] if level in skips else features))
        return [*levels[:-1], self.bottom(levels[-1])]

    def decode(self, levels: list[Tensor]) -> list[Tensor]:
        levels = list(levels)
        for index in reversed(range(len(self.up))):
            levels[index] = self.up[index](levels[index] + upsample_features(self.narrow[index](levels[index + 1]), 2))
        return levels
