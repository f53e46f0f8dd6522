"""Renders an image above its cleaned version, in a format that every browser displays identically."""

import io

import cv2
import numpy as np
from PIL import Image

from undome.media.images import SAVE_OPTIONS, DecodedImage
from undome.media.views import View, render_view

MEDIA_TYPE = "image/png"  # lossless, so that the halves differ only where undome changed something
MAX_HEIGHT = 1088  # of each half
MAX_WIDTH = 4096
BACKGROUND_COLOUR = (128, 128, 128)  # composited behind transparent pixels


def _render_half(rgb: np.ndarray, alpha: Image.Image | None) -> np.ndarray:
    height, width = rgb.shape[:2]
    if alpha:
        composite = Image.new("RGB", (width, height), BACKGROUND_COLOUR)
        composite.paste(Image.fromarray(rgb), mask=alpha)
        rgb = np.asarray(composite)
    scale = min(1, MAX_HEIGHT / height, MAX_WIDTH / width)
    return cv2.resize(rgb, (max(1, round(width * scale)), max(1, round(height * scale))), interpolation=cv2.INTER_AREA)


def render_preview(image: DecodedImage, cleaned: np.ndarray) -> bytes:
    alpha = image.extract_alpha()
    before = _render_half(image.rgb, alpha)
    after = before if cleaned is image.rgb else _render_half(cleaned, alpha)
    buffer = io.BytesIO()
    stacked = Image.fromarray(render_view(before, after, View.BOTH))
    stacked.save(buffer, "PNG", icc_profile=image.rgb_profile, **SAVE_OPTIONS["PNG"])
    return buffer.getvalue()
