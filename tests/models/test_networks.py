"""The published networks. Each gets the same tests."""

from functools import cache, partial
from typing import NamedTuple

import cv2
import pytest
import torch

from rig.clips import SCENE
from rig.programs import invoke_undome
from undome.choices import NetworkName
from undome.filter.estimate import estimate_in_stages
from undome.filter.image import clean_image
from undome.filter.options import Mode, Options
from undome.inference.backends.onnx_runtime import OnnxRuntimeBackend
from undome.inference.model import Model
from undome_export import export as export_module
from undome_export.torch_backend import TorchBackend
from undome_models import catalogue
from undome_models.data.feed import Kind, Mixture
from undome_models.network.checkpoint import save_checkpoint
from undome_models.network.contract import ImageNetwork, NetworkConfig
from undome_models.network.vgg import Vgg
from undome_models.papers.dadnet import network as dadnet
from undome_models.papers.errnet import network as errnet
from undome_models.papers.ibcln import network as ibcln
from undome_models.papers.ragnet import network as ragnet
from undome_models.train import STAGES
from undome_models.training.stage import CRITIC, GENERATOR, Settings

TRAINING_STEPS = 30


# Layers that no loss reaches. They are part of the published parameter counts.
UNUSED_LAYERS = {
    NetworkName.IBCLN: {"model.reflection.half_output.0", "model.reflection.quarter_output.0"},
    NetworkName.RAGNET: {f"model.second.guide.features.{index}" for index in (28, 30, 32, 34)},
}


class TrainingCase(NamedTuple):
    side: int  # of the image
    learning_rate: float


PUBLISHED = {
    NetworkName.PLAIN_ERRNET: TrainingCase(64, 0.002),
    NetworkName.IBCLN: TrainingCase(24, 0.002),
    NetworkName.RAGNET: TrainingCase(32, 0.005),
    NetworkName.DADNET: TrainingCase(256, 0.003),
    NetworkName.MULTITASK_GAN: TrainingCase(256, 0.006),
}


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_parameter_counts_are_the_published_ones():
    with torch.device("meta"):
        networks = {name: catalogue.build_network(NetworkConfig(architecture=name)) for name in NetworkName}
        critics = [module.build_discriminator(NetworkConfig()) for module in (errnet, ibcln, ragnet)]
        critics += dadnet.build_discriminators(NetworkConfig())
    assert (count_parameters(networks["errnet"].icnn), count_parameters(networks["errnet"].vgg)) == (
        18_953_379,
        12_944_960,
    )
    assert count_parameters(networks["plain-errnet"]) == 18_576_547
    assert list(map(count_parameters, networks["ibcln"].children())) == [10_804_169] * 2
    assert list(map(count_parameters, networks["ragnet"].children())) == [60_731_715, 85_981_379]
    assert count_parameters(networks["dadnet"]) == 54_410_246
    assert list(map(count_parameters, networks["multitask-gan"].children())) == [54_413_955] * 2
    assert list(map(count_parameters, critics)) == [9_937_089, 2_764_737, 138_817, 666_433, 666_433, 2_768_705]


def test_vgg_has_torchvisions_numbering():
    names = Vgg("vgg19", "relu5_4", lambda _: 1).names
    assert [names.index(f"relu{block}_1") for block in range(1, 6)] == [1, 6, 11, 20, 29]
    assert [names.index(f"conv{block}_2") for block in range(1, 6)] == [2, 7, 12, 21, 30]


class PixelsAsFeatures:
    def build_vgg(self):
        return lambda image, taps: [image] * len(taps)


class SingleBatchFeed:
    kind = Kind.SYNTHETIC

    def __init__(self, side):
        blurred = (
            cv2.resize(cv2.blur(image, (41, 41)), (side, side))
            for image in (SCENE.render_reflected(0), SCENE.render_clean(0))
        )
        reflected, clean = (torch.from_numpy(image).permute(2, 0, 1)[None] / 255 for image in blurred)
        self.batch = {"reflected": reflected, "clean": clean, "attenuation": torch.ones(1)}
        self.batch["layer"] = self.batch["reflection"] = (reflected - clean).relu()


def build_stage(name, index=-1):
    """A narrow network in a stage of its own recipe, and one batch."""
    torch.manual_seed(0)
    model = catalogue.build_network(NetworkConfig(architecture=name, width=0.125))
    feed = SingleBatchFeed(PUBLISHED[name].side)
    stage = STAGES[name][index](model, Mixture([feed]), Settings(PixelsAsFeatures))
    stage.progress = 0.4  # the adversarial terms have begun
    return stage, feed.batch


def compute_scene_error(model, batch):
    return (model(batch["reflected"]) - batch["clean"]).abs().mean()


@pytest.mark.parametrize(("name", "index"), [(name, index) for name in PUBLISHED for index in range(len(STAGES[name]))])
def test_each_loss_has_a_gradient_for_every_parameter_that_it_optimises(name, index):
    stage, batch = build_stage(name, index)
    names = {parameter: parameter_name for parameter_name, parameter in stage.named_parameters()}
    for role, (optimiser,) in stage.build_optimisers().items():
        parameters = optimiser.param_groups[0]["params"]
        stage.zero_grad()
        sum(stage(role, batch).values()).backward()
        unused = {names[parameter].rpartition(".")[0] for parameter in parameters if parameter.grad is None}
        assert unused == (UNUSED_LAYERS.get(name, set()) if role == GENERATOR else set())
        assert all(parameter.grad.isfinite().all() for parameter in parameters if parameter.grad is not None)


@cache
def train_briefly(name):
    """Returns the network after a few steps of its recipe, and its error on the scene before and after."""
    stage, batch = build_stage(name)
    optimisers = stage.build_optimisers()
    initial_error = compute_scene_error(stage.model, batch).item()
    for step in range(TRAINING_STEPS):
        for role in (GENERATOR,) if step else (CRITIC, GENERATOR):
            (optimiser,) = optimisers[role]
            optimiser.param_groups[0]["lr"] = PUBLISHED[name].learning_rate
            optimiser.zero_grad()
            sum(stage(role, batch).values()).backward()
            optimiser.step()
    return stage.model, initial_error, compute_scene_error(stage.model, batch).item()


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_training_reduces_the_scene_error(name):
    _, initial_error, error = train_briefly(name)
    assert error < initial_error / 2


@pytest.fixture(scope="module")
def traced_graphs():
    return {}


@pytest.fixture
def _reuse_common_graphs(monkeypatch, traced_graphs):
    """Graphs that contain no network are traced only once. Each export still checks them."""
    write_graph = export_module.write_graph

    def write_cached_graph(graph, path, tile_by_tile, for_gpu):
        key = path.name, tile_by_tile
        if key not in traced_graphs or graph.name == "overview" or tile_by_tile:
            write_graph(graph, path, tile_by_tile, for_gpu)
            traced_graphs[key] = path.read_bytes()
        path.write_bytes(traced_graphs[key])

    monkeypatch.setattr(export_module, "write_graph", write_cached_graph)


@pytest.mark.slow
@pytest.mark.usefixtures("_reuse_common_graphs")
@pytest.mark.parametrize("name", ["ibcln", "ragnet", "dadnet", "multitask-gan"])  # ERRNet's is in its whole chain
def test_the_export_matches_pytorch_and_only_darkens(name, tmp_path):
    save_checkpoint(train_briefly(NetworkName(name))[0], tmp_path / "checkpoint")
    is_tiled = name == "dadnet"
    assert "fp16" in invoke_undome("export", tmp_path / "checkpoint", "-o", tmp_path / "model", *["--tiled"] * is_tiled)
    model = Model.open(tmp_path / "model")
    image = SCENE.render_reflected(0)[:300, 100:500]
    exported, original = (
        clean_image(partial(estimate_in_stages, backend), image, Options(Mode.ALWAYS)).picture
        for backend in (OnnxRuntimeBackend(model), TorchBackend.load_model(model))
    )
    assert model.tile_by_tile == is_tiled
    assert cv2.PSNR(exported, original) > 55
    assert (exported <= image).all()
    assert (exported < image).any()


class GainNetwork(ImageNetwork):
    def __init__(self, gain):
        super().__init__(NetworkConfig())
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, image):
        return image * self.gain


@pytest.mark.parametrize("tiled", [False, True])
def test_the_layer_is_the_light_that_a_network_removed(tiled):
    image = cv2.blur(SCENE.render_clean(0), (25, 25))
    dimmed, brightened = (
        clean_image(partial(estimate_in_stages, TorchBackend(GainNetwork(gain), tile_by_tile=tiled)), image, Options())
        for gain in (0.8, 1.2)
    )
    assert cv2.PSNR(dimmed.picture, cv2.convertScaleAbs(image, alpha=0.8)) > 44
    assert brightened.picture is image
