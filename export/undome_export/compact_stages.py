"""The stages of the compact ERRNet."""

import torch
from torch import Tensor

from undome_export.stages import CoarseEstimate, Stages
from undome_export.stitching import TileTables, cut_tiles, repeat_per_tile, select_segments, stitch_tiles
from undome_models.network.cells import compute_cell_planes
from undome_models.network.compact import CompactErrnet, suppress_faint_light


class CompactStages(Stages):
    def __init__(self, network: CompactErrnet) -> None:
        super().__init__()
        self.network = network
        self._config = network.config.compact

    def _compute_probability(self, logits: Tensor) -> Tensor:
        return (logits - self._config.training_log_odds).sigmoid()

    def screen_frames(self, summary: Tensor, aspect: Tensor) -> Tensor:
        return self._compute_probability(self.network.overview.screen_frames(summary, aspect))

    def estimate_coarse(self, summary: Tensor, aspect: Tensor) -> CoarseEstimate:
        if self._config.mirrored:
            result = self.network.overview(torch.cat([summary, summary.flip(3)]), torch.cat([aspect, aspect]))
            layers, presences, exposures, screenings = (
                tensor.unflatten(0, (2, -1))
                for tensor in (result.layer, result.presence, result.exposure, result.screening)
            )
            layer = (layers[0] + layers[1].flip(3)) / 2
            result = result._replace(
                layer=layer, presence=presences.mean(dim=0), exposure=exposures[0], screening=screenings[0]
            )
        else:
            result = self.network.overview(summary, aspect)
        return CoarseEstimate(
            suppress_faint_light(result.layer, result.exposure),
            self._compute_probability(result.presence),
            self._compute_probability(result.screening),
        )

    def refine_layers(self, luma: Tensor, chroma: Tensor, colour: Tensor, coarse: Tensor, tables: TileTables) -> Tensor:
        cells = compute_cell_planes(luma, chroma, coarse)
        tile_gains = self.network.tile(cut_tiles(cells, tables), repeat_per_tile(colour, tables))
        gain = 1 + stitch_tiles(tile_gains - 1, tables)  # 1 where no tile runs
        return select_segments(cells[:, 4:], tables.targets) * (gain * self._config.caution)
