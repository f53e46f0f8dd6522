import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from rig.programs import find_program
from undome.config.source import ConfigSource

ROOT = Path(__file__).parents[2]
FILES = sorted((ROOT / "docker").glob("compose*.yaml"))
VARIABLES = {"UNDOME_CAMERA_URL": "rtsp://camera.example/1", "UNDOME_PASSWORD": "shared"}
LAN = {"LAN_INTERFACE": "eth0", "LAN_SUBNET": "10.9.0.0/24", "LAN_GATEWAY": "10.9.0.1", "LOBBY_ADDRESS": "10.9.0.7"}
JETSON = {"JETSON_BASE": "base"}


def resolve_compose_file(name):
    command = [find_program("docker-compose"), "-f", ROOT / "docker" / name, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, env=os.environ | VARIABLES | LAN | JETSON))


def read_recipes(page):
    """Each block of YAML, by the file name in its first line."""
    return re.findall(r"```yaml\n# (\S+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_one_variable_configures_a_locked_down_container_with_no_port_clash(file):
    services = resolve_compose_file(file.name)["services"].values()
    (undome,) = (service for service in services if service["image"].startswith("undome:"))
    assert undome["environment"]["UNDOME_CAMERA_URL"] == "rtsp://camera.example/1"
    assert undome["read_only"]
    assert (Path(undome["build"]["context"]) / undome["build"]["dockerfile"]).is_file()
    ports = [(port["published"], port["protocol"]) for service in services for port in service.get("ports", [])]
    assert len(ports) == len(set(ports))


def test_frigate_waits_for_undome_and_its_recipe_enables_detection_and_recording():
    frigate = resolve_compose_file("compose.frigate.yaml")["services"]["frigate"]
    recipe = dict(read_recipes("recorders.md"))
    assert frigate["depends_on"]["undome"]["condition"] == "service_healthy"
    config = yaml.safe_load(recipe["docker/frigate/config/config.yml"])
    camera = config["cameras"]["lobby"]
    paths = {
        stream["roles"][0]: stream["path"].format(**frigate["environment"]) for stream in camera["ffmpeg"]["inputs"]
    }
    assert paths["detect"] == "rtsp://undome:shared@undome:8654/camera"
    assert "record" in paths
    assert "mqtt" in config
    assert "version" in config
    assert {"width", "height"} <= camera["detect"].keys()
    assert camera["detect"]["enabled"]
    assert camera["record"]["enabled"]
    assert camera["record"]["continuous"]["days"]


def test_a_macvlan_camera_has_its_own_address_and_state():
    project = resolve_compose_file("compose.macvlan.yaml")
    lobby = project["services"]["lobby"]
    assert project["networks"]["lan"]["driver"] == "macvlan"
    assert lobby["networks"]["lan"]["ipv4_address"] == "10.9.0.7"
    assert [volume["source"] for volume in lobby["volumes"] if volume["target"] == "/data"] == ["lobby"]
    assert not lobby.get("ports")
    assert f"docker{lobby['command'][-1]}" in dict(read_recipes("recorders.md"))


def test_each_of_undomes_configs_in_the_recipes_loads(tmp_path, monkeypatch):
    for name in ("UNDOME_PASSWORD", "UNDOME_CAMERA_PASSWORD", "LOBBY_PASSWORD"):
        monkeypatch.setenv(name, "secret")
    configs = [text for name, text in read_recipes("recorders.md") + read_recipes("onvif.md") if name.endswith(".yaml")]
    for text in configs:
        (tmp_path / "undome.yaml").write_text(text)
        assert all(camera.onvif for camera in ConfigSource(str(tmp_path / "undome.yaml")).load().cameras.values())
    assert len(configs) == 3
