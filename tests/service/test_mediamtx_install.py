import functools
import hashlib
import http.server
import io
import tarfile
import threading

import pytest

from undome.errors import UndomeError
from undome.runtime import mediamtx_install


@pytest.fixture
def release_url(tmp_path):
    """A directory laid out like MediaMTX's release page, served on loopback."""
    checksum_lines = []
    for architecture in ("amd64", "arm64"):
        path = tmp_path / f"mediamtx_v{mediamtx_install.VERSION}_linux_{architecture}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            member = tarfile.TarInfo("mediamtx")
            member.size = 7
            archive.addfile(member, io.BytesIO(b"program"))
        checksum_lines.append(f"{hashlib.sha256(path.read_bytes()).hexdigest()} *{path.name}\n")
    (tmp_path / "checksums.sha256").write_text("".join(checksum_lines))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_release_is_unpacked_only_if_its_checksum_matches(release_url, tmp_path):
    assert mediamtx_install.download_release(release_url) == b"program"
    for archive in tmp_path.glob("*.gz"):
        archive.write_bytes(archive.read_bytes() + b"\0")
    with pytest.raises(OSError, match="checksum"):
        mediamtx_install.download_release(release_url)


@pytest.mark.parametrize("exit_code", [1, 0], ids=["fails", "installs nothing"])
def test_a_micromamba_failure_falls_back_to_the_release(release_url, tmp_path, monkeypatch, exit_code):
    (micromamba := tmp_path / "micromamba").write_text(f"#!/bin/sh\nexit {exit_code}\n")
    micromamba.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(mediamtx_install, "RELEASE_URL", f"{release_url}/removed")
    with pytest.raises(UndomeError, match=r"404.*on PATH"):
        mediamtx_install.ensure_binary()
    monkeypatch.setattr(mediamtx_install, "RELEASE_URL", release_url)
    assert mediamtx_install.ensure_binary().read_bytes() == b"program"


def test_another_version_is_not_used(tmp_path, monkeypatch):
    binary = tmp_path / "mediamtx"
    binary.write_text("#!/bin/sh\necho v1.19.0\n")
    binary.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert mediamtx_install.find_binary() is None
    with pytest.raises(UndomeError, match="is not MediaMTX"):
        mediamtx_install.find_binary(binary)
    binary.write_text(f"#!/bin/sh\necho v{mediamtx_install.VERSION}\n")
    assert mediamtx_install.find_binary() == binary


def test_an_unversioned_build_is_identified_by_its_libraries(tmp_path):
    binary = tmp_path / "mediamtx"
    binary.write_text("#!/bin/sh\necho v0.0.0\n")
    binary.chmod(0o755)
    with pytest.raises(UndomeError, match="is not MediaMTX"):
        mediamtx_install.find_binary(binary)
    assert mediamtx_install.find_binary(installed := mediamtx_install.ensure_binary()) == installed
