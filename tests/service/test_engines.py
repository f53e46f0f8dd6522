"""Engines, built by NVIDIA's TensorRT-RTX, which needs no GPU to build but cannot run them here."""

from dataclasses import replace

import pytest

from rig.fake_gpu import open_format_1_model
from undome.errors import UndomeError
from undome.inference.backends.engines import EngineCache, build_engine, create_profile
from undome.inference.model import BATCH_GRAPH, CHECKPOINT, STAGED_GRAPHS

trt = pytest.importorskip("tensorrt_rtx")
LOGGER = trt.Logger(trt.Logger.ERROR)


def test_the_shipped_batch_graph_builds_with_all_its_weights(model):
    engine = build_engine(trt, LOGGER, model.get_graph_paths(half=True)[BATCH_GRAPH], create_profile(BATCH_GRAPH))
    assert len(engine) > (model.folder / CHECKPOINT).stat().st_size * 0.9


@pytest.mark.parametrize("graph", STAGED_GRAPHS)
def test_every_staged_graph_builds(model, graph):
    path = model.get_graph_paths(half=False)[graph]
    assert len(build_engine(trt, LOGGER, path, create_profile(graph))) > path.stat().st_size / 2


def test_a_foreign_file_is_a_clear_error(tmp_path):
    (tmp_path / "other.onnx").write_text("no graph")
    with pytest.raises(UndomeError, match=r"cannot read other\.onnx"):
        build_engine(trt, LOGGER, tmp_path / "other.onnx", {})


def test_engines_are_cached_and_a_corrupt_one_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = open_format_1_model()
    cache = EngineCache(trt, model, "Some GPU/16GB")

    def deserialise(engine):
        return None if engine == b"corrupt" else engine

    path = cache.get_path("tiles")
    built = cache.load_engine("tiles", deserialise)
    written = path.stat().st_ino
    assert cache.load_engine("tiles", deserialise) == built
    assert path.stat().st_ino == written
    path.write_bytes(b"corrupt")
    assert cache.load_engine("tiles", deserialise) == path.read_bytes() != b"corrupt"
    assert list(path.parent.iterdir()) == [path]
    assert trt.__version__ in path.parent.name
    others = (
        EngineCache(trt, model, "Another GPU"),
        EngineCache(trt, replace(model, hash="other"), "Some GPU/16GB"),
    )
    assert path not in [other.get_path("tiles") for other in others]
