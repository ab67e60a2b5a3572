"""The thin-plate spline in the voids of one array."""

import threading
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solveh_banded
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import cg

from finedem.core.spline import DIFFERENCE_WEIGHTS, STENCIL, TENSION, get_energy_terms

MAX_BAND_ENTRY_COUNT = 2**24  # Above it, an iterative solver is faster than a banded Cholesky factorization.
RELATIVE_TOLERANCE, MAX_ITERATION_COUNT = 1e-7, 800
MIN_ANCHORED_FRACTION = 0.4
_multigrid_lock = threading.Lock()  # PyAMG holds the GIL, so concurrent solves would only add to the peak memory.


class System(NamedTuple):
    """The normal equations, with one row for each unknown cell."""

    matrix: sp.csr_array
    right_side: np.ndarray
    is_anchored: np.ndarray  # Whether the cell is coupled to a valid one.
    positions: np.ndarray  # The cell's (row, column).

    def select(self, indices: np.ndarray) -> "System":
        return System(self.matrix[indices][:, indices], *(array[indices] for array in self[1:]))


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


def assemble_system(elevation: np.ndarray, unknown_mask: np.ndarray, slopes: np.ndarray, tension: float) -> System:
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
    is_unknown[:, STENCIL.index((0, 0))] = True  # No row is empty, even that of an isolated cell.
    # The second term exempts a plane with `slopes` from the tension. It is zero except at free boundaries.
    right_side = weights @ (offsets @ slopes) - np.einsum("ij,ij->i", weights, np.where(is_valid, values, 0))
    entries = np.flatnonzero(is_unknown)
    row_starts = np.searchsorted(entries, np.arange(len(cells) + 1) * len(STENCIL)).astype(np.int32)
    matrix = sp.csr_array((weights.take(entries), columns.take(entries), row_starts), shape=(len(cells),) * 2)
    return System(matrix, right_side, is_valid.any(1), np.column_stack(np.divmod(cells, padded.shape[1])))


def solve_iteratively(system: System) -> np.ndarray:
    """Use conjugate gradients: alone where valid cells are dense, and otherwise with a multigrid preconditioner."""
    matrix = system.matrix
    offset = system.right_side.sum() / matrix.sum()  # The best constant: the tolerance is then relative to the relief.
    right_side, solution = system.right_side - offset * matrix.sum(1), None
    if system.is_anchored.mean() > MIN_ANCHORED_FRACTION:
        solution, status = cg(matrix, right_side, rtol=RELATIVE_TOLERANCE, maxiter=MAX_ITERATION_COUNT)
        if status == 0:
            return offset + solution
    import pyamg

    planes = np.column_stack([np.ones(len(right_side)), system.positions - system.positions.mean(0)])
    with _multigrid_lock:
        solver = pyamg.smoothed_aggregation_solver(
            matrix,
            planes,  # They span the energy's near null space.
            strength=None,
            smooth=("jacobi", {"weighting": "local"}),  # The default estimates an eigenvalue from a random vector.
            improve_candidates=None,
            max_coarse=200,
        )
        return offset + solver.solve(right_side, solution, RELATIVE_TOLERANCE, MAX_ITERATION_COUNT, accel="cg")


def group_components(bandwidths: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sets of components with similar bandwidths. Each fits in MAX_BAND_ENTRY_COUNT, or has one member."""
    classes = np.ceil(2 * np.log2(np.maximum(bandwidths, 16)))
    for bandwidth_class in np.unique(classes[sizes > 0]):
        members = np.flatnonzero((classes == bandwidth_class) & (sizes > 0))
        while len(members):
            entry_counts = sizes[members].cumsum() * (bandwidths[members].max() + 1)
            selected, members = np.split(members, [max(int(entry_counts.searchsorted(MAX_BAND_ENTRY_COUNT)), 1)])
            yield selected


def solve_system(system: System) -> np.ndarray:
    """Solve the independent components in groups, by banded Cholesky factorization. Unanchored components are NaN."""
    matrix = system.matrix
    component_count, components = connected_components(matrix, directed=True, connection="strong")
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    # Row by row in the new order, the distance of each entry from the diagonal.
    ordered, components = matrix[order], components.take(order)
    row_lengths = np.diff(ordered.indptr)
    distances = ranks.take(ordered.indices) - np.repeat(np.arange(len(order), dtype=ranks.dtype), row_lengths)
    bandwidths = np.full(component_count, 2, distances.dtype)  # SciPy's path for bandwidth 1 needs two unknowns.
    np.maximum.at(bandwidths, components, np.maximum.reduceat(distances, ordered.indptr[:-1]))
    sizes = np.bincount(components) * (np.bincount(components, system.is_anchored.take(order)) > 0)
    solution = np.full(len(order), np.nan)
    for group in group_components(bandwidths, sizes):
        is_member = np.isin(components, group, kind="table")
        members, band_count = order[is_member], int(bandwidths[group].max()) + 1
        if len(members) * band_count > MAX_BAND_ENTRY_COUNT:
            members.sort()
            solution[members] = solve_iteratively(system.select(members))
            continue
        entries = np.flatnonzero(np.repeat(is_member, row_lengths))
        bands = np.zeros(len(members) * band_count + 1)  # The last element takes the entries of the other triangle.
        starts, offsets = (
            np.repeat(np.arange(len(members)) * band_count, row_lengths[is_member]),
            distances.take(entries),
        )
        bands[np.where(offsets >= 0, starts + offsets, -1)] = ordered.data.take(entries)
        solution[members] = solveh_banded(
            bands[:-1].reshape(-1, band_count).T, system.right_side[members], True, lower=True, check_finite=False
        )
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
    return solve_system(assemble_system(elevation, unknown_mask, np.zeros(2) if slopes is None else slopes, tension))
