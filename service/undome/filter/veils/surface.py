"""A smooth surface through one weighted measurement for each cell of a thumbnail."""

from functools import cache

import cv2
import numpy as np

from undome.filter.veils.thumbnail import GRID_SIZE, average_cells

# Penalties on the surface's second differences, first differences and values, relative to the cell weights.
CURVATURE_PENALTY, GRADIENT_PENALTY, MAGNITUDE_PENALTY = 0.5, 0.3, 0.003
MAX_CELL_WEIGHT = 6.0


def average_weighted_cells(values: np.ndarray, pixel_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each cell's weighted mean and its weight, which saturates at `MAX_CELL_WEIGHT`."""
    weights = average_cells(pixel_weights) + np.float32(1e-9)
    means = average_cells(pixel_weights * values) / weights
    return means, MAX_CELL_WEIGHT * weights / (weights + MAX_CELL_WEIGHT / 10)


@cache
def _build_penalty_matrix() -> np.ndarray:
    def build_axis_term(cell_count: int, order: int) -> np.ndarray:
        differences = np.diff(np.eye(cell_count), order, axis=0)
        return differences.T @ differences

    def build_term(row_order: int, column_order: int) -> np.ndarray:
        return np.kron(build_axis_term(GRID_SIZE[1], row_order), build_axis_term(GRID_SIZE[0], column_order))

    curvature = build_term(0, 2) + build_term(2, 0) + 2 * build_term(1, 1)
    gradient = build_term(0, 1) + build_term(1, 0)
    matrix = CURVATURE_PENALTY * curvature + GRADIENT_PENALTY * gradient + MAGNITUDE_PENALTY * build_term(0, 0)
    return matrix.astype(np.float32)


def solve_surface(values: np.ndarray, weights: np.ndarray, stiffness: float = 1) -> np.ndarray:
    system = _build_penalty_matrix() * np.float32(stiffness) + np.diag(weights.ravel())
    return cv2.solve(system, (values * weights).reshape(-1, 1), flags=cv2.DECOMP_CHOLESKY)[1].reshape(values.shape)
