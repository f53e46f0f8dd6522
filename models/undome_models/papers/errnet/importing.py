"""Imports the checkpoint that ERRNet's authors published."""

import io
import pickle
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from undome.choices import NetworkName
from undome.errors import UndomeError
from undome_models.network.contract import NetworkConfig
from undome_models.network.pretrained import Features
from undome_models.papers.errnet import legacy_format
from undome_models.papers.errnet.network import HYPERCOLUMN_CHANNELS, Errnet

FIRST_KERNEL_KEY = "conv1.conv2d.weight"
ZIP_MAGIC = b"PK"


def _read_published_weights(path: Path) -> dict[str, Tensor]:
    data = path.read_bytes()
    try:
        if data.startswith(ZIP_MAGIC):  # re-saved by PyTorch 1.6 or later
            stored = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True, mmap=False)
        else:
            stored = legacy_format.load_checkpoint(data)
    except pickle.UnpicklingError as error:
        raise UndomeError(
            f"{path} is not a file of tensors and numbers alone. Opening it could run code, so undome does not."
        ) from error
    except Exception as error:  # a corrupt pickle can raise many exception types
        raise UndomeError(f"{path} is not a PyTorch checkpoint, or it is damaged.") from error
    weights = stored.get("icnn") if isinstance(stored, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise UndomeError(f"{path} is not an ERRNet checkpoint: it has no tensors under `icnn`.")
    return weights


def import_errnet(path: Path, load_features: Callable[[], Features]) -> Errnet:
    """The checkpoint omits the hypercolumn's VGG weights, so `load_features` supplies them."""
    weights = _read_published_weights(path)
    if FIRST_KERNEL_KEY in weights and weights[FIRST_KERNEL_KEY].shape[1:2] == (HYPERCOLUMN_CHANNELS,):
        model = Errnet.create_with_hypercolumn(NetworkConfig(architecture=NetworkName.ERRNET), load_features())
    else:
        model = Errnet(NetworkConfig(architecture=NetworkName.PLAIN_ERRNET))
    expected_shapes, actual_shapes = (
        {name: tuple(tensor.shape) for name, tensor in state.items()} for state in (model.icnn.state_dict(), weights)
    )
    for name in (*expected_shapes, *actual_shapes):
        if expected_shapes.get(name) != actual_shapes.get(name):
            raise UndomeError(
                f"{path} is not an ERRNet checkpoint: {name} is {actual_shapes.get(name, 'missing')}, "
                f"where ERRNet has {expected_shapes.get(name, 'nothing')}."
            )
    model.icnn.load_state_dict(weights)
    return model.eval()
