"""The frame that replaces an offline camera's, so that a frozen frame is not mistaken for live video."""

import cv2
import numpy as np

from undome.media.frames import Frame


def render_no_signal_frame(template: Frame) -> Frame:
    width, height = template.yuv.size
    image = np.full((height, width, 3), 40, np.uint8)
    font_scale = min(width, height) / 300
    (text_width, text_height), _ = cv2.getTextSize("NO SIGNAL", cv2.FONT_HERSHEY_SIMPLEX, font_scale, 2)
    origin = (width - text_width) // 2, (height + text_height) // 2
    cv2.putText(image, "NO SIGNAL", origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, (230, 230, 230), 2, cv2.LINE_AA)
    return Frame.from_rgb(image, template.tags)
