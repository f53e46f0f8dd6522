"""Settings that were changed over HTTP. Each overrides the config until the config changes that setting."""

import hashlib
import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictBool

from undome.config.schema import Areas, Camera, Config, Section, Strength
from undome.config.source import SINGLE_CAMERA_NAME
from undome.errors import UndomeError
from undome.files import write_durably
from undome.filter.options import HELP, Mode
from undome.paths import get_state_directory

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Adjustments(Section):
    """Any of a camera's settings that can be changed over HTTP."""

    mode: Mode | None = Field(default=None, description=HELP["mode"])
    strength: Annotated[Strength, Field(strict=True)] | None = Field(default=None, description=HELP["strength"])
    veils: StrictBool | None = Field(default=None, description=HELP["veils"])
    untouched: Areas | None = Field(default=None, description=HELP["untouched"])

    @property
    def specified(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}


class _StoredOverrides(BaseModel):
    undome_format: int
    changed: Adjustments
    in_config: Adjustments  # the config's value of each changed setting, at the time of the change
    config_file: str | None = None


def get_storage_key(name: str, camera: Camera) -> str:
    """All cameras served without a config file have the same name, so their key includes the URL's fingerprint."""
    return f"{name}@{camera.url.fingerprint}" if name == SINGLE_CAMERA_NAME else name


class Overrides:
    """One camera's overrides, stored in one JSON file.

    Another config's file for a camera of the same name is read but never written: changes go to a separate file.
    """

    def __init__(self, state_directory: Path, name: str, configured: Camera, config_file: Path | None = None) -> None:
        self.configured = configured
        self.problem: str | None = None
        self._config_file = str(config_file) if config_file else None
        shared_path = state_directory / "settings" / f"{get_storage_key(name, configured)}.json"
        config_digest = hashlib.sha256(os.fsencode(config_file or "")).hexdigest()[:12]
        self._separate_path = shared_path.with_stem(f"{shared_path.stem}+{config_digest}")
        self._path = self._separate_path if os.path.exists(self._separate_path) else shared_path  # noqa: PTH110
        self._is_from_later_version = False
        stored = self._read_file()
        changed = stored.changed.specified if stored else {}
        previous_config = stored.in_config.specified if stored else {}
        self.changed = {
            setting: value
            for setting, value in changed.items()
            if value is not None and previous_config.get(setting) == getattr(configured, setting)
        }
        self.outdated = sorted(changed.keys() - self.changed.keys())
        if stored and self._is_from_other_config(stored):
            self._path = self._separate_path

    def _is_from_other_config(self, stored: _StoredOverrides) -> bool:
        if stored.config_file == self._config_file:
            return False
        # A file that names no config may be another's if it does not match this one.
        return os.path.exists(stored.config_file) if stored.config_file else bool(self.outdated)  # noqa: PTH110

    @property
    def camera(self) -> Camera:
        return self.configured.model_copy(update=self.changed)

    @property
    def configured_values(self) -> dict[str, Any]:
        return {setting: getattr(self.configured, setting) for setting in self.changed}

    def apply_adjustments(self, adjustments: Adjustments) -> None:
        """None resets a setting to the config's value. Nothing changes unless the write succeeds."""
        if self._is_from_later_version:
            raise UndomeError(self.problem)
        merged = self.changed | adjustments.specified
        changed = {name: value for name, value in merged.items() if value not in (None, getattr(self.configured, name))}
        try:
            self._write_file(changed)
        except OSError as error:
            raise UndomeError(
                f"Nothing was changed, because {self._path.parent} cannot keep the settings ({error.strerror})."
            ) from None
        self.changed = changed
        self.outdated = []
        self.problem = None

    def _read_file(self) -> _StoredOverrides | None:
        try:
            document = json.loads(self._path.read_bytes())
            self._is_from_later_version = document["undome_format"] > FORMAT_VERSION
            if not self._is_from_later_version:
                return _StoredOverrides.model_validate(document)
            reason = "it is from a later undome"
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            reason = str(error.strerror)
        except ValueError, LookupError, TypeError:
            reason = "it is damaged"
        self.problem = f"The settings in {self._path} cannot be read ({reason}), so those of the config are in use."
        return None

    def _write_file(self, changed: dict[str, Any]) -> None:
        if not changed and self._path != self._separate_path:  # an empty separate file hides the shared one
            self._path.unlink(missing_ok=True)
            return
        in_config = {setting: getattr(self.configured, setting) for setting in changed}
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        document = {
            "undome_format": FORMAT_VERSION,
            "changed": changed,
            "in_config": in_config,
            "config_file": self._config_file,
        }
        write_durably(self._path, json.dumps(document))


def load_overrides(state_directory: Path, name: str, camera: Camera, config_file: Path | None) -> Overrides:
    """For the service: it logs any problem, and deletes the overrides that the config has replaced."""
    overrides = Overrides(state_directory, name, camera, config_file)
    if overrides.problem:
        log.warning("%s: %s", name, overrides.problem)
    if overrides.outdated:
        log.info("%s: the config's new %s replaces the dashboard's", name, " and ".join(overrides.outdated))
        with suppress(UndomeError):  # so that undoing the edit does not restore them
            overrides.apply_adjustments(Adjustments())
    return overrides


def apply_stored_overrides(config: Config, config_file: Path | None) -> Config:
    """Returns `config` as the service would run it. This writes nothing."""
    cameras = {
        name: Overrides(get_state_directory(), name, camera, config_file).camera
        for name, camera in config.cameras.items()
    }
    return config.model_copy(update={"cameras": cameras})
