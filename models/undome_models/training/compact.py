"""Training the compact ERRNet: the overview, then the tile network on its estimates."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from undome.filter.sample import TILE
from undome.filter.tiling import TILE_CELLS
from undome.filter.tone import CURVE
from undome.filter.yuv import JPEG_COLOUR
from undome_models.data.camera import convert_colours
from undome_models.data.feed import Kind
from undome_models.data.pool import Batch
from undome_models.network.cells import compute_cell_planes, compute_overview_summary
from undome_models.network.compact import CompactErrnet, suppress_faint_light
from undome_models.network.overview import SIDE
from undome_models.network.planes import summarise_image
from undome_models.training import losses
from undome_models.training.muon import create_muon_and_adam
from undome_models.training.perceptual import compute_unaligned_loss
from undome_models.training.stage import GENERATOR, Losses, Stage

SCRATCH_RATE = 0.002
FINE_TUNING_RATE = 0.0003
WARM_UP_FRACTION = 0.02
COOL_DOWN_FRACTION = 0.65
ESTIMATE_WEIGHTS = (1.0, 0.7, 0.4)
# The confidence test guards clean images. Counted in full here, they would make every faint layer too weak.
CLEAN_WEIGHT = 0.3


class CompactStage(Stage):
    model: CompactErrnet
    max_gradient_norm = 2.0

    def set_up(self) -> None:
        is_fine_tuning = self.settings.is_fine_tuning
        self.learning_rate = FINE_TUNING_RATE if is_fine_tuning else SCRATCH_RATE
        self.is_capturable = len(self.feed.kinds) == 1
        self.model.eval()
        is_small_batch = self.feed.feeds[0].pool.batch_size < self.batch_sizes[1]
        for module in self.get_trained_module().train().modules():
            if is_fine_tuning and is_small_batch and isinstance(module, nn.BatchNorm2d):
                module.eval()  # a small batch's statistics would put noise on the layer's brightness
        self._compute_losses = (
            torch.compile(self.compute_losses, dynamic=False) if self.settings.compile else self.compute_losses
        )

    def get_trained_module(self) -> nn.Module:
        raise NotImplementedError

    def compute_losses(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def build_optimisers(self) -> dict[str, list[Optimizer]]:
        return {GENERATOR: create_muon_and_adam(self.get_trained_module())}

    def get_rate_factor(self) -> float:
        return min(self.progress / WARM_UP_FRACTION + 0.02, 1, (1 - self.progress) / COOL_DOWN_FRACTION)

    def forward(self, role: str, batch: Batch) -> Losses:
        return self._compute_losses(batch)


class OverviewStage(CompactStage):
    name = "overview"
    size = (2 * SIDE, 2 * SIDE)
    batch_sizes = 4, 96
    length = 12
    accepts_unaligned = True

    def set_up(self) -> None:
        super().set_up()
        if Kind.UNALIGNED in self.feed.kinds:
            self.vgg = self.settings.features().build_vgg()

    def get_mixture(self) -> Mapping[Kind, float]:
        return {Kind.SYNTHETIC: 0.5, Kind.ALIGNED: 0.3, Kind.UNALIGNED: 0.2}

    def forward(self, role: str, batch: Batch) -> Losses:
        if self.feed.kind is not Kind.UNALIGNED:
            return super().forward(role, batch)
        _, cleaned, truth = self.render_previews(batch)
        return {"unaligned": compute_unaligned_loss(self.vgg, cleaned, truth)}

    def get_trained_module(self) -> nn.Module:
        return self.model.overview

    def compute_losses(self, batch: Batch) -> Losses:
        # The network sees what the camera sends, but is not scored on noise that no layer could explain.
        summary = summarise_image(batch["sensed_reflected"])
        clean = summarise_image(batch["sensed_clean"])
        true_layer = functional.avg_pool2d(batch["layer"], 2)
        present = batch["present"]
        overview = self.model.overview(summarise_image(batch["reflected"]), batch["aspect"])
        errors = losses.compute_summary_error(overview.layer, summary, clean, true_layer)
        coverages = (
            losses.compute_coverage_loss(logits, true_layer * overview.exposure) for logits in overview.estimates
        )
        return {
            "layer": (losses.balance_errors(errors) * (CLEAN_WEIGHT + (1 - CLEAN_WEIGHT) * present)).mean(),
            "coverage": torch.stack(
                [loss * weight for loss, weight in zip(coverages, ESTIMATE_WEIGHTS, strict=True)]
            ).sum(),
            "centre": 0.4 * losses.compute_geometry_loss(overview, batch["geometry"], batch["has_rings"], true_layer),
            "presence": 0.4 * functional.binary_cross_entropy_with_logits(overview.presence, present),
            "screening": 0.1 * functional.binary_cross_entropy_with_logits(overview.screening, present),
        }

    def render_previews(self, batch: Batch) -> Sequence[Tensor]:
        summary = summarise_image(batch["reflected"])
        layer = self.model.overview(summary, batch["aspect"]).layer
        return (
            CURVE.encode(summary[:, :3]),
            losses.subtract_layer(summary[:, :3], layer),
            functional.avg_pool2d(batch["clean"], 2),
        )


def _crop_tiles(planes: Tensor, corners: Tensor, side: int) -> Tensor:
    """`corners` holds each image's rows, then its columns."""
    rows, columns = corners[..., None] + torch.arange(side, device=planes.device)
    image_indices = torch.arange(len(planes), device=planes.device)[:, None, None, None]
    return planes[image_indices, :, rows[..., None], columns[..., None, :]].flatten(0, 1).movedim(-1, 1).contiguous()


class TileStage(CompactStage):
    name = "tiles"
    size = (1408, 800)
    aspect = 1408 / 800
    batch_sizes = 2, 16
    TILES_PER_IMAGE = 8
    from_rgb: Tensor
    colour: Tensor

    def set_up(self) -> None:
        super().set_up()
        self.register_buffer("from_rgb", torch.from_numpy(JPEG_COLOUR.from_rgb))
        self.register_buffer("colour", torch.from_numpy(JPEG_COLOUR.to_rgb / 255))

    def get_trained_module(self) -> nn.Module:
        return self.model.tile

    def draw_batch(self) -> Batch:
        frames = self.feed.draw_batch()
        luma, chroma = self._convert_to_yuv420(frames["reflected"])
        overview = self.model.overview(compute_overview_summary(luma, chroma, self.colour), frames["aspect"])
        coarse = suppress_faint_light(overview.layer, overview.exposure)
        corners = self._sample_tile_corners(coarse, chroma)
        return {
            "cells": _crop_tiles(compute_cell_planes(luma, chroma, coarse), corners, TILE_CELLS),
            "reflected": _crop_tiles(frames["sensed_reflected"], 2 * corners, TILE),
            "clean": _crop_tiles(frames["sensed_clean"], 2 * corners, TILE),
            "layer": functional.avg_pool2d(_crop_tiles(frames["layer"], 2 * corners, TILE), 2),
            "present": frames["present"],
        }

    def _convert_to_yuv420(self, images: Tensor) -> tuple[Tensor, Tensor]:
        planes = convert_colours(self.from_rgb, images * 255)
        return planes[:, :1], functional.avg_pool2d(planes[:, 1:], 2)

    def _sample_tile_corners(self, coarse: Tensor, chroma: Tensor) -> Tensor:
        """In cells. Tiles are sampled where the layer is bright, as at inference."""
        weights = (coarse.mean(dim=1).flatten(1) + 1e-4).sqrt()
        cell_indices = (weights / -torch.rand_like(weights).log()).topk(self.TILES_PER_IMAGE).indices
        corners = []
        for coordinate, cells in zip((cell_indices // SIDE, cell_indices % SIDE), chroma.shape[2:], strict=True):
            corner = coordinate * cells // SIDE - torch.randint_like(coordinate, TILE_CELLS)
            corners.append(corner.clip(0, cells - TILE_CELLS))
        return torch.stack(corners)

    def _estimate_layers(self, batch: Batch) -> tuple[Tensor, Tensor]:
        layer = batch["cells"][:, 4:] * self.model.tile(batch["cells"], self.colour)
        return layer, functional.interpolate(layer, scale_factor=2, mode="bilinear")

    def compute_losses(self, batch: Batch) -> Losses:
        layer, full_size = self._estimate_layers(batch)
        errors = losses.compute_squared_error(full_size, CURVE.decode(batch["reflected"]), batch["clean"])
        errors = errors + losses.OVER_GREY_WEIGHT * losses.compute_error_over_grey(layer, batch["layer"])
        return {
            "layer": (
                losses.balance_errors(errors.view(-1, self.TILES_PER_IMAGE).mean(dim=1)) * batch["present"]
            ).mean()
        }

    def render_previews(self, batch: Batch) -> Sequence[Tensor]:
        return (
            batch["reflected"],
            losses.subtract_layer(CURVE.decode(batch["reflected"]), self._estimate_layers(batch)[1]),
            batch["clean"],
        )
