"""IBCLN (Li et al., 2020): two recurrent networks that refine the scene and the reflection alternately."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from undome_models.network.contract import ImageNetwork, NetworkConfig, initialise_normally
from undome_models.papers.pix2pix import build_patch_gan

STEP_COUNT = 3
INITIAL_REFLECTION = 0.1
DILATIONS = (1, 1, 2, 4, 8, 16, 1)

type LstmState = tuple[Tensor, Tensor] | None


class Step(NamedTuple):
    scenes: tuple[Tensor, Tensor, Tensor]  # at full, half and quarter size
    reflection: Tensor


def _build_convolution(
    input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, kernel_size // 2 * dilation, dilation),
        nn.ReLU(),
    )


def _build_upsampler(input_channels: int, output_channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.ConvTranspose2d(input_channels, output_channels, 4, 2, 1),
        nn.ReflectionPad2d((1, 0, 1, 0)),
        nn.AvgPool2d(2, 1),
        nn.ReLU(),
    )


class Refiner(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        output_width, full_width, half_width, quarter_width = map(config.scale_channels, (32, 64, 128, 256))
        self.at_full = _build_convolution(9, full_width, 5)
        self.at_half = nn.Sequential(
            _build_convolution(full_width, half_width, stride=2), _build_convolution(half_width, half_width)
        )
        dilated = (_build_convolution(quarter_width, quarter_width, dilation=dilation) for dilation in DILATIONS)
        self.at_quarter = nn.Sequential(_build_convolution(half_width, quarter_width, stride=2), *dilated)
        self.gates = nn.Conv2d(2 * quarter_width, 4 * quarter_width, 3, padding=1)
        self.recalled = _build_convolution(quarter_width, quarter_width)
        self.quarter_output = _build_convolution(quarter_width, 3)
        self.to_half = _build_upsampler(quarter_width, half_width)
        self.half_output = _build_convolution(half_width, 3)
        self.mixed = nn.Sequential(_build_convolution(half_width, half_width), nn.Dropout(0.3))
        self.to_full = _build_upsampler(half_width, full_width)
        self.output = nn.Sequential(_build_convolution(full_width, output_width), _build_convolution(output_width, 3))

    def forward(self, planes: Tensor, state: LstmState) -> tuple[tuple[Tensor, Tensor, Tensor], LstmState]:
        full = self.at_full(planes)
        half = self.at_half(full)
        quarter = self.at_quarter(half)
        hidden, cell = state or (torch.zeros_like(quarter),) * 2
        gates = self.gates(torch.cat([quarter, hidden], dim=1))
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        quarter = self.recalled(hidden)
        half = self.mixed(self.to_half(quarter) + half)
        outputs = self.output(self.to_full(half) + full), self.half_output(half), self.quarter_output(quarter)
        return outputs, (hidden, cell)


class Ibcln(ImageNetwork):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.scene = Refiner(config)
        self.reflection = Refiner(config)
        initialise_normally(self)
        # A reflection that starts at zero would stay there: in linear light, its gradient at zero is zero.
        nn.init.constant_(self.reflection.get_parameter("output.1.0.bias"), INITIAL_REFLECTION)

    def run_steps(self, image: Tensor) -> list[Step]:
        scene = image
        reflection = torch.full_like(image, INITIAL_REFLECTION)
        scene_state = reflection_state = None
        steps = []
        for _ in range(STEP_COUNT):
            scenes, scene_state = self.scene(torch.cat([image, scene, reflection], dim=1), scene_state)
            scene = scenes[0]
            (reflection, *_), reflection_state = self.reflection(
                torch.cat([image, scene, reflection], dim=1), reflection_state
            )
            steps.append(Step(scenes, reflection))
        return steps

    def forward(self, image: Tensor) -> Tensor:
        return self.run_steps(image)[-1].scenes[0]


def build_discriminator(config: NetworkConfig) -> nn.Sequential:
    initialise_normally(network := build_patch_gan(config, 3, nn.InstanceNorm2d))
    return network
