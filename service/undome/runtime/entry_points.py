"""The entry point of each kind of child. Imports are local, so that no process loads another's libraries."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from undome import sockets
from undome.parent import Parent

if TYPE_CHECKING:
    from undome.inference.protocol import InferenceSpec
    from undome.relay.spec import ForwarderSpec, RelaySpec
    from undome.worker.spec import WorkerSpec

CORES_PER_GO_THREAD = 4


def run_relay(spec: RelaySpec, parent: Parent) -> None:
    from undome.relay.process import run_relay

    run_relay(spec, parent)


def run_forwarder(spec: ForwarderSpec, parent: Parent) -> None:
    from undome.relay.forwarder import run_forwarder

    run_forwarder(spec, parent)


def run_worker(spec: WorkerSpec, parent: Parent) -> None:
    from undome.worker.process import run_pipeline

    run_pipeline(spec, parent)


def run_inference(spec: InferenceSpec, parent: Parent) -> None:
    from undome.inference.server import run

    run(spec, parent)


class MediaMtxSpec(NamedTuple):
    binary: Path
    config_path: Path
    config_text: str
    log_path: Path


def run_mediamtx(spec: MediaMtxSpec, _: Parent) -> None:
    """Execs MediaMTX, which still dies with its parent. Rewrites its config file, which may have been deleted."""
    sockets.create_private_directory(spec.config_path.parent)
    spec.config_path.touch(0o600)
    spec.config_path.write_text(spec.config_text)
    os.dup2(os.open(spec.log_path, os.O_WRONLY), 1)
    # MTX_ variables would override the config file.
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "LD_LIBRARY_PATH")}
    # Go's idle threads spin after every packet, and one thread forwards hundreds of megabits a second.
    environment["GOMAXPROCS"] = str(max(1, len(os.sched_getaffinity(0)) // CORES_PER_GO_THREAD))
    os.execve(spec.binary, (spec.binary, spec.config_path), environment)
