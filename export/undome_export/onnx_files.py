"""Writing modules as ONNX files that hold no paths or source lines of the host that wrote them."""

import atexit
import gc
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import external_data_helper, helper, numpy_helper
from onnxscript import opset18, optimizer
from torch import Tensor, nn
from torch.export import Dim

from undome.filter.tiling import TILE_BLOCKS, TILE_CELLS
from undome.inference.model import BATCH_GRAPH, CHECKPOINT, FRAME_INPUTS, GRAPHS, TABLE_INPUTS, create_example_inputs
from undome_export import standalone
from undome_export.graphs import Graph

MIN_KERNEL_VALUES = 256  # anything smaller may be a shape or a constant, which runtimes need in the graph itself
# Of the odd powers of x: a least-squares fit to its arc tangent from -1 to 1, within 3e-7.
ATAN_TERMS = (0.99999562, -0.33316, 0.19796871, -0.13195822, 0.07899836, -0.03310396, 0.00665786)


def _approximate_atan(x: Any) -> Any:
    """ONNX Runtime has no CUDA kernel for Atan. It would copy to the host and back, which rules out a CUDA graph."""
    op: Any = opset18  # its annotations allow no plain numbers
    half_tangent = op.Div(x, op.Add(op.Sqrt(op.Add(op.Mul(x, x), 1.0)), 1.0))  # the tangent of half the angle
    square = op.Mul(half_tangent, half_tangent)
    total = 2 * ATAN_TERMS[-1]
    for term in reversed(ATAN_TERMS[:-1]):
        total = op.Add(op.Mul(square, total), 2 * term)
    return op.Mul(half_tangent, total)


def trace_module(
    module: nn.Module,
    inputs: dict[str, Tensor],
    output_names: Sequence[str],
    dynamic_shapes: Any,
    for_gpu: bool,
) -> onnx.ModelProto:
    gc.freeze()  # tracing creates so many objects that the collector would scan all of PyTorch repeatedly
    atexit.register(gc.unfreeze)  # or Triton would print a page about its leaked objects at exit
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=18,
            custom_translation_table={torch.ops.aten.atan.default: _approximate_atan} if for_gpu else None,
            external_data=False,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # Only these passes: folding the norms into the kernels would give values that the checkpoint does not hold.
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    graph = model.graph
    del graph.value_info[:]
    # The exporter records source lines and local paths here.
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]
    return model


def _get_dynamic_shapes(graph: str, tile_by_tile: bool) -> tuple[dict[int, Dim] | None, ...]:
    rows = Dim("rows", min=8)
    columns = Dim("columns", min=8)
    shapes = {"luma": {2: 32 * rows, 3: 32 * columns}, "chroma": {2: 16 * rows, 3: 16 * columns}}
    if not tile_by_tile:
        tiles = Dim("tiles")
        targets = Dim("targets")
        shapes |= {name: {0: size} for name, size in zip(TABLE_INPUTS, (tiles, tiles, targets, targets), strict=True)}
    if graph == BATCH_GRAPH:
        batch = Dim("batch")
        shapes |= {name: shapes.get(name, {}) | {0: batch} for name in FRAME_INPUTS}
    return tuple(shapes.get(name) for name in GRAPHS[graph].inputs)


def _point_into_checkpoint(graph: onnx.GraphProto, checkpoint: bytes) -> None:
    """All graphs share the checkpoint's half-precision kernels. Runtimes cast them back once, when they load them."""
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype.kind != "f" or values.ndim < 2 or values.size < MIN_KERNEL_VALUES:
            continue
        half = values.astype(np.float16)
        if not np.array_equal(half, values) or (offset := checkpoint.find(half.tobytes())) < 0:
            continue
        name = tensor.name
        tensor.CopyFrom(numpy_helper.from_array(half, name if values.dtype == half.dtype else f"{name}.half"))
        external_data_helper.set_external_data(tensor, CHECKPOINT, offset, half.nbytes)
        tensor.ClearField("raw_data")
        if tensor.name != name:
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))


def write_graph(graph: Graph, path: Path, tile_by_tile: bool, for_gpu: bool) -> None:
    """The checkpoint must already be in the directory of `path`."""
    tile_count, target_count = (1, TILE_CELLS * TILE_BLOCKS) if tile_by_tile else (3, 48)
    arrays = create_example_inputs(graph.name, (12, 20), tile_count, target_count, batch_size=2)
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    dynamic_shapes = (_get_dynamic_shapes(graph.name, tile_by_tile),)
    model = trace_module(graph, inputs, GRAPHS[graph.name].outputs, dynamic_shapes, for_gpu)
    _point_into_checkpoint(model.graph, path.with_name(CHECKPOINT).read_bytes())
    path.write_bytes(model.SerializeToString())


def write_standalone(module: standalone.StandaloneFilter, size: tuple[int, int], path: Path) -> None:
    inputs = {standalone.INPUT: torch.zeros((2, size[1], size[0], 3), dtype=torch.uint8)}
    model = trace_module(module, inputs, standalone.OUTPUTS, ({0: Dim("batch")},), for_gpu=True)
    path.write_bytes(model.SerializeToString())
