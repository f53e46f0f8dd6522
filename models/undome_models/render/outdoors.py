"""Features of outdoor cameras' views that photographs rarely have: horizons, fog, painted ground and wide lenses."""

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.render import lookalikes, weather
from undome_models.render.shapes import Canvas, draw_log_uniform, draw_smooth_noise, draw_tint

MAP_SIDE = 64  # of smooth fields, which are computed small and then resized


def _compute_center_offsets(rng: Generator, canvas: Canvas) -> tuple[np.ndarray, np.ndarray]:
    """The offsets from a point near the image's center, in image heights, on a `MAP_SIDE` x `MAP_SIDE` grid."""
    x, y = rng.normal((canvas.aspect / 2, 0.5), 0.06)
    _, dx, dy = Canvas(MAP_SIDE, MAP_SIDE, canvas.aspect).get_region(x, y, np.inf)
    return dx + 0 * dy, dy + 0 * dx


def add_horizon(rng: Generator, canvas: Canvas, image: np.ndarray, night: bool) -> np.ndarray:
    """Replaces the top of `image` with a sky that brightens towards a skyline."""
    x = np.linspace(-1, 1, canvas.columns, dtype=np.float32)
    skyline = rng.uniform(0.15, 0.85) + x * rng.normal(0, 0.08) + x * x * rng.normal(0, 0.1)
    roughness = draw_log_uniform(rng, 0.003, 0.1)
    for cell_count in (5, 20, 120):
        skyline += (
            draw_smooth_noise(rng, cell_count, 1, canvas.columns)[0] * roughness * (5 / cell_count) ** rng.random()
        )
    altitude = skyline - np.linspace(0, 1, canvas.rows, dtype=np.float32)[:, None]
    horizon_color = np.minimum(draw_tint(rng, rng.random() ** 2) * rng.uniform(90, 255), 255)
    glow = np.exp(-np.abs(altitude) / draw_log_uniform(rng, 0.03, 0.5)) * rng.random()
    sky = weather.render_sky(rng, canvas, night or rng.random() < 0.3)
    sky = cv2.blendLinear(canvas.resize_field(horizon_color.astype(np.uint8)[None, None]), sky, glow, 1 - glow)
    opacity = np.clip(altitude / draw_log_uniform(rng, 0.003, 0.05), 0, 1)
    return cv2.blendLinear(sky, image, opacity, 1 - opacity)


def add_fog(rng: Generator, canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """Covers all of `image` with fog, whose optical depth grows towards the top."""
    _, dy = _compute_center_offsets(rng, canvas)
    noise = draw_smooth_noise(rng, int(rng.integers(2, 8)), MAP_SIDE, MAP_SIDE)
    density = draw_log_uniform(rng, 0.25, 3) * np.exp(noise * rng.uniform(0, 0.4) - dy * rng.uniform(0, 4))
    shading = np.exp(draw_smooth_noise(rng, int(rng.integers(2, 5)), MAP_SIDE, MAP_SIDE) * rng.uniform(0, 0.2))
    color = shading[..., None] * draw_tint(rng, rng.random() ** 2 * 0.5) * rng.uniform(60, 220)
    return weather.blend_cloud(canvas, image, density, color)


def render_painted_ground(rng: Generator, canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """Bare ground with concentric painted lines, often faded, and parts of `image` as objects that occlude them.

    Paint differs from a reflection in being white or yellow, equally bright all around, and occluded.
    """
    ground = image.copy()
    for _ in range(2):
        ground = lookalikes.add_bare_surface(rng, canvas, ground)
    ground = cv2.convertScaleAbs(ground, alpha=rng.uniform(0.5, 1))
    is_road = rng.random() < 0.35
    radius = draw_log_uniform(rng, 0.6, 2) if is_road else draw_log_uniform(rng, 0.12, 0.6)
    angle = rng.uniform(0, 2 * np.pi)
    center = rng.uniform(0.25, 0.75, 2) * (canvas.aspect, 1)
    center += is_road * 0.8 * radius * np.array((np.cos(angle), np.sin(angle)))
    _, dx, dy = canvas.get_region(center[0], center[1], np.inf)
    distance = np.sqrt(dx**2 + (dy / (rng.uniform(0.4, 1) if rng.random() < 0.5 else 1)) ** 2)
    opacity = np.zeros_like(distance)
    edge_width = draw_log_uniform(rng, 0.002, 0.008)
    for _ in range(rng.integers(1, 4)):
        half_width = draw_log_uniform(rng, 0.003, 0.035)
        opacity = np.maximum(opacity, np.clip((half_width - np.abs(distance - radius)) / edge_width + 0.5, 0, 1))
        radius *= rng.uniform(0.45, 0.9)
    opacity *= draw_log_uniform(rng, 0.12, 1)
    color = np.multiply((1, 1, 1) if rng.random() < 0.8 else (1, 0.85, 0.3), rng.uniform(170, 245))
    ground = cv2.blendLinear(canvas.resize_field(color.astype(np.uint8)[None, None]), ground, opacity, 1 - opacity)
    is_object = canvas.resize_field(draw_smooth_noise(rng, int(rng.integers(3, 9)), MAP_SIDE, MAP_SIDE)) > rng.uniform(
        0.3, 2.5
    )
    return cv2.copyTo(image, is_object.view(np.uint8), ground)


def apply_barrel_distortion(rng: Generator, canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """Bends the straight edges of `image` into arcs, as a wide lens does."""
    dx, dy = _compute_center_offsets(rng, canvas)
    strength = rng.uniform(0.15, 1)
    scale = (1 + strength * (dx**2 + dy**2)) / (1 + strength * 0.6)
    columns = canvas.resize_field((dx * scale / canvas.aspect + 0.5) * canvas.columns)
    rows = canvas.resize_field((dy * scale + 0.5) * canvas.rows)
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def apply_vignette(rng: Generator, canvas: Canvas, light: np.ndarray) -> None:
    """Darkens `light` towards the corners: gradually, as a lens or an infrared beam does, or at a housing's edge."""
    dx, dy = _compute_center_offsets(rng, canvas)
    distance = np.hypot(dx, dy) / (np.hypot(canvas.aspect, 1) / 2 * rng.uniform(0.5, 1))
    gain = 1 - rng.uniform(0.1, 1) * (1 - 1 / (1 + distance ** draw_log_uniform(rng, 2, 30)))
    color_shading = draw_tint(rng, rng.random() ** 2 * 0.4) ** np.minimum(distance[..., None] ** 2, 1.5)
    light *= canvas.resize_field((gain[..., None] * color_shading).astype(np.float32))
