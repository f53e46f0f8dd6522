"""Only one service at a time uses a state directory."""

import pytest

from undome.config.schema import Config
from undome.errors import UndomeError
from undome.runtime import state_lock
from undome.runtime.service import Service
from undome.runtime.state_lock import lock_state_directory


def test_a_second_service_is_refused_with_the_remedy_until_the_first_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(state_lock, "LOCK_TIMEOUT_S", 0)
    expected_error = pytest.raises(UndomeError, match=f"{tmp_path}.*XDG_STATE_HOME")
    with Service(Config(), state_directory=tmp_path), expected_error, Service(Config(), state_directory=tmp_path):
        pass
    with lock_state_directory(tmp_path):
        assert (tmp_path / state_lock.LOCK_NAME).exists()


def test_an_unwritable_state_directory_does_not_prevent_a_start(tmp_path):
    (tmp_path / "file").touch()
    with lock_state_directory(tmp_path / "file" / "undome"):
        assert [path.name for path in tmp_path.iterdir()] == ["file"]
