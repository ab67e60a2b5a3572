"""The thin-plate spline in the voids of one array."""

import threading
from functools import cache

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solveh_banded
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from finedem.core.spline import DIFFERENCE_WEIGHTS, STENCIL, TENSION, get_energy_terms

MAX_BAND_ENTRY_COUNT = 2**24  # Above it, multigrid is faster than a banded Cholesky factorization, and smaller.
MULTIGRID_TOLERANCE = 1e-8
_multigrid_lock = threading.Lock()  # PyAMG holds the GIL, so concurrent solves would only add to the peak memory.


@cache
def build_stencil_table(tension: float) -> np.ndarray:
    """Return a cell's row of the stiffness matrix for each bit pattern of present neighbours.

    A difference that involves an absent cell is left out of the energy, which makes that boundary free.
    """
    patterns, table = np.arange(2 ** len(STENCIL)), np.zeros((2 ** len(STENCIL), len(STENCIL)))
    for (row_order, column_order), weight in get_energy_terms(tension).items():
        kernel = np.outer(DIFFERENCE_WEIGHTS[row_order], DIFFERENCE_WEIGHTS[column_order])
        for row, column in np.ndindex(kernel.shape):
            indices = [STENCIL.index((i - row, j - column)) for i, j in np.ndindex(kernel.shape)]
            bits = sum(1 << index for index in indices)
            table[np.ix_(patterns & bits == bits, indices)] += weight * kernel[row, column] * kernel.ravel()
    return table


def assemble_system(
    elevation: np.ndarray, unknown_mask: np.ndarray, slopes: np.ndarray, tension: float
) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """Return the matrix and right side for the unknown cells, and whether each is coupled to a valid cell."""
    padded = np.pad(elevation, 2, constant_values=np.nan)
    cells = np.flatnonzero(np.pad(unknown_mask, 2))
    indices = np.full(padded.size, -1, np.int32)
    indices[cells] = np.arange(len(cells))
    offsets = np.array(STENCIL)
    neighbors = cells[:, None] + offsets @ (padded.shape[1], 1)
    values, columns = padded.take(neighbors), indices.take(neighbors)
    is_valid, is_unknown = np.isfinite(values), columns >= 0
    patterns = (is_valid | is_unknown).astype(np.float32) @ 2 ** np.arange(len(STENCIL), dtype=np.float32)
    weights = build_stencil_table(tension).take(patterns.astype(np.intp), 0)
    is_valid &= weights != 0
    is_unknown &= weights != 0
    # The second term exempts a plane with `slopes` from the tension. It is zero except at free boundaries.
    right_side = weights @ (offsets @ slopes) - np.einsum("ij,ij->i", weights, np.where(is_valid, values, 0))
    entries = np.flatnonzero(is_unknown)
    row_starts = np.searchsorted(entries, np.arange(len(cells) + 1) * len(STENCIL)).astype(np.int32)
    matrix = sp.csr_array((weights.take(entries), columns.take(entries), row_starts), shape=(len(cells),) * 2)
    return matrix, right_side, is_valid.any(1)


def solve_multigrid(matrix: sp.csr_array, right_side: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`positions` holds each unknown's (row, column). Planes span the energy's near null space."""
    import pyamg

    planes = np.column_stack([np.ones(len(positions)), positions - positions.mean(0)])
    offset = right_side.sum() / matrix.sum()  # The best constant: the tolerance is then relative to the relief.
    with _multigrid_lock:
        solver = pyamg.smoothed_aggregation_solver(
            matrix,
            planes,
            strength=None,
            smooth=("jacobi", {"weighting": "local"}),  # The default estimates an eigenvalue from a random vector.
            improve_candidates=None,
            max_coarse=200,
        )
        right_side = right_side - offset * matrix.sum(1)
        return offset + solver.solve(right_side, tol=MULTIGRID_TOLERANCE, maxiter=500, accel="cg")


def solve_system(
    matrix: sp.csr_array, right_side: np.ndarray, is_anchored: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Solve the independent components together, in groups of similar bandwidth. Unanchored components are NaN."""
    component_count, components = connected_components(matrix, directed=True, connection="strong")
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    rows = np.repeat(np.arange(len(order)), np.diff(matrix.indptr))
    distances = ranks.take(matrix.indices) - ranks.take(rows)
    is_lower = distances >= 0
    rows, distances, entries = rows[is_lower], distances[is_lower], matrix.data[is_lower]
    bandwidths = np.ones(component_count, distances.dtype)
    np.maximum.at(bandwidths, components.take(rows), distances)
    is_solvable = np.bincount(components, is_anchored) > 0
    groups = np.where(is_solvable, np.ceil(2 * np.log2(np.maximum(bandwidths, 16))), -1).take(components)
    solution = np.full(len(order), np.nan)
    for group in np.unique(groups[groups >= 0]):
        is_member = groups == group
        members, is_selected = order[is_member[order]], is_member.take(rows)
        band_count = distances[is_selected].max() + 1
        if len(members) * int(band_count) > MAX_BAND_ENTRY_COUNT:
            members = np.flatnonzero(is_member)
            solution[members] = solve_multigrid(matrix[members][:, members], right_side[members], positions[members])
            continue
        ranks[members] = np.arange(len(members))
        bands = np.zeros((max(band_count, 3), len(members)), order="F")  # SciPy's path for 2 bands needs 2 unknowns.
        bands[distances[is_selected], ranks.take(rows[is_selected])] = entries[is_selected]
        solution[members] = solveh_banded(bands, right_side[members], overwrite_ab=True, lower=True, check_finite=False)
    return solution


def solve_voids(
    elevation: np.ndarray, unknown_mask: np.ndarray, slopes: np.ndarray | None = None, tension: float = TENSION
) -> np.ndarray:
    """Return the float64 spline at the cells of `unknown_mask`, which are NaN in `elevation`, in row-major order.

    Other non-finite cells are absent, like cells outside the array. Towards those, the spline's (row, column) slopes
    tend to `slopes`. Unknown cells that no valid cell is connected to are NaN.
    """
    if not unknown_mask.any():
        return np.empty(0)
    system = assemble_system(elevation, unknown_mask, np.zeros(2) if slopes is None else slopes, tension)
    return solve_system(*system, np.column_stack(np.divmod(np.flatnonzero(unknown_mask), elevation.shape[1])))
