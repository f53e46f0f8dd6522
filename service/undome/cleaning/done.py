"""The record of finished outputs: a hidden file in their directory, with a line for each.

A line is the format, the job digest and the output digest. The job digest covers the settings, the input and the
output, and decides whether a job can be skipped. The output digest covers the output's path and all of its bytes, and
decides whether it can be replaced. Format 1 has only the job digest. A line of a later format matches nothing.
"""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)

RECORD_NAME = ".undome-done"
FORMAT = 2
FORMAT_1_MARK = "processed by undome 0.1.0, model 5b07714f5d564cc3"  # of the last release that wrote format 1
BLOCK_COUNT = 16
BLOCK_BYTES = 1 << 16


def compute_fingerprint(path: Path) -> str:
    """Hashes the size, the mtime and up to 1 MB of contents. The mtime is not enough: an output has its input's."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        digest = hashlib.sha256(f"{status.st_size} {status.st_mtime_ns}".encode())
        step = max(BLOCK_BYTES, (status.st_size - BLOCK_BYTES) // (BLOCK_COUNT - 1))
        for start in range(0, status.st_size, step):
            digest.update(os.pread(file.fileno(), BLOCK_BYTES, start))
    return digest.hexdigest()


def _compute_digest(*parts: str) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32].encode()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass
class _Digests:
    jobs: set[bytes] = field(default_factory=set)
    format_1_jobs: set[bytes] = field(default_factory=set)
    outputs: set[bytes] = field(default_factory=set)


def _read_digests(directory: Path) -> _Digests:
    digests = _Digests()
    with suppress(OSError):  # an unreadable record counts as empty
        for line in (directory / RECORD_NAME).read_bytes().splitlines():
            match line.split():
                case [b"1", job_digest]:
                    digests.jobs.add(job_digest)
                    digests.format_1_jobs.add(job_digest)
                case [b"2", job_digest, output_digest]:
                    digests.jobs.add(job_digest)
                    digests.outputs.add(output_digest)
    return digests


class DoneRecord:
    def __init__(self, directory: Path, settings: str = "", format_1_settings: Sequence[str] = ()) -> None:
        """`format_1_settings` are tried on lines of format 1, which identify an output only with its run's settings."""
        self._directory = directory
        self._settings = settings
        self._format_1_settings = format_1_settings
        self._load_digests = cache(_read_digests)

    def is_job_done(self, source: Path, target: Path) -> bool:
        with suppress(OSError):
            if target.is_file():
                name = str(target.relative_to(self._directory))
                job_digest = _compute_digest(
                    self._settings, compute_fingerprint(source), name, compute_fingerprint(target)
                )
                return job_digest in self._load_digests(self._directory).jobs
        return False

    def is_unmodified_output(self, source: Path | None, target: Path) -> bool:
        """Whether undome wrote `target` with its current contents. `source` is needed only for format 1."""
        with suppress(OSError):
            if target.is_symlink() or not target.is_file():
                return False
            records = list(self._find_records(target))
            if any(digests.outputs for digests, _ in records):
                content_hash = _hash_file(target)
                if any(_compute_digest(name, content_hash) in digests.outputs for digests, name in records):
                    return True
            if source and any(digests.format_1_jobs for digests, _ in records):
                source_fingerprint = compute_fingerprint(source)
                target_fingerprint = compute_fingerprint(target)
                return any(
                    _compute_digest(settings, source_fingerprint, name, target_fingerprint) in digests.format_1_jobs
                    for digests, name in records
                    for settings in self._format_1_settings
                )
        return False

    def _find_records(self, target: Path) -> Iterator[tuple[_Digests, str]]:
        """Yields each record that may list `target`, and its name there. An earlier run may have had another root."""
        yield self._load_digests(self._directory), str(target.relative_to(self._directory))
        real_target = target.resolve()
        for directory in real_target.parents:
            yield self._load_digests(directory), str(real_target.relative_to(directory))

    def add_output(self, source_fingerprint: str, target: Path, temporary_path: Path) -> None:
        """Records that `temporary_path` becomes `target`.

        `source_fingerprint` must be from before the input was read, in case it is still being recorded.
        """
        path = self._directory / RECORD_NAME
        name = str(target.relative_to(self._directory))
        try:
            job_digest = _compute_digest(self._settings, source_fingerprint, name, compute_fingerprint(temporary_path))
            output_digest = _compute_digest(name, _hash_file(temporary_path))
            if os.path.lexists(target):  # a new output needs no deduplication, and so no read of the record
                digests = self._load_digests(self._directory)
                if job_digest in digests.jobs and output_digest in digests.outputs:
                    return
            with path.open("ab") as file:
                # The leading newline terminates a torn previous line.
                file.write(b"\n%d %b %b" % (FORMAT, job_digest, output_digest))
        except OSError as error:
            log.warning("cannot record %s in %s (%s)", name, path, error.strerror)
