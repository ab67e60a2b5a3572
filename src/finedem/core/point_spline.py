"""The thin-plate spline through scattered points, on one tile of a grid."""

from functools import lru_cache

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg

from finedem.core.cell_points import PointArrays
from finedem.core.neighborhoods import Array
from finedem.core.spline import STENCIL, build_difference_operator, get_energy_terms

MIN_GRID_SIZE = 6  # From this width on, the stencil's offsets in a row-major vector are distinct.
CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))  # A point couples these cells, whose offsets are all in STENCIL.
RELATIVE_TOLERANCE = 3e-5
MAX_ITERATION_COUNT = 250


def compute_point_variance(row_fraction: Array, column_fraction: Array) -> Array:
    """Return the variance of a point about the bilinear interpolant of its four cells, in the energy's units.

    The second term is the thin-plate model's own interpolation error, which is zero at a cell's centre.
    """
    return 1e-4 + 0.05 * (abs(row_fraction * (1 - row_fraction)) + abs(column_fraction * (1 - column_fraction)))


@lru_cache(256)
def build_axis_bands(size: int, order: int) -> np.ndarray:
    """Return the five diagonals of one axis's squared difference: [2 + offset, i] couples i and i - offset."""
    operator = build_difference_operator(size, order)
    matrix = operator.T @ operator
    return np.array([np.pad(matrix.diagonal(k), (max(k, 0), max(-k, 0))) for k in range(-2, 3)])


def build_stiffness_bands(shape: tuple[int, int], aspect_ratio: float, tension: float) -> np.ndarray:
    """Return the stiffness matrix's diagonals, one plane for each offset of STENCIL, in SciPy's DIA layout."""
    terms = get_energy_terms(tension)
    weights = np.array([weight * aspect_ratio ** (column - row) for (row, column), weight in terms.items()])
    rows, columns = (np.stack([build_axis_bands(shape[axis], term[axis]) for term in terms], -1) for axis in (0, 1))
    row_offsets, column_offsets = np.array(STENCIL).T + 2
    return (rows[row_offsets] * weights) @ columns[column_offsets].swapaxes(1, 2)


def build_banded_matrix(bands: np.ndarray) -> sp.dia_array:
    offsets = [row * bands.shape[2] + column for row, column in STENCIL]
    return sp.dia_array((bands.reshape(len(STENCIL), -1), offsets), shape=(bands[0].size, bands[0].size))


def add_points(bands: np.ndarray, forces: np.ndarray, surface: np.ndarray, points: PointArrays) -> None:
    """Add the points' normal equations to `bands`, and their misfit from `surface` to `forces`."""
    (rows, columns, values), (height, width) = points, surface.shape
    top, left = np.clip(np.floor(rows), 0, height - 2), np.clip(np.floor(columns), 0, width - 2)
    row_fraction, column_fraction = rows - top, columns - left
    precision = 1 / compute_point_variance(row_fraction, column_fraction)
    weights = [a * b for a in (1 - row_fraction, row_fraction) for b in (1 - column_fraction, column_fraction)]
    cells = [(top * width + left).astype(np.intp) + (row * width + column) for row, column in CORNERS]
    misfit = values - sum(weight * surface.take(cell) for weight, cell in zip(weights, cells, strict=True))
    for (row, column), weight, cell in zip(CORNERS, weights, cells, strict=True):
        np.add.at(forces, cell, precision * weight * misfit)
        for (other_row, other_column), other_weight in zip(CORNERS, weights, strict=True):
            band = bands[STENCIL.index((row - other_row, column - other_column))]
            np.add.at(band.reshape(-1), cell, precision * weight * other_weight)


def solve_correction(bands: np.ndarray, forces: np.ndarray, free_mask: np.ndarray) -> np.ndarray:
    """Solve for the cells in `free_mask` by conjugate gradients with Jacobi scaling. The others are zero."""
    height, width = free_mask.shape
    scale = free_mask / np.sqrt(bands[STENCIL.index((0, 0))])
    right_side = forces * scale.reshape(-1)
    norm = abs(right_side).max()
    if norm == 0:
        return np.zeros(free_mask.shape)
    # A correction needs only float32, which doubles the speed of the products.
    scaled_bands, padded_scale = bands.astype(np.float32), np.pad(scale.astype(np.float32), 2)
    for band, (row, column) in zip(scaled_bands, STENCIL, strict=True):
        band *= padded_scale[2:-2, 2:-2] * padded_scale[2 - row :, 2 - column :][:height, :width]
    matrix, right_side = build_banded_matrix(scaled_bands), (right_side / norm).astype(np.float32)
    solution, _ = cg(matrix, right_side, rtol=RELATIVE_TOLERANCE, maxiter=MAX_ITERATION_COUNT)
    return norm * scale * solution.reshape(height, width)


def relax_surface(
    surface: np.ndarray,
    points: PointArrays,
    stiffness_bands: np.ndarray,
    free_mask: np.ndarray,
    keep_shape: bool = False,
) -> np.ndarray:
    """Return the spline through `points`, starting from `surface`, which also gives the cells outside `free_mask`.

    The iteration count is bounded: `surface` must already hold the long wavelengths. With `keep_shape`, minimize the
    energy of the correction instead of the result's. Overwrites `stiffness_bands`.
    """
    surface = surface.astype(np.float64)
    forces = np.zeros(surface.size) if keep_shape else -(build_banded_matrix(stiffness_bands) @ surface.reshape(-1))
    add_points(stiffness_bands, forces, surface, points)
    return surface + solve_correction(stiffness_bands, forces, free_mask)
