"""From a checkpoint to a model directory or a standalone ONNX file, each checked against PyTorch."""

import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from undome.errors import UndomeError
from undome.files import write_atomically
from undome.filter.estimate import DEFAULT_MIN_CONFIDENCE, estimate_in_stages
from undome.filter.image import clean_image
from undome.filter.options import Mode, Options
from undome.inference.backends.batched import BatchedEstimator
from undome.inference.backends.candidates import NO_BATCHING
from undome.inference.backends.interfaces import BatchEstimator, GpuBackend
from undome.inference.backends.onnx_runtime import OnnxRuntimeBackend, create_session_options, onnxruntime
from undome.inference.backends.self_check import (
    LEVELS_PER_CONFIDENCE,
    TWO_TILES,
    SelfCheck,
    compute_rms_error,
    load_check_image,
    measure_errors,
)
from undome.inference.backends.staged import StagedEstimator
from undome.inference.model import (
    BATCH_GRAPH,
    CHECKPOINT,
    FORMAT_FILES,
    MANIFEST,
    STAGED_GRAPHS,
    Model,
    get_graph_filename,
    write_manifest,
)
from undome_export import standalone
from undome_export.graphs import Graph, create_stages
from undome_export.onnx_files import write_graph, write_standalone
from undome_export.torch_backend import TorchBackend
from undome_models.catalogue import load_checkpoint
from undome_models.network.checkpoint import save_checkpoint
from undome_models.network.contract import ImageNetwork, Network

# Neither is the traced size, and one is odd: some operations export correctly only for the traced size.
CHECKED_SIZES = ((1280, 720), (333, 517))
# RMS. At the odd size, fp16's rounding alone gives 0.35 for the shipped model, and more after some fine-tuning.
# A GPU that serves has a stricter check of its own, at common sizes.
MAX_ERROR_LEVELS = {"fp32": 0.2, "fp16": 1.0}
MAX_STANDALONE_ERROR_LEVELS = 1.0
MAX_CHECKED_TILES = 4  # of a published network, which needs about a gigabyte for each


def _check_errors(precision: str, errors: Iterable[float], limit: float, report: Callable[[str], None]) -> None:
    error = np.max(list(errors))  # unlike `max`, it propagates NaN
    if not error <= limit:
        raise UndomeError(f"The {precision} export is {error:.2f} grey levels (RMS) from PyTorch. Nothing was written.")
    report(f"{precision}: {error:.3f} grey levels (RMS) from PyTorch")


def open_on_cpu(model: Model, half: bool) -> BatchEstimator:
    """Runs a model's graphs of either precision on the CPU."""
    backend = OnnxRuntimeBackend(model, half)
    if half and model.has_batch_graph:
        return BatchedEstimator([cast(GpuBackend, backend)], NO_BATCHING)  # which captures no CUDA graph
    return StagedEstimator(backend)


def _check_model(model: Model, network: Network, report: Callable[[str], None]) -> None:
    reference = StagedEstimator(TorchBackend(network, tile_by_tile=model.tile_by_tile))
    checks = [SelfCheck(reference, size) for size in ([TWO_TILES] if model.tile_by_tile else CHECKED_SIZES)]
    for precision, limit in MAX_ERROR_LEVELS.items():
        _check_errors(precision, measure_errors(open_on_cpu(model, precision == "fp16"), checks), limit, report)


def export_model(checkpoint: Path, directory: Path, report: Callable[[str], None], tiled: bool = False) -> Model:
    """`tiled` runs a published network on the frame's own tiles, where it would otherwise see it at 256x256."""
    network = load_checkpoint(checkpoint)
    is_published = isinstance(network, ImageNetwork)
    tile_by_tile = tiled and is_published
    with tempfile.TemporaryDirectory() as temporary_directory:
        staging = Path(temporary_directory)
        save_checkpoint(network, staging / CHECKPOINT)
        for half in (False, True):
            stages = create_stages(network, half, tile_by_tile)
            for name in (BATCH_GRAPH,) if half and not is_published else STAGED_GRAPHS:
                write_graph(Graph(stages, name), staging / get_graph_filename(name, half), tile_by_tile, for_gpu=half)
        write_manifest(staging, tile_by_tile)
        model = Model.open(staging)
        _check_model(model, network, report)
        for filename in (*model.files, MANIFEST):
            with write_atomically(directory / filename) as partial_path:
                shutil.copyfile(staging / filename, partial_path)
    for filename in set().union(*FORMAT_FILES.values()) - set(model.files):  # left by an export in another format
        (directory / filename).unlink(missing_ok=True)
    return Model.open(directory)


def _measure_standalone_error(path: Path, reference: TorchBackend, size: tuple[int, int]) -> float:
    image = load_check_image(size)
    session = onnxruntime.InferenceSession(path, create_session_options(0), ["CPUExecutionProvider"])
    (cleaned,), (confidence,) = session.run(standalone.OUTPUTS, {standalone.INPUT: image[None]})
    # Near the threshold, rounding may put the two on different sides of it. So the reference follows the file.
    options = Options(Mode.ALWAYS if confidence >= DEFAULT_MIN_CONFIDENCE else Mode.AUTO)
    expected = clean_image(partial(estimate_in_stages, reference), image, options)
    error = compute_rms_error(cleaned, expected.picture if confidence >= DEFAULT_MIN_CONFIDENCE else image)
    return error + abs(confidence - expected.confidence) * LEVELS_PER_CONFIDENCE


def export_standalone(
    checkpoint: Path,
    path: Path,
    size: tuple[int, int],
    report: Callable[[str], None],
    half: bool = False,
    tiled: bool = False,
) -> None:
    """Writes one ONNX file that cleans images of `size`, which is their width and height."""
    network = load_checkpoint(checkpoint)
    tile_by_tile = tiled and isinstance(network, ImageNetwork)
    stages = create_stages(network, half, tile_by_tile, fold_norms=True)
    module = standalone.StandaloneFilter(stages, size, tile_by_tile)
    with write_atomically(path) as partial_path:
        write_standalone(module, size, partial_path)
        if tile_by_tile and module.tile_count > MAX_CHECKED_TILES:
            report(f"Not compared with PyTorch: its {module.tile_count} tiles run at once, in about 1 GB each.")
            return
        error = _measure_standalone_error(partial_path, TorchBackend(network, tile_by_tile=tile_by_tile), size)
        _check_errors("fp16" if half else "fp32", [error], MAX_STANDALONE_ERROR_LEVELS, report)
