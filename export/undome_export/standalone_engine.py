"""A TensorRT engine for a standalone ONNX file."""

from pathlib import Path
from types import ModuleType

from undome.files import write_atomically
from undome.inference.backends.batched import MAX_BATCH_SIZE
from undome.inference.backends.engines import Profile, build_engine
from undome_export.standalone import INPUT


def write_engine(trt: ModuleType, onnx_path: Path, size: tuple[int, int]) -> Path:
    """Writes it beside `onnx_path`, for batches of 1 to `MAX_BATCH_SIZE` images, and returns its path."""
    profile: Profile = {INPUT: [(count, size[1], size[0], 3) for count in (1, MAX_BATCH_SIZE, MAX_BATCH_SIZE)]}
    engine = build_engine(trt, trt.Logger(trt.Logger.ERROR), onnx_path, profile)
    path = onnx_path.with_suffix(".engine")
    with write_atomically(path) as partial:
        partial.write_bytes(engine)
    return path
