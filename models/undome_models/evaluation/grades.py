"""Raters' grades of several models' results, in a file that is written atomically after every answer."""

import fcntl
import hashlib
import secrets
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from undome.errors import UndomeError
from undome.files import write_durably

# Stored instead of a model's hash. A directory is identified by its results' hashes, since results may be added to it.
RESULT_DIRECTORY_MARKER = "results"
CONTENT_KEY_PREFIX = "sha256:"  # marks an image key that is a content hash

Grade = Annotated[int, Field(ge=1, le=5)]


def normalise_rater_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


class Answer(BaseModel):
    grades: dict[str, Grade]  # by model name
    best: list[str]  # several model names in a tie

    def rename_models(self, new_names: Mapping[str, str]) -> Answer:
        return Answer(
            grades={new_names[old_name]: grade for old_name, grade in self.grades.items()},
            best=[new_names[old_name] for old_name in self.best],
        )


class Grades(BaseModel):
    undome_format: Literal[2] = 2
    models: dict[str, str]  # each model's hash, by its latest name
    results: dict[str, dict[str, str]] = {}  # each result's hash, by results directory and then by image key
    shuffle: str = Field(default_factory=secrets.token_hex)
    pictures: dict[str, str] = {}  # each image's latest name, by its key
    raters: dict[str, str] = {}  # each rater's name as first entered, by its key
    answers: dict[str, dict[str, Answer]] = {}  # by rater key and then by image key, in grading order

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, stored: Any) -> Any:
        """Format 1 keys its answers by image name, until `reconcile_images` replaces the names by content hashes."""
        if not isinstance(stored, dict) or stored.get("undome_format") != 1:
            return stored
        answers = {
            rater: {name: {**answer, "best": [answer["best"]]} for name, answer in rater_answers.items()}
            for rater, rater_answers in stored.get("answers", {}).items()
        }
        return stored | {"undome_format": 2, "answers": answers}

    @model_validator(mode="after")
    def _validate_model_names(self) -> Self:
        for answer in chain.from_iterable(rater_answers.values() for rater_answers in self.answers.values()):
            if answer.grades.keys() != self.models.keys() or not set(answer.best) <= self.models.keys():
                raise ValueError(f"an answer names models other than {list(self.models)}: {answer!r}")
        return self

    @classmethod
    def read(cls, path: Path) -> Grades:
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig"))
        except (ValidationError, UnicodeError, LookupError, TypeError, AttributeError) as error:
            raise UndomeError(f"{path} is not a file of grades that this undome can read. Name another.") from error

    def save(self, path: Path) -> None:
        write_durably(path, self.model_dump_json(indent=2) + "\n")

    def derive_token(self, *parts: object) -> str:
        """Hashes `parts` with the secret `shuffle`: deterministic, but unpredictable without the file."""
        return hashlib.sha256(ascii((self.shuffle, parts)).encode()).hexdigest()[:24]

    def shuffle_items(self, items: Iterable[str], *salt: str) -> list[str]:
        """Orders `items` pseudo-randomly by `salt`. Adding an item preserves the order of the others."""
        return sorted(items, key=lambda item: self.derive_token(item, *salt))

    def reconcile_models(self, models: dict[str, str], results: dict[str, dict[str, str]]) -> bool:
        """Renames the stored models to match `models`. Returns False, changing nothing, if they are other models."""

        def is_same_model(old_name: str, new_name: str) -> bool:
            if self.models[old_name] != models[new_name] or models[new_name] != RESULT_DIRECTORY_MARKER:
                return self.models[old_name] == models[new_name]
            stored_hashes = self.results.get(old_name, {})
            shared_keys = stored_hashes.keys() & results[new_name].keys()
            if not shared_keys:
                return old_name == new_name
            return all(stored_hashes[image_key] == results[new_name][image_key] for image_key in shared_keys)

        new_names = {name: name for name in self.models.keys() & models.keys() if is_same_model(name, name)}
        for old_name, new_name in product(self.models, models):
            if old_name not in new_names and new_name not in new_names.values() and is_same_model(old_name, new_name):
                new_names[old_name] = new_name
        if not len(new_names) == len(models) == len(self.models):
            return False
        self.results = {
            new_name: self.results.get(old_name, {}) | results[new_name]
            for old_name, new_name in new_names.items()
            if new_name in results
        }
        self.answers = {
            rater: {image_key: answer.rename_models(new_names) for image_key, answer in rater_answers.items()}
            for rater, rater_answers in self.answers.items()
        }
        self.models = models
        return True

    def reconcile_images(self, keys: Mapping[str, str]) -> None:
        """Converts answers keyed by image name to content keys. `keys` maps each image's name to its key."""
        for rater, rater_answers in self.answers.items():
            self.answers[rater] = rekeyed_answers = {}
            for image_key, answer in rater_answers.items():
                key = image_key if image_key in self.pictures else keys.get(image_key, image_key)
                # If `key` already has an answer, a duplicate image's answer stays under its name.
                rekeyed_answers[image_key if key in rekeyed_answers or key in rater_answers else key] = answer
        self.pictures |= {key: name for name, key in reversed(list(keys.items()))}


@contextmanager
def open_grades(
    path: Path, models: dict[str, str], results: dict[str, dict[str, str]] | None = None
) -> Iterator[Grades]:
    """Loads or creates the grades under a lock, since two processes on one file would overwrite each other's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UndomeError(
                f"Another `undome grade` is saving to {path}. Use its page, or name another file."
            ) from None
        grades = Grades.read(path) if path.exists() else Grades(models=models)
        if not grades.reconcile_models(models, results or {}):
            raise UndomeError(
                f"{path} holds grades of other models or results ({', '.join(grades.models)}, as they were then). "
                "Name another file."
            )
        yield grades
