"""Discovers the demo's camera from another host. Both hosts are network namespaces, connected only to each other."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from rig import clips
from rig.programs import find_program, skip_or_fail
from undome.runtime import mediamtx_install
from undome_cli.bench.service_process import UNDOME, run_process, stop_process, wait_until

pytestmark = pytest.mark.slow
SERVER_ADDRESS = "10.99.0.1"
RECORDER_ADDRESS = "10.99.0.2"
PASSWORD = "Rec0rderPass"
SEARCH_SCRIPT = Path(__file__).parents[1] / "rig" / "discovery_client.py"
run_with_pipes = partial(run_process, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def hosts():
    """The command prefixes that run a program on the server and on the recorder."""
    ip = find_program("ip")
    nsenter = find_program("nsenter")
    idle_arguments = ("--net", "sh", "-c", "echo ready && exec cat")

    def get_command_prefix(process):
        if not process.stdout.readline():
            skip_or_fail("this user may not create network namespaces")
        return nsenter, "--target", str(process.pid), "--user", "--net", "--preserve-credentials"

    with ExitStack() as stack:
        server = get_command_prefix(
            stack.enter_context(run_with_pipes("unshare", "--user", "--map-root-user", *idle_arguments))
        )
        recorder = get_command_prefix(
            recorder_process := stack.enter_context(run_with_pipes(*server, "unshare", *idle_arguments))
        )
        subprocess.run(
            [*server, ip, *f"link add lan type veth peer name lan netns {recorder_process.pid}".split()], check=True
        )
        for host, address in ((server, SERVER_ADDRESS), (recorder, RECORDER_ADDRESS)):
            ip_commands = f"link set lo up\naddr add {address}/24 dev lan\nlink set lan up\nroute add default dev lan\n"
            subprocess.run([*host, ip, "-batch", "-"], input=ip_commands, text=True, check=True)
        yield server, recorder


def test_onvif_util_finds_the_demos_camera_and_reads_its_profile(hosts, tmp_path):
    (server, recorder) = hosts
    onvif_util = find_program("onvif-util")

    def run_onvif_util(*arguments, stdin_text=""):
        command = [*recorder, onvif_util, *arguments]
        return subprocess.run(command, input=stdin_text, capture_output=True, text=True, timeout=60).stdout

    source = clips.write_video(tmp_path / "source.mp4", clips.render_images(1, ring=False))
    environment = os.environ | {
        "UNDOME_PASSWORD": PASSWORD,
        "UNDOME_MEDIAMTX": str(mediamtx_install.ensure_binary(None)),
    }
    with run_with_pipes(*recorder, sys.executable, SEARCH_SCRIPT, RECORDER_ADDRESS) as listener:
        assert listener.stdout.readline() == "listening\n"
        with run_with_pipes(*server, *UNDOME, "demo", source, "--host", "0.0.0.0", env=environment) as demo:
            assert listener.stdout.readline() == f"Hello http://{SERVER_ADDRESS}:8701/onvif/device_service\n"
            wait_until(lambda: SERVER_ADDRESS in run_onvif_util("-a"), "onvif-util to find the camera")
            stdin_text = "get profiles\nget video\nget rtsp\nget network\nquit\n"
            output = run_onvif_util("-u", "undome", "-p", PASSWORD, SERVER_ADDRESS, stdin_text=stdin_text)
            for expected in (r"Resolution:\s+640 x 360", r"Frame Rate:\s+10", f"rtsp://{SERVER_ADDRESS}:8654/camera"):
                assert re.search(expected, output), output
            match_counts = json.loads(
                subprocess.check_output([*recorder, sys.executable, SEARCH_SCRIPT, RECORDER_ADDRESS, "probe"])
            )
            assert match_counts == {"any": 1, "camera": 1, "by name": 1, "printer": 0, "other name": 0, "entity": 0}
            stop_process(demo)
        assert listener.stdout.readline().startswith("Bye")
        assert demo.returncode == 0
