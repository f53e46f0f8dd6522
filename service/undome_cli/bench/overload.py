"""Detects an overloaded host from the cameras' statuses."""

from collections.abc import Collection
from typing import Any

from undome.worker.spec import FilterState


def count_overload_signs(statuses: Collection[dict[str, Any]]) -> dict[str, int]:
    """A camera that stops filtering frees the CPU, so the load alone would overestimate the capacity."""
    return {
        "frames dropped since the start": sum(camera["frames_dropped"] for camera in statuses),
        "cameras with a hurried encoder": sum(camera["is_hurried"] for camera in statuses),
        "cameras left unfiltered": sum(camera["filter_state"] == FilterState.OVERLOADED for camera in statuses),
    }


def list_overload_signs(*statuses: dict[str, Any]) -> list[str]:
    return [f"{label}: {count}" for label, count in count_overload_signs(statuses).items() if count]
