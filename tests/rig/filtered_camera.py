"""A simulated camera in front of a `VideoFilter`, with a wall clock that a test can advance."""

import time

import cv2
import numpy as np

from rig.oracle import Oracle
from undome.filter.options import Options
from undome.filter.veils.baseline import Baseline
from undome.filter.veils.detector import VeilDetector
from undome.filter.video import SyncEstimator, VideoFilter
from undome.filter.yuv import Yuv
from undome_models.render.sensor import add_noise


class FilteredCamera:
    def __init__(self, baseline=None, estimator=None, fps=2, noise_levels=1):
        self.time_s = 0
        self.estimator = estimator or Oracle()
        self._fps = fps
        self._noise_levels = noise_levels
        self._rng = np.random.default_rng(0)
        self._start_s = time.time()
        self.restart(baseline or Baseline())

    def get_wall_time(self):
        return self._start_s + self.time_s

    def restart(self, baseline):
        self.baseline = baseline
        self.filter = VideoFilter(SyncEstimator(self.estimator), Options(), VeilDetector(baseline), self.get_wall_time)

    def play_image(self, image, duration_s):
        """Returns each frame's filtered luma, or None if it is unchanged. `image` may be a function of time."""
        outputs = []
        for index in range(round(duration_s * self._fps)):
            rgb = image(index / self._fps) if callable(image) else image
            buffer = self.filter.clean_frame(Yuv.from_rgb(add_noise(self._rng, rgb, self._noise_levels)), self.time_s)
            outputs.append(None if buffer is None else buffer[: len(rgb)])
            self.time_s += 1 / self._fps
        return outputs

    def count_views(self):
        return len({sample.view_id for sample in self.baseline.samples})


def compute_luma_psnr(luma, expected_rgb):
    return cv2.PSNR(luma, Yuv.from_rgb(expected_rgb).y)


def is_unchanged(outputs):
    return all(output is None for output in outputs)
