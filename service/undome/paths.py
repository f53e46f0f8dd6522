"""undome's directories. `XDG_CACHE_HOME` and `XDG_STATE_HOME` relocate them."""

from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """For files that can be recreated: MediaMTX, TensorRT engines and compiled code."""
    return platformdirs.user_cache_path("undome")


def get_state_directory() -> Path:
    """For the generated passwords, and the cameras' references, changed settings and history."""
    return platformdirs.user_state_path("undome")


def get_references_directory(state_directory: Path, camera: str) -> Path:
    return state_directory / "references" / camera
