"""Scores a method on a directory of pairs, through the production filter."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import numpy as np

from undome_models.evaluation.methods import Method
from undome_models.evaluation.metrics import (
    IDENTICAL_DB,
    compute_psnr,
    compute_ssim,
    compute_statistics,
    measure_fine_detail,
)

SPECK_LEVELS = 20
LAMP_LEVEL = 240
METRICS = ("input_psnr", "psnr", "input_ssim", "ssim")


@dataclass(frozen=True)
class Score:
    name: str
    input_psnr: float
    psnr: float
    input_ssim: float
    ssim: float
    confidence: float | None
    dark_specks: float  # the fraction of pixels with a channel more than SPECK_LEVELS below the clean image
    lamps_kept: float | None  # brightness ratio where the clean image is at LAMP_LEVEL or more; None if nowhere
    detail_kept: float
    clean_psnr: float | None  # of the filtered clean image against the original
    clean_confidence: float | None

    @property
    def gain(self) -> float:
        return self.psnr - self.input_psnr

    @property
    def is_clean_harmed(self) -> bool:
        return self.clean_psnr is not None and self.clean_psnr < IDENTICAL_DB


def score_pair(name: str, reflected: np.ndarray, clean: np.ndarray, method: Method) -> Score:
    result = method.get_result(name, reflected)
    clean_result = method.get_clean_result(name, clean)
    grey, clean_grey = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) for rgb in (result.picture, clean))
    lamp_mask = clean_grey >= LAMP_LEVEL
    return Score(
        name=name,
        input_psnr=compute_psnr(reflected, clean),
        psnr=compute_psnr(result.picture, clean),
        input_ssim=compute_ssim(reflected, clean),
        ssim=compute_ssim(result.picture, clean),
        confidence=result.confidence,
        dark_specks=float((np.maximum.reduce(cv2.split(cv2.subtract(clean, result.picture))) > SPECK_LEVELS).mean()),
        lamps_kept=float(grey[lamp_mask].mean() / clean_grey[lamp_mask].mean()) if lamp_mask.any() else None,
        detail_kept=measure_fine_detail(grey) / measure_fine_detail(clean_grey),
        clean_psnr=compute_psnr(clean_result.picture, clean) if clean_result else None,
        clean_confidence=clean_result.confidence if clean_result else None,
    )


def summarise_scores(scores: list[Score]) -> dict[str, Any]:
    """Aggregates `scores`. A file name such as `07-worn.jpg` assigns its pair to the kind `worn`."""
    gains_by_kind = defaultdict(list)
    for score in scores:
        _, dash, kind = Path(score.name).stem.rpartition("-")
        if dash and kind.isalpha():
            gains_by_kind[kind].append(score.gain)
    lamp_ratios = [score.lamps_kept for score in scores if score.lamps_kept is not None]
    clean_psnrs = [score.clean_psnr for score in scores if score.clean_psnr is not None]
    statistics_by_metric = {
        metric: compute_statistics([getattr(score, metric) for score in scores]) for metric in METRICS
    }
    return {
        "pairs": len(scores),
        **{metric: statistics["mean"] for metric, statistics in statistics_by_metric.items()},
        "gain": fmean(score.gain for score in scores),
        "gain_by_kind": {kind: fmean(gains) for kind, gains in sorted(gains_by_kind.items())},
        "made_worse": sum(score.gain < 0 for score in scores),
        "dark_specks": fmean(score.dark_specks for score in scores),
        "clean_untouched": fmean(psnr == IDENTICAL_DB for psnr in clean_psnrs) if clean_psnrs else None,
        "worst_clean_psnr": min(clean_psnrs, default=None),
        "lamps_kept": fmean(lamp_ratios) if lamp_ratios else None,
        "detail_kept": fmean(score.detail_kept for score in scores),
        "spread": statistics_by_metric,
        "scores": list(map(asdict, scores)),
    }
