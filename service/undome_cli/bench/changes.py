"""How long a change of settings takes to reach a reader of the cleaned stream."""

import json
import time
from collections.abc import Iterator

import numpy as np

from undome_cli.bench.clips import Case, Clips, compute_mean_level, read_frame_number
from undome_cli.bench.figures import Figure
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import ServiceProcess, wait_until
from undome_cli.bench.streams import build_camera_settings
from undome_cli.simulator.camera import Cameras

SETTLE_S = 4.0
CHANGES = {
    "strength 0.3": {"strength": 0.3},
    "strength 1": {"strength": 1},
    "an untouched polygon": {"untouched": [[[0, 0], [1, 0], [0.5, 1]]]},
    "no polygon": {"untouched": []},
    "mode off": {"mode": "off"},
    "mode auto, from passthrough": {"mode": "auto"},
}


def measure_changes(cameras: Cameras, clips: Clips, case: Case) -> Iterator[Figure]:
    """A change takes effect once the removed light is closer to its new level than to its old one."""
    address = cameras.play("camera", clips.get_path(case))
    sent_s = []
    with (
        ServiceProcess(clips.directory, {"cameras": {"changed": build_camera_settings(address)}}) as service,
        Recorder(service.get_stream_url("changed")) as cleaned,
        Recorder(service.get_stream_url("changed/raw")) as raw,
    ):
        service.wait_until_published()
        wait_until(lambda: service.get_cameras()["changed"]["has_glare"], "the ring")
        for change in CHANGES.values():
            time.sleep(SETTLE_S)
            sent_s.append(time.monotonic())
            service.send_request("/v1/cameras/changed", json.dumps(change).encode(), "PATCH")
        time.sleep(SETTLE_S)
    cameras.stop("camera")
    levels = {read_frame_number(frame): compute_mean_level(frame) for frame, _ in raw.decode_frames()}
    samples = [
        (arrived_s, read_frame_number(frame), compute_mean_level(frame))
        for frame, arrived_s in cleaned.decode_frames(sent_s[0] - 1)
    ]
    times_s, removed_levels = np.array([(arrived_s, levels[number] - level) for arrived_s, number, level in samples]).T
    for name, start_s in zip(CHANGES, sent_s, strict=True):
        old_level, new_level = (
            np.median(removed_levels[(end_s - 1 < times_s) & (times_s < end_s)])
            for end_s in (start_s, start_s + SETTLE_S)
        )
        has_taken_effect = (times_s > start_s) & (
            np.abs(removed_levels - new_level) < np.abs(removed_levels - old_level)
        )
        yield Figure(f"a change, {case}", f"s until a reader sees {name}", times_s[has_taken_effect][0] - start_s)
    steps = np.diff([number for _, number, _ in samples]) % case.frame_count
    yield Figure(f"a change, {case}", "frames lost, doubled or out of order", int(np.count_nonzero(steps != 1)))
