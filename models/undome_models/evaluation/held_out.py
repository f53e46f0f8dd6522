"""Compares a trained model with its initial model on held-out scenes."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np
from rich.progress import Progress

from undome.filter.estimate import Estimator
from undome.filter.options import Options
from undome.filter.tone import CURVE, LIGHT_OF_BYTE
from undome_models.data import photos
from undome_models.data.pairs import read_pair
from undome_models.data.rendered import choose_kind
from undome_models.data.training_data import MAX_HELD_OUT, MIN_PLATES_TO_HOLD_OUT, TrainingData
from undome_models.evaluation.methods import ModelMethod
from undome_models.evaluation.pairs import score_pair, summarise_scores
from undome_models.render.scene import Dome
from undome_models.render.sensor import simulate_sensor

HEADINGS = ("Model", "Input PSNR", "PSNR", "Gain", "Input SSIM", "SSIM", "Made worse", "Clean pictures left alone")


def _generate_pairs(held_out_data: TrainingData) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield from (read_pair(pair.reflected, pair.clean) for pair in held_out_data.pairs[:MAX_HELD_OUT])
    rng = np.random.default_rng(0)
    for index, path in enumerate(
        held_out_data.scenes[:MAX_HELD_OUT] if held_out_data.plates or not held_out_data.pairs else ()
    ):
        clean = photos.load_image(path)
        size = clean.shape[1], clean.shape[0]
        if held_out_data.plates:
            plate = photos.resize_image(
                photos.load_image(held_out_data.plates[index % len(held_out_data.plates)]), size
            )
            reflected = CURVE.to_bytes(cv2.LUT(clean, LIGHT_OF_BYTE) + cv2.LUT(plate, LIGHT_OF_BYTE))
        else:
            reflected = Dome(size, index, choose_kind(rng, night=False)).add_glare(clean)
        yield path.name, simulate_sensor(reflected, index), simulate_sensor(clean, index)


def format_caption(training_data: TrainingData, held_out_data: TrainingData) -> str:
    if set(held_out_data.plates).isdisjoint(training_data.plates):
        return "On pictures that were kept out of training:"
    return (
        f"With fewer than {MIN_PLATES_TO_HOLD_OUT} plates none is held out, so these figures are too good.\n"
        "On the plates that it was trained on, over scenes that it has not seen:"
    )


def compute_rows(
    held_out_data: TrainingData, models: Mapping[str, Estimator], progress: Progress
) -> list[tuple[str, ...]]:
    pairs = list(_generate_pairs(held_out_data))
    rows = []
    for name, estimator in models.items():
        tracked_pairs = progress.track(pairs, description=f"Scoring: {name}")
        summary = summarise_scores([score_pair(*pair, ModelMethod(estimator, Options())) for pair in tracked_pairs])
        rows.append(
            (
                name,
                *(f"{summary[key]:.2f} dB" for key in ("input_psnr", "psnr")),
                f"{summary['gain']:+.2f} dB",
                *(f"{summary[key]:.4f}" for key in ("input_ssim", "ssim")),
                f"{summary['made_worse']} of {len(pairs)}",
                f"{summary['clean_untouched'] * len(pairs):.0f} of {len(pairs)}",
            )
        )
    return rows
