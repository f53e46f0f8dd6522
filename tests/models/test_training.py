import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from rich.progress import Progress
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rig.clips import SCENE
from rig.programs import run_undome, spawn_undome
from undome.choices import BackendName
from undome.errors import UndomeError
from undome.filter.image import clean_image
from undome.filter.options import Options
from undome.filter.tone import CURVE
from undome.inference.backends.selection import BackendSelector
from undome.inference.model import CHECKPOINT, Model
from undome.runtime.ports import find_free_port
from undome_models import train as run
from undome_models.catalogue import load_checkpoint
from undome_models.data.backgrounds import Backgrounds
from undome_models.data.feed import Kind, Mixture
from undome_models.data.photos import list_images
from undome_models.data.pool import PoolSettings
from undome_models.data.rendered import RenderedFeed, Renderer
from undome_models.data.training_data import split_training_data
from undome_models.network.compact import CompactErrnet
from undome_models.network.contract import CompactConfig, NetworkConfig
from undome_models.papers.errnet.recipe import ErrnetStage
from undome_models.training import loop
from undome_models.training.compact import OverviewStage
from undome_models.training.stage import GENERATOR, Settings

pytestmark = pytest.mark.slow
TINY = NetworkConfig(architecture="multitask-gan", width=0.06)
NARROW = CompactConfig(first_widths=(8, 16, 16, 32, 32), unrolled_widths=(8, 8, 16, 16), last_widths=(8, 16, 16, 32))


def train(data, directory, start=TINY, steps=6, progress=None, **settings):
    run_settings = run.RunSettings(directory, start, loop.Budget(steps), batch=2, **settings)
    return run.train(split_training_data(data)[0], run_settings, progress or Progress(disable=True))


def read_logged_tags(directory):
    return EventAccumulator(str(directory / "tensorboard")).Reload().Tags()


def write_pairs(directory, shift=0):
    for name, scene in (
        ("reflected", SCENE.render_reflected),
        ("clean", lambda time_s: SCENE.render_clean(time_s)[shift:]),
    ):
        (directory / name).mkdir(parents=True)
        for index in range(3):
            Image.fromarray(scene(index)).save(directory / name / f"{index}.jpg")


def test_the_overview_overfits_one_image(photographs):
    render = Renderer(Backgrounds(list_images(photographs)), OverviewStage.size)
    feed = Mixture([RenderedFeed(render, 1, PoolSettings(torch.device("cpu"), (3,)))])
    stage = OverviewStage(CompactErrnet(NetworkConfig(compact=NARROW)), feed, Settings(None)).to(
        memory_format=torch.channels_last
    )
    feed.refill(0, stage.get_mixture())
    batch = max((feed.draw_batch() for _ in range(6)), key=lambda batch: batch["layer"].mean())
    optimisers = stage.build_optimisers()[GENERATOR]
    losses = []
    for _ in range(30):
        parts = stage(GENERATOR, batch)
        sum(parts.values()).backward()
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = 0.005
            optimiser.step()
        stage.zero_grad()
        losses.append(parts["layer"].item())
    assert losses[-1] < losses[0] * 0.65


def test_an_interrupted_run_resumes_to_the_same_weights(photographs, tmp_path, monkeypatch):
    class InterruptingProgress(Progress):
        def update(self, task, completed):
            if task == 1 and completed >= 0.5:
                raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        train(photographs, tmp_path / "resumed", progress=InterruptingProgress(disable=True))
    resumed, uninterrupted = (load_file(train(photographs, tmp_path / name)) for name in ("resumed", "whole"))
    assert all(torch.equal(resumed[name], uninterrupted[name]) for name in uninterrupted)
    tags = read_logged_tags(tmp_path / "whole")
    assert {"pretraining/reflection", "multitask-gan/critic"} < set(tags["scalars"])
    assert tags["images"]
    with pytest.raises(UndomeError, match="holds another network"):
        train(photographs, tmp_path / "whole", NetworkConfig(architecture="dadnet", width=0.06))


def test_training_uses_aligned_and_unaligned_pairs(tmp_path, vgg_file, model, monkeypatch):
    monkeypatch.setattr(
        OverviewStage, "get_mixture", lambda stage: {Kind.UNALIGNED if stage.progress else Kind.ALIGNED: 1}
    )
    monkeypatch.setattr(ErrnetStage, "crop", 64)  # VGG takes seconds at the default size
    write_pairs(tmp_path / "data")
    write_pairs(tmp_path / "data" / "unaligned", shift=9)
    errnet = NetworkConfig(architecture="plain-errnet", width=0.06)
    start = train(tmp_path / "data", tmp_path / "first", errnet, 1, features=str(vgg_file))
    train(tmp_path / "data", tmp_path / "errnet", start, 3, features=str(vgg_file))
    assert {"errnet/unaligned", "errnet/pixels"} < set(read_logged_tags(tmp_path / "errnet")["scalars"])
    train(tmp_path / "data", tmp_path / "compact", model.folder / CHECKPOINT, 2, features=str(vgg_file))
    assert {"overview/unaligned", "overview/layer"} < set(read_logged_tags(tmp_path / "compact")["scalars"])
    with pytest.raises(UndomeError, match="no loss for unaligned"):
        train(tmp_path / "data", tmp_path / "other")


def test_two_processes_train_one_network(photographs, tmp_path):
    script = Path(__file__).parents[1] / "rig" / "distributed_training.py"
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={find_free_port()}"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(
        [*launcher, "--master-addr=127.0.0.1", script, photographs, tmp_path], env=environment, check=True, timeout=480
    )
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(2))
    assert not torch.equal(first.pop("image"), second.pop("image"))
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert load_checkpoint(tmp_path / "run" / CHECKPOINT).config.architecture == "dadnet"


def test_the_command_fine_tunes_the_shipped_model_on_a_dome(photographs, tmp_path, model, estimator):
    shutil.copytree(photographs, tmp_path / "dome" / "backgrounds")
    (tmp_path / "dome" / "plates").mkdir()
    cv2.imwrite(tmp_path / "dome" / "plates" / "1.png", CURVE.to_bytes(SCENE.dome.light)[..., ::-1])
    result = spawn_undome("train", tmp_path / "dome", "-o", tmp_path / "run", "--steps", 2, "--batch", 1)
    assert "before" in result.stdout, result.stderr
    assert f"model: {tmp_path / 'run' / 'model'}" in result.stdout, result.stderr
    assert "leaked" not in result.stderr
    before, after = (
        load_checkpoint(version.folder / CHECKPOINT) for version in (model, Model.open(tmp_path / "run" / "model"))
    )
    for part in ("overview", "tile"):
        old, new = (getattr(network, part).stem[0].weight.detach().numpy() for network in (before, after))
        assert 0 < np.abs(old - new).max() < 0.01
    tuned = BackendSelector(Model.open(tmp_path / "run" / "model"), BackendName.CPU)
    assert (
        cv2.PSNR(
            *(clean_image(backend, SCENE.render_reflected(0), Options()).picture for backend in (tuned, estimator))
        )
        > 42
    )
    assert not any(b"site-packages" in (tuned.model.folder / name).read_bytes() for name in tuned.model.files)


def test_help_lists_the_networks():
    help_text = "".join(run_undome("train", "--help").stdout.split())
    assert all(name in help_text for name in run.STAGES)
