"""Scores veil removal on two images of each view. Real veils have no ground truth, so black levels are scored."""

from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import numpy as np

from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome.filter.veils.detector import VeilDetector
from undome.media import images
from undome_models.data.scenes import convert_to_grey
from undome_models.evaluation.methods import Method, ModelMethod
from undome_models.evaluation.metrics import compute_psnr_gain
from undome_models.render.sensor import simulate_sensor
from undome_models.render.shapes import Canvas, draw_log_uniform
from undome_models.render.veils import render_infrared_bounce, render_sun_veil

NOW = "now"
REFERENCE = "reference"
ANALYSIS_SIZE = (352, 240)
SCORED_ROWS = slice(24, 216)  # excludes burnt-in text
BLOCK_SIZE = 32
MIN_CORRELATION = 0.6
MAX_BLACK_LEVEL = 130
MIN_LIFT_LEVELS = 12
RENDERED_BRIGHTNESS = (0.04, 0.5)


@dataclass(frozen=True)
class VeilScore:
    name: str
    is_known_view: bool | None
    is_touched: bool
    lift: float
    lift_left: float
    rendered_gain: float | None  # in dB


def _split_into_blocks(image: np.ndarray) -> np.ndarray:
    resized = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), ANALYSIS_SIZE, interpolation=cv2.INTER_AREA)
    rows = cv2.GaussianBlur(resized.astype(np.float32), (0, 0), 1)[SCORED_ROWS]
    return (
        rows.reshape(-1, BLOCK_SIZE, ANALYSIS_SIZE[0] // BLOCK_SIZE, BLOCK_SIZE)
        .swapaxes(1, 2)
        .reshape(-1, BLOCK_SIZE * BLOCK_SIZE)
    )


def measure_black_lift(current: np.ndarray, reference: np.ndarray, cleaned: np.ndarray) -> tuple[float, float]:
    """Returns the mean distance of the raised black levels from the reference's, before and after cleaning."""
    blocks = np.array([_split_into_blocks(image) for image in (current, reference, cleaned)])
    current_black, reference_black, cleaned_black = np.percentile(blocks, 5, axis=2)
    current_detail, reference_detail = blocks[:2] - blocks[:2].mean(axis=2, keepdims=True)
    correlation = (current_detail * reference_detail).mean(axis=1) / (
        current_detail.std(axis=1) * reference_detail.std(axis=1) + 1e-9
    )
    is_raised = (
        (correlation > MIN_CORRELATION)
        & (reference_black < MAX_BLACK_LEVEL)
        & (current_black - reference_black > MIN_LIFT_LEVELS)
    )
    if not is_raised.any():
        return 0.0, 0.0
    return float(np.abs(current_black - reference_black)[is_raised].mean()), float(
        np.abs(cleaned_black - reference_black)[is_raised].mean()
    )


def add_rendered_veil(image: np.ndarray, seed: int, is_infrared: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns `image` with and without a veil, through one sensor whose exposure compensates for the veil."""
    rng = np.random.default_rng(seed)
    (height, width) = image.shape[:2]
    veil = (render_infrared_bounce if is_infrared else render_sun_veil)(rng, Canvas(width, height, width / height))
    veil = veil * np.float32(draw_log_uniform(rng, *RENDERED_BRIGHTNESS))
    scene = LIGHT_OF_BYTE[image]
    exposure = np.float32((scene.mean() / (scene.mean() + veil.mean())) ** rng.random())
    return simulate_sensor(CURVE.to_bytes((scene + veil) * exposure), seed), simulate_sensor(
        CURVE.to_bytes(scene * exposure), seed
    )


def score_view(paths: tuple[Path, Path], method: Method, seed: int | None = None) -> VeilScore:
    """If `seed` is set, a rendered veil is added first. Every third seed gives infrared bounce over grey images."""
    current, reference = (images.read_image(path).rgb for path in paths)
    clean = None
    if seed is not None:
        is_infrared = seed % 3 == 2
        current, reference = (
            (convert_to_grey(current), convert_to_grey(reference)) if is_infrared else (current, reference)
        )
        current, clean = add_rendered_veil(current, seed, is_infrared)
    result = method.get_result(paths[0].name, current, VeilDetector(reference_rgb=reference).detect)
    gain = None if clean is None else compute_psnr_gain(current, result.picture, clean)
    is_touched = not np.array_equal(result.picture, current)
    is_known = result.is_known_view if isinstance(method, ModelMethod) else None
    return VeilScore(paths[0].name, is_known, is_touched, *measure_black_lift(current, reference, result.picture), gain)


def summarise_scores(scores: list[VeilScore]) -> dict[str, Any]:
    total_lift = sum(score.lift for score in scores)
    remaining_lift = sum(score.lift_left for score in scores)
    gains = [score.rendered_gain for score in scores if score.rendered_gain is not None]
    return {
        "pictures": len(scores),
        "known_views": None if scores[0].is_known_view is None else sum(bool(score.is_known_view) for score in scores),
        "touched": sum(score.is_touched for score in scores),
        "mean_lift": total_lift / len(scores),
        "lift_removed": 1 - remaining_lift / total_lift if total_lift else None,
        **({"gain": fmean(gains), "made_worse": sum(gain < 0 for gain in gains)} if gains else {}),
        "scores": list(map(asdict, scores)),
    }
