"""Regenerates the docs' two images with the shipped model, and prints the gains that the model card gives."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import undome
from undome_models.evaluation.metrics import compute_psnr_gain
from undome_models.render.scene import Dome, DomeScene
from undome_models.render.sensor import simulate_sensor

DOCS = Path(__file__).parent
SIZE = (1280, 720)
HEADLINE_SIZE = (800, 450)
ROW_SIZE = (576, 324)
KINDS = ("barrel", "halo", "arcs", "worn", "ghosts")
TIME_S = 1.0  # the drone is then beside the reflections


def join_side_by_side(before: np.ndarray, after: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.hstack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (before, after)])


def main() -> None:
    scene = DomeScene(SIZE)
    before = simulate_sensor(scene.render_reflected(TIME_S), seed=0)
    headline = join_side_by_side(before, undome.clean(before).picture, HEADLINE_SIZE)
    Image.fromarray(headline).save(DOCS / "before-after.jpg", quality=88)
    rows = []
    clean = scene.render_clean(TIME_S)
    for seed, kind in enumerate(KINDS):
        before = simulate_sensor(Dome(SIZE, seed, kind).add_glare(clean), seed)
        after = undome.clean(before).picture
        print(f"{kind}: {compute_psnr_gain(before, after, simulate_sensor(clean, seed)):+.1f} dB")
        rows.append(join_side_by_side(before, after, ROW_SIZE))
    Image.fromarray(np.vstack(rows)).save(DOCS / "examples.jpg", quality=88)


if __name__ == "__main__":
    main()
