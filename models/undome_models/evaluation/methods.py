"""The methods that are scored or graded: a model, or a directory of results from any tool."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from undome.errors import UndomeError
from undome.filter.estimate import Estimator
from undome.filter.image import Cleaned, VeilCallback, clean_image
from undome.filter.options import Options
from undome.media import images
from undome_models.data.photos import list_images

HASH_DIGITS = 16


def compute_content_hash(rgb: np.ndarray) -> str:
    """Hashes only the pixels, so that an image's name and metadata do not affect the hash."""
    digest = hashlib.sha256(repr(rgb.shape).encode())
    digest.update(np.ascontiguousarray(rgb).data)
    return digest.hexdigest()[:HASH_DIGITS]


@dataclass(frozen=True)
class ModelMethod:
    estimator: Estimator
    options: Options
    hash: str = ""

    def get_result(self, name: str, image: np.ndarray, detect_veil: VeilCallback | None = None) -> Cleaned:
        return clean_image(self.estimator, image, self.options, detect_veil)

    def get_clean_result(self, name: str, image: np.ndarray) -> Cleaned | None:
        return self.get_result(name, image)


class ResultDirectory:
    """Each result has its input's stem, in any format. The directory may mirror the inputs' subdirectories."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        candidates = directory / "reflected", directory / "now"
        self._results_directory = next((candidate for candidate in candidates if candidate.is_dir()), directory)
        self._paths_by_stem = defaultdict(list)
        for path in list_images(directory):
            self._paths_by_stem[path.with_suffix("")].append(path)

    def __bool__(self) -> bool:
        return bool(self._paths_by_stem)

    @cached_property
    def hash(self) -> str:
        files = (path for paths in self._paths_by_stem.values() for path in paths)
        digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in files)
        return hashlib.sha256(b"".join(digests)).hexdigest()[:HASH_DIGITS]

    def get_result(self, name: str, image: np.ndarray, detect_veil: VeilCallback | None = None) -> Cleaned:
        return self._read_result(self._results_directory / name, image)

    def get_clean_result(self, name: str, image: np.ndarray) -> Cleaned | None:
        """Returns None unless the tool was also run on the clean images."""
        has_clean_results = self._results_directory != self._directory and (self._directory / "clean").is_dir()
        return self._read_result(self._directory / "clean" / name, image) if has_clean_results else None

    def _read_result(self, expected_path: Path, image: np.ndarray) -> Cleaned:
        same_stem_paths = self._paths_by_stem.get(expected_path.with_suffix(""), [])
        matches = [expected_path] if expected_path in same_stem_paths else same_stem_paths
        if not matches:
            raise UndomeError(f"{expected_path} is missing. A results directory needs a file named after each input.")
        if len(matches) > 1:
            raise UndomeError(
                f"{' and '.join(map(str, matches))} could each be the result of {expected_path.name}. Keep one."
            )
        if (result := images.read_image(matches[0]).rgb).shape != image.shape:
            sizes = [f"{rgb.shape[1]}x{rgb.shape[0]}" for rgb in (result, image)]
            raise UndomeError(f"{matches[0]} is {sizes[0]}, and its input is {sizes[1]}. They must be the same size.")
        return Cleaned(result, None)


type Method = ModelMethod | ResultDirectory
