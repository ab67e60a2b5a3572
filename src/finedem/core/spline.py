"""The thin-plate spline's energy on a grid, and the plane that is removed before a solve."""

import numpy as np
import scipy.sparse as sp

TENSION = 0.01
DIFFERENCE_WEIGHTS = ((1.0,), (-1.0, 1.0), (1.0, -2.0, 1.0))  # By derivative order.


def get_energy_terms(tension: float = TENSION) -> dict[tuple[int, int], float]:
    """Return the weight of each squared (row order, column order) difference in the energy."""
    return {(2, 0): 1.0, (0, 2): 1.0, (1, 1): 2.0, (1, 0): tension, (0, 1): tension}


def build_difference_operator(size: int, order: int) -> sp.csr_array:
    operator = sp.eye_array(size, format="csr")
    for _ in range(order):
        operator = operator[1:] - operator[:-1]
    return operator


def build_stiffness_matrix(height: int, width: int, aspect_ratio: float = 1.0) -> sp.csr_array:
    """Return the quadratic form of the thin-plate energy, with free boundaries, for row-major cells.

    `aspect_ratio` is the row spacing divided by the column spacing.
    """
    stiffness = sp.csr_array((height * width, height * width))
    for (row_order, column_order), weight in get_energy_terms().items():
        weight *= aspect_ratio ** (column_order - row_order)
        rows, columns = build_difference_operator(height, row_order), build_difference_operator(width, column_order)
        stiffness += sp.kron(weight * rows.T @ rows, columns.T @ columns, format="csr")
    return stiffness


def fit_planes(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the least-squares (intercept, row slope, column slope) of each group of points, as a (3, groups) array.

    The slope is zero in any direction along which a group has no extent.
    """
    counts = np.maximum(np.bincount(groups), 1)
    means = [np.bincount(groups, array) / counts for array in (rows, columns, values)]
    y, x, z = (array - mean[groups] for array, mean in zip((rows, columns, values), means, strict=True))
    yy, xx, xy, yz, xz = (np.bincount(groups, a * b) for a, b in ((y, y), (x, x), (x, y), (y, z), (x, z)))
    trace, determinant = yy + xx, yy * xx - xy * xy
    has_full_rank = determinant > 1e-10 * trace**2
    numerators = np.where(has_full_rank, [xx * yz - xy * xz, yy * xz - xy * yz], [yz, xz])
    slopes = numerators / np.where(has_full_rank, determinant, np.where(trace > 0, trace, 1))
    return np.array([means[2] - slopes[0] * means[0] - slopes[1] * means[1], *slopes])


def fit_plane(rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the least-squares (intercept, row slope, column slope) of at least one point."""
    return fit_planes(rows, columns, values, np.zeros(len(values), np.intp))[:, 0]


def evaluate_plane(plane: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return plane[0] + plane[1] * rows + plane[2] * columns
