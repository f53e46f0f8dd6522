"""A user's own frames and plates, mixed with rendered reflections so that the model does not forget those."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from undome.filter.layer import encode_layer
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome_models.data import photos
from undome_models.data.feed import convert_to_planar
from undome_models.data.rendered import NIGHT_GROUP, Renderer
from undome_models.render.shapes import Canvas, choose_uniformly, draw_log_uniform, draw_tint

WHOLE_FRAME_FRACTION = 0.6  # the rest are cropped and relit, or the model would memorise the scene
SHIFT = 0.008  # of the frame: a reflection moves a little with the zoom and the light


def _jitter_image(rng: Generator, image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    transform = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 0, np.exp(rng.normal(0, 2 * SHIFT)))
    transform[:, 2] = transform[:, 2] + rng.normal(0, SHIFT, 2) * size
    return cv2.warpAffine(photos.resize_image(image, size), transform, size, borderMode=cv2.BORDER_REFLECT)


@dataclass(frozen=True)
class UserRenderer(Renderer):
    """Half of the groups have the user's plates. With none, they have whole frames under rendered reflections."""

    plates: list[Path] = field(default_factory=list)

    def __call__(self, rng: Generator, group: int) -> dict[str, Any]:
        if group % 2 == NIGHT_GROUP % 2:
            return super().__call__(rng, group)
        if not self.plates:
            return super().__call__(rng, group) | self._render_user_scene(rng)
        plate = photos.load_image(choose_uniformly(rng, self.plates))
        return {
            **self._render_user_scene(rng),
            "codes": convert_to_planar(encode_layer(cv2.LUT(_jitter_image(rng, plate, self.size), LIGHT_OF_BYTE))),
            "aspect": photos.get_clipped_aspect(plate),
            "geometry": np.zeros(4, np.float32),
            "has_rings": False,
            "is_user_data": True,
        }

    def _render_user_scene(self, rng: Generator) -> dict[str, np.ndarray]:
        frame = self.backgrounds.sample_photo(rng)
        if rng.random() > WHOLE_FRAME_FRACTION:
            return self.render_scene_parts(
                rng, Canvas(*self.size, float(photos.get_clipped_aspect(frame))), night=False
            )
        levels = LIGHT_OF_BYTE[:, None, None] * (draw_tint(rng, 0.15) * np.float32(draw_log_uniform(rng, 0.7, 1.3)))
        scene = CURVE.to_bytes(cv2.LUT(_jitter_image(rng, frame, self.size), levels))
        return {"scene": convert_to_planar(scene), "lens": np.full((1, *scene.shape[:2]), 255, np.uint8)}
