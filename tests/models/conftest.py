import numpy as np
import pytest
import torch
from PIL import Image

from rig.clips import SCENE
from rig.onnx_export import cache_onnx_operators  # noqa: F401
from rig.weights import write_vgg


@pytest.fixture(scope="session")
def photographs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backgrounds")
    for quarter_turns in range(4):
        Image.fromarray(np.rot90(SCENE.render_clean(quarter_turns), quarter_turns)).save(
            directory / f"{quarter_turns}.jpg"
        )
    return directory


@pytest.fixture(scope="session")
def vgg_file(tmp_path_factory):
    return write_vgg(tmp_path_factory.mktemp("vgg") / "vgg19.safetensors")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.set_num_threads(1)  # without xdist, PyTorch is imported before the variables that limit it are set
    torch.manual_seed(0)
