"""Which hardware codecs work on this host.

Each must pass `codec_probe`, in a separate process, since a broken driver may crash or hang its caller.
"""

import ctypes
import fcntl
import logging
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from pathlib import Path

import av

from undome.media.encoding import QUICK_SYNC

log = logging.getLogger(__name__)

NVDEC = "nvdec"
PROBE_COMMAND = (sys.executable, "-P", "-m", "undome.media.codec_probe")
PROBE_TIMEOUT_S = 30
PASSED = "passed"
CHECKING = "it is being checked"
DEVICE_DIRECTORY = Path("/dev/dri")
SYSFS_DIRECTORY = Path("/sys/class/drm")
INTEL_VENDOR_ID = "0x8086"
NO_NVIDIA = "no NVIDIA driver"
NO_INTEL = f"no Intel GPU in {DEVICE_DIRECTORY}"


def _check_intel_device() -> str | None:
    devices = []
    for device in DEVICE_DIRECTORY.glob("renderD*"):
        with suppress(OSError):
            if (SYSFS_DIRECTORY / device.name / "device/vendor").read_text().strip() == INTEL_VENDOR_ID:
                devices.append(device)
    for device in devices:
        with suppress(OSError), device.open("r+b", buffering=0):
            return None
    if devices:
        return (
            f"undome's user may not open {devices[0]}. Add it to the group with the number {devices[0].stat().st_gid}"
        )
    return NO_INTEL


def _check_nvidia_driver() -> str | None:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return NO_NVIDIA
    return None


def find_missing_requirement(name: str) -> str | None:
    """Checks that need no subprocess, so that a host without the hardware starts none."""
    if reason := _check_intel_device() if name in QUICK_SYNC.values() else _check_nvidia_driver():
        return reason
    is_built = "cuda" in av.codec.hwaccel.hwdevices_available() if name == NVDEC else name in av.codecs_available
    return None if is_built else f"PyAV {av.__version__} is built without it"


def run_probe(name: str) -> str:
    """Returns `PASSED`, or the reason for the failure."""
    try:
        process = subprocess.run(
            [*PROBE_COMMAND, name], capture_output=True, text=True, timeout=PROBE_TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired:
        return "its driver hung during the check"
    except OSError as error:
        return f"its check could not start ({error.strerror})"
    if process.returncode < 0:
        return f"its driver crashed during the check ({signal.strsignal(-process.returncode)})"
    # Drivers print their own lines before the result.
    return ((process.stderr if process.returncode else process.stdout).strip().splitlines() or ["its check failed"])[-1]


class CodecChecks:
    """Checks each codec once, in the background. Processes with the same `directory` share the results."""

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = directory
        self._results: dict[str, Future[str]] = {}

    def get_failure_reason(self, name: str, timeout_s: float | None = 0) -> str | None:
        """Returns why an encoder, or `NVDEC`, may not be used. None if it may."""
        if name not in self._results:
            self._results[name] = Future()
            if reason := find_missing_requirement(name):
                self._results[name].set_result(reason)
            else:
                threading.Thread(target=self._check_codec, args=(name,), daemon=True).start()
        if not wait([self._results[name]], timeout_s).done:
            return CHECKING
        return None if (result := self._results[name].result()) == PASSED else result

    def _check_codec(self, name: str) -> None:
        with ExitStack() as stack:
            cache_file = None
            result = ""
            with suppress(OSError):  # the directory may be missing or full, and then each process checks for itself
                if self._directory:
                    cache_file = stack.enter_context((self._directory / f"{name}.verdict").open("a+b", buffering=0))
                    fcntl.flock(cache_file, fcntl.LOCK_EX)  # the kernel releases it if this process dies
                    cache_file.seek(0)
                    result = cache_file.read().decode(errors="replace")
            if not result:
                result = run_probe(name)
                with suppress(OSError):
                    if cache_file:  # in a service. A command prints the result itself
                        log.info("%s %s", name, "passed its check" if result == PASSED else f"is not used: {result}")
                        cache_file.write(result.encode())
        self._results[name].set_result(result)
