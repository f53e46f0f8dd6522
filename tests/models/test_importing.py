"""ERRNet's published checkpoint, and the whole chain from it to a cleaned frame."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from rig.clips import SCENE
from rig.programs import invoke_undome, run_undome
from rig.weights import create_published_errnet, save_legacy_checkpoint
from undome.errors import UndomeError
from undome.filter.tone import CURVE
from undome.inference.backends.engines import EngineCache
from undome.inference.model import Model
from undome_models.catalogue import load_checkpoint
from undome_models.network.checkpoint import save_checkpoint
from undome_models.network.contract import NetworkConfig
from undome_models.network.pretrained import Features
from undome_models.papers.errnet import legacy_format
from undome_models.papers.errnet.importing import import_errnet
from undome_models.papers.errnet.network import Errnet
from undome_models.papers.errnet.recipe import ErrnetStage
from undome_models.render.scene import Dome


@pytest.fixture(scope="module")
def plain_checkpoint():
    return create_published_errnet(input_channels=3)


def test_import_detects_a_network_with_no_hypercolumn(plain_checkpoint, tmp_path):
    model = import_errnet(save_legacy_checkpoint(plain_checkpoint, tmp_path / "errnet.pt"), load_features=None)
    assert model.config.architecture == "plain-errnet"
    assert len(plain_checkpoint["icnn"]) == 122
    assert all(torch.equal(model.icnn.state_dict()[name], value) for name, value in plain_checkpoint["icnn"].items())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"deconv3.conv2d.bias": None}, r"deconv3\.conv2d\.bias is missing"),
        ({"conv2.conv2d.bias": torch.zeros(7)}, r"conv2\.conv2d\.bias is \(7,\), where ERRNet has \(256,\)"),
        ({"extra": torch.zeros(1)}, "where ERRNet has nothing"),
        ({"extra": 3}, "no tensors under"),
    ],
)
def test_import_checks_every_name_and_shape(plain_checkpoint, tmp_path, change, message):
    weights = {name: value for name, value in (plain_checkpoint["icnn"] | change).items() if value is not None}
    with pytest.raises(UndomeError, match=message):
        import_errnet(save_legacy_checkpoint({"icnn": weights}, tmp_path / "errnet.pt"), load_features=None)


def test_the_legacy_format_is_read_as_pytorch_wrote_it(tmp_path):
    tensor = torch.arange(24.0).reshape(4, 6)
    tensors = {"whole": tensor, "view": tensor[1:, ::2].T, "half": tensor.half(), "count": torch.tensor(7)}
    path = save_legacy_checkpoint({"tensors": tensors, "more": [1, (2.5, "three")]}, tmp_path / "old.pt")
    stored = legacy_format.load_checkpoint(path.read_bytes())
    torch.testing.assert_close(stored["tensors"], tensors, rtol=0, atol=0)
    assert stored["more"] == [1, (2.5, "three")]


@pytest.mark.parametrize("save", [save_legacy_checkpoint, torch.save], ids=["as published", "saved again"])
def test_import_reads_either_format_and_rejects_truncated_or_code_running_files(plain_checkpoint, tmp_path, save):
    class CodeRunningPickle:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    save(plain_checkpoint, path := tmp_path / "errnet.pt")
    assert import_errnet(path, load_features=None).config.architecture == "plain-errnet"
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(UndomeError, match="damaged"):
        import_errnet(path, load_features=None)
    save(plain_checkpoint | {"opt_g": CodeRunningPickle()}, path)
    with pytest.raises(UndomeError, match="could run code"):
        import_errnet(path, load_features=None)
    assert not (tmp_path / "ran").exists()


def test_a_damaged_file_or_wrong_features_are_a_clear_error(tmp_path):
    (tmp_path / "empty").touch()
    with pytest.raises(UndomeError, match="damaged"):
        import_errnet(tmp_path / "empty", load_features=None)
    with pytest.raises(UndomeError, match="neither vgg19"):
        Features.load(str(tmp_path / "empty"))


@pytest.mark.slow
def test_the_published_file_becomes_a_checkpoint_that_runs(tmp_path, vgg_file):
    published = create_published_errnet()
    source = save_legacy_checkpoint(published, tmp_path / "errnet_060_00463920.pt")
    target = tmp_path / "errnet.safetensors"
    invoke_undome("import", source, "-o", target, "--features", vgg_file)
    model = load_checkpoint(target)
    assert all(
        torch.allclose(model.icnn.state_dict()[name], weights, atol=1e-3) for name, weights in published["icnn"].items()
    )
    assert torch.allclose(model.vgg.features[0].weight, load_file(vgg_file)["features.0.weight"], atol=1e-3)
    with torch.inference_mode():
        assert model(torch.rand(1, 3, 32, 32)).isfinite().all()


@pytest.mark.slow
def test_the_chain_from_an_errnet_checkpoint_to_engines(tmp_path, vgg_file, monkeypatch):
    """The route of docs/networks.md, with a narrow network. TensorRT-RTX stands in for `export --tensorrt`."""
    trt = pytest.importorskip("tensorrt_rtx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ErrnetStage, "crop", 64)  # VGG takes seconds at the default size
    start = Errnet.create_with_hypercolumn(
        NetworkConfig(architecture="errnet", width=0.03), Features.load(str(vgg_file))
    )
    start.icnn.deconv3.conv2d.bias.data.fill_(0.2)
    save_checkpoint(start, tmp_path / "errnet.safetensors")
    for index in range(2):
        plate = CURVE.to_bytes(Dome((640, 360), seed=(23, 4)[index]).light)
        for directory, image in (("backgrounds", SCENE.render_clean(index)), ("plates", plate)):
            (tmp_path / "dome" / directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"dome/{directory}/{index}.png")
    Image.fromarray(frame := SCENE.render_reflected(0)[:240:2, 100:530:2]).save("frame.png")

    for command in (
        "synth dome -o pairs --recipe plates --count 3 --size 120x120",
        f"train pairs -o run --from errnet.safetensors --tiled --steps 2 --features {vgg_file}",
    ):
        invoke_undome(*command.split())
    run_undome("clean", "frame.png", "-o", "cleaned.png", "--model", "run/model", check=True)

    initial_weight = start.icnn.conv2.conv2d.weight
    trained = load_checkpoint(tmp_path / "run/checkpoint.safetensors")
    change = (trained.icnn.conv2.conv2d.weight - initial_weight).abs()
    assert change.mean() > 2e-5
    assert change.max() < 1e-3
    model = Model.open(tmp_path / "run/model")
    cleaned = np.asarray(Image.open("cleaned.png"))
    assert model.tile_by_tile
    assert (cleaned <= frame).all()
    assert (cleaned < frame).mean() > 0.1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    engines = EngineCache(trt, model, "any GPU")
    sizes = {graph: len(engines.build_engine(graph)) for graph in engines.graphs}
    assert sizes["tiles"] > 2 * 12e6  # all of its weights, in half precision
