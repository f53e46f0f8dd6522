"""The stages of a published network, which predicts the scene. The layer is the light that it removes."""

import torch
from torch import Tensor
from torch.nn import functional

from undome.filter.tiling import MIN_TILE_CODE
from undome.filter.tone import CURVE
from undome_export.stages import CoarseEstimate, Stages, encode_light
from undome_export.stitching import TileTables, cut_tiles, repeat_per_tile, select_segments, stitch_tiles
from undome_models.network.cells import convert_to_rgb
from undome_models.network.compact import suppress_faint_light
from undome_models.network.contract import ImageNetwork
from undome_models.network.planes import compute_exposure

# These networks give no confidence. It counts as 1 once they darken this fraction of the pixels by this many levels.
CONFIDENT_FRACTION = 0.005
CONFIDENT_LEVELS = 8


class WholeFrameStages(Stages):
    """The network sees the frame at 256x256, and its layer is upscaled."""

    def __init__(self, network: ImageNetwork) -> None:
        super().__init__()
        self.network = network

    def _predict_scene(self, image: Tensor) -> Tensor:
        return self.network(image.to(next(self.network.parameters()).dtype)).float().clip(0, 1)

    def screen_frames(self, summary: Tensor, aspect: Tensor) -> Tensor:
        return aspect.clip(1, 1)  # every frame passes

    def estimate_coarse(self, summary: Tensor, aspect: Tensor) -> CoarseEstimate:
        image = CURVE.encode(summary[:, :3])
        scene = self._predict_scene(image)
        light = suppress_faint_light((summary[:, :3] - CURVE.decode(scene)).relu(), compute_exposure(summary))
        darkened = ((image - scene) * 255 - CONFIDENT_LEVELS).clip(0, 1).mean(dim=(1, 2, 3))
        return CoarseEstimate(light, (darkened / CONFIDENT_FRACTION).clip(max=1.0), self.screen_frames(summary, aspect))

    def refine_layers(self, luma: Tensor, chroma: Tensor, colour: Tensor, coarse: Tensor, tables: TileTables) -> Tensor:
        return select_segments(functional.interpolate(coarse, size=chroma.shape[2:], mode="bilinear"), tables.targets)


def _compute_tile_mask(coarse: Tensor, chroma: Tensor, tables: TileTables) -> Tensor:
    """1 for the tiles that `undome.filter.tiling.plan_tiles` would select, and 0 for the others."""
    dilated = functional.max_pool2d(coarse.amax(dim=1, keepdim=True), 3, stride=1, padding=1)
    tiles = cut_tiles(functional.interpolate(dilated, size=chroma.shape[2:]), tables)
    peaks = encode_light(tiles.amax(dim=(1, 2, 3))).round().reshape(coarse.shape[0], -1)
    return (peaks >= peaks.amax(dim=1, keepdim=True).clip(max=MIN_TILE_CODE)).float().reshape(-1, 1, 1, 1)


class TiledStages(WholeFrameStages):
    """The network runs again on the frame's own tiles."""

    def refine_layers(self, luma: Tensor, chroma: Tensor, colour: Tensor, coarse: Tensor, tables: TileTables) -> Tensor:
        cells = torch.cat([functional.pixel_unshuffle(luma, 2), chroma], dim=1)
        packed_luma, half_chroma = cut_tiles(cells, tables).split((4, 2), dim=1)
        full_chroma = functional.interpolate(half_chroma, scale_factor=2, mode="bilinear")
        image = convert_to_rgb(functional.pixel_shuffle(packed_luma, 2), full_chroma, repeat_per_tile(colour, tables))
        light = functional.avg_pool2d(CURVE.decode(image) - CURVE.decode(self._predict_scene(image)), 2).relu()
        return stitch_tiles(light * _compute_tile_mask(coarse, chroma, tables), tables)
