"""Stores episodes and their stills in one SQLite file, readable only by its owner."""

import logging
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from undome.errors import UndomeError
from undome.history.episodes import Episode, Kind

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
BUSY_TIMEOUT_S = 2.0
CORRUPTION_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# With auto_vacuum, the file shrinks as rows are deleted. AUTOINCREMENT prevents reuse of an old still's URL.
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS episodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
    kind TEXT NOT NULL, strength REAL NOT NULL, is_forced INTEGER NOT NULL, UNIQUE (camera, start_s)
);
CREATE TABLE IF NOT EXISTS stills (
    episode INTEGER PRIMARY KEY REFERENCES episodes ON DELETE CASCADE, jpeg BLOB NOT NULL
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# The upsert key is the start time, since an episode's id is invalid once the file has been recreated.
UPSERT_EPISODE = """
INSERT INTO episodes (camera, start_s, end_s, kind, strength, is_forced) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (camera, start_s) DO UPDATE SET end_s = excluded.end_s, kind = excluded.kind, strength = excluded.strength
"""
MOVE_EPISODE = "UPDATE OR IGNORE episodes SET start_s = ? WHERE camera = ? AND start_s = ?"
SELECT_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
DELETE_OLDEST_EPISODES = "DELETE FROM episodes WHERE id IN (SELECT id FROM episodes ORDER BY id LIMIT 100)"
# Deletes from the camera with the most stills, so that one with intermittent glare does not evict the others' stills.
DELETE_ONE_STILL = """
DELETE FROM stills WHERE episode = (
    SELECT min(episode) FROM stills JOIN episodes ON id = episode GROUP BY camera ORDER BY count(*) DESC, 1 LIMIT 1
)
"""


class HistoryError(UndomeError):
    pass


class Database:
    """Thread-safe. Each call reopens the file, so that a deleted or repaired file is detected."""

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.path = directory / "episodes.sqlite"
        self.max_bytes = max_bytes
        self._quarantine_path = directory / "episodes.damaged"
        self._lock = threading.Lock()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=BUSY_TIMEOUT_S):
            raise HistoryError(f"The history in {self.path} cannot be used (the disk is not responding).")
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(0o600)  # SQLite gives its journal the same mode
            with closing(sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_S)) as connection, connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise HistoryError(
                        f"The history in {self.path} has format {version} from a later undome, and is left unchanged."
                    )
                connection.executescript(f"PRAGMA foreign_keys = ON; {'' if version else SCHEMA}")
                yield connection
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in CORRUPTION_ERROR_CODES:
                self._quarantine_file()
            cause = error.strerror if isinstance(error, OSError) else error
            raise HistoryError(f"The history in {self.path} cannot be used ({cause}). Video is not affected.") from None
        finally:
            self._lock.release()

    def _quarantine_file(self) -> None:
        try:
            self.path.replace(self._quarantine_path)
            log.warning("the history was damaged, so a new one is started. The old file is %s", self._quarantine_path)
        except OSError as error:
            log.warning("the damaged history %s cannot be renamed (%s)", self.path, error.strerror)

    def save_episode(self, camera: str, episode: Episode, still: bytes | None = None) -> None:
        """Inserts or updates `episode`, and sets its `id`, `saved_start_s` and `has_still`."""
        start_s = episode.start_s
        key = camera, start_s
        with self._open_transaction() as connection:
            if episode.saved_start_s not in (None, start_s):
                connection.execute(MOVE_EPISODE, (start_s, camera, episode.saved_start_s))
            connection.execute(UPSERT_EPISODE, (*key, episode.end_s, episode.kind, episode.strength, episode.is_forced))
            (episode_id,) = connection.execute(
                "SELECT id FROM episodes WHERE camera = ? AND start_s = ?", key
            ).fetchone()
            if still:
                connection.execute("REPLACE INTO stills VALUES (?, ?)", (episode_id, still))
            self._enforce_size_limit(connection)
            has_still = connection.execute("SELECT 1 FROM stills WHERE episode = ?", (episode_id,)).fetchone()
        episode.id = episode_id
        episode.saved_start_s = start_s
        episode.has_still = bool(has_still)

    def _enforce_size_limit(self, connection: sqlite3.Connection) -> None:
        while connection.execute(SELECT_USED_BYTES).fetchone()[0] > self.max_bytes:
            if (
                not connection.execute(DELETE_ONE_STILL).rowcount
                and not connection.execute(DELETE_OLDEST_EPISODES).rowcount
            ):
                break

    def delete_expired(self, cutoffs_s: Mapping[str, float]) -> None:
        """Deletes each camera's episodes that ended before its cutoff."""
        if self.path.exists():
            with self._open_transaction() as connection:
                connection.executemany("DELETE FROM episodes WHERE camera = ? AND end_s < ?", cutoffs_s.items())
                self._enforce_size_limit(connection)

    def delete_quarantined_file(self, before_s: float) -> None:
        if self._quarantine_path.exists() and self._quarantine_path.stat().st_mtime < before_s:
            self._quarantine_path.unlink()

    def delete_files(self) -> None:
        for path in filter(Path.exists, (self.path, self._quarantine_path)):
            path.unlink()

    def _fetch_rows(self, query: str, *parameters: object) -> list[tuple]:
        if not self.path.exists():  # a camera that never has glare writes nothing
            return []
        with self._open_transaction() as connection:
            return connection.execute(query, parameters).fetchall()

    def list_cameras(self) -> set[str]:
        return {camera for (camera,) in self._fetch_rows("SELECT DISTINCT camera FROM episodes")}

    def list_episodes(self, camera: str, since_s: float, before_s: float, limit: int) -> list[Episode]:
        """The episodes that ended at or after `since_s` and started before `before_s`, newest first."""
        rows = self._fetch_rows(
            "SELECT start_s, end_s, kind, strength, is_forced, id, EXISTS (SELECT 1 FROM stills WHERE episode = id) "
            "FROM episodes WHERE camera = ? AND end_s >= ? AND start_s < ? ORDER BY start_s DESC LIMIT ?",
            *(camera, since_s, before_s, limit),
        )
        return [Episode(row[0], row[1], Kind(row[2]), row[3], bool(row[4]), row[5], bool(row[6])) for row in rows]

    def list_spans(self, camera: str, since_s: float) -> list[tuple[float, float]]:
        """The start and end of each episode that was not forced, since only those indicate the dome's condition."""
        query = "SELECT start_s, end_s FROM episodes WHERE camera = ? AND end_s >= ? AND NOT is_forced"
        return self._fetch_rows(query, camera, since_s)

    def load_still(self, camera: str, episode_id: int) -> bytes | None:
        query = "SELECT jpeg FROM stills JOIN episodes ON id = episode WHERE camera = ? AND id = ?"
        return next((row[0] for row in self._fetch_rows(query, camera, episode_id)), None)
