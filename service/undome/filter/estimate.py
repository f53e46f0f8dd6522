"""From a frame to its layer: screening, the overview, then the tiles. No state is kept between calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from undome.filter import tiling
from undome.filter.layer import Layer, compute_luma_codes, compute_relative_difference, decode_layer, encode_layer
from undome.filter.sample import BlockGrid, Sample, Tensors

# The default confidence threshold. Below it, an image is not changed.
DEFAULT_MIN_CONFIDENCE = 0.9
# A screening score below this fraction of the confidence threshold is final.
MIN_SCREENING_FRACTION = 0.22
# A preview within this relative difference of `known_preview` is the same reflection, and needs no new layer.
SAME_REFLECTION_TOLERANCE = 0.25
SEGMENT_BYTES = np.dtype((np.void, tiling.SEGMENT * 3))  # as one item, which NumPy copies faster


class Backend(Protocol):
    """Runs a model's graphs, and keeps nothing between calls."""

    tile_by_tile: bool  # see `undome.inference.model.Manifest`

    def run_graph(self, graph: str, inputs: Tensors) -> Tensors:
        """Returns all of the graph's outputs. Entries of `inputs` that the graph does not take are ignored."""


@dataclass(frozen=True)
class EstimateRequest:
    sample: Sample
    min_confidence: float = DEFAULT_MIN_CONFIDENCE
    known_preview: Layer | None = None
    min_screening_score: float = 0.0


@dataclass(frozen=True)
class Estimate:
    confidence: float
    preview: Layer | None = None  # the overview's coarse layer; None if there is no confident reflection
    layer: Layer | None = None  # also None if the preview matches the request's `known_preview`
    misleading_score: float | None = None  # the screening score, if the overview then found nothing


type Estimator = Callable[[EstimateRequest], Estimate]


def is_screened_out(request: EstimateRequest, screening_score: float) -> bool:
    threshold = max(MIN_SCREENING_FRACTION * request.min_confidence, request.min_screening_score)
    return request.min_confidence > 0 and screening_score < threshold


def build_estimate(
    request: EstimateRequest, screening_score: float, confidence: float, preview: Layer, get_layer: Callable[[], Layer]
) -> Estimate:
    """Applies the request's thresholds to the overview's result, and calls `get_layer` only if a layer is needed."""
    if not confidence >= request.min_confidence or not preview.any():
        return Estimate(confidence, misleading_score=screening_score)
    if (
        request.known_preview is not None
        and compute_relative_difference(preview, request.known_preview) < SAME_REFLECTION_TOLERANCE
    ):
        return Estimate(confidence, preview.copy())
    layer = get_layer()
    if request.sample.frame.is_grey:  # any tint would put colour into an infrared image
        layer = cv2.cvtColor(compute_luma_codes(layer), cv2.COLOR_GRAY2RGB)
    return Estimate(confidence, preview.copy(), layer)


def crop_layer(codes: np.ndarray, sample: Sample) -> Layer:
    """A copy of the codes of all segments of the padded frame, without the padding."""
    rows, columns = sample.frame.u.shape
    return codes.reshape(sample.grid[0] * tiling.SEGMENT, -1, 3)[:rows, :columns].copy()


def _run_tiles(backend: Backend, inputs: Tensors, preview: Layer, grid: BlockGrid) -> np.ndarray:
    """The codes of all segments, from the tiles that `preview` touches."""
    tables = tiling.plan_tiles(tiling.compute_block_peaks(preview, *grid))
    shape = (grid[0] * grid[1] * tiling.SEGMENT, tiling.SEGMENT, 3)
    if backend.tile_by_tile:
        light = np.zeros(shape, np.float32)
        for tile_tables in tiling.split_plan(tables):
            light[tile_tables["targets"]] += decode_layer(backend.run_graph("tiles", inputs | tile_tables)["codes"])
        return encode_layer(light)
    codes = np.zeros(shape, np.uint8)
    target_codes = backend.run_graph("tiles", inputs | tables)["codes"]
    codes.reshape(-1).view(SEGMENT_BYTES)[tables["targets"]] = target_codes.reshape(-1).view(SEGMENT_BYTES)
    return codes


def estimate_in_stages(backend: Backend, request: EstimateRequest) -> Estimate:
    """Runs each graph only if the one before it found something."""
    sample = request.sample if backend.tile_by_tile else request.sample.upscale_if_small()  # such tiles take seconds
    tensors = sample.create_inputs()
    tensors |= backend.run_graph("glance", tensors)
    screening_score = tensors["hunch"].item()
    if is_screened_out(request, screening_score):
        return Estimate(screening_score)
    tensors |= backend.run_graph("overview", tensors)
    preview = tensors["preview"]
    return build_estimate(
        request,
        screening_score,
        tensors["confidence"].item(),
        preview,
        lambda: crop_layer(_run_tiles(backend, tensors, preview, sample.grid), sample),
    )
