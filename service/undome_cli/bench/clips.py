"""The benchmark's clips. Each frame carries its number, so that it can be identified after a proxy."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from undome.config.schema import Encoding
from undome.media.frames import Frame
from undome_cli.simulator import camera
from undome_models.render.scene import LOOP_S
from undome_models.render.sensor import add_noise

NUMBER_BITS = 10
BIT_PIXELS = 16
SENSOR_NOISE_LEVELS = 2.5
CAMERA_ENCODINGS = {"h264": camera.CAMERA_ENCODING, "h265": Encoding(codec="h265", preset="ultrafast", crf=23)}


def draw_frame_number(image: np.ndarray, number: int) -> np.ndarray:
    bits = (number >> np.arange(NUMBER_BITS) & 1) * 200 + 20
    image = image.copy()
    image[:BIT_PIXELS, : NUMBER_BITS * BIT_PIXELS] = np.repeat(bits, BIT_PIXELS)[:, None]
    return image


def read_frame_number(frame: Frame) -> int:
    bits = frame.yuv.y[BIT_PIXELS // 2, BIT_PIXELS // 2 :: BIT_PIXELS][:NUMBER_BITS] > 120
    return int(bits @ (1 << np.arange(NUMBER_BITS)))


def compute_mean_level(frame: Frame) -> float:
    return float(frame.yuv.y[::4, ::4].mean())


@dataclass(frozen=True)
class Case:
    size: tuple[int, int]
    fps: int
    ring: bool
    codec: Literal["h264", "h265"] = "h264"  # the camera's

    @property
    def frame_count(self) -> int:
        return round(LOOP_S * self.fps)

    def __str__(self) -> str:
        return f"{self.size[1]}p{self.fps}{' H.265' * (self.codec == 'h265')}, {'ring' if self.ring else 'no ring'}"


@dataclass(frozen=True)
class Clips:
    directory: Path
    scene: Path | None  # a video file to use in place of the demo's scene

    def generate_images(self, case: Case) -> Iterator[np.ndarray]:
        if self.scene is None:
            # A real camera's noise is most of an encoder's work, so the rendered scene gets noise too.
            rng = np.random.default_rng(0)
            return (
                add_noise(rng, image, SENSOR_NOISE_LEVELS)
                for image in camera.render_scene_frames(case.size, case.fps, case.ring)
            )
        looped_frames = (
            image
            for _ in range(case.frame_count)
            for image in camera.read_clip_frames(self.scene, case.size, case.ring)
        )
        return itertools.islice(looped_frames, case.frame_count)

    @cache  # noqa: B019  (one instance lives as long as the command)
    def get_path(self, case: Case) -> Path:
        images = (draw_frame_number(image, number) for number, image in enumerate(self.generate_images(case)))
        path = self.directory / f"{case.size[1]}-{case.fps}-{case.ring}-{case.codec}.ts"
        return camera.write_clip(path, images, case.fps, CAMERA_ENCODINGS[case.codec])
