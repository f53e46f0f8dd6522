from types import SimpleNamespace

import pytest

from undome.config.source import ConfigSource
from undome.runtime import reload
from undome_cli.bench.service_process import wait_until

CAMERA = "cameras:\n  lobby:\n    url: rtsp://camera.example/1\n"


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A fake service that records the applied config, and raises for a camera named `bug`."""

    def apply_config(config):
        if "bug" in config.cameras:
            raise ZeroDivisionError("CANARY")
        service.config = service.config.model_copy(update={"cameras": config.cameras})

    monkeypatch.setattr(reload, "POLL_INTERVAL_S", 0.01)
    (file := tmp_path / "undome.yaml").write_text(CAMERA)
    source = ConfigSource(str(file))
    service = SimpleNamespace(
        config=source.load(),
        config_problem=None,
        apply_config=apply_config,
        supervisor=SimpleNamespace(is_alive=True),
        file=file,
    )
    reload.ConfigWatcher(source).start(service)
    yield service
    service.supervisor.is_alive = False


def wait_for_problem(service, text):
    wait_until(lambda: text in (service.config_problem or ""), "the config error", 20)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ("model: ~nobody-here/x", "no such user"),
        pytest.param("cameras: " + "[" * 1000, "nests too deeply", id="brackets"),
        (CAMERA.replace("lobby", "bug"), "ZeroDivisionError"),
    ],
)
def test_any_failure_is_reported_and_the_next_edit_applies(service, caplog, edit, problem):
    service.file.write_text(edit)
    wait_for_problem(service, problem)
    assert "CANARY" not in service.config_problem
    service.file.write_text(CAMERA + "    mode: off")
    wait_until(lambda: service.config.cameras["lobby"].mode == "off" and not service.config_problem, "the edit", 20)
    assert problem in caplog.text


def test_a_password_file_applies_when_it_appears_or_changes(service, tmp_path):
    service.file.write_text(CAMERA + "    password_file: secret")
    wait_for_problem(service, "cannot read its password_file")
    (tmp_path / "secret").write_text("first")
    wait_until(lambda: service.config.cameras["lobby"].secret == "first", "the password", 20)
    (tmp_path / "secret").write_text("second")
    wait_until(lambda: service.config.cameras["lobby"].secret == "second", "the new password", 20)
