"""Checks the host's back ends, codecs and MediaMTX."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from undome.choices import BackendName
from undome.config.schema import Config
from undome.errors import UndomeError
from undome.inference.backends import driver
from undome.inference.backends.candidates import CANDIDATES
from undome.inference.backends.selection import start_backend
from undome.inference.model import Model
from undome.media import codec_checks, encoding
from undome.media.codec_probe import check_encoder
from undome.media.pyav import get_error_reason
from undome.runtime import mediamtx_install


class Check(NamedTuple):
    component: str
    state: str
    detail: str
    is_fault: bool = False  # True if the component failed and undome cannot serve without it


def _probe_backend(name: BackendName, model: Model) -> str:
    backend = start_backend(name, CANDIDATES[name](model), model)
    return f"on {backend.device}" + (f", but {backend.warning}" if backend.warning else "")


def _run_check(component: str, probe: Callable[[], object], is_required: bool) -> Check:
    try:
        return Check(component, "works", str(probe() or ""))
    except (UndomeError, *encoding.CODEC_ERRORS) as error:
        return Check(component, "FAILS" if is_required else "not used", get_error_reason(error), is_required)


def _check_hardware_codecs() -> Iterator[Check]:
    """Reports the same probe results that a camera's worker would get."""
    components = {name: f"encoder {name}" for names in encoding.HARDWARE for name in names.values()}
    checks = codec_checks.CodecChecks()
    for name, component in (components | {codec_checks.NVDEC: f"decoder {codec_checks.NVDEC}"}).items():
        failure_reason = checks.get_failure_reason(name, timeout_s=None)
        if failure_reason not in (codec_checks.NO_NVIDIA, codec_checks.NO_INTEL):
            yield Check(
                component,
                "not used" if failure_reason else "works",
                failure_reason or "A built-in clip came back right",
            )


def _check_mediamtx(config: Config) -> Check:
    try:
        binary = mediamtx_install.find_binary(config.mediamtx)
    except UndomeError as error:
        return Check("MediaMTX", "FAILS", str(error), is_fault=True)
    install_hint = f"`undome serve` installs it; with no internet, put {mediamtx_install.VERSION} on PATH"
    return Check("MediaMTX", "works", str(binary)) if binary else Check("MediaMTX", "not here yet", install_hint)


def check_host(config: Config, model: Model) -> Iterator[Check]:
    """Yields the required components first. Without a usable GPU, one row replaces all the GPU back ends."""
    required_backends = dict.fromkeys(name for name in (BackendName.CPU, config.backend) if name in CANDIDATES)
    for name in required_backends:
        yield _run_check(f"back end {name}", partial(_probe_backend, name, model), is_required=True)
    for encoder in encoding.SOFTWARE.values():
        yield _run_check(f"encoder {encoder}", partial(check_encoder, encoder), is_required=True)
    yield _check_mediamtx(config)
    gpu = _run_check("NVIDIA GPU", driver.find_gpu, is_required=False)
    if gpu.state == "works":
        yield gpu
        for name in (name for name in CANDIDATES if name not in required_backends):
            yield _run_check(f"back end {name}", partial(_probe_backend, name, model), is_required=False)
    else:
        yield gpu._replace(detail=f"It is optional, and the CPU runs the model: {gpu.detail}")
    yield from _check_hardware_codecs()
