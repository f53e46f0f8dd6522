"""Validates path settings before anything opens them. No error quotes a path, since it may be a password."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from undome.config.key_locations import KeyLocations, KeyPath
from undome.errors import UndomeError

PASSWORD_FILE_SETTINGS = ("password_file", "admin_password_file")
PATH_SETTINGS = ("model", "mediamtx", *PASSWORD_FILE_SETTINGS)
MAX_PASSWORD_BYTES = 4096


def _find_path_settings(settings: dict[str, Any], key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _find_path_settings(value, (*key_path, key))
        elif key in PATH_SETTINGS and key_path != ("cameras",) and isinstance(value, str | Path):
            yield (*key_path, key), str(value)


def _resolve_path(text: str, base_directory: Path) -> Path:
    if ":/" in text:
        raise UndomeError("must be a path on this machine, not a URL")
    if any(character < " " for character in text):
        raise UndomeError("contains a control character. Put a path with backslashes in single quotes")
    try:
        path = base_directory / Path(text).expanduser()
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # reported when it is opened
            path.stat()
    except RuntimeError:
        raise UndomeError("starts with ~, but there is no such user or home directory. Use an absolute path") from None
    except (OSError, ValueError) as error:
        raise UndomeError(f"is not a valid path ({getattr(error, 'strerror', 'invalid characters')})") from None
    return path


def read_password_file(path: Path) -> bytes:
    """Accepts only a regular file, since reading a pipe or a device might never end."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            if not is_regular or len(data := file.read(MAX_PASSWORD_BYTES + 1)) > MAX_PASSWORD_BYTES:
                raise UndomeError(f"it must be a regular file of up to {MAX_PASSWORD_BYTES} bytes")
            return data
    except OSError as error:
        raise UndomeError(error.strerror) from None


def validate_paths(settings: dict[str, Any], base_directory: Path, locations: KeyLocations) -> None:
    for key_path, text in _find_path_settings(settings):
        try:
            path = _resolve_path(text, base_directory)
        except UndomeError as error:
            raise UndomeError(f"{locations.format_path(key_path)}: {error}.") from None
        if key_path[-1] in PASSWORD_FILE_SETTINGS:
            try:
                read_password_file(path)
            except UndomeError as error:
                setting = locations.format_path((*key_path[:-1], key_path[-1].removesuffix("_file")))
                raise UndomeError(
                    f"{setting}: cannot read its {key_path[-1]} ({error}). "
                    "A relative path is resolved from the config file's directory."
                ) from None


def list_password_files(settings: dict[str, Any], base_directory: Path) -> list[Path]:
    return [
        _resolve_path(text, base_directory)
        for key_path, text in _find_path_settings(settings)
        if key_path[-1] in PASSWORD_FILE_SETTINGS
    ]
