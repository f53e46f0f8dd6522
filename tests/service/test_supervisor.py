import os
import time
from pathlib import Path

import psutil
import pytest

from rig import children
from undome.runtime.child import Task
from undome.runtime.supervisor import Job, Supervisor
from undome_cli.bench.service_process import wait_until


@pytest.fixture
def supervise_child(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    supervisor = Supervisor()

    def start_child(*task, heartbeat_timeout_s=60, stop_timeout_s=60):
        supervisor.set_jobs([Job(Task("child", *task), heartbeat_timeout_s, stop_timeout_s=stop_timeout_s)])
        supervisor.wait_for_report("child")
        return supervisor

    yield start_child
    supervisor.stop()


def test_new_options_reach_the_running_child_and_the_one_after_it(supervise_child, tmp_path):
    supervisor = supervise_child(children.report_options, tmp_path / "saved_options", "old")
    child = supervisor.children["child"]
    first_pid = child.pid
    supervise_child(children.report_options, tmp_path / "saved_options", "new")
    wait_until(lambda: child.report == "new", "the new options")
    assert child.pid == first_pid
    assert child.restart_count == 0
    psutil.Process(first_pid).kill()
    assert wait_until(lambda: child.restart_count and child.report, "a restart") == "new"


def test_a_command_is_delivered_once_and_a_retained_one_again_after_a_restart(supervise_child):
    supervisor = supervise_child(children.report_commands, None)
    child = supervisor.children["child"]
    supervisor.send_command("unknown child", "lost")
    supervisor.send_command("child", "once")
    supervisor.send_command("child", 1, is_retained=True)
    wait_until(lambda: child.report == ["once", 1], "both commands")
    supervisor.send_command("child", 2, is_retained=True)
    wait_until(lambda: child.report == ["once", 1, 2], "the third command")
    psutil.Process(child.pid).kill()
    assert wait_until(lambda: child.restart_count and child.report, "a restart") == [2]


def test_a_child_saves_before_the_next_one_starts_and_when_all_stop(supervise_child, tmp_path):
    supervise_child(children.report_options, tmp_path / "first", "one")
    supervisor = supervise_child(children.report_options, tmp_path / "second", "two")
    wait_until(lambda: supervisor.get_report("child") == "two", "the next child")
    assert (tmp_path / "first").read_text() == "one"
    supervisor.stop()
    assert (tmp_path / "second").read_text() == "two"


def test_a_child_that_ignores_sigterm_is_killed(supervise_child):
    supervisor = supervise_child(children.ignore_sigterm, None, stop_timeout_s=0.1)
    process = psutil.Process(supervisor.children["child"].pid)
    supervisor.stop()
    assert not process.is_running()


def test_a_silent_child_is_replaced(supervise_child):
    child = supervise_child(children.ignore_sigterm, None, heartbeat_timeout_s=0.5, stop_timeout_s=0).children["child"]
    first_pid = child.pid
    assert wait_until(lambda: child.restart_count and child.pid, "a restart") != first_pid


def test_a_hundred_stops_leak_no_process_or_descriptor(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    supervisor = Supervisor()
    test_process = psutil.Process()
    initial_children = set(test_process.children())
    descriptor_count = test_process.num_fds()
    for index in range(100):
        supervisor.set_jobs([Job(Task(f"{index}", children.sleep_silently, None), 60)])
        while f"{index}" not in supervisor.children:
            time.sleep(0.001)
    supervisor.stop()
    assert set(test_process.children()) == initial_children
    assert test_process.num_fds() <= descriptor_count
