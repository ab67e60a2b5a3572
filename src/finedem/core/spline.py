"""The thin-plate spline's energy on a grid, and the plane that is removed before a solve."""

import numpy as np
import scipy.sparse as sp

TENSION = 0.01
DIFFERENCE_WEIGHTS = ((1.0,), (-1.0, 1.0), (1.0, -2.0, 1.0))  # By derivative order.
# The (row, column) offsets of the cells that the energy couples.
STENCIL = tuple((row, column) for row in range(-2, 3) for column in range(-2, 3) if abs(row) + abs(column) <= 2)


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


def fit_plane(rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the least-squares (intercept, row slope, column slope) of at least one point.

    The slope is zero in any direction along which the points have no extent.
    """
    points = np.array([rows, columns, values], np.float64)
    mean = points.mean(1)
    points -= mean[:, None]
    moments = points[:2] @ points.T
    slopes = np.linalg.pinv(moments[:, :2], rcond=1e-10, hermitian=True) @ moments[:, 2]
    return np.array([mean[2] - slopes @ mean[:2], *slopes])


def evaluate_plane(plane: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return plane[0] + plane[1] * rows + plane[2] * columns
