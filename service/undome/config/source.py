"""Loads a config. In rising precedence: the environment, a file or a camera's URL, and command-line options."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from undome.config import defaults, document, local_paths
from undome.config.key_locations import KeyLocations
from undome.config.schema import Config
from undome.errors import UndomeError

SINGLE_CAMERA_NAME = "camera"  # the name of a camera that is given by its URL or by the environment
MAX_REPORTED_ERRORS = 5
ENVIRONMENT_SETTINGS = {
    "UNDOME_HOST": ("rtsp.host", "http.host"),
    "UNDOME_RTSP_PORT": ("rtsp.port",),
    "UNDOME_HTTP_PORT": ("http.port",),
    "UNDOME_USERNAME": ("auth.username",),
    "UNDOME_PASSWORD": ("auth.password",),
    "UNDOME_ADMIN_PASSWORD": ("auth.admin_password",),
    "UNDOME_BACKEND": ("backend",),
    "UNDOME_MODEL": ("model",),
    "UNDOME_MEDIAMTX": ("mediamtx",),
}
CAMERA_ENVIRONMENT_SETTINGS = {f"UNDOME_CAMERA_{key.upper()}": key for key in ("url", "username", "password")}


def _set_setting(settings: dict[str, Any], path: str, value: Any, overwrite: bool) -> None:
    section, _, key = path.rpartition(".")
    parent = settings.setdefault(section, {}) if section else settings
    if isinstance(parent, dict) and (overwrite or not {key, f"{key}_file"} & parent.keys()):
        parent[key] = value


def _format_error_details(error: ErrorDetails, locations: KeyLocations, settings: dict[str, Any]) -> str:
    path = tuple(map(str, error["loc"][:-1] if error["loc"][-1:] == ("[key]",) else error["loc"]))
    messages_by_type = {
        "extra_forbidden": "is not a setting. Check its spelling and indentation",
        "missing": "is missing",
        "model_type": "must hold settings, one `key: value` to a line",
        "dict_type": "must hold names, each with its settings indented under it",
        "tuple_type": "must be a list in square brackets",
    }
    default_message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    message = messages_by_type.get(error["type"], default_message)
    return f"{locations.format_path(defaults.find_source_path(settings, path))}: {message}" if path else message


def format_validation_error(error: ValidationError, locations: KeyLocations, settings: dict[str, Any]) -> str:
    """An error in `defaults` is reported once, not once per camera."""
    messages = dict.fromkeys(_format_error_details(details, locations, settings) for details in error.errors())
    return "; ".join(list(messages)[:MAX_REPORTED_ERRORS])


@dataclass(frozen=True)
class ConfigSource:
    target: str | None = field(default=None, repr=False)  # a file, a camera's URL, or nothing
    overrides: dict[str, Any] = field(default_factory=dict)  # keyed by dotted path, such as "rtsp.port"

    @property
    def file(self) -> Path | None:
        # A target that may contain a password is treated as a URL, because no message quotes a URL.
        if not self.target or (not os.path.exists(self.target) and set(self.target) & set(":@=")):  # noqa: PTH110
            return None
        return Path(self.target)

    @property
    def resolved_file(self) -> Path | None:
        """It identifies the config in the state directory."""
        return self.file.resolve() if self.file else None

    def read_file(self) -> bytes:
        if not self.file:
            return b""
        try:
            with self.file.open("rb") as file:
                return file.read(document.MAX_BYTES + 1)
        except OSError as error:
            raise UndomeError(
                f"{self.file}: {error.strerror}. Name a config file, or a camera as rtsp://HOST/PATH."
            ) from None

    def load(self) -> Config:
        data = self.read_file()
        prefix = f"{self.file}: " if self.file else ""
        try:
            return self._build_config(data)
        except UndomeError as error:
            raise UndomeError(f"{prefix}{error}") from None
        except Exception as error:  # its message might quote a password
            raise UndomeError(f"{prefix}the settings cannot be read ({type(error).__name__}).") from None

    def list_password_files(self, data: bytes) -> list[Path]:
        """The password files that the config `data` names, even if the config is otherwise invalid."""
        try:
            return local_paths.list_password_files(document.parse_document(data)[0], self._base_directory)
        except UndomeError:
            return []

    @property
    def _base_directory(self) -> Path:
        return self.file.parent if self.file else Path()

    def _build_config(self, data: bytes) -> Config:
        if self.file:
            settings, locations = document.parse_document(data)
        else:
            settings = self._build_single_camera_settings()
            locations = KeyLocations()
        for variable, paths in ENVIRONMENT_SETTINGS.items():
            for path in paths if os.environ.get(variable) else ():
                _set_setting(settings, path, os.environ[variable], overwrite=False)
        for path, value in self.overrides.items():
            if value is not None:
                _set_setting(settings, path, value, overwrite=True)
        local_paths.validate_paths(settings, self._base_directory, locations)
        try:
            return Config.model_validate(
                defaults.apply_defaults(settings), context={"base_directory": self._base_directory}
            )
        except ValidationError as error:
            raise UndomeError(format_validation_error(error, locations, settings)) from None

    def _build_single_camera_settings(self) -> dict[str, Any]:
        camera = {
            key: os.environ[variable]
            for variable, key in CAMERA_ENVIRONMENT_SETTINGS.items()
            if os.environ.get(variable)
        }
        if self.target:
            camera["url"] = self.target
        return {"cameras": {SINGLE_CAMERA_NAME: camera}} if "url" in camera else {}
