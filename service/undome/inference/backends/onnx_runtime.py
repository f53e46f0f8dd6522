"""The `cpu` back end."""

import os

from undome.filter.sample import Tensors
from undome.inference.model import GRAPHS, Model, select_inputs

# On Linux it sends telemetry unless this is set before the import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def create_session_options(thread_count: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4
    # Spinning threads would use the cores that the encoders need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # The tile count differs from call to call, and a memory pattern for each would hold memory for each.
    options.enable_mem_pattern = False
    return options


def run_session(session: onnxruntime.InferenceSession, graph: str, inputs: Tensors) -> Tensors:
    names = GRAPHS[graph].outputs
    return dict(zip(names, session.run(names, select_inputs(graph, inputs)), strict=True))


class OnnxRuntimeBackend:
    def __init__(self, model: Model, half: bool = False, thread_count: int = 0) -> None:
        """A `thread_count` of 0 uses every core."""
        self.tile_by_tile = model.tile_by_tile
        self._sessions = {
            graph: onnxruntime.InferenceSession(
                path,
                # Screening runs most often, and is so small that threads add a fifth to its CPU time.
                create_session_options(1 if graph == "glance" else thread_count),
                ["CPUExecutionProvider"],
            )
            for graph, path in model.get_graph_paths(half).items()
        }

    def run_graph(self, graph: str, inputs: Tensors) -> Tensors:
        return run_session(self._sessions[graph], graph, inputs)
