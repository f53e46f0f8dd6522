"""The overview's second estimate, from the frame unrolled around the ring's centre, where a ring is a straight line."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from undome_models.network.blocks import Residual, UNet, add_norm_and_relu, build_conv_block, prepare_input

MAX_RADIUS = 0.78  # in image heights
SWEEP = 2 * math.pi * 9 / 8  # more than a turn, so that no part of a ring lies at the edge
RADIUS_COUNT = 160
ANGLE_COUNT = 288
SKIP_LEVEL = 2
EXTRA_FEATURES = 4


def compute_cell_centres(count: int, reference: Tensor) -> Tensor:
    """The centres of `count` equal cells from -1 to 1."""
    return (torch.arange(count, device=reference.device, dtype=torch.float32) + 0.5) * (2 / count) - 1


def _unpack_geometry(geometry: Tensor, aspect: Tensor) -> tuple[Tensor, ...]:
    return (*geometry[:, :, None, None].unbind(1), aspect[:, None, None])


def compute_unrolling_grid(geometry: Tensor, aspect: Tensor, radius_count: int, angle_count: int) -> Tensor:
    """Where in the frame each radius and angle lies.

    `geometry` is the centre's offset from the middle of the frame, in image heights, then the axial and
    diagonal ellipticity.
    """
    x, y, axial, diagonal, aspect = _unpack_geometry(geometry, aspect)
    radius = (compute_cell_centres(radius_count, geometry)[:, None] + 1) * (MAX_RADIUS / 2)
    angle = compute_cell_centres(angle_count, geometry) * (SWEEP / 2)
    scale = radius / (1 - axial * axial - diagonal * diagonal)
    dx = ((1 - axial) * angle.cos() - diagonal * angle.sin()) * scale
    dy = ((1 + axial) * angle.sin() - diagonal * angle.cos()) * scale
    return torch.stack([(x + dx) * 2 / aspect, (y + dy) * 2], dim=-1)


def compute_rolling_grid(geometry: Tensor, aspect: Tensor, side: int) -> Tensor:
    """The inverse: where in the unrolled image each pixel of the frame lies."""
    x, y, axial, diagonal, aspect = _unpack_geometry(geometry, aspect)
    dx = compute_cell_centres(side, geometry) * aspect / 2 - x
    dy = compute_cell_centres(side, geometry)[:, None] / 2 - y
    u, v = (1 + axial) * dx + diagonal * dy, diagonal * dx + (1 - axial) * dy
    radius = (u * u + v * v + 1e-8).sqrt()
    # The half-angle form of atan2 has no branches.
    angle = 2 * torch.atan(v / (radius + u + 1e-6))
    return torch.stack([angle * (2 / SWEEP), radius * (2 / MAX_RADIUS) - 1], dim=-1)


def sample_grid(features: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(features.float().contiguous(), grid, align_corners=False)


class UnrolledResidual(nn.Module):
    """A residual block that also sees each radius averaged over all angles."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.whole_turn = nn.Conv2d(width, width, (3, 1), padding=(1, 0), bias=False)
        self.block = Residual(width)

    def forward(self, features: Tensor) -> Tensor:
        return self.block(features + self.whole_turn(features.mean(dim=3, keepdim=True)))


class Unrolled(nn.Module):
    def __init__(self, input_channels: int, overview_channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.stem = add_norm_and_relu(nn.Conv2d(input_channels, widths[0], (3, 4), (1, 4), (1, 0), bias=False))
        self.recall = nn.Conv2d(overview_channels, widths[SKIP_LEVEL], 1, bias=False)
        self.body = UNet(widths, UnrolledResidual, nn.Identity())
        self.head = nn.Sequential(build_conv_block(widths[0], widths[0]), nn.Conv2d(widths[0], 3 + EXTRA_FEATURES, 1))

    def forward(
        self, planes: Tensor, overview_features: Tensor, geometry: Tensor, aspect: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Three logits and `EXTRA_FEATURES` features on the frame's own grid, and the coarsest unrolled features."""
        features = self.stem(
            prepare_input(
                self, sample_grid(planes, compute_unrolling_grid(geometry, aspect, RADIUS_COUNT, ANGLE_COUNT))
            )
        )
        coarse_grid = compute_unrolling_grid(
            geometry, aspect, RADIUS_COUNT >> SKIP_LEVEL, ANGLE_COUNT // 4 >> SKIP_LEVEL
        )
        levels = self.body(
            features, {SKIP_LEVEL: self.recall(prepare_input(self, sample_grid(overview_features, coarse_grid)))}
        )
        # Faded towards the largest radius, or the unrolled image's own edge would print as a ring.
        fade = ((1 - compute_cell_centres(RADIUS_COUNT, geometry)[:, None]) * 5).clip(max=1.0)
        return sample_grid(
            self.head(levels[0]) * fade, compute_rolling_grid(geometry, aspect, planes.shape[-1])
        ), levels[-1]
