"""Cleans and writes image files."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from undome.errors import UndomeError
from undome.files import RenameHook, copy_modification_time, write_atomically
from undome.filter.image import Cleaned
from undome.media import images
from undome.media.memory import translate_memory_errors


class ImageOutcome(NamedTuple):
    is_changed: bool
    is_known_view: bool


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def check_no_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raises if an output is an input. Compares inodes, so that links and other spellings of a path match."""
    input_ids = set(map(_get_file_id, inputs)) - {None}
    for path in outputs:
        # Resolve the path, since `new/..` exists only after the output's directories are created.
        if _get_file_id(Path(os.path.realpath(path))) in input_ids:
            raise UndomeError(f"{path} is an input, and undome never overwrites one. Choose another output.")


def _get_output_format(target: Path) -> str:
    if (format := images.get_format(target)) is None:
        raise UndomeError(f"{target}: a cleaned image's name must end in .jpg, .png, .webp, .avif, .bmp or .tif.")
    return format


def save_image(
    image: images.DecodedImage,
    rgb: np.ndarray,
    target: Path,
    mark: str,
    mtime_source: Path | None,
    before_rename: RenameHook | None = None,
) -> None:
    format = _get_output_format(target)
    try:
        data = image.encode(rgb, format, mark)
    except UndomeError as error:
        raise UndomeError(f"{target}: {error}") from error
    with write_atomically(target, before_rename) as temporary_path:
        temporary_path.write_bytes(data)
        if mtime_source:
            copy_modification_time(mtime_source, temporary_path)


def clean_image_file(
    source: Path,
    target: Path,
    clean_rgb: Callable[[np.ndarray], Cleaned],
    mark: str,
    before_rename: RenameHook | None = None,
) -> ImageOutcome:
    with translate_memory_errors(source):
        image = images.read_image(source)
        _get_output_format(target)  # fail before inference
        cleaned = clean_rgb(image.rgb)
        save_image(image, cleaned.picture, target, mark, source, before_rename)
    return ImageOutcome(cleaned.layer is not None, cleaned.is_known_view)
