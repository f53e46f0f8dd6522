"""Finds MediaMTX, or installs it once into the user's cache."""

import hashlib
import io
import logging
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from undome.errors import UndomeError
from undome.files import write_atomically
from undome.paths import get_cache_directory

log = logging.getLogger(__name__)

# Pinned: it rejects unknown keys, and later versions open listeners whose keys are unknown to this version.
VERSION = "1.17.1"
UNVERSIONED = "v0.0.0"  # printed by conda-forge's builds, which are identified by their embedded Go module list
LIBRARY_VERSIONS = (b"bluenviron/gortsplib/v5\tv5.5.1\t", b"bluenviron/mediacommon/v2\tv2.8.3\t")
RELEASE_URL = f"https://github.com/bluenviron/mediamtx/releases/download/v{VERSION}"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
INSTALL_TIMEOUT_S = 300


def _is_pinned_version(binary: Path) -> bool:
    try:
        version_output = subprocess.run(
            [binary, "--version"], capture_output=True, text=True, timeout=10, check=True
        ).stdout
    except OSError, subprocess.SubprocessError:
        return False
    if version_output.strip() == UNVERSIONED:
        return all(map(binary.read_bytes().__contains__, LIBRARY_VERSIONS))
    return version_output.strip() == f"v{VERSION}"


def _get_cache_path() -> Path:
    return get_cache_directory() / f"mediamtx-{VERSION}"


def find_binary(configured_path: Path | None = None) -> Path | None:
    if configured_path:
        if not _is_pinned_version(configured_path):
            raise UndomeError(
                f"mediamtx: {configured_path} is not MediaMTX {VERSION}. Name that version, or remove the setting."
            )
        return configured_path
    path_match = shutil.which("mediamtx")
    if path_match and _is_pinned_version(Path(path_match)):
        return Path(path_match)
    return _get_cache_path() if os.access(_get_cache_path(), os.X_OK) else None


def _download_conda_package(micromamba: str) -> bytes:
    with tempfile.TemporaryDirectory() as temporary_directory:
        prefix = Path(temporary_directory) / "environment"
        command = [
            micromamba,
            "create",
            "-y",
            "-q",
            "-p",
            str(prefix),
            "--override-channels",
            "-c",
            "conda-forge",
            f"mediamtx={VERSION}",
        ]
        subprocess.run(command, capture_output=True, timeout=INSTALL_TIMEOUT_S, check=True)
        return (prefix / "bin" / "mediamtx").read_bytes()


def download_release(release_url: str) -> bytes:
    def download_asset(name: str) -> bytes:
        with urllib.request.urlopen(f"{release_url}/{name}", timeout=60) as response:
            return response.read()

    name = f"mediamtx_v{VERSION}_linux_{ARCHITECTURES.get(platform.machine(), platform.machine())}.tar.gz"
    archive = download_asset(name)
    checksums = [line.replace("*", " ").split() for line in download_asset("checksums.sha256").decode().splitlines()]
    if [hashlib.sha256(archive).hexdigest(), name] not in checksums:
        raise OSError(f"{name} does not match its checksum")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
        binary = tar_file.extractfile("mediamtx")
        assert binary is not None
        return binary.read()


def _download_binary() -> bytes:
    if micromamba := shutil.which("micromamba"):
        try:
            return _download_conda_package(micromamba)
        except OSError, subprocess.SubprocessError:
            log.info("micromamba could not install MediaMTX %s, so it is downloaded from %s", VERSION, RELEASE_URL)
    return download_release(RELEASE_URL)


def ensure_binary(configured_path: Path | None = None) -> Path:
    if binary := find_binary(configured_path):
        return binary
    log.info("installing MediaMTX %s, the RTSP server, into %s", VERSION, get_cache_directory())
    try:
        contents = _download_binary()
        with write_atomically(_get_cache_path()) as temporary_path:
            temporary_path.write_bytes(contents)
            temporary_path.chmod(0o755)
    except (OSError, HTTPException) as error:
        raise UndomeError(
            f"Cannot install MediaMTX ({error}). Put version {VERSION} on PATH, or name it in the `mediamtx` setting."
        ) from error
    return _get_cache_path()
