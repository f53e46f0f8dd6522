import json

import pytest

from undome.config.schema import Camera
from undome.config.source import ConfigSource
from undome.errors import UndomeError
from undome.runtime.overrides import Adjustments, Overrides, load_overrides

TRIANGLE = ((0.1, 0.2), (0.5, 0.2), (0.3, 0.7))
FORMAT_1 = """{"undome_format": 1, "changed": {"mode": "off", "untouched": [[[0.1, 0.2], [0.5, 0.2], [0.3, 0.7]]]},
"in_config": {"mode": "auto", "untouched": []}}"""


@pytest.fixture
def open_overrides(tmp_path):
    def open_camera_overrides(name="lobby", url="rtsp://camera.example/1", **settings):
        return Overrides(tmp_path, name, Camera(url=url, **settings))

    return open_camera_overrides


@pytest.fixture
def settings_path(tmp_path):
    (tmp_path / "settings").mkdir()
    return tmp_path / "settings" / "lobby.json"


def test_format_1_opens(open_overrides, settings_path):
    settings_path.write_text(FORMAT_1)
    assert (open_overrides().camera.mode, open_overrides().camera.untouched) == ("off", (TRIANGLE,))


def test_a_change_lasts_until_the_config_changes_that_setting(open_overrides):
    open_overrides().apply_adjustments(Adjustments(strength=0, veils=False, untouched=[TRIANGLE]))
    assert open_overrides(mode="always").changed == {"strength": 0, "veils": False, "untouched": (TRIANGLE,)}
    edited = open_overrides(strength=0.7)
    assert (edited.camera.strength, edited.camera.veils, edited.outdated) == (0.7, False, ["strength"])
    assert edited.configured_values == {"veils": True, "untouched": ()}


def test_null_or_the_configured_value_resets_an_override(open_overrides, settings_path):
    open_overrides(untouched=[TRIANGLE]).apply_adjustments(Adjustments(mode="off", untouched=[]))
    assert open_overrides(untouched=[TRIANGLE]).camera.untouched == ()
    open_overrides(untouched=[TRIANGLE]).apply_adjustments(Adjustments(mode=None, untouched=[TRIANGLE]))
    assert not settings_path.exists()


def test_cameras_without_a_config_file_are_keyed_by_url(open_overrides):
    open_overrides("camera", "rtsp://a:one@first.example/s?password=one").apply_adjustments(Adjustments(mode="off"))
    assert open_overrides("camera", "rtsp://a:two@first.example/s?password=two").camera.mode == "off"
    assert open_overrides("camera", "rtsp://a:one@second.example/s?password=one").camera.mode == "auto"


@pytest.mark.parametrize("text", ["", "[]", FORMAT_1[:40], FORMAT_1.replace("off", "of"), "\0" * 9])
def test_a_damaged_file_is_reported_and_the_next_change_replaces_it(open_overrides, settings_path, text):
    settings_path.write_text(text)
    damaged = open_overrides()
    assert "damaged" in damaged.problem
    assert damaged.camera.mode == "auto"
    damaged.apply_adjustments(Adjustments(veils=False))
    assert open_overrides().problem is None
    assert open_overrides().changed == {"veils": False}


def test_a_file_of_a_later_format_is_not_modified(open_overrides, settings_path):
    settings_path.write_text(text := json.dumps({"undome_format": 2}))
    with pytest.raises(UndomeError, match="later undome"):
        open_overrides().apply_adjustments(Adjustments(mode="off"))
    assert settings_path.read_text() == text


def test_a_change_that_cannot_be_stored_is_not_applied(open_overrides, tmp_path):
    (tmp_path / "settings").touch()
    overrides = open_overrides()
    with pytest.raises(UndomeError, match="Nothing was changed"):
        overrides.apply_adjustments(Adjustments(mode="off"))
    assert overrides.camera.mode == "auto"


@pytest.mark.parametrize("stores_config_path", [True, False])
def test_another_config_with_the_same_camera_name_deletes_no_change(tmp_path, settings_path, stores_config_path):
    def load_config_overrides(config_name, **settings):
        path = tmp_path / config_name
        path.write_text(json.dumps({"cameras": {"lobby": {"url": "rtsp://camera.example/1", **settings}}}))
        source = ConfigSource(str(path))
        return load_overrides(tmp_path, "lobby", source.load().cameras["lobby"], source.resolved_file)

    if stores_config_path:
        load_config_overrides("site.yaml").apply_adjustments(Adjustments(mode="off", untouched=[TRIANGLE]))
    else:
        settings_path.write_text(FORMAT_1)
    load_config_overrides("trial.yaml", untouched=[[0, 0, 0.2, 0.1]]).apply_adjustments(Adjustments(mode=None))
    assert load_config_overrides("trial.yaml").changed == {}
    assert load_config_overrides("site.yaml").changed == {"mode": "off", "untouched": (TRIANGLE,)}
