"""Runs `undome serve` as a user does: in a separate process, observed through its public interfaces."""

import base64
import json
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import psutil

from undome.errors import UndomeError
from undome.runtime.ports import find_free_port
from undome.worker.spec import FilterState

UNDOME = (sys.executable, "-m", "undome")
STOP_TIMEOUT_S = 60
_NO_PROXY_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until[Result](condition: Callable[[], Result | None], description: str, timeout_s: float = 60) -> Result:
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            raise UndomeError(f"Timed out after {timeout_s:g} s waiting for {description}.")
        time.sleep(0.05)
    return result


@contextmanager
def run_process(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Kills the process when the block ends. A bare `with Popen` would wait for it indefinitely."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def stop_process(process: subprocess.Popen[Any]) -> None:
    process.terminate()
    try:
        process.wait(STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        raise UndomeError(f"undome did not exit within {STOP_TIMEOUT_S} s of SIGTERM.") from None


def sum_cpu_time_s(processes: Iterable[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


class ServiceProcess:
    def __init__(
        self,
        directory: Path,
        settings: dict[str, Any],
        log: IO[bytes] | None = None,
        login: tuple[str, str] | None = None,
        command: tuple[str, ...] = UNDOME,
    ) -> None:
        self._headers = (
            {"Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"} if login else {}
        )
        self.rtsp_port = find_free_port()
        self.http_port = find_free_port()
        self.config = directory / f"undome-{self.http_port}.yaml"
        self.save_config(settings)
        self._command = command
        self._output = log or subprocess.DEVNULL
        self.start()

    def start(self) -> None:
        """After the process has exited, this restarts it on the same ports."""
        self.started_s = time.monotonic()
        output = self._output
        ports = "--rtsp-port", str(self.rtsp_port), "--http-port", str(self.http_port)
        environment = os.environ | {"XDG_STATE_HOME": str(self.config.with_name("state"))}  # not the user's state
        self.process = subprocess.Popen(
            [*self._command, "serve", str(self.config), *ports], stdout=output, stderr=output, env=environment
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        stop_process(self.process)

    def save_config(self, settings: dict[str, Any]) -> None:
        self.config.write_text(json.dumps(settings))

    def get_stream_url(self, path: str) -> str:
        return f"rtsp://127.0.0.1:{self.rtsp_port}/{path}"

    def get_http_url(self, path: str) -> str:
        return f"http://127.0.0.1:{self.http_port}{path}"

    def send_request(self, path: str, body: bytes | None = None, method: str | None = None) -> bytes:
        request = urllib.request.Request(self.get_http_url(path), body, self._headers, method=method)
        with _NO_PROXY_OPENER.open(request, timeout=60) as response:
            return response.read()

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            if self.process.poll() is not None:
                raise UndomeError(
                    f"`undome serve` exited with code {self.process.returncode} during start-up. "
                    "Run it, or `undome doctor`, to see why."
                )
            with suppress(OSError):
                return bool(self.send_request("/readyz"))
            return False

        wait_until(is_ready, "undome to start")

    def get_cameras(self) -> dict[str, dict[str, Any]]:
        return {camera["name"]: camera for camera in json.loads(self.send_request("/v1/cameras"))}

    def wait_until_published(self, timeout_s: float = 60) -> None:
        self.wait_until_ready()
        wait_until(
            lambda: all(status["is_published"] and status["state"] == "live" for status in self.get_cameras().values()),
            "every stream",
            timeout_s,
        )

    def wait_until_filtering(self) -> None:
        wait_until(
            lambda: all(status["filter_state"] != FilterState.STARTING for status in self.get_cameras().values()),
            "the first estimate",
        )

    def get_processes(self) -> dict[str, psutil.Process]:
        """By name: `main`, `mediamtx`, `inference`, `launcher`, and each camera's `NAME relay` and `NAME worker`."""
        main = psutil.Process(self.process.pid)
        processes = {"main": main}
        for child in main.children():
            with suppress(psutil.Error):
                title = " ".join(child.cmdline()).strip()
                processes["mediamtx" if title.endswith("mediamtx.yml") else title.removeprefix("undome: ")] = child
        return processes

    def measure_memory_mb(self, camera: str | None = None) -> float:
        """Of one camera's processes, or of all. It is PSS, which splits a page between the processes that share it."""
        processes = (
            process for name, process in self.get_processes().items() if not camera or name.startswith(f"{camera} ")
        )
        return sum(process.memory_full_info().pss for process in processes) / 1e6
