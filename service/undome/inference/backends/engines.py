"""Building and caching TensorRT engines. Only calls that TensorRT 11 and TensorRT-RTX share are used."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from undome.errors import UndomeError
from undome.files import write_atomically
from undome.filter.sample import BLOCK, MAX_BLOCKS, MAX_SIDE
from undome.filter.tiling import MAX_TILES, SEGMENT, TILE_BLOCKS, plan_all_tiles
from undome.inference.backends.batched import FULL_HD_GRID, MAX_BATCH_SIZE
from undome.inference.model import Model, create_example_inputs
from undome.paths import get_cache_directory

log = logging.getLogger(__name__)

type Profile = dict[str, list[tuple[int, ...]]]  # each input's minimum, optimum and maximum shape


def create_profile(graph: str) -> Profile:
    """For any frame, optimised for 1080p."""
    full_hd = plan_all_tiles(FULL_HD_GRID)
    longest = MAX_SIDE // BLOCK
    examples = (
        create_example_inputs(graph, (TILE_BLOCKS, TILE_BLOCKS), 1, SEGMENT, 1),
        create_example_inputs(graph, FULL_HD_GRID, len(full_hd["segments"]), len(full_hd["targets"]), MAX_BATCH_SIZE),
        create_example_inputs(graph, (longest, longest), MAX_TILES, MAX_BLOCKS * SEGMENT, MAX_BATCH_SIZE),
    )
    return {name: [example[name].shape for example in examples] for name in examples[0]}


def build_engine(trt: ModuleType, logger: Any, path: Path, shapes: Profile) -> bytes:
    builder = trt.Builder(logger)
    # Precision comes from the file. The flag's value differs between versions, so it is taken by name.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(path.read_bytes(), str(path)):
        raise UndomeError(f"TensorRT cannot read {path.name}: {parser.get_error(0)}")
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *shapes[tensor.name])
    config = builder.create_builder_config()  # no workspace limit: fused layers count a whole batch towards it
    config.add_optimization_profile(profile)
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise UndomeError(f"TensorRT could not build {path.name}. Its own messages above say why")
    return bytes(engine)


class EngineCache:
    """An engine is valid for one model, one TensorRT version and one GPU type."""

    def __init__(self, trt: ModuleType, model: Model, gpu_name: str) -> None:
        self.logger = trt.Logger(trt.Logger.ERROR)
        self.model = model
        self.graphs = model.get_graph_paths(half=True)
        self._trt = trt
        self._directory = (
            get_cache_directory() / "engines" / re.sub(r"[^\w.]+", "-", f"{model.hash} {trt.__version__} {gpu_name}")
        )

    def get_path(self, graph: str) -> Path:
        return self._directory / f"{graph}.engine"

    def build_engine(self, graph: str) -> bytes:
        log.info("building the TensorRT engine for the %s graph. This happens once, and can take minutes", graph)
        engine = build_engine(self._trt, self.logger, self.graphs[graph], create_profile(graph))
        with write_atomically(self.get_path(graph)) as partial:
            partial.write_bytes(engine)
        return engine

    def load_engine[Engine](self, graph: str, deserialise: Callable[[bytes], Engine | None]) -> Engine:
        path = self.get_path(graph)
        if path.exists():
            if (engine := deserialise(path.read_bytes())) is not None:
                return engine
            log.warning("the cached TensorRT engine %s does not load, so it is built again", path)
        if (engine := deserialise(self.build_engine(graph))) is None:
            raise UndomeError(f"TensorRT cannot load the {graph} engine that it has just built")
        return engine
