"""The stages from a batch of frames to their layers. Every exported graph and the `torch` back end run these."""

from typing import NamedTuple

from torch import Tensor, nn

from undome_export.stitching import TileTables
from undome_models.network.cells import compute_overview_summary


class CoarseEstimate(NamedTuple):
    light: Tensor  # N x 3 x 256 x 256
    confidence: Tensor
    screening_score: Tensor


class Stages(nn.Module):
    """`luma` and `chroma` hold byte values as floats, padded to whole blocks."""

    def screen_frames(self, summary: Tensor, aspect: Tensor) -> Tensor:
        """Only `CoarseEstimate.screening_score`, at a fraction of the cost."""
        raise NotImplementedError

    def estimate_coarse(self, summary: Tensor, aspect: Tensor) -> CoarseEstimate:
        raise NotImplementedError

    def refine_layers(self, luma: Tensor, chroma: Tensor, colour: Tensor, coarse: Tensor, tables: TileTables) -> Tensor:
        """The light in the target segments, N x 3 x targets x `SEGMENT`."""
        raise NotImplementedError

    def forward(
        self, luma: Tensor, chroma: Tensor, colour: Tensor, aspect: Tensor, tables: TileTables
    ) -> tuple[CoarseEstimate, Tensor]:
        coarse = self.estimate_coarse(compute_overview_summary(luma, chroma, colour), aspect)
        return coarse, self.refine_layers(luma, chroma, colour, coarse.light, tables)


def encode_light(light: Tensor) -> Tensor:
    """The codes of `undome.filter.layer`, not yet rounded."""
    return light.clip(0, 1).sqrt() * 255
