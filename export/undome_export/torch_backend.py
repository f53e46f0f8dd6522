"""The `torch` back end: the graphs, run by PyTorch from the checkpoint."""

from typing import Any

import torch

from undome.filter.sample import Tensors
from undome.inference.model import BATCH_GRAPH, CHECKPOINT, GRAPHS, Model, allocate_batch_outputs, select_inputs
from undome_export.graphs import Graph, create_stages
from undome_models.catalogue import load_checkpoint
from undome_models.network.compact import CompactErrnet
from undome_models.network.contract import Network
from undome_models.network.cuda_graph import CudaGraph


class TorchCudaGraph:
    """A `CapturedGraph` with pinned host buffers."""

    @torch.inference_mode()
    def __init__(self, graph: Graph, inputs: Tensors, stream: torch.cuda.Stream, pool: Any) -> None:
        self._stream = stream
        self._finished = torch.cuda.Event(blocking=True)  # waiting for the stream itself would spin
        self._pinned_inputs, self._pinned_outputs = (
            {name: torch.from_numpy(array).pin_memory() for name, array in tensors.items()}
            for tensors in (inputs, allocate_batch_outputs(inputs))
        )
        self.inputs, self._outputs = (
            {name: tensor.numpy() for name, tensor in tensors.items()}
            for tensors in (self._pinned_inputs, self._pinned_outputs)
        )
        with torch.cuda.stream(stream):
            device_inputs = [tensor.cuda() for tensor in self._pinned_inputs.values()]
            self._graph = CudaGraph(graph, *device_inputs, stream=stream, pool=pool)
        self.replay()  # the first replay uploads the graph

    @torch.inference_mode()
    def replay(self) -> Tensors:
        with torch.cuda.stream(self._stream):
            results = self._graph(*self._pinned_inputs.values())
            for name, result in zip(GRAPHS[BATCH_GRAPH].outputs, results, strict=True):
                self._pinned_outputs[name].copy_(result, non_blocking=True)
            self._finished.record()
        self._finished.synchronize()
        return self._outputs


class TorchBackend:
    """A `Backend` in fp32 on the CPU, and a `GpuBackend` in fp16 on CUDA."""

    def __init__(self, network: Network, device: str = "cpu", tile_by_tile: bool = False) -> None:
        self.tile_by_tile = tile_by_tile
        self.has_batch_graph = isinstance(network, CompactErrnet)
        self._device = device
        on_gpu = device == "cuda"
        stages = create_stages(network, half=on_gpu, tiled=tile_by_tile, fold_norms=on_gpu).to(device)
        if on_gpu:
            stages.to(memory_format=torch.channels_last)
            self._stream = torch.cuda.Stream()
            self._stream.wait_stream(torch.cuda.current_stream())
            self._pool = torch.cuda.graph_pool_handle()
        self._graphs = {name: Graph(stages, name) for name in GRAPHS}

    @classmethod
    def load_model(cls, model: Model, device: str = "cpu") -> TorchBackend:
        return cls(load_checkpoint(model.folder / CHECKPOINT), device, model.tile_by_tile)

    @torch.inference_mode()
    def run_graph(self, graph: str, inputs: Tensors) -> Tensors:
        tensors = [torch.from_numpy(array).to(self._device) for array in select_inputs(graph, inputs).values()]
        results = self._graphs[graph](*tensors)
        return {name: result.cpu().numpy() for name, result in zip(GRAPHS[graph].outputs, results, strict=True)}

    def capture_graph(self, inputs: Tensors) -> TorchCudaGraph:
        return TorchCudaGraph(self._graphs[BATCH_GRAPH], select_inputs(BATCH_GRAPH, inputs), self._stream, self._pool)
