"""Estimates how many cameras this host can run."""

import os
import time
from dataclasses import replace
from typing import NamedTuple

import psutil

from undome_cli.bench.clips import Case, Clips
from undome_cli.bench.figures import Figure
from undome_cli.bench.overload import count_overload_signs, list_overload_signs
from undome_cli.bench.service_process import ServiceProcess, sum_cpu_time_s
from undome_cli.bench.streams import SETTLING_S, build_camera_settings
from undome_cli.simulator.camera import Cameras

MAX_LOAD = 0.9


class Headroom(NamedTuple):
    """How many more cameras each resource allows."""

    by_cpu: float
    by_memory: float


def measure_capacity(
    cameras: Cameras, clips: Clips, case: Case, camera_count: int, ring_count: int, seconds: float
) -> tuple[list[Figure], str]:
    """Runs `camera_count` cameras, `ring_count` of them with a ring. Returns the figures and the capacity."""
    has_ring = {f"c{index}": index < ring_count for index in range(camera_count)}
    paths = {ring: clips.get_path(replace(case, ring=ring)) for ring in set(has_ring.values())}
    sources = {ring: build_camera_settings(cameras.play(f"camera-{ring}", path)) for ring, path in paths.items()}
    with ServiceProcess(
        clips.directory, {"cameras": {name: sources[ring] for name, ring in has_ring.items()}}
    ) as service:
        service.wait_until_published(60 + 4 * camera_count)
        time.sleep(SETTLING_S + ring_count)
        processes = service.get_processes()
        started_cpu_s = {name: sum_cpu_time_s([process]) for name, process in processes.items()}
        time.sleep(seconds)
        cores = {
            name: (sum_cpu_time_s([process]) - started_cpu_s[name]) / seconds for name, process in processes.items()
        }
        statuses = service.get_cameras()
        total_mb = service.measure_memory_mb()
        memory_mb = {name: service.measure_memory_mb(name) for name in has_ring}
    for ring in sources:
        cameras.stop(f"camera-{ring}")
    label = f"{camera_count} cameras, {replace(case, ring=True)} on {min(ring_count, camera_count)}"
    fps = {name: camera["fps"] for name, camera in statuses.items()}
    figures = [
        *(Figure(label, *item) for item in count_overload_signs(statuses.values()).items()),
        Figure(label, "frames a second, slowest camera", min(fps.values()), case.fps, "the camera"),
        Figure(label, "cameras being encoded", sum(not camera["is_passthrough"] for camera in statuses.values())),
        Figure(label, "cores in all", sum(cores.values())),
        Figure(label, "MB (PSS) in all", total_mb),
    ]
    shared_cores = sum(used for name, used in cores.items() if " " not in name) / camera_count
    for ring in sorted(sources, reverse=True):
        names = [name for name in has_ring if has_ring[name] == ring]
        kind = "with a ring" if ring else "with none"
        camera_cores = shared_cores + sum(
            used for name, used in cores.items() if name.partition(" ")[0] in names
        ) / len(names)
        camera_mb = sum(memory_mb[name] for name in names) / len(names)
        figures += [
            Figure(label, f"cores for each {kind}", camera_cores),
            Figure(label, f"MB (PSS) for each {kind}", camera_mb),
        ]
    spare_cores = MAX_LOAD * len(os.sched_getaffinity(0)) - sum(cores.values())
    headroom = Headroom(spare_cores / camera_cores, psutil.virtual_memory().available / 1e6 / camera_mb)
    return figures, describe_capacity(camera_count, kind, headroom, list_overload_signs(*statuses.values()))


def describe_capacity(camera_count: int, kind: str, headroom: Headroom, overload_signs: list[str]) -> str:
    """`kind` describes the cameras that `headroom` counts."""
    if overload_signs:
        return f"These cameras do not fit on this box ({', '.join(overload_signs)}). Try fewer."
    return (
        f"About {max(0, int(camera_count + min(headroom)))} such cameras fit at {MAX_LOAD:.0%} load, adding ones "
        f"{kind}. The limit is {'the CPU' if headroom.by_cpu < headroom.by_memory else 'memory'}."
    )
