import base64
import hashlib
import re
import socket
import stat
import subprocess
from urllib.parse import quote

import av
import httpx
import psutil
import pytest

from rig.programs import run_undome
from undome.config.access import resolve_credentials
from undome.config.schema import Config
from undome.runtime.ports import find_free_port
from undome_cli.bench.service_process import UNDOME, run_process, stop_process, wait_until

CANARY = "can@ry/#7"


def send_describe(service, path, authorization=None):
    """Returns the response to DESCRIBE. `authorization` builds the header that answers the server's challenge."""
    with socket.create_connection(("127.0.0.1", service.rtsp_port), 10) as connection:

        def send_request(extra_headers=""):
            connection.sendall(
                f"DESCRIBE {service.get_stream_url(path)} RTSP/1.0\r\nCSeq: 1\r\n{extra_headers}\r\n".encode()
            )
            return connection.recv(4096).decode()

        challenge = send_request()
        return send_request(f"Authorization: {authorization(challenge)}\r\n") if authorization else challenge


def test_by_default_all_sockets_are_on_loopback_and_only_undome_publishes(dome, launch):
    service = launch({"one": {"url": dome.url}})
    connections = [
        connection for process in service.get_processes().values() for connection in process.net_connections("inet")
    ]
    assert {connection.laddr for connection in connections if not connection.raddr} == {
        ("127.0.0.1", service.rtsp_port),
        ("127.0.0.1", service.http_port),
    }
    assert {connection.raddr.ip for connection in connections if connection.raddr} == {"127.0.0.1"}
    for path in ("one", "other"):
        with (
            pytest.raises(av.HTTPUnauthorizedError),
            av.open(service.get_stream_url(path), "w", "rtsp", options={"rtsp_transport": "tcp"}) as publisher,
        ):
            publisher.add_stream("libx264")
            publisher.start_encoding()


def test_a_password_protects_rtsp_and_http_but_not_the_probes(dome, launch):
    service = launch({"one": {"url": dome.url}}, wait=False, auth={"username": "nvr", "password": "0123#x"})

    def build_basic_header(_):
        return "Basic " + base64.b64encode(b"nvr:0123#x").decode()

    def build_digest_header(challenge):
        def compute_md5(text):
            return hashlib.md5(text.encode()).hexdigest()

        realm, nonce = re.search(r'Digest realm="(.*?)", nonce="(.*?)"', challenge).groups()
        response = compute_md5(
            f"{compute_md5(f'nvr:{realm}:0123#x')}:{nonce}:{compute_md5('DESCRIBE:' + service.get_stream_url('one'))}"
        )
        fields = {
            "username": "nvr",
            "realm": realm,
            "nonce": nonce,
            "uri": service.get_stream_url("one"),
            "response": response,
        }
        return "Digest " + ", ".join(f'{name}="{value}"' for name, value in fields.items())

    wait_until(lambda: " 200 " in send_describe(service, "one", build_basic_header), "the stream")
    assert " 200 " in send_describe(service, "one", build_digest_header)
    assert " 401 " in send_describe(service, "one/raw")
    for path in ("/", "/docs", "/openapi.json", "/static/dom.js", "/metrics", "/v1/status", "/v1/cameras/one/snapshot"):
        assert [
            httpx.get(service.get_http_url(path), auth=login).status_code for login in (None, ("nvr", "0123#x"))
        ] == [
            401,
            200,
        ]
    assert "HTTP" not in service.log.read_text()
    assert httpx.get(service.get_http_url("/"), auth=("nvr", "guess")).status_code == 401
    assert "wrong HTTP username or password came from 127.0.0.1" in service.log.read_text()
    assert httpx.post(service.get_http_url("/v1/clean")).status_code == 401
    assert [httpx.get(service.get_http_url(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]


@pytest.mark.parametrize("listener", ["rtsp", "http"])
def test_beyond_loopback_a_password_is_generated_once(tmp_path, monkeypatch, listener):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert resolve_credentials(Config()) is None
    login = resolve_credentials(Config(**{listener: {"host": "0.0.0.0"}}))
    assert len(login.password) >= 20
    assert stat.S_IMODE((tmp_path / "undome" / "password").stat().st_mode) == 0o600
    assert f"Password: {login.password}" in run_undome("urls", "--host", "0.0.0.0").stdout


def test_no_output_contains_a_secret(dome, launch):
    login = {"username": "viewer", "password": CANARY}
    closed_address = f"127.0.0.1:{find_free_port()}"
    cameras = {
        "closed": {"url": f"rtsp://{closed_address}/s", **login},
        "path": {"url": dome.with_path("wrong").url, **login},
        "inline": {"url": f"rtsp://viewer:{quote(CANARY, safe='')}@{closed_address}/s?password=can4ry"},
        "publish": {"url": dome.url, "publish": f"rtsp://viewer:{CANARY}@{dome.server}/refused"},
    }
    service = launch(cameras, wait=False)
    wait_until(lambda: all(camera["problem"] for camera in service.get_cameras().values()), "every problem")
    service.save_config({"cameras": {"typo": {"url": f"rstp://viewer:{CANARY}@{closed_address}/s"}}})
    wait_until(lambda: b"typo" in service.send_request("/v1/status"), "the config error")
    outputs = [service.send_request(path).decode() for path in ("/v1/cameras", "/v1/status", "/metrics")]
    outputs += [service.log.read_text(), *(" ".join(process.cmdline()) for process in service.get_processes().values())]
    assert not re.search("can(@|%40|4)ry", "".join(outputs))
    assert "no stream at that path" in service.get_cameras()["path"]["problem"]


@pytest.mark.parametrize("command", ["serve", "doctor", "urls"])
@pytest.mark.parametrize("start", ["rstp://", "rtsp:/", ""])
def test_a_mistyped_url_is_not_echoed(command, start):
    result = run_undome(command, f"{start}viewer:{CANARY}@camera.example/s")
    assert result.returncode == 1
    assert "must look like rtsp://" in result.stderr
    assert "ry" not in result.stderr


def test_a_usage_error_does_not_echo_a_password():
    result = run_undome("serve", "undome.yaml", f"rtsp://viewer:{CANARY}@camera.example/s")
    assert result.returncode == 2
    assert "rtsp://viewer:***@camera.example" in result.stderr


@pytest.mark.slow
def test_a_command_line_password_is_removed_from_the_process_title():
    url = f"rtsp://viewer:canary@127.0.0.1:{find_free_port()}/s"
    command = [*UNDOME, "serve", url, "--rtsp-port", str(find_free_port()), "--http-port", str(find_free_port())]
    with run_process(*command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        command_line = " ".join(psutil.Process(process.pid).cmdline())
        stop_process(process)
    assert "undome serve" in command_line
    assert "canary" not in command_line
