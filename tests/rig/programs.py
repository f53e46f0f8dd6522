import os
import shutil
import subprocess

import pytest
from typer.testing import CliRunner

from rig.cli_runner import run_forked
from undome_cli.app import app
from undome_cli.bench.service_process import UNDOME

COMMAND_TIMEOUT_S = 480


def skip_or_fail(reason):
    """CI sets NO_SKIPS, since it installs everything."""
    (pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip)(reason)


def find_program(name):
    if not (path := shutil.which(name)):
        skip_or_fail(f"{name} is not installed")
    return path


def spawn_undome(*arguments, **options):
    """In a new interpreter. `options` are those of `subprocess.run`."""
    command = [*UNDOME, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S, **options)


def run_undome(*arguments, check=False, **options):
    """In a separate process, which is forked unless it needs `options` for `subprocess.run`."""
    result = spawn_undome(*arguments, **options) if options else run_forked([*map(str, arguments)], COMMAND_TIMEOUT_S)
    if check:
        assert result.returncode == 0, result.stderr
    return result


def invoke_undome(*arguments):
    """In this process, for commands that take seconds to import PyTorch. Returns stdout, and raises on failure."""
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
