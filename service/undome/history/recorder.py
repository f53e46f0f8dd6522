"""Polls the cameras for glare and records the history, in threads outside the frame path."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from undome.config.schema import History
from undome.history.database import Database, HistoryError
from undome.history.episodes import Episode, EpisodeTracker, Glare
from undome.history.retention import RetentionPolicy
from undome.history.summary import DAY_S, SUMMARY_DAYS, Summary
from undome.media.views import View
from undome.worker.snapshot_client import SnapshotRequest, request_snapshot

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.5
# The most of an episode that a power failure can lose. It is long because many hosts run from a memory card.
SAVE_INTERVAL_S = 60.0
CLEANUP_INTERVAL_S = 300.0
RETRY_INTERVAL_S = 5.0
STILL_REQUEST = SnapshotRequest(View.BOTH, 352)  # whole JPEG blocks, so that both halves compress alike
STILL_REFRESH_RATIO = 1.3  # the still is replaced when the strength grows by this factor
MIN_STILL_INTERVAL_S = 3.0
MAX_UNSAVED_EPISODES = 1000  # per camera, queued while the disk is full
STOP_TIMEOUT_S = 2.0


class GlareObservation(NamedTuple):
    camera: str
    glare: Glare | None
    snapshot_socket: Path


@dataclass
class _CameraState:
    observation: GlareObservation
    tracker: EpisodeTracker = field(default_factory=EpisodeTracker)
    unsaved_episodes: deque[Episode] = field(default_factory=lambda: deque(maxlen=MAX_UNSAVED_EPISODES))
    summary: Summary = field(default_factory=Summary)
    last_saved_s: float = -math.inf
    still_strength: float = 0.0


class HistoryRecorder:
    """One thread polls the cameras and another writes, so that a slow disk does not distort an episode's times."""

    def __init__(
        self,
        directory: Path,
        settings: History,
        observe_cameras: Callable[[], dict[str, GlareObservation]],
        config_file: Path | None = None,
    ) -> None:
        """`observe_cameras` returns each camera's observation, keyed by its stored name."""
        self.database = Database(directory, settings.megabytes * 10**6)
        self.days = settings.days
        self.problem: str | None = None
        self._retention = RetentionPolicy(self.database, settings, config_file)
        self._observe_cameras = observe_cameras
        self._cameras: dict[str, _CameraState] = {}
        self._last_cleanup_s = -math.inf
        self._cleaned_cameras: dict[str, _CameraState] | None = None  # `_cameras` at the last cleanup
        self._stop_event = threading.Event()

    def get_open_episode(self, key: str) -> Episode | None:
        return camera.tracker.current_episode if (camera := self._cameras.get(key)) else None

    def get_summary(self, key: str) -> Summary:
        return camera.summary if (camera := self._cameras.get(key)) else Summary()

    @contextmanager
    def run_threads(self) -> Iterator[None]:
        self._poll_cameras()
        threads = [threading.Thread(target=loop, daemon=True) for loop in (self._run_poll_loop, self._run_write_loop)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stop_event.set()
            for thread in threads:
                thread.join(STOP_TIMEOUT_S)

    def _run_poll_loop(self) -> None:
        while not self._stop_event.wait(POLL_INTERVAL_S):
            self._poll_cameras()

    def _poll_cameras(self) -> None:
        # A camera that is no longer observed counts as having no glare.
        defaults = {key: camera.observation._replace(glare=None) for key, camera in self._cameras.items()}
        for key, observation in (defaults | self._observe_cameras()).items():
            if key not in self._cameras:
                self._cameras = self._cameras | {key: _CameraState(observation)}
            camera = self._cameras[key]
            previous_episode = camera.tracker.current_episode
            camera.observation = observation
            if ended_episode := camera.tracker.add_observation(observation.glare, time.monotonic(), time.time()):
                camera.unsaved_episodes.append(ended_episode)
                duration = timedelta(seconds=round(ended_episode.end_s - ended_episode.start_s))
                log.info(
                    "%s: glare ended after %s (%s, %.2f%% of white)",
                    observation.camera,
                    duration,
                    ended_episode.kind,
                    ended_episode.strength * 100,
                )
            if (episode := camera.tracker.current_episode) and episode is not previous_episode:
                log.info("%s: glare started (%s)", observation.camera, episode.kind)

    def _run_write_loop(self) -> None:
        self._write_history()
        while not self._stop_event.wait(RETRY_INTERVAL_S if self.problem else POLL_INTERVAL_S):
            self._write_history()
        self._write_history()

    def _write_history(self) -> None:
        try:
            cameras = self._cameras
            is_cleanup_due = (
                cameras is not self._cleaned_cameras or time.monotonic() - self._last_cleanup_s > CLEANUP_INTERVAL_S
            )
            if is_cleanup_due:
                self._retention.apply_limits(cameras.keys(), time.time())
            started_s = time.monotonic()
            for key, camera in cameras.items() if self.days else ():
                if self._save_camera(key, camera) or is_cleanup_due:
                    camera.summary = Summary.from_spans(
                        self.database.list_spans(key, time.time() - SUMMARY_DAYS * DAY_S), time.time()
                    )
            if is_cleanup_due:
                self._cleaned_cameras = cameras
                self._last_cleanup_s = started_s
            self.problem = None
        except (HistoryError, OSError) as error:
            self.problem = str(error)
            log.warning("%s", error)

    def _save_camera(self, key: str, camera: _CameraState) -> bool:
        """True if an episode was saved."""
        has_ended = bool(camera.unsaved_episodes)
        while camera.unsaved_episodes:
            self.database.save_episode(key, camera.unsaved_episodes[0])
            camera.unsaved_episodes.popleft()
        if (episode := camera.tracker.current_episode) is None:
            return has_ended
        elapsed_s = time.monotonic() - camera.last_saved_s
        glare = camera.observation.glare
        is_stopping = self._stop_event.is_set()
        if is_due := episode.saved_start_s != episode.start_s or elapsed_s > SAVE_INTERVAL_S or is_stopping:
            # Saved separately from the still, which may be slow to fetch or too large to fit.
            self.database.save_episode(key, episode)
            camera.last_saved_s = time.monotonic()
        needs_still = glare and (not episode.has_still or glare.strength > camera.still_strength * STILL_REFRESH_RATIO)
        if glare and needs_still and not is_stopping and (is_due or elapsed_s > MIN_STILL_INTERVAL_S):
            self.database.save_episode(
                key, episode, still := request_snapshot(camera.observation.snapshot_socket, STILL_REQUEST)
            )
            camera.last_saved_s = time.monotonic()
            camera.still_strength = glare.strength if still else 0
        return has_ended or is_due
