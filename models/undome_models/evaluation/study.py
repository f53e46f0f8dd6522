"""The images that raters grade, and each method's results for them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from undome.errors import UndomeError
from undome.media import images
from undome_models.data.pairs import has_pairs
from undome_models.data.photos import list_images
from undome_models.evaluation.grades import CONTENT_KEY_PREFIX, RESULT_DIRECTORY_MARKER
from undome_models.evaluation.methods import Method, ResultDirectory, compute_content_hash

CACHED_IMAGE_COUNT = 8  # the current and the next image, for a few raters


class DistinctResult(NamedTuple):
    png: bytes
    models: tuple[str, ...]  # the names of the models that produced it


class RenderedImage(NamedTuple):
    input: bytes
    results: dict[str, DistinctResult]  # by content hash, which merges identical results


def _encode_png(rgb: np.ndarray) -> bytes:
    """Every result is served as PNG, since its original format could reveal its model."""
    return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


class Study:
    def __init__(
        self, directory: Path, methods: Mapping[str, Method], track: Callable[[list[Path]], Iterable[Path]] = iter
    ) -> None:
        """Reads every image now, so that an invalid one fails at startup and not during grading."""
        self._directory = directory / "reflected" if has_pairs(directory) else directory
        self._methods = methods
        self._result_directories = {
            name: method for name, method in methods.items() if isinstance(method, ResultDirectory)
        }
        self.models = {
            name: RESULT_DIRECTORY_MARKER if name in self._result_directories else method.hash
            for name, method in methods.items()
        }
        self.keys: dict[str, str] = {}  # each image's key, by its name
        self.results: dict[str, dict[str, str]] = {name: {} for name in self._result_directories}
        self._paths: dict[str, str] = {}  # relative to the directory, by image key
        for path in track(list_images(self._directory)):
            self._add_image(str(path.relative_to(self._directory)))
        if not self._paths:
            raise UndomeError(f"{self._directory} holds no {images.FORMAT_NAMES} images.")
        self._lock = threading.Lock()
        self._render_cached = lru_cache(CACHED_IMAGE_COUNT)(self._render_uncached)

    @property
    def image_keys(self) -> list[str]:
        """The sorted keys. Duplicate images share one key."""
        return sorted(self._paths)

    def _add_image(self, name: str) -> None:
        rgb = images.read_image(self._directory / name).rgb
        key = self.keys[name.encode(errors="backslashreplace").decode()] = CONTENT_KEY_PREFIX + compute_content_hash(
            rgb
        )
        if self._paths.setdefault(key, name) == name:
            for model, directory in self._result_directories.items():
                self.results[model][key] = compute_content_hash(directory.get_result(name, rgb).picture)

    def render_image(self, key: str) -> RenderedImage:
        """Renders all results of an image together, so that response times cannot reveal their models."""
        with self._lock:
            return self._render_cached(key)

    def _render_uncached(self, key: str) -> RenderedImage:
        name = self._paths[key]
        rgb = images.read_image(self._directory / name).rgb
        results = {model: method.get_result(name, rgb).picture for model, method in self._methods.items()}
        hashes = {model: compute_content_hash(result) for model, result in results.items()}
        has_result_changed = any(hashes[model] != stored_hashes[key] for model, stored_hashes in self.results.items())
        if CONTENT_KEY_PREFIX + compute_content_hash(rgb) != key or has_result_changed:
            raise UndomeError(f"{name}, or a result of it, has changed. Start `undome grade` again.")
        models_by_hash = defaultdict(list)
        for model, digest in hashes.items():
            models_by_hash[digest].append(model)
        distinct_results = {
            digest: DistinctResult(_encode_png(results[models[0]]), tuple(models))
            for digest, models in models_by_hash.items()
        }
        return RenderedImage(_encode_png(rgb), distinct_results)
