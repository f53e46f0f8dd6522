"""Changing a running camera over HTTP, and reading its history."""

import io
import time

import av
import cv2
import httpx
import numpy as np
import pytest
from PIL import Image

from undome_cli.bench.service_process import wait_until

LOGIN = ("nvr", "recorder-secret")
ADMIN = ("admin", "ädmin secret")
AUTH = {"username": LOGIN[0], "password": LOGIN[1]}
LOBBY = "/v1/cameras/lobby"
LEFT_HALF = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]


def create_client(service, login):
    return httpx.Client(base_url=service.get_http_url(""), auth=login, trust_env=False, timeout=30)


def wait_for_filter(service, state):
    return wait_until(lambda: (status := service.get_cameras()["lobby"])["filter"] == state and status, state)


def compute_removed_light(content):
    stacked = np.asarray(Image.open(io.BytesIO(content)).convert("L"))
    return cv2.subtract(*np.split(stacked, 2))


@pytest.fixture(scope="module")
def service(launch_for_module, dome):
    cameras = {"lobby": {"url": dome.url}, "away": {"url": dome.with_path("nothing").url}}
    return launch_for_module(cameras, wait=False, login=LOGIN, auth={**AUTH, "admin_password": ADMIN[1]})


@pytest.fixture
def admin(service):
    with create_client(service, ADMIN) as session:
        yield session
        session.patch(LOBBY, json=dict.fromkeys(("mode", "strength", "veils", "untouched")))


def test_an_open_episode_is_listed_with_its_still(service):
    with create_client(service, LOGIN) as reader:
        (episode,) = wait_until(
            lambda: [entry for entry in reader.get(f"{LOBBY}/episodes").json() if entry["still"]], "an episode"
        )
        assert episode["end"] is None
        assert episode["kind"] == "ring"
        assert episode["strength"] > 0.002
        wait_until(
            lambda: np.percentile(compute_removed_light(reader.get(episode["still"]).content), 95) > 15,
            "the whole ring",
        )
        assert reader.get(f"{LOBBY}/episodes", params={"before": episode["start"]}).json() == []
        assert reader.get(episode["still"].replace("lobby", "away")).status_code == 404
        assert reader.get(f"{LOBBY}/episodes?since=yesterday").status_code == 422
        assert reader.get(episode["still"], auth=None).status_code == 401
        assert 'undome_camera_glare{camera="lobby"} 1.0' in reader.get("/metrics").text
    assert "lobby: glare started (ring)" in service.log.read_text()


def test_only_the_admin_changes_anything(service, admin):
    for method, path in (("PATCH", LOBBY), ("DELETE", f"{LOBBY}/references")):
        for login, status in ((None, 401), (LOGIN, 403), (("admin", LOGIN[1]), 401)):
            response = admin.request(method, path, json={"mode": "off"}, auth=login)
            assert response.status_code == status
            assert "admin_password" in response.json()["detail"]
        for foreign_headers in (
            {"Origin": "http://other.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert admin.request(method, path, json={"mode": "off"}, headers=foreign_headers).status_code == 403
    assert service.get_cameras()["lobby"]["mode"] == "auto"
    assert admin.patch(LOBBY, json={"mode": "Off"}, auth=(LOGIN[0], ADMIN[1])).json()["overridden"] == {"mode": "auto"}
    assert ADMIN[1] not in service.log.read_text()


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        ('{"mode": "off", "strength": 2}', 422, "strength: must be less than or equal to 1"),
        ('{"strength": NaN}', 422, "strength: must be"),
        ('{"strength": true}', 422, "strength: must be"),
        ('{"veils": "perhaps"}', 422, "veils: must be"),
        ('{"untouched": [[[0, 0], [1, 1]]]}', 422, "untouched.0: must be [left"),
        ('{"untouched": [{"0": 1}]}', 422, "untouched.0: must be [left"),
        ('{"url": "rtsp://other.example/"}', 422, "any of mode, strength, veils, untouched"),
        ('{"mode": "off",}', 422, "line 1 column 1"),
        pytest.param("[" * 60_000, 422, "JSON object", id="deep"),
        pytest.param(" " * 70_000, 413, "64 KB", id="large"),
    ],
)
def test_an_invalid_change_is_rejected_with_a_reason(service, admin, body, status, detail):
    response = admin.patch(LOBBY, content=body)
    assert response.status_code == status
    assert detail in response.json()["detail"]
    assert not service.get_cameras()["lobby"]["overridden"]


def test_changes_apply_without_disturbing_a_reader(service, admin):
    def detect_removal_by_half():
        response = admin.get(f"{LOBBY}/snapshot?view=both&height=352")
        halves = np.hsplit(compute_removed_light(response.content), [300, 340])[::2]
        return [bool(np.percentile(half, 95) > 15) for half in halves]

    initial_status = wait_for_filter(service, "removing a reflection")
    url = service.get_stream_url("lobby").replace("//", "//{}:{}@".format(*LOGIN))
    with av.open(url, options={"rtsp_transport": "tcp"}, timeout=20) as reader:
        frames = reader.decode(video=0)
        for change, expected_halves, state in (
            ({"untouched": [LEFT_HALF]}, [False, True], "removing a reflection"),
            ({"untouched": [[0, 0, 1, 1]]}, [False, False], "a reflection only in untouched areas"),
            ({"untouched": None, "strength": 0}, [False, False], "off"),
            ({"strength": None}, [True, True], "removing a reflection"),
        ):
            assert admin.patch(LOBBY, json=change).status_code == 200
            wait_until(
                lambda expected_halves=expected_halves: detect_removal_by_half() == expected_halves,
                f"the frame after {change}",
            )
            status = wait_for_filter(service, state)
            assert (status["confidence"] is None) == (state == "off")
            assert status["has_ring"] == any(expected_halves)
        read_start_s = time.monotonic()
        frame_times = []
        while time.monotonic() < read_start_s + 1:  # until all buffered frames have been read
            frame_times.append(next(frames).time)
    assert np.diff(frame_times[1:]).min() > 0
    assert (status["connections"], status["restarts"]) == (initial_status["connections"], 0)


def test_forgetting_a_view(service, admin):
    directory = service.config.parent / "state/undome/references/lobby"
    reference_paths = wait_until(lambda: list(directory.glob("[!.]*.npz")), "a reference")
    assert admin.delete(f"{LOBBY}/references").status_code == 204
    wait_until(lambda: not any(path.exists() for path in reference_paths), "the references to be deleted")
    assert admin.delete("/v1/cameras/away/references").status_code == 409
    assert admin.delete("/v1/cameras/nobody/references").status_code == 404


def test_an_override_survives_a_restart_until_the_config_changes_the_setting(launch, dome, tmp_path):
    cameras = {"lobby": {"url": dome.with_path("nothing").url}}
    first = launch(cameras, wait=False, login=LOGIN, auth=AUTH)
    generated_login = "admin", (path := tmp_path / "state/undome/admin_password").read_text().strip()
    with create_client(first, generated_login) as session:
        assert session.patch(LOBBY, json={"strength": 0.5, "veils": False}).status_code == 200
    assert path.stat().st_mode & 0o077 == 0
    assert generated_login[1] not in first.log.read_text()
    first.process.terminate()
    second = launch(cameras, wait=False, login=LOGIN, auth=AUTH)
    assert second.get_cameras()["lobby"]["overridden"] == {"strength": 1, "veils": True}
    for defaults, strength in (({"strength": 0.8}, 0.8), ({}, 1)):
        second.save_config({"cameras": cameras, "auth": AUTH, "defaults": defaults})
        wait_until(lambda strength=strength: second.get_cameras()["lobby"]["strength"] == strength, "the edit")
        assert second.get_cameras()["lobby"]["overridden"] == {"veils": True}
