"""`undome.clean`. It runs the same image filter as the command and the REST API."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, ValidationError

from undome.choices import BackendName
from undome.cleaning.done import DoneRecord
from undome.cleaning.output_guard import OutputGuard
from undome.config.schema import Areas, Section, Strength
from undome.errors import UndomeError
from undome.filter.image import clean_image
from undome.filter.options import PASSES, Mode, Options
from undome.filter.veils.detector import VeilDetector
from undome.inference.backends.selection import BackendSelector
from undome.inference.model import SHIPPED, Model
from undome.media import images
from undome.media.image_files import check_no_overwrite, save_image
from undome.media.marking import format_mark

type FilePath = str | os.PathLike[str]
type Source = Image.Image | NDArray[np.uint8] | FilePath
type ModeName = Literal["auto", "always", "off"]
type BackendChoice = Literal["cpu", "auto", "tensorrt", "cuda", "torch"]
type Shapes = Sequence[Sequence[float] | Sequence[Sequence[float]]]

_load_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class _ImageWriter:
    """Holds only data, so that a result can be pickled."""

    original: images.DecodedImage
    changed_rgb: NDArray[np.uint8] | None
    mark: str
    source_path: Path | None
    reference_path: Path | None

    def write_image(self, target: Path, overwrite: bool) -> None:
        check_no_overwrite(filter(None, (self.source_path, self.reference_path)), [target])
        guard = OutputGuard(DoneRecord(target.parent), overwrite, "overwrite=True")
        guard.check_targets([(None, target)])
        rgb = self.original.rgb if self.changed_rgb is None else self.changed_rgb
        mtime_source = self.source_path if self.source_path and self.source_path.exists() else None
        save_image(
            self.original, rgb, target, self.mark, mtime_source, partial(guard.register_output, None, "", target)
        )


@dataclass(frozen=True, eq=False)
class Cleaned[Kind]:
    """What `clean` returns."""

    picture: Kind = field(repr=False)
    """A new array if the input was an array, and otherwise a new Pillow image."""
    changed: bool
    """Whether any pixel changed."""
    confidence: float | None
    """The confidence that there is a ring, from 0 to 1. None if the filter was off."""
    known_view: bool
    """Whether `reference` shows the same view. If not, veil detection was skipped."""
    _writer: _ImageWriter = field(repr=False)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Writes the file that `undome clean` would, in the format that the suffix of `path` denotes.

        It never replaces an input. Without `overwrite`, it replaces only an unmodified output of undome.
        """
        self._writer.write_image(Path(path), overwrite)


class _Arguments(Section):
    mode: Mode
    strength: Strength
    passes: Annotated[int, Field(ge=PASSES.min, le=PASSES.max)]
    untouched: Areas
    backend: BackendName


def _validate_arguments(**arguments: Any) -> _Arguments:
    try:
        return _Arguments(**arguments)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise UndomeError(f"{first_error['loc'][0]}: {first_error['msg'].removeprefix('Value error, ')}.") from None


@cache
def _load_estimator(model_directory: Path, backend: BackendName, _process_id: int) -> BackendSelector:
    """Cached by process ID, since a forked process does not inherit the back end's threads."""
    return BackendSelector(Model.open(model_directory), backend, wait=True)


def _decode_source(source: Source, name: str) -> images.DecodedImage:
    if isinstance(source, str | os.PathLike):
        return images.read_image(Path(source))
    if not isinstance(source, Image.Image | np.ndarray):
        raise TypeError(f"{name} must be a Pillow image, a NumPy array or a path, not {type(source).__name__}")
    try:
        return images.convert_pillow_image(source) if isinstance(source, Image.Image) else images.convert_array(source)
    except UndomeError as error:
        raise type(error)(f"{name}: {error}") from error


def _get_source_path(source: Source | None) -> Path | None:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "filename", None)
    return Path(os.fsdecode(name)).absolute() if name else None


@overload
def clean(
    picture: NDArray[np.uint8],
    *,
    mode: ModeName = ...,
    strength: float = ...,
    passes: int = ...,
    reference: Source | None = ...,
    untouched: Shapes = ...,
    model: FilePath | None = ...,
    backend: BackendChoice = ...,
) -> Cleaned[NDArray[np.uint8]]: ...


@overload
def clean(
    picture: Image.Image | FilePath,
    *,
    mode: ModeName = ...,
    strength: float = ...,
    passes: int = ...,
    reference: Source | None = ...,
    untouched: Shapes = ...,
    model: FilePath | None = ...,
    backend: BackendChoice = ...,
) -> Cleaned[Image.Image]: ...


def clean(
    picture: Source,
    *,
    mode: str = Options.mode,
    strength: float = Options.strength,
    passes: int = Options.passes,
    reference: Source | None = None,
    untouched: Shapes = (),
    model: FilePath | None = None,
    backend: str = BackendName.CPU,
) -> Cleaned[Any]:
    """Removes a dome's reflection from an image, as `undome clean` does. It may be called from several threads.

    Args:
        picture: A Pillow image, an image file's path, or a uint8 array in grey, RGB or RGBA. It is not modified.
        mode: `always` skips the test of whether there is a reflection, and `off` changes nothing.
        strength: How much of the reflection to remove, from 0 to 1.
        passes: Up to 4. More can help on a strong reflection.
        reference: The same view at a clearer time, to remove a veil by.
        untouched: Areas to exclude, in fractions of the image: (left, top, right, bottom), or a list of (x, y).
        model: A model directory to use instead of the shipped model. Each is loaded once, by its first call.
        backend: The inference back end.

    Raises:
        UndomeError: The image, an option or the model cannot be used. The message says why.
        OSError: A file cannot be read.
    """
    arguments = _validate_arguments(mode=mode, strength=strength, passes=passes, untouched=untouched, backend=backend)
    original = _decode_source(picture, "picture")
    detect_veil = None if reference is None else VeilDetector(None, _decode_source(reference, "reference").rgb).detect
    with _load_lock:
        estimator = _load_estimator(Path(model or SHIPPED).resolve(), arguments.backend, os.getpid())
    options = Options(arguments.mode, arguments.strength, arguments.passes, arguments.untouched)
    cleaned = clean_image(estimator, original.rgb, options, detect_veil)
    changed_rgb = None if cleaned.picture is original.rgb else cleaned.picture
    mark = format_mark(estimator.model.hash)
    writer = _ImageWriter(original, changed_rgb, mark, _get_source_path(picture), _get_source_path(reference))
    image = original.to_pillow(cleaned.picture)
    result = np.array(image).reshape(picture.shape) if isinstance(picture, np.ndarray) else image
    return Cleaned(result, cleaned.layer is not None, cleaned.confidence, cleaned.is_known_view, writer)
