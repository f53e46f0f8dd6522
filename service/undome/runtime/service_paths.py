"""The paths of a running service."""

from dataclasses import dataclass
from pathlib import Path

from undome.paths import get_references_directory


@dataclass(frozen=True)
class ServicePaths:
    state_directory: Path
    runtime_directory: Path  # temporary, and accessible only to undome's user

    def get_socket(self, name: str) -> Path:
        return self.runtime_directory / name

    def get_relay_socket(self, camera: str) -> Path:
        return self.get_socket(f"{camera}.relay")

    def get_snapshot_socket(self, camera: str) -> Path:
        return self.get_socket(f"{camera}.frames")

    def get_baseline_directory(self, camera: str) -> Path:
        return get_references_directory(self.state_directory, camera)
