"""Measures how long a new ring stays visible on a camera that was in passthrough."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from undome_cli.bench.clips import (
    CAMERA_ENCODINGS,
    Case,
    Clips,
    compute_mean_level,
    draw_frame_number,
    read_frame_number,
)
from undome_cli.bench.figures import Figure
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import ServiceProcess, wait_until
from undome_cli.bench.streams import build_camera_settings
from undome_cli.simulator.camera import Cameras, write_clip

KEYFRAME_INTERVALS_S = (1, 4, 20)
CLEAR_S = 7
RING_S = 7  # the ring appears in the frame after a keyframe, which is the worst case
MAX_RESIDUAL_FRACTION = 0.25  # of the ring's light


def measure_onset(cameras: Cameras, clips: Clips, case: Case) -> Iterator[Figure]:
    clear, ringed = (list(clips.generate_images(replace(case, ring=ring))) for ring in (False, True))
    ring_levels = np.mean(ringed[0]) - np.mean(clear[0])
    onset_number = CLEAR_S * case.fps + 1
    for keyframe_s in KEYFRAME_INTERVALS_S:
        images = (
            draw_frame_number((clear if number < onset_number else ringed)[number % case.frame_count], number)
            for number in range(onset_number + RING_S * case.fps)
        )
        step = keyframe_s * case.fps  # the first keyframes are closer, so that the readers can join
        keyframe_numbers = {
            *range(0, 3 * case.fps, case.fps),
            *range((onset_number - 1) % step, onset_number + RING_S * case.fps, step),
        }
        clip = write_clip(
            clips.directory / "onset.ts", images, case.fps, CAMERA_ENCODINGS[case.codec], keyframe_numbers
        )
        with (
            ServiceProcess(
                clips.directory, {"cameras": {"bench": build_camera_settings(cameras.get_address("camera"))}}
            ) as service,
            Recorder(service.get_stream_url("bench")) as cleaned,
            Recorder(service.get_stream_url("bench/raw")) as raw,
        ):
            service.wait_until_ready()
            cameras.play("camera", clip)
            time.sleep(CLEAR_S + RING_S)
            wait_until(lambda: cleaned.received and raw.received, "the stream")
        cameras.stop("camera")
        levels = {read_frame_number(frame): compute_mean_level(frame) for frame, _ in raw.decode_frames()}
        samples = [(read_frame_number(frame), compute_mean_level(frame)) for frame, _ in cleaned.decode_frames()]
        cleaned_numbers = (
            number
            for number, level in samples
            if levels.get(number, 0) - level > ring_levels * (1 - MAX_RESIDUAL_FRACTION) * 219 / 255
        )
        label = f"onset, {case}, key frames every {keyframe_s} s"
        yield Figure(label, "s that the ring was seen", (next(cleaned_numbers, np.inf) - onset_number) / case.fps)
        steps = (number - previous for (previous, _), (number, _) in itertools.pairwise(samples) if number)
        yield Figure(label, "frames lost, doubled or out of order", sum(step != 1 for step in steps))
