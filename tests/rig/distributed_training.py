"""For torchrun: trains for a few steps, and saves this rank's weights and last image for comparison."""

import os
import sys
from pathlib import Path

from rich.progress import Progress
from safetensors.torch import save_file

from undome_models import train as run
from undome_models.data.training_data import split_training_data
from undome_models.network.contract import NetworkConfig
from undome_models.training import loop


class RecordingLoop(loop.Loop):
    def _log_progress(self, step):
        tensors = {name: value.detach().contiguous() for name, value in self._stage.named_parameters()}
        tensors["image"] = self._stage.draw_batch()["reflected"].contiguous()
        save_file(tensors, output_directory / f"{os.environ['RANK']}.safetensors")
        super()._log_progress(step)


data_directory, output_directory = map(Path, sys.argv[1:])
run.Loop = RecordingLoop
run_settings = run.RunSettings(
    output_directory / "run", NetworkConfig(architecture="dadnet", width=0.06), loop.Budget(4)
)
run.train(split_training_data(data_directory)[0], run_settings, Progress(disable=True))
