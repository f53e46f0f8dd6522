"""The training data in a user's directory, and the part of it that is held out for scoring."""

from dataclasses import dataclass, replace
from pathlib import Path

from undome.errors import UndomeError
from undome_models.data.pairs import Pair, has_pairs, read_pair, read_pairs
from undome_models.data.photos import BACKGROUNDS, PLATES, list_images, load_image

TRAIN = "train"
TEST = "test"
UNALIGNED = "unaligned"
HELD_OUT_FRACTION = 1 / 8
MAX_HELD_OUT = 16
MIN_PLATES_TO_HOLD_OUT = 4


def _split_items[Item](items: list[Item]) -> tuple[list[Item], list[Item]]:
    """The last are held out: captures sort by time, and adjacent frames are similar."""
    training_count = len(items) - min(max(1, round(len(items) * HELD_OUT_FRACTION)), MAX_HELD_OUT)
    return items[:training_count], items[training_count:]


@dataclass(frozen=True)
class TrainingData:
    backgrounds: list[Path]
    plates: list[Path]
    pairs: list[Pair]
    unaligned: list[Pair]
    is_user_data: bool = True  # from the user's camera, not a collection of photographs

    @classmethod
    def read(cls, directory: Path) -> TrainingData:
        parts = list_images(directory / BACKGROUNDS), list_images(directory / PLATES)
        user_data = cls(*parts, read_pairs(directory), read_pairs(directory / UNALIGNED))
        if user_data.scenes or user_data.plates:
            return user_data
        if has_pairs(directory / TRAIN) or has_pairs(directory / TEST):
            raise UndomeError(
                f"{directory} holds pairs with reflections. To train on it, it needs both {TRAIN}/ and {TEST}/."
            )
        return replace(user_data, backgrounds=list_images(directory), is_user_data=False)

    @property
    def scenes(self) -> list[Path]:
        """Every image with no reflection."""
        return self.backgrounds + [pair.clean for pair in self.pairs + self.unaligned]

    def validate_images(self) -> None:
        """A user's own images are few, and a bad one should fail before the training, not after it."""
        for path in (*self.plates, *self.backgrounds[-MAX_HELD_OUT:]):
            load_image(path)
        for pair in self.unaligned:
            load_image(pair.reflected), load_image(pair.clean)
        for pair in self.pairs:
            if not pair.reflection:
                read_pair(pair.reflected, pair.clean)


def split_training_data(directory: Path) -> tuple[TrainingData, TrainingData]:
    if has_pairs(directory / TRAIN) and has_pairs(directory / TEST):
        return TrainingData.read(directory / TRAIN), TrainingData.read(directory / TEST)
    all_data = TrainingData.read(directory)
    all_data.validate_images()
    plates = _split_items(all_data.plates) if len(all_data.plates) >= MIN_PLATES_TO_HOLD_OUT else (all_data.plates,) * 2
    parts = zip(
        _split_items(all_data.backgrounds),
        plates,
        _split_items(all_data.pairs),
        _split_items(all_data.unaligned),
        strict=True,
    )
    training, held_out = (TrainingData(*part, is_user_data=all_data.is_user_data) for part in parts)
    if not training.scenes:
        raise UndomeError(
            f"{directory} needs at least two images with no reflection, one of them to score on. "
            f"Add some: undome capture CAMERA -o {directory}"
        )
    return training, held_out
