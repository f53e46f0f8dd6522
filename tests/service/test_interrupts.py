import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from undome.runtime.ports import find_free_port
from undome_cli.bench.service_process import UNDOME, run_process, wait_until


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["loading", "starting", "serving"])
def test_repeated_sigint_exits_cleanly(tmp_path_factory, phase):
    port = find_free_port()
    temporary_directory = tmp_path_factory.mktemp("tmp")
    command = [*UNDOME, "serve", "--http-port", str(port)]
    pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        run_process(*command, env=os.environ | {"TMPDIR": str(temporary_directory)}, **pipe_options) as process,
        ExitStack() as stack,
    ):
        main_process = psutil.Process(process.pid)
        if phase == "loading":
            wait_until(
                lambda: any("pydantic" in mapping.path for mapping in main_process.memory_maps()), "the first library"
            )
        elif phase == "starting":
            wait_until(main_process.children, "the first child")
        else:
            process.stdout.readline()
            upload = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
            upload.sendall(b"POST /v1/clean HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
            wait_until(lambda: any(temporary_directory.glob("*/uploads*")), "an upload in progress")
        children = main_process.children(recursive=True)
        for _ in range(3):
            process.send_signal(signal.SIGINT)
            time.sleep(0.03)
        stderr = process.communicate(timeout=60)[1]
    assert process.returncode in (0, 130)
    assert "Traceback" not in stderr
    assert "error" not in stderr
    assert not psutil.wait_procs(children, 30)[1]
    assert not list(temporary_directory.glob("undome-*"))


@pytest.mark.slow
def test_interrupt_at_any_time_does_not_deadlock_a_thread_pool():
    script = Path(__file__).parents[1] / "rig" / "interrupted_pools.py"
    assert subprocess.check_output([sys.executable, script, "150"], text=True).split() == ["0"] * 150
