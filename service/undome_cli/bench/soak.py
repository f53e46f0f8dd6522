"""A soak test: three cameras switch to and from passthrough, while processes are killed and paused at random.

It checks that every stream recovers, and that memory and file descriptors do not leak.
"""

import random
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

from undome.media.marking import MARK_UUID
from undome_cli.bench.clips import Case, Clips
from undome_cli.bench.figures import Figure
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import ServiceProcess, wait_until
from undome_cli.simulator.camera import Cameras, join_clips

RING, CLEAR = (Case((640, 360), 10, ring) for ring in (True, False))
SCENES = {"ringed": [RING], "clear": [CLEAR], "changing": [RING] * 2 + [CLEAR] * 12}  # in loops of the demo's scene
NAMES = tuple(SCENES)
MAX_RECOVERY_S = 5.0
MAX_MEMORY_GROWTH = 1.15
MAX_DESCRIPTOR_GROWTH = 1.05
COOLDOWN_S = 4


def _build_settings(cameras: Cameras, modes: dict[str, str]) -> dict[str, object]:
    return {
        "cameras": {name: {"url": cameras.get_address(name).url, "mode": modes.get(name, "auto")} for name in NAMES}
    }


class Soak:
    def __init__(
        self,
        cameras: Cameras,
        service: ServiceProcess,
        clips: dict[str, Path],
        recorders: dict[str, Recorder],
        seed: int,
    ) -> None:
        self._cameras = cameras
        self._service = service
        self._clips = clips
        self._recorders = recorders
        self._rng = random.Random(seed)
        self._counted_s = dict.fromkeys(NAMES, 0.0)
        self._was_encoded = dict[str, bool]()
        self.switch_count = 0
        self.recovery_times_s: list[float] = []
        self.disconnect_count = 0  # times that one camera's fault disconnected another camera's reader

    def _wait_for_scene(self, name: str, since_s: float) -> float:
        """Returns when the reader next received a camera frame, which unlike "no signal" has colour."""
        decode_frames = self._recorders[name].decode_frames
        return wait_until(
            lambda: next((arrived_s for frame, arrived_s in decode_frames(since_s) if not frame.yuv.is_grey), None),
            f"camera {name}",
        )

    def _pause_process(self, process: psutil.Process) -> None:
        process.send_signal(signal.SIGSTOP)
        time.sleep(self._rng.uniform(1, 9))
        if process.is_running():  # otherwise undome has replaced it
            process.send_signal(signal.SIGCONT)

    def _toggle_mode(self, name: str) -> None:
        recorder = self._recorders[name]
        connection_count = recorder.connection_count
        self._service.save_config(_build_settings(self._cameras, {name: "off"}))
        wait_until(lambda: self._service.get_cameras()[name]["is_passthrough"], "the camera's own packets")
        self._service.save_config(_build_settings(self._cameras, {}))
        wait_until(lambda: not self._service.get_cameras()[name]["is_passthrough"], "the encoder")
        self.disconnect_count += recorder.connection_count != connection_count

    def _count_switches(self, name: str, recorder: Recorder) -> None:
        """Counts at the reader, since a relay's counter is lost when its process ends."""
        for packet in recorder.get_video_packets(self._counted_s[name]):
            if packet.is_keyframe:
                is_encoded = MARK_UUID.bytes in packet.data
                self.switch_count += self._was_encoded.setdefault(name, is_encoded) != is_encoded
                self._was_encoded[name] = is_encoded
        self._counted_s[name] = time.monotonic()
        del recorder.received[:-300]

    def inject_fault(self) -> str:
        name = self._rng.choice(NAMES)
        is_pause = self._rng.random() < 0.5
        target = self._rng.choices(
            ("camera", f"{name} worker", f"{name} relay", "mediamtx", "inference", "launcher", "mode"),
            (5, 3, 1, 2, 1, 1, 3),
        )[0]
        connection_counts = {
            other_name: recorder.connection_count
            for other_name, recorder in self._recorders.items()
            if other_name != name
        }
        if target == "mode":
            name = "ringed"
            self._toggle_mode(name)
        elif target != "camera":
            process = self._service.get_processes()[target]
            self._pause_process(process) if is_pause else process.kill()
        elif is_pause:
            self._pause_process(psutil.Process(self._cameras.supervisor.children[name].pid))
        else:
            self._cameras.stop(name)
            time.sleep(self._rng.uniform(0, 14))
            self._cameras.play(name, self._clips[name])
        restored_s = time.monotonic()
        if target == "camera":
            self.recovery_times_s.append(self._wait_for_scene(name, restored_s) - restored_s)
        time.sleep(COOLDOWN_S)
        cooldown_end_s = time.monotonic()
        for other_name, recorder in self._recorders.items():
            self._wait_for_scene(other_name, cooldown_end_s)
            self.disconnect_count += (
                target != "mediamtx"
                and connection_counts.get(other_name, recorder.connection_count) != recorder.connection_count
            )
            self._count_switches(other_name, recorder)
        if target == "mode":
            return f"switched {name} off and on"
        return f"{'paused' if is_pause else 'killed'} {f'camera {name}' if target == 'camera' else target}"


def run_soak(
    cameras: Cameras, clips: Clips, minutes: float, seed: int, log_fault: Callable[[str], None]
) -> tuple[list[Figure], bool]:
    """Returns the figures, and whether they pass. A stream that stays down raises an error."""
    paths = {
        name: join_clips(clips.directory / f"{name}.ts", map(clips.get_path, cases)) for name, cases in SCENES.items()
    }
    for name, path in paths.items():
        cameras.play(name, path)
    memory_mb: list[float] = []
    descriptor_counts = []
    with ServiceProcess(clips.directory, _build_settings(cameras, {})) as service, ExitStack() as stack:
        service.wait_until_published()
        soak = Soak(
            cameras,
            service,
            paths,
            {name: stack.enter_context(Recorder(service.get_stream_url(name))) for name in NAMES},
            seed,
        )
        time.sleep(2 * COOLDOWN_S)
        while not memory_mb or time.monotonic() - service.started_s < minutes * 60:
            log_fault(soak.inject_fault())
            memory_mb.append(service.measure_memory_mb())
            descriptor_counts.append(sum(process.num_fds() for process in service.get_processes().values()))
        service.wait_until_published()
    third = max(1, len(memory_mb) // 3)
    (first_mb, last_mb), (first_count, last_count) = (
        (median(series[:third]), median(series[-third:])) for series in (memory_mb, descriptor_counts)
    )
    slowest_s = max(soak.recovery_times_s, default=0)
    figures = [
        Figure("soak", "strikes, after each of which every stream came back", len(memory_mb)),
        Figure("soak", f"s until video, slowest of {len(soak.recovery_times_s)} camera returns", slowest_s),
        Figure("soak", "switches between the camera's packets and the encoder's", soak.switch_count),
        Figure("soak", "readers of other cameras dropped", soak.disconnect_count),
        Figure("soak", "MB (PSS), last third", last_mb, first_mb, "the first third"),
        Figure("soak", "descriptors, last third", last_count, first_count, "the first third"),
    ]
    is_stable = last_mb <= first_mb * MAX_MEMORY_GROWTH and last_count <= first_count * MAX_DESCRIPTOR_GROWTH
    return figures, is_stable and slowest_s <= MAX_RECOVERY_S and not soak.disconnect_count
