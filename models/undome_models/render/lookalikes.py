"""Objects that resemble a reflection and must be preserved: lamps, round objects, bare ground and burnt-in text."""

import cv2
import numpy as np
from numpy.random import Generator

from undome_models.render.shapes import Canvas, Spot, add_coloured_light, draw_log_uniform, draw_smooth_noise, draw_tint


def add_lamp(rng: Generator, canvas: Canvas, light: np.ndarray) -> None:
    """A light that clips the sensor, with its own glow."""
    x, y = rng.uniform(0, canvas.aspect), rng.uniform(-0.03, 0.85)
    radius = draw_log_uniform(rng, 0.004, 0.05)
    colour = draw_tint(rng, rng.uniform(0, 0.9))
    glow_radius = min(radius * rng.uniform(4, 14), 0.45)
    region, dx, dy = canvas.get_region(x, y, glow_radius)
    squared_distance = dx * dx + dy * dy
    glow = np.clip(1 - squared_distance / glow_radius**2, 0, 1) ** 2 / (1 + squared_distance / radius**2)
    add_coloured_light(light[region], glow, colour * draw_log_uniform(rng, 0.1, 2))
    Spot(x, y, radius, colour * rng.uniform(1.5, 4), rng.uniform(0.1, 0.6), rng.uniform(0.4, 1)).draw(canvas, light)
    if rng.random() < 0.2:
        for angle in rng.uniform(0, np.pi) + np.arange(3) * np.pi / 3:
            Spot(x, y, glow_radius * 0.5, colour * 0.25, 1, 0.03, angle).draw(canvas, light)


def add_round_object(rng: Generator, canvas: Canvas, image: np.ndarray) -> None:
    """A wheel, clock, vent, sign or painted arc. Unlike a reflection it hides or shades what is behind it."""
    scale = canvas.pixels_per_height
    centre = np.array((rng.uniform(0, canvas.aspect), rng.uniform(0, 1))) * scale
    axes = scale * draw_log_uniform(rng, 0.03, 0.45) * (1, rng.uniform(0.6, 1.15))
    start = rng.uniform(0, 360)
    sweep = 360 if rng.random() < 0.65 else rng.uniform(90, 240)
    is_filled = sweep == 360 and axes[1] < canvas.rows * 0.28 and rng.random() < 0.65
    colours = [(draw_tint(rng, rng.uniform(0, 1)) * rng.uniform(10, 230)).tolist() for _ in range(3)]
    centre_pixel = centre.astype(int).tolist()
    radius_scale = 1.0
    for index in range(rng.integers(1, 7)):
        thickness = -1 if is_filled and index < 2 else max(1, int(axes[1] * draw_log_uniform(rng, 0.01, 0.12)))
        size = (axes * radius_scale).astype(int).tolist()
        cv2.ellipse(image, centre_pixel, size, 0, start, start + sweep, colours[index % 3], thickness, cv2.LINE_AA)
        radius_scale *= rng.uniform(0.65, 0.95)
    if is_filled and rng.random() < 0.5:
        for angle in np.linspace(0, 2 * np.pi, rng.integers(3, 14), endpoint=False) + start:
            tip = (centre + axes * 0.9 * (np.cos(angle), np.sin(angle))).astype(int).tolist()
            cv2.line(image, centre_pixel, tip, colours[2], max(1, int(axes[1] * 0.03)), cv2.LINE_AA)


def add_bare_surface(rng: Generator, canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """Asphalt, a wall or snow over most of the image: flat and pale as fog is, and often flecked as with dust."""
    colour = draw_tint(rng, rng.random() ** 2 * 0.5) * rng.uniform(50, 190)
    stains = np.exp(draw_smooth_noise(rng, int(draw_log_uniform(rng, 2, 14)), 48, 48) * rng.uniform(0.02, 0.18))
    surface = canvas.resize_field(stains[..., None] * colour)
    for _ in range(int(draw_log_uniform(rng, 1, 80)) if rng.random() < 0.6 else 0):
        position = (rng.uniform(0, canvas.aspect), rng.random())
        fleck = colour * rng.uniform(-0.4, 1.2)
        Spot(*position, draw_log_uniform(rng, 0.002, 0.009), fleck, 0.2, rng.uniform(0.4, 1), rng.uniform(0, 3)).draw(
            canvas, surface
        )
    texture = draw_log_uniform(rng, 0.015, 0.12)  # more would look like a layer over the photograph
    surface = cv2.addWeighted(surface, 1 - texture, image, texture, 0, dtype=cv2.CV_8U)
    is_covered = canvas.resize_field(draw_smooth_noise(rng, int(rng.integers(2, 6)), 48, 48)) < rng.uniform(0, 3)
    return cv2.copyTo(surface, is_covered.view(np.uint8), image)


def add_marking(rng: Generator, canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """A circle of white or yellow paint, or the kerb of a roundabout: sharp, evenly wide, and in places worn."""
    scale = canvas.pixels_per_height
    centre = np.array((canvas.aspect * rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9))) * scale
    axes = scale * draw_log_uniform(rng, 0.1, 0.8) * (1, rng.uniform(0.35, 1) if rng.random() < 0.6 else 1)
    paint = np.zeros(image.shape[:2], np.uint8)
    thickness = max(1, round(canvas.rows * draw_log_uniform(rng, 0.005, 0.035)))
    cv2.ellipse(paint, (centre.tolist(), (axes * 2).tolist(), 0), 255, thickness, cv2.LINE_AA)
    paint_density = np.clip(rng.uniform(1, 4) + draw_smooth_noise(rng, 64, canvas.rows, canvas.columns), 0, 1)
    opacity = paint * paint_density * np.float32(rng.uniform(0.8, 1) / 255)
    colour = np.multiply((1, 1, 1) if rng.random() < 0.7 else (1, 0.85, 0.3), rng.uniform(170, 245))
    return cv2.blendLinear(np.full_like(image, colour), image, opacity, 1 - opacity)


def add_caption(rng: Generator, image: np.ndarray) -> None:
    """The camera's clock. It is white, so no reflection shows on it."""
    rows, columns = image.shape[:2]
    text = "{}-{:02}-{:02} {:02}:{:02}:{:02} CAM {}".format(rng.integers(2015, 2035), *rng.integers(1, 29, 6))
    origin = int(columns * rng.uniform(0, 0.6)), int(rows * rng.choice((0.06, 0.97, rng.random())))
    size = rows * rng.uniform(0.0007, 0.0016)
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, size, (255, 255, 255), 1 + int(size), cv2.LINE_AA)
