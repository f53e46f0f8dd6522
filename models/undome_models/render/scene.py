"""The demo's scene, and a dome whose reflection can be added to any scene.

The photograph is SpaceX's, of the DSCOVR launch, released into the public domain. It comes from scikit-image's
sample data.
"""

from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome_models.render.reflection import draw_reflection
from undome_models.render.shapes import Canvas
from undome_models.render.veils import render_sun_veil

PHOTOGRAPH = Path(__file__).with_name("launch-pad.jpg")
DEMO_SEED = 23
LOOP_S = 6.0
VEIL = "veil"
VEIL_LIGHT = 0.2


class Dome:
    """Adds one steady reflection, or a veil, to images of one size."""

    def __init__(self, size: tuple[int, int], seed: int = DEMO_SEED, kind: str = "barrel") -> None:
        rng = np.random.default_rng(seed)
        canvas = Canvas(*size, size[0] / size[1])
        if kind == VEIL:
            self.light = render_sun_veil(rng, canvas) * VEIL_LIGHT
        else:
            self.light = draw_reflection(rng, canvas.aspect, kind).render(canvas)

    def add_glare(self, image: np.ndarray, gain: float = 1.0) -> np.ndarray:
        return CURVE.to_bytes(cv2.scaleAdd(self.light, float(gain), cv2.LUT(image, LIGHT_OF_BYTE)))


class DomeScene:
    """A launch pad at dusk, with a drone flying in a loop of `LOOP_S` seconds."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        with Image.open(PHOTOGRAPH) as photograph:
            self._background = np.asarray(ImageOps.fit(photograph, size, centering=(0.5, 0.9)))

    @cached_property
    def dome(self) -> Dome:
        return Dome(self._size)

    def render_clean(self, time_s: float) -> np.ndarray:
        image = self._background.copy()
        columns, rows = self._size
        phase = 2 * np.pi * time_s / LOOP_S
        drone_position = np.array((columns * (0.5 - 0.42 * np.cos(phase)), rows * (0.4 + 0.12 * np.sin(2 * phase))))

        def draw_ellipse(x: float, y: float, width: float, height: float, colour: tuple[int, int, int]) -> None:
            centre = drone_position + np.multiply((x, y), rows)
            axes = np.multiply((width, height), rows)
            # Four bits of sub-pixel position keep slow movement smooth.
            cv2.ellipse(
                image,
                (centre * 16).astype(int).tolist(),
                (axes * 16).astype(int).tolist(),
                0,
                0,
                360,
                colour,
                -1,
                cv2.LINE_AA,
                4,
            )

        draw_ellipse(0, 0, 0.06, 0.005, (30, 30, 34))
        draw_ellipse(0, 0.004, 0.026, 0.014, (215, 120, 40))
        for side in (-0.055, 0.055):
            draw_ellipse(side, -0.008, 0.004, 0.012, (30, 30, 34))
            draw_ellipse(side, -0.02, 0.032, 0.003, (170, 175, 185))
        return image

    def render_reflected(self, time_s: float) -> np.ndarray:
        return self.dome.add_glare(self.render_clean(time_s))
