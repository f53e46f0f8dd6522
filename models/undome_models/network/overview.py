"""The compact ERRNet for the whole frame. It estimates a reflection's presence, position and brightness.

It makes three estimates: from the plain frame, from the frame unrolled around the ring's centre, and from the
residual of those two. Each adds to the one before, since real rings are irregular.

Checkpoints store the modules' attribute names. `hunch` is the screening head, and each `recall` is a skip connection.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from undome_models.network import unrolled
from undome_models.network.blocks import (
    PyramidPooling,
    Residual,
    Shuffle,
    UNet,
    add_norm_and_relu,
    build_conv_block,
    convert_to_layer,
    initialise_constant,
    initialise_mixed_signs,
    prepare_input,
)
from undome_models.network.contract import CompactConfig
from undome_models.network.planes import (
    FIRST_PLANES,
    REMAINDER_PLANES,
    compute_cell_offsets,
    compute_exposure,
    compute_first_planes,
    compute_remainder_planes,
)

SIDE = 256
VOTING_LEVEL = 2


class Overview(NamedTuple):
    layer: Tensor
    presence: Tensor  # the logit of "there is a reflection"
    screening: Tensor  # the same from the encoder alone, which is a seventh of the work
    exposure: Tensor
    estimates: tuple[Tensor, ...]  # the logits of the layer times the exposure, after each of the three
    geometry: Tensor  # see `unrolled.compute_unrolling_grid`
    votes: Tensor  # each cell's estimate of the geometry


def _pool_features(features: Tensor) -> Tensor:
    return torch.cat([features.mean(dim=(2, 3)), features.amax(dim=(2, 3))], dim=1)


def _build_classifier(input_channels: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_channels, 64), nn.ReLU(), nn.Linear(64, 1), nn.Flatten(0))


def _build_body(widths: tuple[int, ...], windows: tuple[int, ...]) -> UNet:
    return UNet(widths, Residual, nn.Sequential(PyramidPooling(widths[-1], windows), Residual(widths[-1])))


class Highlights(nn.Module):
    """The darkest pixels' contrast with their surroundings, gated by where the features detect a reflection.

    That gives the layer a ghost's colour and brightness, which convolutions alone learn very slowly.
    """

    WINDOWS = (8, 32)

    def __init__(self, input_channels: int) -> None:
        super().__init__()
        self.gates = initialise_constant(nn.Conv2d(input_channels, len(self.WINDOWS), 1))

    def forward(self, features: Tensor, minimum: Tensor) -> Tensor:
        gates = functional.interpolate(self.gates(features).float().contiguous(), scale_factor=2, mode="bilinear")
        terms = []
        for gate, window in zip(gates.split(1, dim=1), self.WINDOWS, strict=True):
            local_mean = functional.interpolate(
                functional.avg_pool2d(minimum, window), scale_factor=window, mode="bilinear"
            )
            terms.append(gate * 4 * (minimum - local_mean))
        return terms[0] + terms[1]


class Refinement(nn.Module):
    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        top_width = config.last_widths[0]
        self.stem = add_norm_and_relu(
            nn.Conv2d(REMAINDER_PLANES + unrolled.EXTRA_FEATURES, top_width, 2, 2, bias=False)
        )
        self.recall = nn.ModuleList(
            nn.Conv2d(first_width, last_width, 1, bias=False)
            for first_width, last_width in zip(config.first_widths, config.last_widths, strict=False)
        )
        self.body = _build_body(config.last_widths, (4, 8, 16))
        self.finish = build_conv_block(top_width, top_width)
        self.addition = nn.Sequential(initialise_mixed_signs(nn.Conv2d(top_width, 12, 3, padding=1), 0.05), Shuffle(2))
        self.highlights = Highlights(top_width)

    def forward(self, planes: Tensor, first_levels: list[Tensor], light: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the increment to the logits, and the coarsest features."""
        skips = {level: recall(first_levels[level]) for level, recall in enumerate(self.recall)}
        levels = self.body(self.stem(prepare_input(self, planes)), skips)
        features = self.finish(levels[0])
        return self.addition(features) + self.highlights(features, light[:, 3:].clip(max=1.0)), levels[-1]


class OverviewNetwork(nn.Module):
    """`summary` comes from `planes.summarise_image`, and `aspect` is each frame's width over its height."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        top_width = config.first_widths[0]
        voting_width = config.first_widths[VOTING_LEVEL]
        bottom_width = config.first_widths[-1]
        self.stem = add_norm_and_relu(nn.Conv2d(FIRST_PLANES, top_width, 2, 2, bias=False))
        self.body = _build_body(config.first_widths, (2, 4, 8))
        self.hunch = _build_classifier(2 * bottom_width)
        self.finish = build_conv_block(top_width, top_width)
        self.plain = nn.Sequential(
            initialise_mixed_signs(nn.Conv2d(top_width, 12, 1), 0.3, mean=0.15, bias=-3.5), Shuffle(2)
        )
        self.voter = nn.Sequential(build_conv_block(voting_width, 64, 1), initialise_constant(nn.Conv2d(64, 5, 1)))
        self.unrolled = unrolled.Unrolled(REMAINDER_PLANES, voting_width, config.unrolled_widths)
        self.last = Refinement(config)
        self.presence = _build_classifier(2 * (bottom_width + config.unrolled_widths[-1] + config.last_widths[-1]) + 6)

    def _encode_summary(self, summary: Tensor, exposure: Tensor, aspect: Tensor) -> list[Tensor]:
        planes = compute_first_planes(summary * exposure, exposure, aspect)
        return self.body.encode(self.stem(prepare_input(self, planes)))

    def screen_frames(self, summary: Tensor, aspect: Tensor) -> Tensor:
        """Only `Overview.screening`, for the exported `glance` graph."""
        return self.hunch(_pool_features(self._encode_summary(summary, compute_exposure(summary), aspect)[-1])).float()

    def forward(self, summary: Tensor, aspect: Tensor) -> Overview:
        exposure = compute_exposure(summary)
        light = summary * exposure
        levels = self.body.decode(self._encode_summary(summary, exposure, aspect))
        plain = self.plain(levels[0] + self.finish(levels[0])).float()
        geometry, votes = self._estimate_geometry(levels[VOTING_LEVEL], aspect)

        planes = compute_remainder_planes(light, plain)
        ring, ring_context = self.unrolled(planes, levels[VOTING_LEVEL], geometry.detach(), aspect)
        ring_logits = plain + ring[:, :3]

        planes = torch.cat([compute_remainder_planes(light, ring_logits), ring[:, 3:]], dim=1)
        addition, last_context = self.last(planes, levels, light)
        logits = ring_logits + addition
        layer = convert_to_layer(logits)

        coarsest = _pool_features(levels[-1])
        layer_magnitude = ((_pool_features(layer.detach()) + 1e-4).log() / 3 + 1).to(coarsest.dtype)
        presence = self.presence(
            torch.cat([coarsest, _pool_features(ring_context), _pool_features(last_context), layer_magnitude], dim=1)
        )
        estimates = plain, ring_logits, logits
        return Overview(
            layer / exposure, presence.float(), self.hunch(coarsest).float(), exposure, estimates, geometry, votes
        )

    def _estimate_geometry(self, features: Tensor, aspect: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell casts a weighted vote for the centre. This works on an arc too."""
        weight, offset, oval = self.voter(features).float().split((1, 2, 2), dim=1)
        centre = compute_cell_offsets(aspect, features.shape[-1]) + offset * 0.25
        votes = torch.cat([centre, (oval * 0.25).tanh() * 0.2], dim=1)
        return (votes.flatten(2) * weight.flatten(2).softmax(dim=2)).sum(dim=2), votes
