"""A model on disk: a directory with a manifest, the graphs and the checkpoint.

The graphs hold no kernels of their own: they point into the checkpoint.
"""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from undome.errors import UndomeError
from undome.filter.sample import BlockGrid, Tensors, allocate_frame_inputs
from undome.filter.tiling import SEGMENT, TILE_BLOCKS, TILE_CELLS

SHIPPED = Path(__file__).parent.parent / "weights"
MANIFEST = "manifest.json"
CHECKPOINT = "checkpoint.safetensors"
COARSE_SIDE = 256


class Signature(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


# These names are stored in model directories. `glance` is the screening graph, and `hunch` is its score.
FRAME_INPUTS = ("luma", "chroma", "colour", "aspect")
TABLE_INPUTS = ("segments", "feathers", "targets", "sources")
STAGED_GRAPHS = ("glance", "overview", "tiles")
BATCH_GRAPH = "batch"  # all three stages in one call, for several frames of one size
GRAPHS = {
    "glance": Signature(FRAME_INPUTS, ("summary", "hunch")),
    "overview": Signature(("summary", "aspect"), ("coarse", "preview", "confidence")),
    "tiles": Signature(("luma", "chroma", "colour", "coarse", *TABLE_INPUTS), ("codes",)),
    BATCH_GRAPH: Signature((*FRAME_INPUTS, *TABLE_INPUTS), ("screening_score", "confidence", "preview", "codes")),
}


def get_graph_filename(graph: str, half: bool) -> str:
    return f"{graph}.fp16.onnx" if half else f"{graph}.onnx"


# By format. The order is part of the model's hash. Both have the staged graphs in fp32, for the CPU. For a GPU,
# format 2 has the batch graph. The published networks need too much memory to batch, and are written in format 1.
FORMAT_FILES = {
    1: (CHECKPOINT, *(get_graph_filename(graph, half) for graph in STAGED_GRAPHS for half in (False, True))),
    2: (
        CHECKPOINT,
        *(get_graph_filename(graph, half=False) for graph in STAGED_GRAPHS),
        get_graph_filename(BATCH_GRAPH, half=True),
    ),
}
BATCH_FORMAT = 2


def create_example_inputs(graph: str, grid: BlockGrid, tile_count: int, target_count: int, batch_size: int) -> Tensors:
    """Zeros with the types and shapes of the graph's inputs. Only the batch graph uses `batch_size`."""
    inputs = allocate_frame_inputs(grid, batch_size if graph == BATCH_GRAPH else 1)
    if graph != BATCH_GRAPH:
        inputs["colour"] = inputs["colour"][0]
    inputs |= {
        "summary": np.zeros((1, 6, COARSE_SIDE, COARSE_SIDE), np.float32),
        "coarse": np.zeros((1, 3, COARSE_SIDE, COARSE_SIDE), np.float32),
        "segments": np.zeros((tile_count, TILE_CELLS, TILE_BLOCKS), np.int32),
        "feathers": np.zeros((tile_count, 2, TILE_CELLS), np.float32),
        "targets": np.zeros(target_count, np.int32),
        "sources": np.zeros((target_count, 4), np.int32),
    }
    return select_inputs(graph, inputs)


def allocate_batch_outputs(inputs: Tensors) -> Tensors:
    batch_size = len(inputs["luma"])
    return {
        "screening_score": np.zeros(batch_size, np.float32),
        "confidence": np.zeros(batch_size, np.float32),
        "preview": np.zeros((batch_size, COARSE_SIDE, COARSE_SIDE, 3), np.uint8),
        "codes": np.zeros((batch_size, len(inputs["targets"]), SEGMENT, 3), np.uint8),
    }


def select_inputs(graph: str, tensors: Tensors) -> Tensors:
    """The graph's inputs, in its order."""
    return {name: tensors[name] for name in GRAPHS[graph].inputs}


class Manifest(BaseModel):
    undome_format: int
    sha256: dict[str, str] = {}
    tile_by_tile: bool = False  # the tile graph takes one tile, and returns that tile's part of the layer


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(directory: Path, tile_by_tile: bool) -> None:
    version = BATCH_FORMAT if (directory / get_graph_filename(BATCH_GRAPH, half=True)).exists() else 1
    hashes = {name: _hash_file(directory / name) for name in FORMAT_FILES[version]}
    manifest = Manifest(undome_format=version, sha256=hashes, tile_by_tile=tile_by_tile)
    (directory / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n")


@dataclass(frozen=True)
class Model:
    folder: Path
    hash: str
    tile_by_tile: bool
    format_version: int

    @classmethod
    def open(cls, directory: Path | None = None) -> Model:
        directory = directory or SHIPPED
        try:
            manifest = Manifest.model_validate_json((directory / MANIFEST).read_bytes())
        except (OSError, ValidationError) as error:
            raise UndomeError(
                f"{directory} is no model: it has no valid {MANIFEST}. Name a directory that `undome export` wrote."
            ) from error
        if manifest.undome_format not in FORMAT_FILES:
            raise UndomeError(
                f"{directory} has model format {manifest.undome_format}, "
                f"and this undome reads formats up to {max(FORMAT_FILES)}. Upgrade undome."
            )
        files = FORMAT_FILES[manifest.undome_format]
        for name in files:
            if not (directory / name).is_file() or _hash_file(directory / name) != manifest.sha256.get(name):
                raise UndomeError(f"{directory / name} is missing or damaged. Copy or export the model again.")
        digest = hashlib.sha256("".join(manifest.sha256[name] for name in files).encode()).hexdigest()
        return cls(directory, digest[:16], manifest.tile_by_tile, manifest.undome_format)

    @property
    def files(self) -> tuple[str, ...]:
        return FORMAT_FILES[self.format_version]

    @property
    def has_batch_graph(self) -> bool:
        return self.format_version == BATCH_FORMAT

    def get_graph_paths(self, half: bool) -> dict[str, Path]:
        """The graphs that exist in that precision."""
        filenames = {graph: get_graph_filename(graph, half) for graph in GRAPHS}
        return {graph: self.folder / filename for graph, filename in filenames.items() if filename in self.files}

    def create_private_copy(self, directory: Path) -> Model:
        """A copy of the current files. Back ends read them long after opening the model, when they may have changed."""
        current = Model.open(self.folder)
        try:
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            for name in (MANIFEST, *current.files):
                shutil.copyfile(self.folder / name, directory / name)
            return Model.open(directory)
        except OSError, UndomeError:  # the disk is full, or the files changed during the copy
            shutil.rmtree(directory, ignore_errors=True)
            return Model.open(self.folder)
