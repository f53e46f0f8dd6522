"""Reads PyTorch's file format from before 1.6, which ERRNet was published in. PyTorch has no safe reader for it."""

import io
import pickle
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

MAGIC = 0x1950A86A20F9469CFC6C
COUNT_BYTES = 8
STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
}


def _rebuild_tensor(
    storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
) -> Tensor:
    return storage.as_strided(shape, strides, offset)


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds only tensors and plain containers. If `storages` is None, it only records each storage's dtype."""

    def __init__(self, file: io.BytesIO, storages: dict[str, Tensor] | None = None) -> None:
        super().__init__(file)
        self._storages = storages
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in STORAGE_DTYPES:
            return STORAGE_DTYPES[name]
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: None if self._storages is None else _rebuild_tensor(*arguments)
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed")

    def persistent_load(self, pid: Any) -> Tensor | None:
        _, dtype, key, *_ = pid
        self.dtypes[key] = dtype
        return None if self._storages is None else self._storages[key]


def load_checkpoint(data: bytes) -> Any:
    """The file has three header pickles, the contents, the storages' keys, and then each storage's values."""
    file = io.BytesIO(data)
    magic, _version, _system = (_RestrictedUnpickler(file).load() for _ in range(3))
    if magic != MAGIC:
        raise ValueError(f"magic number {magic!r} does not match PyTorch's {MAGIC}")
    contents_offset = file.tell()
    dtype_scanner = _RestrictedUnpickler(file)
    storages = {}
    dtype_scanner.load()
    for key in _RestrictedUnpickler(file).load():
        dtype = dtype_scanner.dtypes[key]
        count = int.from_bytes(file.read(COUNT_BYTES), "little")
        storages[key] = torch.frombuffer(bytearray(file.read(count * dtype.itemsize)), dtype=dtype, count=count)
    file.seek(contents_offset)
    return _RestrictedUnpickler(file, storages).load()
