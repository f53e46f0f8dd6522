"""Devices whose real camera is nonconforming, slow, offline or rejects logins. These devices have no video."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest

from rig.onvif_xml import Client, build_envelope, build_token, build_xml, find_values
from rig.ptz_camera import PtzCamera
from undome import logs, serving
from undome.config.access import Credentials
from undome.config.schema import Config
from undome.onvif import device, device_manager
from undome.onvif.camera import client, link
from undome.runtime.ports import find_free_port
from undome_cli.bench.service_process import wait_until

MAIN = {"ProfileToken": "main"}
URL = "rtsp://camera.example/live"


class StubService:
    """A stub of the service, whose processes these tests do not need."""

    def __init__(self, state):
        self.state_directory = state
        self.credentials = None
        self.config = Config()
        self.onvif_problems = {}
        self.move_durations_s = []
        self.supervisor = SimpleNamespace(get_report=lambda _: None)

    def announce_motion(self, name, duration_s):
        self.move_durations_s.append(round(duration_s))

    def configure_camera(self, **camera):
        self.config = Config.model_validate({"cameras": {"lobby": {"url": URL} | camera}})
        logs.register_secrets(self.config.secrets)

    def add_device(self, ptz, **overrides):
        self.configure_camera(**ptz.build_settings(port := find_free_port(), **overrides))
        wait_until((recorder := Client(port)).is_listening, "the device")
        return recorder

    def wait_for_problem(self, expected_text):
        wait_until(
            lambda: expected_text in self.onvif_problems.get("lobby", ""), f"a problem containing `{expected_text}`"
        )


@pytest.fixture
def site(tmp_path, monkeypatch):
    for module, name in (
        (serving, "ONVIF_POLL_INTERVAL_S"),
        (device_manager, "UPDATE_INTERVAL_S"),
        (link, "RETRY_INTERVAL_S"),
    ):
        monkeypatch.setattr(module, name, 0.02)
    monkeypatch.setattr(device, "FORMAT_TIMEOUT_S", 0)
    with ExitStack() as stack:
        stub = StubService(tmp_path)
        stub.start_camera = lambda **options: stack.enter_context(PtzCamera(**options))
        with serving._run_onvif_devices(stub):
            yield stub


def send_move(recorder, x=0.5, **overrides):
    return recorder.send_operation(
        "ptz:ContinuousMove", **MAIN, Velocity=f'<schema:PanTilt x="{x}" y="0"/>', **overrides
    )


@pytest.mark.parametrize("auth_scheme", ["token", "digest"])
def test_login_survives_a_camera_restart_and_backs_off_before_a_lockout(site, auth_scheme):
    ptz = site.start_camera(auth_scheme=auth_scheme, clock_error_s=-86400)
    recorder = site.add_device(ptz)
    assert send_move(recorder).is_success
    assert not ptz.failed_login_count
    ptz.clock_error_s = -time.time() + 100
    ptz.nonce = "after a restart"
    assert send_move(recorder, -1).is_success
    assert ptz.velocity == (-1, 0)
    assert not site.onvif_problems
    ptz.password = "changed"
    ptz.failed_login_count = 0
    assert all(send_move(recorder).codes == ["Receiver", "Action"] for _ in range(20))
    site.wait_for_problem("rejected the login. Check cameras.lobby.password")
    site.configure_camera(**ptz.build_settings(site.config.cameras["lobby"].onvif.port, strength=0.5))
    time.sleep(0.2)
    assert send_move(recorder).is_error
    assert ptz.failed_login_count <= 3
    assert not ptz.find_leaks(b"".join(recorder.received))
    site.configure_camera(**ptz.build_settings(site.config.cameras["lobby"].onvif.port, password="changed"))
    wait_until(lambda: send_move(recorder).is_success and not site.onvif_problems, "the new password")


@pytest.mark.parametrize("auth_scheme", ["token", "digest"])
def test_initially_wrong_password_is_tried_once(site, auth_scheme):
    ptz = site.start_camera(auth_scheme=auth_scheme)
    recorder = site.add_device(ptz, password="Mistyped-1")
    with ThreadPoolExecutor(8) as executor:
        assert all(response.is_error for response in executor.map(send_move, [recorder] * 24))
    site.wait_for_problem("Retrying in 5 min")
    assert ptz.failed_login_count == 1
    assert not find_values(recorder.call_operation("device:GetCapabilities"), ".//schema:PTZ")


def test_forbidden_operation_does_not_block_other_operations(site):
    ptz = site.start_camera()
    ptz.forbidden = {"ContinuousMove"}
    recorder = site.add_device(ptz)
    assert all(
        "does not permit cameras.lobby.username to call ContinuousMove" in send_move(recorder).text for _ in range(5)
    )
    assert recorder.call_operation("ptz:GetStatus", **MAIN) is not None
    assert ptz.list_operations().count("ContinuousMove") == 2


def test_filter_is_notified_of_each_move_duration(site):
    recorder = site.add_device(site.start_camera())
    steps = [
        (lambda: recorder.call_operation("ptz:GetStatus", **MAIN), []),
        (lambda: send_move(recorder), range(55, 63)),
        (lambda: recorder.call_operation("ptz:Stop", **MAIN, PanTilt="false", Zoom="true"), []),
        (lambda: recorder.call_operation("ptz:Stop", **MAIN), range(3)),
        (lambda: send_move(recorder, Timeout="PT20S"), range(15, 23)),
        (lambda: send_move(recorder, 0), range(3)),
        (lambda: recorder.call_operation("ptz:GotoPreset", **MAIN, PresetToken="1"), range(4, 9)),
        (lambda: send_move(recorder, 7), range(-60, 9)),  # rejected by the camera
    ]
    for step, expected_s in steps:
        site.move_durations_s.clear()
        step()
        assert site.move_durations_s[-1] in expected_s if expected_s else not site.move_durations_s


def test_stop_is_delivered_after_queued_moves_time_out(site, monkeypatch):
    monkeypatch.setattr(link, "QUEUE_TIMEOUT_S", 0.3)
    ptz = site.start_camera()
    recorder = site.add_device(ptz)
    ptz.delays_s = {"ContinuousMove": 1}
    with ThreadPoolExecutor(6) as executor:
        moves = [executor.submit(send_move, recorder) for _ in range(6)]
        wait_until(lambda: sum(future.done() for future in moves) >= 5, "the late moves to be dropped")
        recorder.call_operation("ptz:Stop", **MAIN)
    assert ptz.list_operations()[-1] == "Stop"
    assert ptz.velocity == (0, 0)
    assert site.move_durations_s[-1] <= 2


def test_command_presets_are_hidden_and_rejected(site):
    ptz = site.start_camera()
    recorder = site.add_device(ptz)
    for verb, preset in [*(("Goto", number) for number in ("94", "094", "120", "7", "")), ("Set", "94"), ("Set", "77")]:
        assert recorder.send_operation(f"ptz:{verb}Preset", **MAIN, PresetToken=preset).codes[-1] == "NoToken"
    assert not {"GotoPreset", "SetPreset"} & set(ptz.list_operations())
    recorder.call_operation("ptz:SetPreset", **MAIN, PresetName="Preset 7", PresetToken="7")
    recorder.call_operation("ptz:GotoPreset", **MAIN, PresetToken="7")
    assert find_values(recorder.call_operation("ptz:GetPresets", **MAIN), "*/@token") == ["1", "7"]
    assert find_values(
        recorder.call_operation("ptz:GetNodes"), "*/schema:HomeSupported | */schema:AuxiliaryCommands"
    ) == ["true"]


def test_extra_elements_are_stripped_from_a_forwarded_operation(site):
    ptz = site.start_camera()
    reboot = "<device:SystemReboot/>"
    recorder = site.add_device(ptz)
    velocity = f'<schema:PanTilt x="1" y="0" other="SystemReboot">{reboot}</schema:PanTilt>{reboot}'
    header = build_xml("addr:To", ptz.advertised_url) + build_xml("addr:ReplyTo", Address=ptz.advertised_url) + reboot
    body = build_xml("ptz:ContinuousMove", reboot, **MAIN, Velocity=velocity) + reboot
    assert recorder.post_message(build_envelope(body, header)).is_success
    assert ptz.velocity == (1, 0)
    assert not find_values(ptz.calls[-1], "//device:* | //@other | //addr:*")
    assert recorder.send_operation("ptz:Stop", ProfileToken="profile0").codes[-1] == "NoProfile"


def test_invalid_camera_response_becomes_a_fault_without_leaking_secrets(site):
    ptz = site.start_camera()
    recorder = site.add_device(ptz)
    status = build_envelope(build_xml("ptz:GetStatusResponse", "&e;"))
    assert send_move(recorder, 7).codes == ["Sender", "InvalidArgVal", "InvalidPosition"]
    assert find_values(recorder.call_operation("ptz:GetStatus", **MAIN), ".//schema:Error") == ["*** took ***"]
    for raw_response in [
        (307, {"Location": f"{ptz.advertised_url}/PTZ"}, b""),
        (200, {}, f'<!DOCTYPE x [<!ENTITY e SYSTEM "{ptz.advertised_url}/e">]>{status}'.encode()),
        (200, {}, status.replace("&e;", " " * (2 << 20)).encode()),
        (200, {}, build_envelope(build_xml("device:GetUsersResponse", "Cam3ra")).encode()),
        (404, {}, f"<html>{ptz.url}</html>".encode()),
        (401, {"WWW-Authenticate": 'Digest realm="x", nonce="y", algorithm=ROT13, qop'}, b""),
    ]:
        ptz.raw_responses["GetStatus"] = raw_response
        assert recorder.send_operation("ptz:GetStatus", **MAIN).codes == ["Receiver", "Action"]
    assert not ptz.find_leaks(b"".join(recorder.received))
    assert send_move(recorder).is_success


def test_initially_offline_camera_is_connected_later(site, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_S", 0.3)
    ptz = site.start_camera()
    ptz.delays_s["all"] = 5
    recorder = site.add_device(ptz)
    assert "did not respond" in send_move(recorder).text
    assert recorder.send_operation("media:GetProfiles").is_error
    ptz.delays_s.clear()
    wait_until(lambda: send_move(recorder).is_success and not site.onvif_problems, "the camera")
    for url, expected_text in {
        f"http://127.0.0.1:{find_free_port()}/": "cannot be reached",
        "http://127.0.0.1:99999/": "invalid host or port",
    }.items():
        site.configure_camera(onvif={"port": site.config.cameras["lobby"].onvif.port, "camera": url})
        site.wait_for_problem(expected_text)


def test_only_the_sensor_that_matches_the_stream_is_moved(site):
    ptz = site.start_camera(source_count=3)
    recorder = site.add_device(ptz, url=f"{URL}?channel=2")
    assert send_move(recorder).is_success
    assert find_values(ptz.calls[-1], "ptz:ProfileToken") == ["profile2"]
    recorder = site.add_device(ptz)
    site.wait_for_problem("several video sources")
    assert send_move(recorder).is_error
    assert ptz.list_operations().count("ContinuousMove") == 1


def test_device_without_a_password_serves_only_loopback(site):
    recorder = site.add_device(site.start_camera())
    rebinding_response = recorder.post_message(
        build_envelope(build_xml("ptz:Stop", **MAIN)), headers={"Host": "page.example"}
    )
    assert rebinding_response.status_code == 403
    site.configure_camera(onvif={"port": (port := find_free_port()), "host": "0.0.0.0"})
    site.wait_for_problem("Set rtsp.host")
    assert port not in [
        connection.laddr.port for connection in psutil.Process().net_connections() if connection.status == "LISTEN"
    ]
    site.configure_camera(onvif={"port": site.config.rtsp.port})
    site.wait_for_problem("equals rtsp.port")


def test_password_guessing_is_throttled_and_logged(site, caplog):
    def guess_password(_):
        with suppress(httpx.TimeoutException):
            return recorder.post_message(
                build_envelope(build_xml("device:GetScopes"), build_token("undome", "guess")), timeout=0.7
            ).status_code

    site.credentials = Credentials("undome", "right")
    recorder = site.add_device(site.start_camera())
    with ThreadPoolExecutor(16) as executor:
        statuses = list(executor.map(guess_password, range(40)))
    assert 429 in statuses
    assert statuses.count(400) < 20
    assert "password came from 127.0.0.1" in caplog.text
