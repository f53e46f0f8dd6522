"""The graphs that serve, with the signatures of `undome.inference.model.GRAPHS`."""

import copy
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from undome.inference.model import BATCH_GRAPH
from undome_export.compact_stages import CompactStages
from undome_export.published_stages import TiledStages, WholeFrameStages
from undome_export.stages import Stages, encode_light
from undome_export.stitching import TileTables
from undome_models.network.cells import compute_overview_summary
from undome_models.network.compact import CompactErrnet
from undome_models.network.contract import ImageNetwork, Network


def _fold_norms(network: nn.Module) -> None:
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, (convolution, norm) in enumerate(pairwise(list(layers))):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                layers[index] = fuse_conv_bn_eval(convolution, norm)
                layers[index + 1] = nn.Identity()


def create_stages(network: Network, half: bool, tiled: bool, fold_norms: bool = False) -> Stages:
    """On a copy of `network`. `half` applies to the network alone: coordinates and the tone curve need fp32."""
    network = copy.deepcopy(network).eval()
    if fold_norms:
        _fold_norms(network)
    if half:
        network.half()
    if isinstance(network, ImageNetwork):
        return (TiledStages if tiled else WholeFrameStages)(network).eval()
    assert isinstance(network, CompactErrnet)
    return CompactStages(network).eval()


def _convert_to_codes(light: Tensor) -> Tensor:
    """From channels first to bytes with channels last. TensorRT allows uint8 only at a graph's inputs and outputs."""
    return (encode_light(light.movedim(-3, -1)) + 0.5).to(torch.uint8, memory_format=torch.contiguous_format)


def _run_glance(stages: Stages, luma: Tensor, chroma: Tensor, colour: Tensor, aspect: Tensor) -> tuple[Tensor, ...]:
    summary = compute_overview_summary(luma.float(), chroma.float(), colour)
    return summary, stages.screen_frames(summary, aspect)


def _run_overview(stages: Stages, summary: Tensor, aspect: Tensor) -> tuple[Tensor, ...]:
    coarse = stages.estimate_coarse(summary, aspect)
    return coarse.light, _convert_to_codes(coarse.light[0]), coarse.confidence


def _run_tiles(
    stages: Stages, luma: Tensor, chroma: Tensor, colour: Tensor, coarse: Tensor, *tables: Tensor
) -> tuple[Tensor, ...]:
    light = stages.refine_layers(luma.float(), chroma.float(), colour, coarse, TileTables(*tables))
    return (_convert_to_codes(light[0]),)


def _run_batch(
    stages: Stages, luma: Tensor, chroma: Tensor, colour: Tensor, aspect: Tensor, *tables: Tensor
) -> tuple[Tensor, ...]:
    coarse, light = stages(luma.float(), chroma.float(), colour, aspect, TileTables(*tables))
    return coarse.screening_score, coarse.confidence, _convert_to_codes(coarse.light), _convert_to_codes(light)


GRAPH_FUNCTIONS: dict[str, Callable[..., tuple[Tensor, ...]]] = {
    "glance": _run_glance,
    "overview": _run_overview,
    "tiles": _run_tiles,
    BATCH_GRAPH: _run_batch,
}


class Graph(nn.Module):
    def __init__(self, stages: Stages, name: str) -> None:
        super().__init__()
        self.stages = stages
        self.name = name
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return GRAPH_FUNCTIONS[self.name](self.stages, *inputs)
