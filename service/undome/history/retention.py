"""The history's limits for each camera. They are stored, so that one config's do not delete another's episodes."""

import logging
import math
import os
from collections.abc import Set
from pathlib import Path

from pydantic import BaseModel

from undome.config.schema import History
from undome.files import write_durably
from undome.history.database import Database, HistoryError
from undome.history.run_calendar import compute_cutoff_s, get_day_number

log = logging.getLogger(__name__)

FORMAT = 1
NO_CONFIG_FILE = ""


class _Header(BaseModel):
    undome_format: int = FORMAT


class _Stored(_Header):
    limits: dict[str, dict[str, History]] = {}  # by camera, then by the path of each config that has served it
    run_days: list[int] = []


class RetentionPolicy:
    """A camera gets the most generous limits among its configs. One with no known config is not expired."""

    def __init__(self, database: Database, settings: History, config_file: Path | None) -> None:
        self._database = database
        self._settings = settings
        self._config_key = str(config_file or NO_CONFIG_FILE)
        self._path = database.path.with_name("retention.json")
        self._stored: _Stored | None = None
        self._saved_json: str | None = None
        self._initial_bytes = 0

    def apply_limits(self, active_cameras: Set[str], now_s: float) -> None:
        """Deletes what has expired, and sets the database's size limit. Call it before a new camera's first save."""
        stored = self._stored = self._stored or self._load_file()
        recorded_cameras = self._database.list_cameras()
        self._register_cameras(stored, active_cameras, recorded_cameras)
        stored.run_days = sorted({*stored.run_days, get_day_number(now_s)})
        if self._saved_json or recorded_cameras or (active_cameras and self._settings.days):
            self._save_file(stored)

        all_limits = [self._settings, *(limits for configs in stored.limits.values() for limits in configs.values())]
        has_unknown_cameras = bool(recorded_cameras - stored.limits.keys())
        max_bytes = max(limits.megabytes for limits in all_limits) * 10**6
        self._database.max_bytes = max(max_bytes, self._initial_bytes) if has_unknown_cameras else max_bytes
        max_days = max(limits.days for limits in all_limits)
        if not max_days and not has_unknown_cameras:
            self._database.delete_files()
            return
        cutoffs_s = {}
        for camera in recorded_cameras & stored.limits.keys():
            days = max(limits.days for limits in stored.limits[camera].values())
            cutoffs_s[camera] = compute_cutoff_s(stored.run_days, now_s, days) if days else math.inf
        self._database.delete_expired(cutoffs_s)
        self._database.delete_quarantined_file(compute_cutoff_s(stored.run_days, now_s, max_days))

    def _register_cameras(self, stored: _Stored, active_cameras: Set[str], recorded_cameras: Set[str]) -> None:
        own_cameras = set(active_cameras)
        unknown_cameras = recorded_cameras - stored.limits.keys()
        if own_cameras & unknown_cameras:  # this config wrote the database before limits were stored
            own_cameras |= unknown_cameras
        if self._config_key != NO_CONFIG_FILE:  # include the cameras that were removed from the file
            own_cameras |= {camera for camera, configs in stored.limits.items() if self._config_key in configs}
        for camera in own_cameras:
            # Drop the limits of a config that was moved or deleted.
            configs = {path: limits for path, limits in stored.limits.get(camera, {}).items() if os.path.exists(path)}  # noqa: PTH110
            stored.limits[camera] = configs | {self._config_key: self._settings}
        stored.limits = {
            camera: configs
            for camera, configs in stored.limits.items()
            if configs and (camera in active_cameras or camera in recorded_cameras)
        }

    def _load_file(self) -> _Stored:
        stored = _Stored()
        if self._database.path.exists():
            status = self._database.path.stat()
            self._initial_bytes = status.st_size
            stored.run_days = [get_day_number(status.st_mtime)]
        try:
            text = self._path.read_text(encoding="utf-8")
            if (version := _Header.model_validate_json(text).undome_format) > FORMAT:
                raise HistoryError(f"{self._path} has format {version} from a later undome, and is left unchanged.")
            stored = _Stored.model_validate_json(text)
            self._saved_json = text
        except FileNotFoundError, NotADirectoryError:
            pass
        except ValueError:
            log.warning("%s is damaged, so it is recreated", self._path)
        return stored

    def _save_file(self, stored: _Stored) -> None:
        if (text := stored.model_dump_json()) == self._saved_json:
            return
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_durably(self._path, text, 0o600)
            self._saved_json = text
        except OSError as error:  # expiry must still run, since it frees space
            log.warning("cannot write %s (%s)", self._path, error.strerror)
