"""Image similarity metrics. PSNR and SSIM equal scikit-image's defaults, in a fraction of the time."""

from collections.abc import Sequence
from statistics import fmean, median, stdev

import cv2
import numpy as np

IDENTICAL_DB = 100.0
SSIM_WINDOW = 7
SSIM_CONSTANTS = (0.01 * 255) ** 2, (0.03 * 255) ** 2
FINE_DETAIL_SIGMA = 1.5


def compute_psnr(image: np.ndarray, reference: np.ndarray) -> float:
    return min(cv2.PSNR(image, reference), IDENTICAL_DB)


def compute_psnr_gain(before: np.ndarray, after: np.ndarray, reference: np.ndarray) -> float:
    return compute_psnr(after, reference) - compute_psnr(before, reference)


def _compute_plane_ssim(plane_a: np.ndarray, plane_b: np.ndarray) -> float:
    def compute_local_mean(plane: np.ndarray) -> np.ndarray:
        border = SSIM_WINDOW // 2
        return cv2.boxFilter(plane, cv2.CV_64F, (SSIM_WINDOW, SSIM_WINDOW))[border:-border, border:-border]

    plane_a = plane_a.astype(np.float32)
    plane_b = plane_b.astype(np.float32)
    mean_a = compute_local_mean(plane_a)
    mean_b = compute_local_mean(plane_b)
    squared_means = mean_a * mean_a + mean_b * mean_b
    mean_product = 2 * mean_a * mean_b
    bessel_factor = SSIM_WINDOW**2 / (SSIM_WINDOW**2 - 1)
    variances = (compute_local_mean(plane_a * plane_a + plane_b * plane_b) - squared_means) * bessel_factor
    covariance = (compute_local_mean(2 * plane_a * plane_b) - mean_product) * bessel_factor
    luminance_constant, contrast_constant = SSIM_CONSTANTS
    numerator = (mean_product + luminance_constant) * (covariance + contrast_constant)
    denominator = (squared_means + luminance_constant) * (variances + contrast_constant)
    return float((numerator / denominator).mean())


def compute_ssim(image: np.ndarray, reference: np.ndarray) -> float:
    return fmean(map(_compute_plane_ssim, cv2.split(image), cv2.split(reference), strict=True))


def measure_fine_detail(grey: np.ndarray) -> float:
    return float(np.square(grey - cv2.GaussianBlur(grey, (0, 0), FINE_DETAIL_SIGMA)).mean()) + 1e-9


def compute_statistics(values: Sequence[float]) -> dict[str, float]:
    return {"mean": fmean(values), "median": median(values), "deviation": stdev(values) if len(values) > 1 else 0.0}
