"""Killing and suspending undome's processes."""

import json
import signal
import socket
import time
from dataclasses import replace

import psutil
import pytest

from rig import clips
from rig.programs import run_undome
from undome.runtime.ports import find_free_port
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import wait_until

with_short_timeouts = pytest.mark.parametrize("site", [True], indirect=True, ids=["short timeouts"])


def wait_for_frames(recorder):
    since_s = time.monotonic()
    return wait_until(lambda: len(recorder.get_video_packets(since_s)) >= 5, "frames")


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def site(dome, launch, request):
    cameras = {"one": {"url": dome.url}, "two": {"url": dome.url, "mode": "off"}}
    service = launch(cameras, short_timeouts=getattr(request, "param", False))
    with (
        Recorder(service.get_stream_url("one")) as first_recorder,
        Recorder(service.get_stream_url("one/raw")) as raw_recorder,
        Recorder(service.get_stream_url("two")) as second_recorder,
    ):
        assert all(map(wait_for_frames, (first_recorder, raw_recorder, second_recorder)))
        yield service, first_recorder, raw_recorder, second_recorder


@with_short_timeouts
def test_a_cameras_processes_can_die_or_hang_without_affecting_other_cameras(site):
    service, first_recorder, raw_recorder, second_recorder = site
    service.get_processes()["one worker"].kill()
    assert wait_for_frames(first_recorder)
    assert first_recorder.connection_count == 1
    wait_until(
        lambda: service.get_cameras()["one"]["restarts"] and service.get_cameras()["one"]["decoder"], "a new worker"
    )
    suspended_worker = service.get_processes()["one worker"]
    suspended_worker.suspend()
    assert wait_for_frames(raw_recorder)
    assert wait_for_frames(second_recorder)
    assert not has_exited(suspended_worker)
    wait_until(lambda: has_exited(suspended_worker), "the hung worker to be replaced")
    assert wait_for_frames(first_recorder)
    assert raw_recorder.connection_count == 1
    service.get_processes()["one relay"].kill()
    wait_until(
        lambda: first_recorder.connection_count > 1 and raw_recorder.connection_count > 1, "readers to reconnect"
    )
    assert wait_for_frames(first_recorder)
    assert wait_for_frames(raw_recorder)
    assert wait_for_frames(second_recorder)
    assert second_recorder.connection_count == 1
    assert service.get_cameras()["two"]["restarts"] == 0
    assert service.get_cameras()["one"]["restarts"] == 3


@with_short_timeouts
def test_an_rtsp_server_that_hangs_or_dies_is_replaced_while_http_keeps_serving(site):
    service, first_recorder, raw_recorder, second_recorder = site
    server = service.get_processes()["mediamtx"]
    server.suspend()
    assert service.send_request("/v1/cameras/one/snapshot").startswith(b"\xff\xd8")
    assert service.send_request("/healthz")
    wait_until(lambda: has_exited(server), "the hung server to be replaced")
    assert all(map(wait_for_frames, (first_recorder, raw_recorder, second_recorder)))
    service.get_processes()["mediamtx"].kill()
    wait_until(lambda: second_recorder.connection_count >= 3, "readers to reconnect")
    assert all(map(wait_for_frames, (first_recorder, raw_recorder, second_recorder)))


def test_video_continues_unfiltered_without_inference_and_the_status_reports_it(site):
    service, first_recorder, _, _ = site

    def wait_for_filter(state):
        return wait_until(lambda: service.get_cameras()["one"]["filter"].startswith(state), state)

    wait_for_filter("removing")
    inference = service.get_processes()["inference"]
    inference.suspend()
    assert wait_for_filter("unfiltered")
    assert wait_for_frames(first_recorder)
    assert service.get_cameras()["one"]["filter_state"] == "inference_unavailable"
    assert b'undome_camera_filter_up{camera="one"} 0.0' in service.send_request("/metrics")
    inference.kill()
    assert wait_for_filter("removing")
    assert first_recorder.connection_count == 1


def test_saving_the_config_changes_only_what_changed(site, dome, cameras):
    publish_address = cameras.server.publish_address.with_path("added")
    service, first_recorder, raw_recorder, second_recorder = site
    cameras = {
        "one": {"url": dome.url, "strength": 0.5},
        "two": {"url": dome.url, "mode": "off"},
        "three": {"url": dome.url},
    }
    initial_processes = service.get_processes()
    service.save_config({"cameras": cameras})
    wait_until(lambda: "three" in service.get_cameras(), "the new camera")
    service.wait_until_published()
    assert wait_for_frames(first_recorder)
    assert [recorder.connection_count for recorder in (first_recorder, raw_recorder, second_recorder)] == [1, 1, 1]
    assert not any(map(has_exited, initial_processes.values()))
    service.save_config({"cameras": cameras | {"two": {"url": dome.url}}})
    wait_until(
        lambda: service.get_cameras()["two"]["filter"] == "removing a reflection", "the running worker's new mode"
    )
    assert not any(map(has_exited, initial_processes.values()))
    extra_settings = {"encoder": {"crf": 30}, "sub": {}, "publish": publish_address.url}
    service.save_config({"cameras": cameras | {"one": cameras["one"] | extra_settings}})
    with (
        Recorder(service.get_stream_url("one/sub")) as sub_recorder,
        Recorder(replace(publish_address, username="", password="").url) as forwarded_recorder,
    ):
        assert wait_for_frames(sub_recorder)
        assert wait_for_frames(forwarded_recorder)
        service.save_config({"cameras": cameras})
        wait_until(lambda: not forwarded_recorder.is_connected, "the forwarder to end")
    assert wait_for_frames(first_recorder)
    assert not any(map(has_exited, initial_processes.values()))
    assert first_recorder.connection_count == raw_recorder.connection_count == 1

    service.save_config({"cameras": cameras | {"one": {"url": dome.url, "strenght": 1}}})
    problem = wait_until(lambda: json.loads(service.send_request("/v1/status"))["config_problem"], "the config error")
    assert "cameras.one.strenght" in problem
    assert service.get_cameras()["one"]["strength"] == 0.5
    assert wait_for_frames(first_recorder)

    service.save_config({"cameras": {"two": cameras["two"]}})
    wait_until(
        lambda: (
            set(service.get_processes()) == {"main", "mediamtx", "inference", "launcher", "two relay", "two worker"}
        ),
        "removal",
    )
    assert wait_for_frames(second_recorder)
    assert second_recorder.connection_count == 1


def test_a_camera_can_be_removed_in_the_middle_of_a_read(cameras, launch, tmp_path):
    slow_camera = {
        "url": cameras.play("slow", clips.write_video(tmp_path / "slow.ts", clips.render_images(3, fps=1), fps=1)).url
    }
    service = launch({"slow": slow_camera})
    service.save_config({"cameras": {}})
    wait_until(lambda: set(service.get_processes()) == {"main", "mediamtx", "inference", "launcher"}, "removal")
    service.save_config({"cameras": {"slow": slow_camera}})
    wait_until(service.get_cameras, "the camera to be added again")
    service.wait_until_published()
    assert "Traceback" not in service.log.read_text()
    assert "Restarting" not in service.log.read_text()
    cameras.stop("slow")


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_no_process_outlives_the_parent(dome, launch, signal_number):
    service = launch({"one": {"url": dome.url}})
    processes = service.get_processes()
    assert set(processes) == {"main", "mediamtx", "inference", "launcher", "one relay", "one worker"}
    processes["one worker"].suspend()
    service.process.send_signal(signal_number)
    assert service.process.wait(30) == (-9 if signal_number == signal.SIGKILL else 0)
    wait_until(lambda: all(map(has_exited, processes.values())), "the children to end")
    assert "Traceback" not in service.log.read_text()


@pytest.mark.parametrize("occupied", ["rtsp", "http"])
def test_a_port_in_use_gives_a_one_line_error(dome, occupied):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ports = {"rtsp": find_free_port(), "http": find_free_port(), occupied: listener.getsockname()[1]}
        result = run_undome("serve", dome.url, "--rtsp-port", ports["rtsp"], "--http-port", ports["http"])
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert f"Change {occupied}.port" in result.stderr
