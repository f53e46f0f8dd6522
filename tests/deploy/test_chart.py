import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from rig.programs import find_program
from undome.config.address import RtspAddress
from undome.relay.camera import CameraConnection, CameraError
from undome.runtime import mediamtx_install
from undome.runtime.ports import find_free_port
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import run_process, wait_until

CHART = Path(__file__).parents[2] / "docker" / "helm" / "undome"
SECRET = {"UNDOME_PASSWORD": "reading", "PUBLISH_PASSWORD": "publishing"}


def render_chart(**values):
    command = [find_program("helm"), "template", "site", CHART, "--values", "-"]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    if result.returncode:
        raise ValueError(result.stderr)
    return {
        f"{manifest['kind']} {manifest['metadata']['name']}": manifest
        for manifest in yaml.safe_load_all(result.stdout)
        if manifest
    }


def parse_instance_configs(rendered):
    return {
        name: yaml.safe_load(text)
        for name, text in rendered["ConfigMap site"]["data"].items()
        if name.startswith("site-")
    }


def test_the_chart_passes_lint():
    assert subprocess.run([find_program("helm"), "lint", "--strict", CHART]).returncode == 0


def test_an_added_instance_takes_a_fraction_of_the_cameras_and_no_others_move():
    cameras = {f"camera{index}": {"url": "rtsp://camera.example/1"} for index in range(100)}
    owners_of_four, owners_of_five = (
        {
            camera: instance
            for instance, config in parse_instance_configs(render_chart(cameras=cameras, instances=count)).items()
            for camera in config["cameras"]
        }
        for count in (4, 5)
    )
    moved = [owners_of_five[camera] for camera in cameras if owners_of_four[camera] != owners_of_five[camera]]
    assert set(moved) == {"site-4.yaml"}
    assert 10 <= len(moved) <= 30


@pytest.mark.parametrize(
    "camera", [{"url": "rtsp://camera.example/1", "password": "plain"}, {"url": "rtsp://user:plain@camera.example/1"}]
)
def test_a_password_never_goes_into_the_config_map(camera):
    with pytest.raises(ValueError, match=r"cameras\.lobby"):
        render_chart(cameras={"lobby": camera})


def test_two_instances_serve_six_cameras_through_one_server_each_exactly_once(
    dome, launch, tmp_path, tmp_path_factory, monkeypatch
):
    port = find_free_port()
    names = ["lobby", "gate", "yard", "dock", "till", "101"]
    rendered = render_chart(
        cameras={name: {"url": dome.url, "encoder": {"height": 180}} for name in names},
        instances=2,
        rtsp={"port": port},
    )
    # Only addresses change: the Service's name, and the pod's own port, become this machine's.
    (tmp_path / "mediamtx.yml").write_text(
        rendered["ConfigMap site"]["data"]["mediamtx.yml"].replace(":8654", f"127.0.0.1:{port}")
    )
    (server,) = rendered["Deployment site-rtsp"]["spec"]["template"]["spec"]["containers"]
    environment = {entry["name"]: SECRET[entry["valueFrom"]["secretKeyRef"]["key"]] for entry in server["env"]}
    for name, value in SECRET.items():
        monkeypatch.setenv(name, value)
    with (
        run_process(mediamtx_install.ensure_binary(), tmp_path / "mediamtx.yml", env=environment),
        ExitStack() as stack,
    ):
        configs = json.loads(
            json.dumps(list(parse_instance_configs(rendered).values())).replace("site-rtsp", "127.0.0.1")
        )
        instances = [  # each pod has its own volume
            launch(wait=False, login=("undome", "reading"), directory=tmp_path_factory.mktemp("pod"), **config)
            for config in configs
        ]
        paths = [name + stream for name in names for stream in ("", "/raw")]
        readers = [stack.enter_context(Recorder(f"rtsp://undome:reading@127.0.0.1:{port}/{path}")) for path in paths]
        wait_until(lambda: all(len(reader.get_video_packets()) > 30 for reader in readers), "every stream")
        served = [list(instance.get_cameras()) for instance in instances]
        assert all(served)
        assert sorted(served[0] + served[1]) == sorted(names)
        assert {reader.connection_count for reader in readers} == {1}  # a second publisher would have evicted the first
        with pytest.raises(CameraError, match="401"):
            CameraConnection("anonymous", RtspAddress("127.0.0.1", port, "/lobby"), "tcp")


@pytest.mark.slow
def test_a_real_api_server_accepts_the_rendered_manifests(tmp_path):
    etcd_port, peer_port, port = (find_free_port() for _ in range(3))
    subprocess.run([find_program("openssl"), "genrsa", "-out", tmp_path / "key"], check=True, capture_output=True)
    (tmp_path / "tokens").write_text("token,admin,1,system:masters\n")
    etcd = [
        *(find_program("etcd"), f"--data-dir={tmp_path}/etcd", f"--listen-peer-urls=http://127.0.0.1:{peer_port}"),
        *(f"--{role}-client-urls=http://127.0.0.1:{etcd_port}" for role in ("listen", "advertise")),
    ]
    api_server = [
        *(find_program("kube-apiserver"), f"--etcd-servers=http://127.0.0.1:{etcd_port}", f"--cert-dir={tmp_path}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(f"--secure-port={port}", f"--token-auth-file={tmp_path}/tokens", "--service-account-issuer=test"),
        *(f"--service-account-{kind}-file={tmp_path}/key" for kind in ("key", "signing-key")),
    ]
    client = httpx.Client(
        base_url=f"https://127.0.0.1:{port}", headers={"Authorization": "Bearer token"}, verify=False, timeout=30
    )

    def is_ready():
        try:
            return client.get("/readyz").is_success and client.get("/api/v1/namespaces/default").is_success
        except httpx.TransportError:
            return False

    with run_process(*etcd), run_process(*api_server), client:
        wait_until(is_ready, "the API server", 120)
        cameras = {"lobby": {"url": "rtsp://camera.example/1", "password": "${LOBBY_PASSWORD}"}}
        for values in (
            {},
            {"cameras": cameras, "instances": 3, "persistence": {"enabled": True}, "gpu": {"enabled": False}},
        ):
            for manifest in render_chart(**values).values():
                group = "api/v1" if manifest["apiVersion"] == "v1" else f"apis/{manifest['apiVersion']}"
                path = f"/{group}/namespaces/default/{manifest['kind'].lower()}s?dryRun=All&fieldValidation=Strict"
                response = client.post(path, json=manifest)
                assert response.status_code == 201, response.text


def test_the_service_monitor_is_optional_and_finds_the_service():
    assert "ServiceMonitor site" not in render_chart()
    rendered = render_chart(serviceMonitor={"enabled": True})
    assert (
        rendered["ServiceMonitor site"]["spec"]["selector"]["matchLabels"]
        == rendered["Service site-http"]["metadata"]["labels"]
    )
