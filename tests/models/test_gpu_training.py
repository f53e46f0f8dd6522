"""Every network trains for a few steps on a GPU, at its published width. Without one, these skip."""

import math

import pytest
import torch
from rich.progress import Progress
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from undome.choices import NetworkName
from undome_models import train as run
from undome_models.data.training_data import split_training_data
from undome_models.network.contract import NetworkConfig
from undome_models.training.loop import Budget

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")]
WIDTH = 1


@pytest.mark.parametrize("name", run.STAGES)
def test_every_stage_takes_its_steps(name, photographs, vgg_file, tmp_path):
    start = NetworkConfig(architecture=name, width=WIDTH)
    settings = run.RunSettings(tmp_path, start, Budget(steps=6), batch=2, features=str(vgg_file))
    checkpoint = run.train(split_training_data(photographs)[0], settings, Progress(disable=True))
    assert all(weights.isfinite().all() for weights in load_file(checkpoint).values())
    log = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    losses = {tag: log.Scalars(tag)[-1].value for tag in log.Tags()["scalars"]}
    assert {tag.split("/")[0] for tag in losses} == {stage.name for stage in run.STAGES[name]}
    assert all(map(math.isfinite, losses.values())), losses
    if name is NetworkName.MULTITASK_GAN:
        assert {"multitask-gan/critic", "multitask-gan/adversarial"} <= losses.keys()
