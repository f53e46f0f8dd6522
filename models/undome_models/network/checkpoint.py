"""Trained weights on disk. They are safetensors, so opening one runs no code."""

import json
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from undome.errors import UndomeError
from undome.files import write_atomically
from undome_models.network.contract import CompactConfig, Network, NetworkConfig

FORMAT = "2"
LENGTH_BYTES = 8  # a safetensors file starts with the length of its header
# Format 1 stored none of these. They are the values that it was written with, independent of the current defaults.
FORMAT_1_COMPACT_CONFIG = CompactConfig(
    first_widths=(16, 32, 64, 128, 192),
    unrolled_widths=(32, 48, 80, 128),
    last_widths=(32, 64, 96, 144),
    tile_widths=(16, 32, 48, 64),
    training_log_odds=1.39,
    caution=0.96,
    mirrored=False,
)


def _sort_header(data: bytes) -> bytes:
    """safetensors orders the metadata at random, which would give the same weights two hashes."""
    length = int.from_bytes(data[:LENGTH_BYTES], "little")
    header = json.loads(data[LENGTH_BYTES : LENGTH_BYTES + length])
    sorted_header = json.dumps(header, sort_keys=True, separators=(",", ":")).encode().ljust(length)
    return data[:LENGTH_BYTES] + sorted_header + data[LENGTH_BYTES + length :]


def save_checkpoint(model: Network, path: Path) -> None:
    """Kernels are stored in half precision, which halves the file and moves no pixel by a level."""
    weights = {
        name: (value.half() if value.dim() > 1 else value).cpu().contiguous()
        for name, value in model.state_dict().items()
    }
    metadata = {"undome_format": FORMAT, "config": model.config.model_dump_json()}
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(_sort_header(save(weights, metadata=metadata)))


def _parse_config(path: Path, metadata: dict[str, str]) -> NetworkConfig:
    if "undome_format" not in metadata:
        raise UndomeError(f"{path} is not an undome checkpoint. Name one that `undome train` wrote.")
    if metadata["undome_format"] == "1":
        return NetworkConfig.model_validate(metadata | {"compact": FORMAT_1_COMPACT_CONFIG})
    if metadata["undome_format"] != FORMAT:
        raise UndomeError(f"{path} has checkpoint format {metadata['undome_format']}. Upgrade undome.")
    return NetworkConfig.model_validate_json(metadata.get("config", ""))


def read_checkpoint(path: Path, build_network: Callable[[NetworkConfig], Network]) -> Network:
    try:
        with safe_open(path, "pt") as file:
            model = build_network(_parse_config(path, file.metadata() or {}))
            model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (OSError, SafetensorError, RuntimeError, ValidationError) as error:
        hint = " For ERRNet's published file, run `undome import` first." if path.suffix in (".pt", ".pth") else ""
        raise UndomeError(f"{path} is not a readable checkpoint ({str(error).splitlines()[0]}).{hint}") from error
    return model.eval()
