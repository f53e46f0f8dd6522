"""Distinguishing a veil from other causes of lifted blacks: weather, smoke and changed image settings."""

import cv2
import numpy as np

from undome.filter.tone import CURVE
from undome.filter.veils.estimate import VeilEstimate
from undome.filter.veils.thumbnail import CELL_SIZE, Thumbnail, average_cells, split_cells

CLIPPED_LIGHT = 0.9
SOURCE_GRID_SIZE = (12, 8)
MIN_SOURCE_AREA = 0.015  # as a fraction of the frame
# Thresholds on `compute_lateral_variation`.
COMPACT_SOURCE_VARIATION = 1.5
ONE_SIDED_VARIATION = 0.9
MIN_VARIATION_IN_FLAT_LIGHT, MIN_VARIATION_IN_SUNLIGHT = 0.3, 0.15
FLAT_HIGHLIGHT_LEVEL, SUNLIT_HIGHLIGHT_LEVEL = 205, 240
IDENTICAL_SCENE_SCORE = 0.9
UNATTENUATED_CONTRAST_GAIN = 0.95
MAX_DRIFT = 0.04  # relative to the veil's light, over a few seconds
CURVE_POINT_COUNT = 16
MAX_SCATTER_LEVELS = 1.5


def compute_lateral_variation(plane: np.ndarray) -> float:
    """The coefficient of variation of the column means. It is near 0 for horizontal bands, such as sky and fog."""
    column_means = np.maximum(plane, 0).mean(axis=0)
    return float(column_means.std() / (column_means.mean() + 1e-6))


def has_light_source(veil: VeilEstimate) -> bool:
    """Whether the frame has a compact clipped area that the reference lacks, or a veil that is all on one side."""
    current, reference = (
        cv2.resize(
            (thumbnail.luminance > CLIPPED_LIGHT).astype(np.float32), SOURCE_GRID_SIZE, interpolation=cv2.INTER_AREA
        )
        for thumbnail in (veil.match.current, veil.match.reference)
    )
    newly_clipped = np.maximum(current - reference, 0)
    if newly_clipped.mean() < MIN_SOURCE_AREA:
        return False
    return (
        compute_lateral_variation(newly_clipped) >= COMPACT_SOURCE_VARIATION
        or compute_lateral_variation(veil.fit.added_light) >= ONE_SIDED_VARIATION
    )


def is_weather(veil: VeilEstimate, highlight_level: float) -> bool:
    """Glare is brighter on its source's side. Fog grows with distance, which varies mostly from row to row.

    Fog and snow also flatten the highlights, so a frame without any needs a more uneven veil. And they attenuate
    detail, so they are ruled out if all of it is still there.
    """
    contrast_gain = np.average(
        veil.fit.lighting, weights=veil.fit.reliability * np.maximum(veil.fit.added_light, 1e-6) + 1e-12
    )
    if veil.match.score >= IDENTICAL_SCENE_SCORE and contrast_gain >= UNATTENUATED_CONTRAST_GAIN:
        return False
    min_variation = np.interp(
        highlight_level,
        (FLAT_HIGHLIGHT_LEVEL, SUNLIT_HIGHLIGHT_LEVEL),
        (MIN_VARIATION_IN_FLAT_LIGHT, MIN_VARIATION_IN_SUNLIGHT),
    )
    return bool(compute_lateral_variation(veil.fit.added_light) < min_variation)


def _compute_cell_medians(plane: np.ndarray) -> np.ndarray:
    return np.median(split_cells(plane, CELL_SIZE), axis=1)


def is_steady(earlier: Thumbnail, veil: VeilEstimate) -> bool:
    """A veil or the scene may brighten or fade as a whole. A change that varies between cells is smoke."""
    current = veil.match.current
    change = _compute_cell_medians(current.luminance - earlier.luminance)
    cell_light = average_cells(veil.luminance).ravel()
    regressors = np.column_stack([cell_light, _compute_cell_medians(current.luminance)])
    cell_weights = np.minimum(veil.fit.cell_weights.ravel(), 1) * cell_light + 1e-9
    weights = cell_weights
    for _ in range(3):  # reweighting discounts cells with moving objects
        root_weights = np.sqrt(weights)
        coefficients = np.linalg.lstsq(regressors * root_weights[:, None], change * root_weights)[0]
        drift = np.abs(change - regressors @ coefficients) / (cell_light + 0.005)
        weights = cell_weights / (drift + MAX_DRIFT / 4)
    return bool(np.average(drift < MAX_DRIFT, weights=cell_weights) > 0.55)


def _compute_line_residual(x: np.ndarray, y: np.ndarray, levels_per_unit: np.ndarray | float) -> float:
    """The RMS residual of a linear fit of `y` on `x`, in levels."""
    weights = np.broadcast_to(levels_per_unit, y.shape)
    return float(np.sqrt(np.mean(((np.polyval(np.polyfit(x, y, 1, w=weights), x) - y) * weights) ** 2)))


def is_settings_change(before: Thumbnail, after: Thumbnail) -> bool:
    """Brightness, contrast and gamma map the whole frame through one curve, which differs from added light's."""
    contrast = before.local_variance / before.noise_variance
    is_flat = contrast <= np.quantile(contrast, 0.3)  # at an edge, downscaling and the curve do not commute
    old_levels = CURVE.encode(before.luminance[is_flat]) * 255
    new_levels = CURVE.encode(after.luminance[is_flat]) * 255
    order = np.argsort(old_levels)
    order = order[new_levels[order] < 240]
    if len(order) < CURVE_POINT_COUNT * 20:
        return False
    bins = np.array_split(order, CURVE_POINT_COUNT)
    old_points, new_points = (
        np.array([np.median(levels[indices]) for indices in bins], float) + 1 for levels in (old_levels, new_levels)
    )
    scatter = np.median(np.abs(new_levels[order] + 1 - np.interp(old_levels[order] + 1, old_points, new_points)))
    if np.ptp(old_points) < 30 or scatter > MAX_SCATTER_LEVELS:
        return False
    levels_per_light = 1 / (CURVE.decode((new_points + 1) / 255) - CURVE.decode(new_points / 255))
    old_light, new_light = (CURVE.decode((points - 1) / 255) for points in (old_points, new_points))
    light_residual = _compute_line_residual(old_light, new_light, levels_per_light)
    linear_residual = _compute_line_residual(old_points, new_points, 1)
    gamma_residual = _compute_line_residual(np.log(old_points), np.log(new_points), new_points)
    return min(linear_residual, gamma_residual) < light_residual / 2
