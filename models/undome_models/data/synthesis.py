"""Writing a seeded data set. Sources are split before they are paired, so none is in both splits."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from undome.choices import RecipeName
from undome.errors import UndomeError
from undome_models.data.backgrounds import Backgrounds
from undome_models.data.pairs import ATTENUATION, REFLECTION
from undome_models.data.photos import BACKGROUNDS, PLATES
from undome_models.data.recipes import PlateRecipe, RenderedRecipe, ScreenRecipe, SyntheticPair
from undome_models.data.training_data import TEST, TRAIN, TrainingData
from undome_models.render.reflection import FAMILIES

INDEX_FILENAME = "pairs.csv"
SIZES = {RecipeName.RENDERED: (960, 540), RecipeName.PLATES: (256, 256), RecipeName.SCREEN: (256, 256)}


@dataclass(frozen=True)
class SynthesisSettings:
    recipe: RecipeName
    count: int
    test_fraction: float
    seed: int
    size: tuple[int, int] | None
    kind: str | None
    threshold: float
    watermarked: bool


def _split_sources(paths: list[Path], settings: SynthesisSettings, min_count: int, location: str) -> list[list[Path]]:
    if len(paths) < 2 * min_count:
        raise UndomeError(
            f"This recipe needs at least {2 * min_count} images in {location}, to split in two. There are {len(paths)}."
        )
    shuffled = [paths[index] for index in np.random.default_rng(settings.seed).permutation(len(paths))]
    test_count = min(max(round(len(paths) * settings.test_fraction), min_count), len(paths) - min_count)
    return [sorted(shuffled[test_count:]), sorted(shuffled[:test_count])]


def _create_recipes(source_directory: Path, settings: SynthesisSettings) -> list[Callable[[Generator], SyntheticPair]]:
    """For training, then for testing."""
    data = TrainingData.read(source_directory)
    size = settings.size or SIZES[settings.recipe]
    location = str(source_directory / BACKGROUNDS if data.is_user_data else source_directory)
    scenes = _split_sources(data.backgrounds, settings, 2 if settings.recipe is RecipeName.SCREEN else 1, location)
    if settings.kind not in (None, *FAMILIES):
        raise UndomeError(f"--kind is {settings.kind!r}. It must be one of {', '.join(FAMILIES)}.")
    if settings.recipe is RecipeName.PLATES:
        plates = _split_sources(data.plates, settings, 1, str(source_directory / PLATES))
        return [
            PlateRecipe(*split, size, settings.threshold, settings.watermarked)
            for split in zip(scenes, plates, strict=True)
        ]
    if settings.recipe is RecipeName.SCREEN:
        return [ScreenRecipe(split, size) for split in scenes]
    return [RenderedRecipe(Backgrounds(split), size, settings.kind) for split in scenes]


def _write_pair(pair: SyntheticPair, directory: Path, name: str) -> None:
    metadata = PngInfo()
    metadata.add_text(ATTENUATION, f"{pair.attenuation:.4f}")
    for part, pixels in (("reflected", pair.reflected), ("clean", pair.clean), (REFLECTION, pair.reflection)):
        (directory / part).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(np.rint(pixels.clip(0, 1) * 255).astype(np.uint8))
        image.save(directory / part / name, compress_level=1, pnginfo=metadata)


def synthesise_pairs(source_directory: Path, output_directory: Path, settings: SynthesisSettings) -> Iterator[Path]:
    """Yields each pair's image as it is written."""
    if output_directory.exists() and any(output_directory.iterdir()):
        raise UndomeError(f"{output_directory} is not empty. Name a new directory, so that two data sets do not mix.")
    test_count = min(max(1, round(settings.count * settings.test_fraction)), settings.count - 1)
    splits = zip(
        (TRAIN, TEST),
        (settings.count - test_count, test_count),
        _create_recipes(source_directory, settings),
        strict=True,
    )
    for split_index, (split, count, recipe) in enumerate(splits):
        rows = [("name", "sources")]
        for index in range(count):
            pair = recipe(np.random.default_rng((settings.seed, split_index, index)))
            name = f"{index:06}-{pair.kind}.png"
            _write_pair(pair, output_directory / split, name)
            sources = " + ".join(f"./{path.relative_to(source_directory)}" for path in pair.sources)
            rows.append((name, sources))
            yield output_directory / split / "reflected" / name
        with (output_directory / split / INDEX_FILENAME).open(
            "w", encoding="utf-8", errors="replace", newline=""
        ) as table:
            csv.writer(table).writerows(rows)
