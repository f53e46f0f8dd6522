"""Neither another config nor a wrong clock deletes the history."""

import time

import pytest

from undome.config.schema import History
from undome.history.database import Database, HistoryError
from undome.history.episodes import Episode, Kind
from undome.history.retention import RetentionPolicy
from undome.history.summary import DAY_S

NOW_S = time.time()


@pytest.fixture
def database(tmp_path):
    """Has an episode for each of the last 40 days, and no stored limits, as after an upgrade."""
    database = Database(tmp_path / "history", 10**9)
    for day in reversed(range(40)):
        end_s = NOW_S - (day + 0.5) * DAY_S
        database.save_episode("lobby", Episode(end_s - 60, end_s, Kind.RING, 0.01), bytes(50_000))
    return database


@pytest.fixture
def run_service(database, tmp_path):
    """Returns the number of the lobby's stills that remain."""

    def run(config_name, cameras=("lobby",), day=0, **settings):
        config_file = config_name and tmp_path / config_name
        if config_file:
            config_file.touch()
        RetentionPolicy(database, History(**settings), config_file).apply_limits(set(cameras), NOW_S + day * DAY_S)
        return sum(episode.has_still for episode in database.list_episodes("lobby", 0, float("inf"), 1000))

    return run


@pytest.mark.parametrize("settings", [{}, {"days": 0}, {"megabytes": 1}])
def test_another_config_deletes_nothing(run_service, settings):
    assert run_service(None, cameras=(), **settings) == 40
    assert run_service("trial.yaml", cameras=["yard"], **settings) == 40
    assert run_service("site.yaml", days=365) == 40
    assert run_service("trial.yaml", cameras=["lobby"], **settings) == 40
    assert run_service(None, cameras=(), **settings) == 40


def test_a_config_can_lower_its_own_limits_after_a_move_and_for_a_removed_camera(run_service, database, tmp_path):
    run_service("site.yaml", days=365)
    assert run_service("site.yaml", days=35) == 35
    (tmp_path / "site.yaml").unlink()
    assert run_service("moved.yaml") == 30
    assert 10 < run_service("moved.yaml", megabytes=1) < 20
    assert run_service("moved.yaml", cameras=(), days=5) == 5
    assert run_service("moved.yaml", cameras=(), days=0) == 0
    assert not database.path.exists()


@pytest.mark.parametrize("clock_error_days", [-20_000, 20, 365])
def test_a_wrong_clock_does_not_expire_the_history(run_service, clock_error_days):
    for _ in range(3):
        assert run_service("site.yaml", day=clock_error_days, days=40) == 40
    assert run_service("site.yaml", days=40) == 40


def test_each_day_of_running_expires_one_day_of_history(run_service):
    assert [run_service("site.yaml", day=day) for day in (0, 1, 2, 400, 401, 402)] == [30, 29, 28, 28, 26, 25]


def test_damaged_limits_are_recreated_and_a_later_format_is_left_unchanged(run_service, database):
    path = database.path.with_name("retention.json")
    path.write_bytes(b"\xff{")
    assert run_service("site.yaml") == 30
    path.write_text('{"undome_format": 2}')
    with pytest.raises(HistoryError, match="later undome"):
        run_service("site.yaml", days=0)
    assert database.list_cameras() == {"lobby"}
