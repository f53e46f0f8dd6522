"""Cached timings and crashes of the GPU back ends, so that a later start loads only the fastest."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

from pydantic import BaseModel, ValidationError

from undome.choices import BackendName
from undome.files import write_atomically
from undome.inference.backends.driver import Gpu
from undome.inference.model import Model
from undome.paths import get_cache_directory

PACKAGES = ("undome", "onnxruntime-gpu", "tensorrt-cu13-bindings", "torch")
# A library that crashes the process would do so after every restart, and nothing would be filtered.
MAX_UNFINISHED = 3
UNFINISHED_WINDOW_S = 3600


class StoredTimings(BaseModel):
    undome_format: Literal[1] = 1
    seconds: dict[BackendName, float] = {}  # for a frame
    unfinished: dict[BackendName, list[float]] = {}  # the times of starts during which the process died


def _get_version(package: str) -> str:
    with suppress(PackageNotFoundError):
        return version(package)
    return ""


class Timings:
    """They are valid for one model, GPU, driver and set of libraries."""

    def __init__(self, model: Model, gpu: Gpu) -> None:
        key = hashlib.sha256(repr((model.hash, gpu, *map(_get_version, PACKAGES))).encode()).hexdigest()[:16]
        self._path = get_cache_directory() / "timings" / f"{key}.json"
        self._stored = StoredTimings()
        with suppress(OSError, ValidationError):
            self._stored = StoredTimings.model_validate_json(self._path.read_bytes())
        self.seconds = self._stored.seconds

    def save(self) -> None:
        with suppress(OSError), write_atomically(self._path) as partial:
            partial.write_text(self._stored.model_dump_json())

    def _get_unfinished_starts(self, name: BackendName) -> list[float]:
        return [
            started_s
            for started_s in self._stored.unfinished.get(name, ())
            if time.time() - started_s < UNFINISHED_WINDOW_S
        ]

    def is_crash_looping(self, name: BackendName) -> bool:
        return len(self._get_unfinished_starts(name)) >= MAX_UNFINISHED

    @contextmanager
    def track_start(self, name: BackendName) -> Iterator[None]:
        self._stored.unfinished[name] = [*self._get_unfinished_starts(name), time.time()]
        self.save()
        try:
            yield
        finally:
            del self._stored.unfinished[name]
            self.save()
