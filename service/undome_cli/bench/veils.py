"""Measures the CPU cost of the baseline with no veil, and of removing a veil. The model does not run."""

import time
from collections.abc import Iterator
from itertools import islice

import cv2

from undome.filter.estimate import Estimate
from undome.filter.options import Options
from undome.filter.video import SyncEstimator, VideoFilter
from undome.filter.yuv import Yuv
from undome_cli.bench.clips import Case, Clips
from undome_cli.bench.figures import Figure
from undome_cli.simulator.camera import add_veil

IMAGE_COUNT = 8
SETTLING_S = 12


def measure_veils(clips: Clips, case: Case, seconds: float) -> Iterator[Figure]:
    cv2.setNumThreads(1)  # as in a worker
    images = list(islice(clips.generate_images(case), IMAGE_COUNT))
    filters = [VideoFilter(SyncEstimator(lambda _: Estimate(0)), Options(veils=is_on)) for is_on in (True, False)]
    settling_count = round(SETTLING_S * case.fps)
    timed_count = round(seconds * case.fps)
    for phase, (description, phase_images) in enumerate((("no veil", images), ("a veil", add_veil(images, case.size)))):
        frames = list(map(Yuv.from_rgb, phase_images))
        used_s = [0.0, 0.0]
        for number in range(settling_count + timed_count):
            for index, video_filter in enumerate(filters):
                started_s = time.thread_time()
                video_filter.clean_frame(
                    frames[number % IMAGE_COUNT], (phase * (settling_count + timed_count) + number) / case.fps
                )
                used_s[index] += (time.thread_time() - started_s) * (number >= settling_count)
        outcome = "removing" if filters[0].layers else "nothing removed"
        label = f"veils, {case.size[1]}p{case.fps}, {description} ({outcome})"
        yield Figure(label, "% of a core, beyond `veils: false`", (used_s[0] - used_s[1]) / seconds * 100)
