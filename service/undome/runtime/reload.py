"""Reloads the config when its file, or a password file that it names, changes."""

import logging
import threading
import time
from collections.abc import Callable
from functools import lru_cache

from undome.config.local_paths import read_password_file
from undome.config.source import ConfigSource
from undome.errors import UndomeError
from undome.runtime.service import Service

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.5


def _try_read(read: Callable[..., bytes], *arguments: object) -> bytes | None:
    try:
        return read(*arguments)
    except UndomeError:
        return None


class ConfigWatcher:
    """Compares contents, which also works for editors that replace the file and for Kubernetes' mounts."""

    def __init__(self, source: ConfigSource) -> None:
        """Construct it before loading the config, so that an edit during start-up is not missed."""
        self._source = source
        self._list_password_files = lru_cache(maxsize=1)(source.list_password_files)
        self._is_watched = bool(source.file and source.file.is_file())  # a pipe can be read only once
        self._applied_contents = self._read_contents() if self._is_watched else []

    def start(self, service: Service) -> None:
        if self._is_watched:
            threading.Thread(target=self._watch_files, args=(service,), daemon=True).start()

    def _read_contents(self) -> list[bytes | None]:
        data = _try_read(self._source.read_file)
        return [data, *(_try_read(read_password_file, path) for path in self._list_password_files(data or b""))]

    def _watch_files(self, service: Service) -> None:
        previous = self._applied_contents
        while service.supervisor.is_alive:
            time.sleep(POLL_INTERVAL_S)
            try:
                current = self._read_contents()
                if current == previous != self._applied_contents:  # unchanged for one poll, so not partially written
                    self._applied_contents = current
                    self._reload_config(service)
                previous = current
            except Exception as error:  # after any error, the next edit must still apply
                self._report_error(service, error)

    def _reload_config(self, service: Service) -> None:
        config = self._source.load()
        service.apply_config(config)
        restart_settings = [
            name for name, value in config if name != "cameras" and value != getattr(service.config, name)
        ]
        service.config_problem = (
            f"Restart undome to apply the change to {', '.join(restart_settings)}." if restart_settings else None
        )
        log.info("applied the cameras in %s", self._source.file)
        if service.config_problem:
            log.warning("%s", service.config_problem)

    def _report_error(self, service: Service, error: Exception) -> None:
        is_expected = isinstance(error, UndomeError | OSError)
        problem = str(error) if is_expected else f"{self._source.file} could not be applied ({type(error).__name__})"
        service.config_problem = f"{problem.rstrip('.')}. The config from before stays in use."
        log.warning("%s", service.config_problem, exc_info=None if is_expected else error)
