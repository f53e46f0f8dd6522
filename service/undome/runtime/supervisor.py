"""Starts every child process, restarts one that dies or hangs, and leaves none behind."""

import logging
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from undome import sockets
from undome.backoff import Backoff
from undome.errors import UndomeError
from undome.parent import SetOptions
from undome.runtime import launcher
from undome.runtime.child import Task
from undome.runtime.mailbox import Mailbox

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.2
BUSY_POLL_INTERVAL_S = 0.02
START_TIMEOUT_S = 60.0  # imports are slow on a small host
RESTART_DELAYS_S = (0, 0.5, 1, 2, 5)
HEALTHY_AFTER_S = 10.0
MAX_STARTING = 4  # forked children at once, so that starting many cameras leaves CPU time for the running ones
START_SLOT_DURATION_S = 1.0


@dataclass(frozen=True)
class Job:
    task: Task
    heartbeat_timeout_s: float
    health_check: Callable[[], bool] | None = field(default=None, compare=False)  # for a child that cannot report
    stops_last: bool = False  # for a server that other children depend on
    stop_timeout_s: float = 2.0  # from SIGTERM to SIGKILL
    launcher: Path | None = None  # the socket of the launcher to fork it from


class Process:
    def __init__(self, pid: int, connection: Connection) -> None:
        self.pid = pid
        self.connection = connection
        self._exit_code: int | None = None
        self._poller = select.poll()  # Connection.poll builds a selector on each call
        self._poller.register(connection, select.POLLIN)

    @property
    def has_message(self) -> bool:
        return bool(self._poller.poll(0))

    def get_exit_code(self, wait: bool = False) -> int | None:
        if self._exit_code is None:
            pid, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
            self._exit_code = os.waitstatus_to_exitcode(status) if pid else None
        return self._exit_code

    def send_message(self, message: object) -> None:
        with suppress(*sockets.CONNECTION_ERRORS):  # the process has died, and the next poll restarts it
            self.connection.send(message)

    def send_signal(self, signal_number: int) -> None:
        if self._exit_code is None:  # otherwise the pid may have been reused
            os.kill(self.pid, signal_number)


class Child:
    def __init__(self, job: Job, mailbox: Mailbox) -> None:
        self.job = job
        self.report: Any = None  # the current process's latest; None while it is down or starting
        self.error: UndomeError | None = None
        self.restart_count = 0
        self._mailbox = mailbox
        self._process: Process | None = None
        self._backoff = Backoff(RESTART_DELAYS_S)
        self._started_s = 0.0
        self._last_heartbeat_s = 0.0
        self._start_at_s = 0.0
        self._kill_at_s: float | None = None

    @property
    def pid(self) -> int | None:
        process = self._process
        return process.pid if process else None

    @property
    def is_start_due(self) -> bool:
        return self._process is None and not self.is_stopping and time.monotonic() >= self._start_at_s

    @property
    def is_starting(self) -> bool:
        return (
            bool(self._process) and self.report is None and time.monotonic() - self._started_s < START_SLOT_DURATION_S
        )

    @property
    def is_stopping(self) -> bool:
        return self._kill_at_s is not None

    def update_job(self, job: Job, mailbox: Mailbox) -> None:
        """`job` differs at most in its options."""
        if self._process and job.task.options != self.job.task.options:
            self._process.send_message(SetOptions(job.task.options))
        self.job = job
        self._mailbox = mailbox

    def poll_process(self) -> None:
        if self._process is None:
            return
        exit_code = self._process.get_exit_code()
        self._receive_reports(self._process)
        timeout_s = START_TIMEOUT_S if self.report is None else self.job.heartbeat_timeout_s
        if exit_code is not None:
            self._schedule_restart(str(self.error or f"ended with code {exit_code}"))
        elif time.monotonic() - self._last_heartbeat_s > timeout_s:
            self._schedule_restart("hangs")
        else:
            for command in self._mailbox.take_commands():
                self._process.send_message(command)

    def start_process(self) -> bool:
        """False if its launcher is not ready."""
        connection, child_end = Pipe()
        with child_end:
            launcher_socket = self.job.launcher
            pid = (
                launcher.fork_child(child_end, launcher_socket) if launcher_socket else launcher.spawn_child(child_end)
            )
            if pid is None:
                return False
            connection.send(self.job.task)
        self._process = Process(pid, connection)
        self.error = None
        self._started_s = self._last_heartbeat_s = time.monotonic()
        self._mailbox.replay_retained()
        return True

    def _receive_reports(self, process: Process) -> None:
        with suppress(*sockets.CONNECTION_ERRORS):
            while process.has_message:
                message = process.connection.recv()
                self._last_heartbeat_s = time.monotonic()
                if isinstance(message, UndomeError):
                    self.error = message
                elif message is not None:
                    self.report = message
        is_check_due = (
            self.report is None or time.monotonic() - self._last_heartbeat_s > self.job.heartbeat_timeout_s / 2
        )
        if self.job.health_check and is_check_due and self.job.health_check():
            self.report = True
            self._last_heartbeat_s = time.monotonic()

    def _schedule_restart(self, reason: str) -> None:
        if self.report is not None or self.error is None or self.restart_count:  # otherwise start-up raises it
            log.warning("%s: %s. Restarting it", self.job.task.name, reason.rstrip("."))
        self._kill_process()
        now_s = time.monotonic()
        self._start_at_s = now_s + self._backoff.advance(now_s - self._started_s <= HEALTHY_AFTER_S)
        self.restart_count += 1

    def stop_process(self) -> bool:
        """Sends SIGTERM, and SIGKILL after the job's timeout. It never blocks: call it until it returns True."""
        if self._process is None:
            return True
        if self._kill_at_s is None:
            self._process.send_signal(signal.SIGTERM)
            self._kill_at_s = time.monotonic() + self.job.stop_timeout_s
            self.report = None
        if self._process.get_exit_code() is not None or time.monotonic() > self._kill_at_s:
            self._kill_process()
        return self._process is None

    def _kill_process(self) -> None:
        process = self._process
        self._process = None
        self.report = None
        if process:
            process.send_signal(signal.SIGKILL)
            process.get_exit_code(wait=True)
            process.connection.close()


class Supervisor:
    """All children are started by its one thread, because the kernel kills a child when its starting thread ends."""

    def __init__(self) -> None:
        self.children: dict[str, Child] = {}
        self._desired: dict[str, tuple[Job, Mailbox]] = {}
        self._wakeup = threading.Event()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._supervise_children, daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def set_jobs(self, jobs: Iterable[Job]) -> None:
        """Runs exactly these. A child whose job is unchanged, except for its options, keeps running."""
        mailboxes = {name: mailbox for name, (_, mailbox) in self._desired.items()}
        self._desired = {job.task.name: (job, mailboxes.get(job.task.name) or Mailbox()) for job in jobs}
        self._wakeup.set()

    def send_command(self, name: str, command: object, is_retained: bool = False) -> None:
        """Never blocks. A retained command also goes to each later process of that name. No such job: no effect."""
        if entry := self._desired.get(name):
            entry[1].put_command(command, is_retained)
            self._wakeup.set()

    def get_report(self, name: str) -> Any:
        child = self.children.get(name)
        return child and child.report

    def wait_for_report(self, name: str) -> None:
        """Raises if the child fails before its first report."""
        while self.get_report(name) is None:
            if (child := self.children.get(name)) and (child.error or child.restart_count):
                raise child.error or UndomeError(f"{name} did not start. Its own message above says why.")
            self._wakeup.set()
            time.sleep(BUSY_POLL_INTERVAL_S)

    def stop(self) -> None:
        self._is_stopping = True
        self._wakeup.set()
        self._thread.join()

    def _supervise_children(self) -> None:
        while not self._is_stopping:
            self._wakeup.clear()
            self._reconcile_children(self._desired)
            for child in (child for child in self.children.values() if not child.is_stopping):
                child.poll_process()
            is_busy = self._start_children() or any(child.is_stopping for child in self.children.values())
            self._wakeup.wait(BUSY_POLL_INTERVAL_S if is_busy else POLL_INTERVAL_S)
        for stops_last in (False, True):
            children = [child for child in self.children.values() if child.job.stops_last == stops_last]
            while children := [child for child in children if not child.stop_process()]:
                time.sleep(BUSY_POLL_INTERVAL_S)

    def _start_children(self) -> bool:
        """Returns whether any start was deferred."""
        free_slots = MAX_STARTING - sum(child.is_starting for child in self.children.values() if child.job.launcher)
        is_deferred = False
        for child in (child for child in self.children.values() if child.is_start_due):
            try:
                if child.job.launcher and free_slots <= 0:
                    is_deferred = True
                elif not child.start_process():
                    is_deferred = True
                    free_slots = 0
                elif child.job.launcher:
                    free_slots -= 1
            except OSError as error:  # out of memory, processes or descriptors
                log.error("%s: cannot start (%s)", child.job.task.name, error.strerror)
        return is_deferred

    def _reconcile_children(self, desired: dict[str, tuple[Job, Mailbox]]) -> None:
        """A child keeps its name until it has stopped, so that its successor finds what it saved."""
        remaining = {}
        for name, child in self.children.items():
            if name in desired and desired[name][0] == child.job and not child.is_stopping:
                child.update_job(*desired[name])
                remaining[name] = child
            elif not child.stop_process():
                remaining[name] = child
        self.children = remaining | {name: Child(*entry) for name, entry in desired.items() if name not in remaining}
