"""Runs the command line in a fork of a server that has already imported its libraries."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from undome_cli.main import main

PRELOADED_MODULES = [
    __name__,
    "undome_cli.app",
    "undome.config.source",
    "undome.cleaning.batch",
    "undome.filter.planes",
    "onnxruntime",
]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(PRELOADED_MODULES)


def _run_main(arguments, environment, output_paths):
    for stream, path in zip((sys.stdout, sys.stderr), output_paths, strict=True):
        with path.open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["undome", *arguments]
    try:
        main()
    except Exception:
        sys.excepthook(*sys.exc_info())  # as the interpreter would: multiprocessing prints the traceback itself
        sys.exit(1)


def run_forked(arguments, timeout_s):
    """Like `subprocess.run` with captured text, in the caller's working directory and environment."""
    with tempfile.TemporaryDirectory() as directory:
        output_paths = Path(directory, "stdout"), Path(directory, "stderr")
        process = _context.Process(target=_run_main, args=(arguments, dict(os.environ), output_paths))
        process.start()
        try:
            process.join(timeout_s)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(arguments, timeout_s)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in output_paths))
