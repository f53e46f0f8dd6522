"""Pairs of images on disk: `reflected/` and `clean/` under the same names, and what `undome synth` adds to them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from undome.errors import UndomeError
from undome.media import images

MIN_SIDE = 7  # the window of SSIM
REFLECTION = "reflection"
ATTENUATION = "attenuation"  # of the scene; a text entry in the reflection's PNG


@dataclass(frozen=True)
class Pair:
    reflected: Path
    clean: Path
    reflection: Path | None = None

    def read_attenuation(self) -> float:
        if self.reflection is None:
            return 1.0
        with Image.open(self.reflection) as reflection:
            return float(reflection.info.get(ATTENUATION, 1))


def find_pairs(directory: Path, input_name: str = "reflected", target_name: str = "clean") -> list[tuple[Path, Path]]:
    reflected = sorted(path for path in (directory / input_name).glob("[!.]*") if images.get_format(path))
    if not reflected:
        raise UndomeError(
            f"{directory} has no images in {input_name}/. "
            f"It needs {input_name}/ and {target_name}/, with the same names."
        )
    pairs = [(path, directory / target_name / path.name) for path in reflected]
    for path, target_path in pairs:
        if not target_path.is_file():
            raise UndomeError(f"{path} has no twin: {target_path} is missing.")
    return pairs


def read_pair(reflected_path: Path, clean_path: Path) -> tuple[str, np.ndarray, np.ndarray]:
    reflected = images.read_image(reflected_path).rgb
    clean = images.read_image(clean_path).rgb
    if reflected.shape != clean.shape:
        raise UndomeError(
            f"{reflected_path} and {clean_path} differ in size: {reflected.shape[:2]} and {clean.shape[:2]}. "
            "A pair must be aligned pixel for pixel."
        )
    if min(clean.shape[:2]) < MIN_SIDE:
        raise UndomeError(f"{clean_path} is too small to score: SSIM needs {MIN_SIDE} pixels each way.")
    return reflected_path.name, reflected, clean


def has_pairs(directory: Path) -> bool:
    return (directory / "reflected").is_dir()


def read_pairs(directory: Path) -> list[Pair]:
    """The reflections are used only if every pair has one."""
    path_pairs = find_pairs(directory) if has_pairs(directory) else []
    reflections = [directory / REFLECTION / clean.name for _, clean in path_pairs]
    if all(map(Path.is_file, reflections)):
        return [Pair(*paths, reflection) for paths, reflection in zip(path_pairs, reflections, strict=True)]
    return [Pair(*paths) for paths in path_pairs]
