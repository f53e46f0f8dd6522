import logging
import resource
import sqlite3
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from undome import sockets
from undome.config.schema import History
from undome.history import episodes, recorder
from undome.history.database import Database, HistoryError
from undome.history.episodes import MAX_GAP_S, Episode, EpisodeTracker, Glare, Kind
from undome.history.summary import DAY_S, Summary
from undome_cli.bench.service_process import wait_until

HOUR_S = 3600
RING = Glare(Kind.RING, 0.002)
VEIL = Glare(Kind.VEIL, 0.03)
FORMAT_1 = """
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
    kind TEXT NOT NULL, strength REAL NOT NULL, is_forced INTEGER NOT NULL, UNIQUE (camera, start_s)
);
CREATE TABLE stills (episode INTEGER PRIMARY KEY REFERENCES episodes ON DELETE CASCADE, jpeg BLOB NOT NULL);
INSERT INTO episodes VALUES (7, 'lobby', 100, 160, 'ring and veil', 0.01, 0);
INSERT INTO stills VALUES (7, x'ffd8');
PRAGMA user_version = 1;
"""


def list_episodes(database, camera="lobby"):
    return database.list_episodes(camera, 0, float("inf"), 10_000)


def create_episode(start_s, seconds=10):
    return Episode(start_s, start_s + seconds, *RING)


def run_sql(database, script):
    with closing(sqlite3.connect(database.path)) as connection:
        connection.executescript(script)


@given(st.lists(st.tuples(st.integers(1, 30), st.sampled_from([None, RING, VEIL]))))
def test_episodes_cover_all_glare_and_are_separated_by_the_maximum_gap(steps):
    tracker = EpisodeTracker()
    now_s = 0
    observations = []
    ended_episodes = []
    for step_s, glare in [*steps, (100, None)]:
        now_s += step_s
        observations += [(now_s, glare)] if glare else []
        ended_episodes += filter(None, [tracker.add_observation(glare, now_s, now_s)])
    assert all(later.start_s - earlier.end_s > MAX_GAP_S for earlier, later in pairwise(ended_episodes))
    groups = [
        [(time_s, glare) for time_s, glare in observations if episode.start_s <= time_s <= episode.end_s]
        for episode in ended_episodes
    ]
    assert sum(map(len, groups)) == len(observations)
    for episode, group in zip(ended_episodes, groups, strict=True):
        kinds = {glare.kind for _, glare in group}
        assert (episode.start_s, episode.end_s, episode.strength) == (
            group[0][0],
            group[-1][0],
            max(glare.strength for _, glare in group),
        )
        assert episode.kind is (Kind.BOTH if len(kinds) > 1 else kinds.pop())


def test_wall_clock_step_moves_an_open_episode_and_keeps_its_duration():
    tracker = EpisodeTracker()
    tracker.add_observation(RING, 5, 1000)
    tracker.add_observation(RING, 8, 2e9)
    assert (tracker.current_episode.start_s, tracker.current_episode.end_s) == (2e9 - 3, 2e9)


@pytest.mark.parametrize(
    ("hours", "needs_cleaning"),
    [([], False), ([2, 2], False), ([1, 0, 1, 0, 1], True), ([6], True), ([0.5] * 7, False), ([0, 0, 5, 5, 5], False)],
)
def test_dome_needs_cleaning_after_long_or_daily_glare(hours, needs_cleaning):
    """`hours` is each day's glare, most recent first."""
    spans = [(-day * DAY_S - glare_hours * HOUR_S, -day * DAY_S) for day, glare_hours in enumerate(hours)]
    assert Summary.from_spans(spans, 0).needs_cleaning is needs_cleaning


def test_format_1_opens(tmp_path):
    run_sql(database := Database(tmp_path, 10**6), FORMAT_1)
    assert list_episodes(database) == [Episode(100, 160, Kind.BOTH, 0.01, False, 7, True)]
    assert database.load_still("lobby", 7) == b"\xff\xd8"
    assert database.load_still("yard", 7) is None


def test_size_limit_evicts_the_busiest_cameras_oldest_stills_and_no_episode(tmp_path):
    database = Database(tmp_path / "history", 300_000)
    database.save_episode("quiet", create_episode(0), bytes(50_000))
    for start_s in range(100, 120):
        database.save_episode("lobby", create_episode(start_s), bytes(50_000))
        assert database.path.stat().st_size <= 300_000
    assert [episode.has_still for episode in list_episodes(database)] == [True] * 4 + [False] * 16
    assert list_episodes(database, "quiet")[0].has_still
    assert all(path.stat().st_mode & 0o077 == 0 for path in (database.path, database.path.parent))
    database.delete_expired({"lobby": 129, "quiet": 129})
    assert [episode.start_s for episode in list_episodes(database)] == [119]
    assert database.path.stat().st_size < 100_000


def test_later_format_is_left_unchanged(tmp_path):
    run_sql(database := Database(tmp_path, 10**6), "PRAGMA user_version = 2")
    original_bytes = database.path.read_bytes()
    with pytest.raises(HistoryError, match="later undome"):
        database.save_episode("lobby", create_episode(0))
    assert database.path.read_bytes() == original_bytes


@pytest.fixture
def start_recorder(tmp_path, monkeypatch):
    """Starts a recorder with short intervals. Its camera reports `state["glare"]`, and each still is larger."""

    def send_still(connection):
        connection.recv()
        stills.append(bytes(20_000 + len(stills)))
        connection.send(stills[-1])

    @contextmanager
    def run_recorder(**settings):
        def observe_cameras():
            return {"lobby": recorder.GlareObservation("lobby", state["glare"], tmp_path / "frames")}

        state = {"glare": None}
        history = recorder.HistoryRecorder(tmp_path / "history", History(**settings), observe_cameras)
        with history.run_threads():
            yield history, state

    stills = []
    for name in ("POLL_INTERVAL_S", "RETRY_INTERVAL_S", "MIN_STILL_INTERVAL_S"):
        monkeypatch.setattr(recorder, name, 0.01)
    monkeypatch.setattr(episodes, "MAX_GAP_S", 0.5)
    sockets.start_server(tmp_path / "frames", send_still)
    return run_recorder


def wait_for_still(history):
    return wait_until(
        lambda: next((episode for episode in list_episodes(history.database) if episode.has_still), None), "a still", 20
    )


def test_episode_is_stored_at_its_start_and_its_still_is_refreshed_as_strength_grows(start_recorder, caplog):
    with caplog.at_level(logging.INFO), start_recorder() as (history, camera):
        camera["glare"] = RING
        first_still = history.database.load_still("lobby", wait_for_still(history).id)
        assert "lobby: glare started (ring)" in caplog.text
        assert history.get_open_episode("lobby")
        camera["glare"] = VEIL
        wait_until(
            lambda: history.database.load_still("lobby", list_episodes(history.database)[0].id) != first_still,
            "a new still",
            20,
        )
        camera["glare"] = None
        wait_until(
            lambda: "glare ended" in caplog.text and history.get_summary("lobby").daily_s[0], "the episode to end", 20
        )
    assert list_episodes(history.database)[0].strength == VEIL.strength
    assert history.get_open_episode("lobby") is None


def test_corrupt_file_is_quarantined_and_recording_continues(start_recorder, tmp_path):
    (tmp_path / "history").mkdir()
    (tmp_path / "history" / "episodes.sqlite").write_bytes(b"not a database" * 500)
    with start_recorder() as (history, camera):
        wait_until((tmp_path / "history" / "episodes.damaged").exists, "the file to be quarantined", 20)
        camera["glare"] = RING
        assert wait_for_still(history).kind is Kind.RING


@contextmanager
def simulate_full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_episodes_are_queued_while_the_disk_is_full(start_recorder):
    with start_recorder() as (history, camera):
        with simulate_full_disk():
            camera["glare"] = RING
            wait_until(lambda: history.problem, "the error", 20)
            camera["glare"] = None
            wait_until(lambda: not history.get_open_episode("lobby"), "the episode to end", 20)
        wait_until(lambda: not history.problem and list_episodes(history.database), "the episode", 20)


@pytest.mark.parametrize(("days", "expected_count"), [(30, 1), (0, 0)])
def test_old_episodes_expire_even_for_removed_cameras(start_recorder, tmp_path, days, expected_count):
    database = Database(tmp_path / "history", 10**6)
    for age_days in (31, 29):
        for name in ("lobby", "gone"):
            database.save_episode(name, create_episode(time.time() - age_days * DAY_S), b"still")
    with start_recorder(days=days) as (history, camera):
        camera["glare"] = RING
        wait_until(lambda: history.get_open_episode("lobby"), "the episode", 20)
    assert len(list_episodes(database, "gone")) == expected_count
    assert database.path.exists() == bool(days)


def test_an_open_episode_counts_after_the_clock_is_corrected(start_recorder, monkeypatch):
    clock = SimpleNamespace(monotonic=time.monotonic, time=lambda: time.time() - 3 * DAY_S)
    monkeypatch.setattr(recorder, "time", clock)
    with start_recorder() as (history, camera):
        camera["glare"] = RING
        episode_id = wait_for_still(history).id
        clock.time = time.time
        wait_until(lambda: history.database.list_spans("lobby", time.time() - HOUR_S), "the episode to move", 20)
    assert history.get_summary("lobby").daily_s[0] > 0
    (episode,) = list_episodes(history.database)
    assert episode.id == episode_id
    assert episode.has_still
    assert time.time() - HOUR_S < episode.start_s < episode.end_s
