"""Files that users stored with a release must still load. Each directory is named after the commit that wrote it."""

import hashlib
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from rig.programs import spawn_undome
from undome.choices import BackendName
from undome.config.source import ConfigSource
from undome.errors import UndomeError
from undome.filter.estimate import estimate_in_stages
from undome.filter.image import clean_image
from undome.filter.options import Mode, Options
from undome.inference.backends.selection import BackendSelector
from undome.inference.model import CHECKPOINT, Model
from undome_export.torch_backend import TorchBackend
from undome_models.catalogue import build_network, load_checkpoint
from undome_models.evaluation.grades import open_grades
from undome_models.network.checkpoint import save_checkpoint
from undome_models.network.contract import CompactConfig, NetworkConfig

FIRST_RELEASE = Path(__file__).with_name("471e3ea")


def test_a_released_model_directory_gives_the_same_output():
    model = Model.open(FIRST_RELEASE / "model")
    ramp = np.tile(np.arange(256, dtype=np.uint8).repeat(4)[None, :, None], (544, 1, 3))
    assert model.hash == "2ab444985c7e8359"
    for estimator in (
        BackendSelector(model, BackendName.CPU),
        partial(estimate_in_stages, TorchBackend.load_model(model)),
    ):
        assert clean_image(estimator, ramp, Options(Mode.ALWAYS)).picture.mean() == pytest.approx(57.19, abs=0.1)


def test_a_compact_checkpoint_of_format_1_keeps_its_shape_and_its_constants(model, tmp_path):
    metadata = {"undome_format": "1", "architecture": "compact-errnet", "width": "1", "features": "vgg19"}
    save_file(load_file(model.folder / CHECKPOINT), tmp_path / "old", metadata)
    network = load_checkpoint(tmp_path / "old")
    shapes = sorted((name, tuple(value.shape)) for name, value in network.state_dict().items())
    assert hashlib.sha256(str(shapes).encode()).hexdigest().startswith("84572d9a5c7b2f9e")
    assert (network.config.compact.training_log_odds, network.config.compact.caution) == (1.39, 0.96)


def test_a_checkpoint_stores_its_network_config(tmp_path):
    narrow = (8, 8, 8, 8)
    compact = CompactConfig(
        first_widths=(*narrow, 8), unrolled_widths=narrow, last_widths=narrow, tile_widths=narrow, caution=0.5
    )
    save_checkpoint(network := build_network(NetworkConfig(compact=compact)), tmp_path / "narrow")
    reloaded = load_checkpoint(tmp_path / "narrow")
    assert reloaded.config == network.config
    assert reloaded.tile.stem[0].out_channels == 8
    save_file({"weight": torch.zeros(1)}, tmp_path / "newer", {"undome_format": "99"})
    with pytest.raises(UndomeError, match="Upgrade undome"):
        load_checkpoint(tmp_path / "newer")


def test_released_grades_are_tallied_and_can_be_reopened(tmp_path):
    file = Path(shutil.copy(FIRST_RELEASE / "grades.json", tmp_path))
    rows = [line.split() for line in spawn_undome("grade", "-o", file).stdout.splitlines()]
    assert ["shipped", "4.500", "0", "0", "0", "1", "1", "2"] in rows
    with open_grades(file, {"shipped": "97d7a392519088b1", "my-run/model": "2ab444985c7e8359"}) as grades:
        assert grades.answers["åsa"]["yard/gate.png"].grades == {"shipped": 5, "my-run/model": 3}


def test_a_config_keeps_every_setting(monkeypatch):
    monkeypatch.setenv("UNDOME_TEST_PASSWORD", "shared")
    config = ConfigSource(str(FIRST_RELEASE / "undome.yaml")).load()
    camera = config.cameras["lobby"]
    assert (config.rtsp.port, config.http.host, config.auth.secret, config.backend) == (9654, "::", "shared", "cpu")
    assert config.model == camera.model == FIRST_RELEASE / "model"
    assert config.mediamtx == FIRST_RELEASE / "bin" / "mediamtx"
    assert camera.options == Options(Mode.ALWAYS, 0.8, untouched=((0, 0, 0.4, 0.08),))
    assert (camera.source.password, camera.transport, camera.codecs) == ("p@ss #1", "udp", "software")
    assert list(dict(camera.encoder).values()) == ["h265", "fast", 28, 4_000_000, 1, 720, 10]
    assert (camera.no_signal_s, camera.sub.height, camera.sub.fps) == (30, 240, 5)
    assert (camera.publish.password, camera.publish_raw.path) == ("secret", "/lobby-raw")
