import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.linalg import spsolve

from finedem.core import void_solver
from finedem.core.spline import TENSION, build_stiffness_matrix, evaluate_plane, fit_plane
from finedem.core.void_solver import solve_voids
from tests.support import generate_terrain


def solve_reference(elevation, void_mask):
    rows = build_stiffness_matrix(*elevation.shape)[void_mask.ravel()]
    return spsolve(rows[:, void_mask.ravel()].tocsc(), -rows @ np.where(void_mask, 0, elevation).ravel())


def test_stiffness_matrix_is_the_thin_plate_energy():
    z = np.random.default_rng(0).normal(size=(7, 9))
    bending = [np.diff(z, 2, 0), np.diff(z, 2, 1), np.sqrt(2) * np.diff(np.diff(z, axis=0))]
    stretching = [np.diff(z, axis=0), np.diff(z)]
    expected = sum(np.sum(d**2) for d in bending) + TENSION * sum(np.sum(d**2) for d in stretching)
    assert z.ravel() @ build_stiffness_matrix(7, 9) @ z.ravel() == pytest.approx(expected)


@pytest.mark.parametrize(("rows", "columns"), [([0, 5, 2], [1, 1, 9]), ([3, 3, 3], [0, 4, 5]), ([2], [7])])
def test_fit_plane_passes_through_degenerate_points(rows, columns):
    rows, columns = np.array(rows), np.array(columns)
    values = 100 + 2 * rows - 3 * columns
    np.testing.assert_allclose(evaluate_plane(fit_plane(rows, columns, values), rows, columns), values)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_band_entry_count", [void_solver.MAX_BAND_ENTRY_COUNT, 0])
def test_solution_matches_a_general_sparse_solver(seed, max_band_entry_count, monkeypatch):
    monkeypatch.setattr(void_solver, "MAX_BAND_ENTRY_COUNT", max_band_entry_count)
    elevation = generate_terrain((45, 60), seed).astype(np.float64)
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=elevation.shape), seed)
    void_mask = field > np.quantile(field, 0.6)
    solution = solve_voids(np.where(void_mask, np.nan, elevation), void_mask)
    np.testing.assert_allclose(solution, solve_reference(elevation, void_mask), atol=1e-3)


def test_absent_cells_act_like_the_edge_of_the_array():
    elevation = generate_terrain((30, 30)).astype(np.float64)
    void_mask = np.zeros(elevation.shape, bool)
    void_mask[10:18, 14:20] = True
    expected = solve_reference(elevation[:, :20], void_mask[:, :20])
    elevation[void_mask] = elevation[:, 20:] = np.nan
    np.testing.assert_allclose(solve_voids(elevation, void_mask), expected)


def test_unknown_cells_without_a_valid_neighbour_are_nan():
    elevation = np.array([[5, np.nan, np.nan, np.nan, np.nan]])
    np.testing.assert_allclose(solve_voids(elevation, np.array([[0, 1, 0, 1, 1]], bool)), [5, np.nan, np.nan])
