"""Fitting a veil to the difference between a thumbnail and a reference of the same view.

Lighting scales the reference, and glare adds to it. The contrast ratio in each window gives the lighting, and the
residual is the veil. Dark pixels have the highest weight, since an error in the lighting hardly affects them. The
result is a stiff surface through those residuals, so the reference's own detail does not reach the output.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from undome.filter.tone import CURVE
from undome.filter.veils.matching import Match
from undome.filter.veils.surface import average_weighted_cells, solve_surface
from undome.filter.veils.thumbnail import (
    CELL_SIZE,
    LUMINANCE_WEIGHTS,
    WINDOW_SIGMA,
    average_cells,
    blur_planes,
    blur_weighted,
    compute_luminance,
    upscale_cells,
)

CLIPPED_LIGHT = 0.85
LIGHTING_SIGMA = 3.0  # pixels
LIGHTING_ERROR = 0.25
NOISE_LIGHT = 0.004
ITERATION_COUNT = 3
REFINEMENT_OFFSET = 0.005  # the light below which the refinement is additive rather than relative
REFINEMENT_STIFFNESS = 0.4
SMOOTH_CONTRAST = 0.015  # fine detail below this fraction of the local mean counts as none
TINT_FRACTION = 0.6  # the rest of a measured tint is attributed to the camera's white balance


class SurfaceFit(NamedTuple):
    added_light: np.ndarray  # signed luminance, for each pixel of the thumbnail
    lighting: np.ndarray  # the gain on the reference
    reliability: np.ndarray  # how well each pixel's window matches
    pixel_weights: np.ndarray  # how precisely each pixel measures `added_light`
    cell_lifts: np.ndarray  # the rise of each cell's black, in levels
    cell_weights: np.ndarray  # how precisely each cell measures that


@dataclass(frozen=True)
class VeilEstimate:
    """Each property is computed on first use, so that a rejected estimate costs little."""

    match: Match

    @cached_property
    def fit(self) -> SurfaceFit:
        return _fit_surface(self.match)

    @cached_property
    def luminance(self) -> np.ndarray:
        veil = _refine_surface(self.match, self.fit)
        return np.clip(np.minimum(veil, _compute_ceiling(self.match.current.luminance)), 0, 1)

    @cached_property
    def light(self) -> np.ndarray:
        """Linear RGB, for each pixel of the thumbnail."""
        return self.luminance[..., None] * _estimate_tint(self.match, self.fit, self.luminance)

    @cached_property
    def mean_darkening(self) -> float:
        """How far subtracting the veil darkens the frame, in levels."""
        return float(_compute_darkening(self.match.current.luminance, self.luminance).mean())

    @cached_property
    def black_lift(self) -> float:
        """How far the blacks have risen, in levels. It is negative if the reference is the veiled one."""
        return float(np.average(self.fit.cell_lifts, weights=self.fit.cell_weights))

    @cached_property
    def confirmed_fraction(self) -> float:
        """The fraction of the lift that reappears, negated, when the two thumbnails are swapped.

        A fit relies on the reference's dark pixels, which in other lighting are no longer the darkest. Each thumbnail
        then seems lifted against the other, whereas a true veil is the same light in both directions.
        """
        reverse_fit = _fit_surface(self.match.swap_thumbnails())
        lifts = np.maximum(self.fit.cell_lifts, 1e-6)
        reverse_lift = np.average(reverse_fit.cell_lifts, weights=reverse_fit.cell_weights * lifts)
        return float(-reverse_lift / np.average(lifts, weights=self.fit.cell_weights * lifts))

    @cached_property
    def brightness_ratio(self) -> float:
        """The scene's mean light without the veil, relative to the reference's."""
        scene_light = float((self.match.current.luminance - self.luminance).mean())
        return scene_light / max(float(self.match.reference.luminance.mean()), 1e-6)


def _compute_darkening(light: np.ndarray, veil: np.ndarray) -> np.ndarray:
    return (CURVE.encode(light) - CURVE.encode(np.maximum(light - veil, 0))) * 255


def _estimate_tint(match: Match, fit: SurfaceFit, veil: np.ndarray) -> np.ndarray:
    """Returns each channel's gain on the veil's luminance."""
    if match.current.is_grey or match.reference.is_grey:
        return np.ones(3, np.float32)
    current, reference = match.current.filtered_light, match.reference.filtered_light
    current_contrast, reference_contrast = (
        fit.reliability.ravel() @ np.abs(light - blur_planes(light, WINDOW_SIGMA)).reshape(-1, 3) + 1e-6
        for light in (current, reference)
    )
    white_balance = current_contrast / reference_contrast
    added = current - reference * fit.lighting[..., None] * (white_balance / (white_balance @ LUMINANCE_WEIGHTS))
    chroma = added - compute_luminance(added)[..., None]
    cell_weights = average_cells(fit.pixel_weights * veil * veil) + np.float32(1e-12)
    tints = average_cells(chroma * (fit.pixel_weights * veil)[..., None]) / cell_weights[..., None]
    smooth_tints = cv2.merge([blur_weighted(tint, cell_weights, 4) for tint in cv2.split(tints)])
    return np.clip(1 + TINT_FRACTION * upscale_cells(smooth_tints), 0.3, 2.2)


def _fit_surface(match: Match) -> SurfaceFit:
    current, reference = match.current.luminance, match.reference.luminance
    correlation = match.correlation
    is_clipped = np.maximum(current, reference) > CLIPPED_LIGHT
    reliability = correlation * correlation * correlation
    reliability *= blur_planes(is_clipped.astype(np.float32), WINDOW_SIGMA) < 0.1
    lighting_weights = reliability * correlation * correlation
    log_contrast_ratio = np.log(match.current.local_variance / match.reference.local_variance) / 2
    log_lighting = blur_weighted(log_contrast_ratio, lighting_weights, LIGHTING_SIGMA)
    blacks = cv2.erode(current, np.ones((CELL_SIZE, CELL_SIZE)))
    blacks = blacks[CELL_SIZE // 2 :: CELL_SIZE, CELL_SIZE // 2 :: CELL_SIZE]
    veil = None
    for _ in range(ITERATION_COUNT):
        if veil is not None:  # with the veil subtracted, the brightness ratio measures the lighting too
            scene_brightness = blur_planes(np.maximum(current - veil, 0), 1.5)
            log_ratio = np.log((scene_brightness + 0.005) / (blur_planes(reference, 1.5) + 0.005))
            log_ratio = blur_weighted(log_ratio, lighting_weights * match.reference.local_mean, LIGHTING_SIGMA)
            log_lighting += 0.6 * (log_ratio - log_lighting)
        scene = np.exp(log_lighting) * reference
        residual = current - scene
        pixel_weights = reliability * _compute_precision(scene, residual, veil)
        measured, cell_weights = average_weighted_cells(residual, pixel_weights)
        # A strong veil is more uneven than a faint one.
        stiffness = 1 if veil is None else (0.03 / (np.maximum(veil, 0).mean() + 0.01)) ** 0.5
        cells = solve_surface(np.minimum(measured, blacks), cell_weights, stiffness)
        veil = upscale_cells(cells)
    assert veil is not None
    cell_lifts = _compute_darkening(blacks, cells)
    return SurfaceFit(veil, np.exp(log_lighting), reliability, pixel_weights, cell_lifts, cell_weights)


def _measure_smoothness(current: np.ndarray, scene: np.ndarray, local_mean: np.ndarray) -> np.ndarray:
    """Near 1 where neither image has fine detail, as in the core of a flare, and near 0 at any object's edge."""
    current_detail, scene_detail = (
        blur_planes((plane - blur_planes(plane, 0.8)) ** 2, 3) for plane in (current, scene)
    )
    tolerance = (SMOOTH_CONTRAST * local_mean + 0.0004) ** 2
    return (tolerance / (tolerance + np.maximum(current_detail, scene_detail))) ** 2


def _refine_surface(match: Match, fit: SurfaceFit) -> np.ndarray:
    """Corrects the veil by smooth factors, so that it can be steep where it is bright and stays flat elsewhere."""
    current = match.current.luminance
    is_unclipped = blur_planes((current > CLIPPED_LIGHT).astype(np.float32), 1) < 0.3
    scene = fit.lighting * match.reference.luminance
    smoothness = _measure_smoothness(current, scene, match.current.local_mean)
    veil = np.maximum(fit.added_light, 0)
    for _ in range(ITERATION_COUNT):
        scale = veil + REFINEMENT_OFFSET
        error = current - scene - veil
        veil_fraction = veil / (veil + scene + 0.02)
        reliability = (fit.reliability + smoothness * veil_fraction**2) * is_unclipped
        variance = (LIGHTING_ERROR * (scene + np.maximum(error, 0) / 2)) ** 2 + NOISE_LIGHT**2 + (0.1 * veil) ** 2
        weights = 0.04 * reliability * scale**2 / variance / (1 + error**2 / (variance + (0.25 * scale) ** 2))
        measured, cell_weights = average_weighted_cells(error / scale, weights)
        correction = upscale_cells(solve_surface(np.clip(measured, -1, 1.5), cell_weights, REFINEMENT_STIFFNESS))
        # The veil may not grow in an area that matches badly: an object that has left would show as a dark patch.
        area_reliability = blur_planes(average_cells(reliability), 0.8)
        max_growth = np.clip(upscale_cells(area_reliability) / (float(np.quantile(area_reliability, 0.6)) + 1e-6), 0, 1)
        veil = np.maximum(veil + scale * np.minimum(correction, correction * max_growth), 0)
    return veil


def _compute_precision(scene: np.ndarray, residual: np.ndarray, veil: np.ndarray | None) -> np.ndarray:
    """The inverse variance of each pixel's residual. Given an estimate `veil`, outliers are down-weighted."""
    if veil is None:
        return 1e-4 / ((LIGHTING_ERROR * scene) ** 2 + NOISE_LIGHT**2 + (0.05 * np.maximum(residual, 0)) ** 2)
    error = residual - veil
    variance = (LIGHTING_ERROR * (scene + np.maximum(error, 0) / 2)) ** 2 + NOISE_LIGHT**2 + (0.05 * veil) ** 2
    return 1e-4 / variance / (1 + error**2 / (variance + (0.5 * veil) ** 2 + 0.006**2))


def _compute_ceiling(luminance: np.ndarray) -> np.ndarray:
    """A veil cannot exceed the darkest pixels under it. The blur discounts thin, dark on-screen text."""
    return blur_planes(cv2.erode(luminance, np.ones((5, 5))), 2)
