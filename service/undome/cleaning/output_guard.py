"""Prevents an output from replacing any file but an unmodified earlier output."""

import os
from collections.abc import Iterable
from pathlib import Path

from undome.cleaning.done import DoneRecord
from undome.errors import UndomeError


class OutputGuard:
    def __init__(self, record: DoneRecord, overwrite: bool, overwrite_option: str = "--overwrite") -> None:
        """With `overwrite`, any file may be replaced. `overwrite_option` is its spelling in error messages."""
        self._record = record
        self._overwrite = overwrite
        self._overwrite_option = overwrite_option

    def check_targets(self, sources_and_targets: Iterable[tuple[Path | None, Path]]) -> None:
        """Raises if writing any of the targets would destroy a file."""
        if self._overwrite:
            return
        conflicts = [
            target
            for source, target in sources_and_targets
            # Resolve the parent, since `new/..` exists only after the output's directories are created.
            if os.path.lexists(Path(os.path.realpath(target.parent), target.name))
            and not self._record.is_unmodified_output(source, target)
        ]
        if conflicts:
            others = f" (and {len(conflicts) - 1} more)" if len(conflicts) > 1 else ""
            raise UndomeError(
                f"{conflicts[0]}{others} exists, and undome has no record of writing it as it is now. "
                f"Choose another output, or give {self._overwrite_option} to replace it."
            )

    def register_output(self, source: Path | None, source_fingerprint: str, target: Path, temporary_path: Path) -> None:
        """Call it just before `temporary_path` is renamed, so that no interruption leaves an unrecorded output.

        It checks `target` again, since a file may have appeared there while the input was cleaned.
        """
        self._record.add_output(source_fingerprint, target, temporary_path)
        self.check_targets([(source, target)])
