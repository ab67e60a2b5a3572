import numpy as np
import pytest
from scipy.spatial import KDTree

from finedem.core.cell_points import merge_points
from finedem.core.point_gaps import find_distant_cells, measure_gap_radii
from finedem.core.point_spline import build_banded_matrix, build_stiffness_bands
from finedem.core.spline import TENSION, build_stiffness_matrix
from finedem.core.window import Window


@pytest.mark.parametrize("shape", [(6, 6), (7, 19), (20, 6)])
@pytest.mark.parametrize("aspect_ratio", [1.0, 2.5])
def test_bands_equal_the_stiffness_matrix(shape, aspect_ratio):
    matrix = build_banded_matrix(build_stiffness_bands(shape, aspect_ratio, TENSION))
    np.testing.assert_allclose(matrix.toarray(), build_stiffness_matrix(*shape, aspect_ratio).toarray(), atol=1e-12)


def test_points_in_a_cell_merge_to_their_centroid():
    rows, columns, values = np.array([[0.25, 2.0, -0.25, 9.0], [1.25, 0.0, 1.0, 0.0], [10.0, 5.0, 20.0, 99.0]])
    points = merge_points([(rows, columns, values)], (3, 3))
    assert points.keys.tolist() == [1, 6]
    assert np.c_[points.rows, points.columns, points.values].tolist() == [[0, 1.125, 15], [2, 0, 5]]


def test_centroids_do_not_depend_on_order_or_chunks():
    generator = np.random.default_rng(0)
    table = generator.uniform(0, 30, (3, 5000))
    expected = merge_points([table], (31, 31))
    actual = merge_points(np.array_split(generator.permutation(table, axis=1), 37, axis=1), (31, 31))
    for name in ("keys", "rows", "columns", "values"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_select_returns_the_points_of_a_window():
    points = merge_points([np.random.default_rng(1).uniform(0, 40, (3, 500))], (41, 41))
    is_inside = (abs(points.rows - 14.5) < 10) & (abs(points.columns - 32.5) < 3)
    rows, columns, values = points.select(Window(5, 30, 20, 6))
    np.testing.assert_array_equal(values, points.values[is_inside])
    np.testing.assert_array_equal([rows + 5, columns + 30], [points.rows[is_inside], points.columns[is_inside]])


@pytest.mark.parametrize("max_distance", [0.7, 3.0, 11.0, np.inf])
@pytest.mark.parametrize("aspect_ratio", [1.0, 0.4])
def test_distant_cells_match_brute_force(max_distance, aspect_ratio):
    points = merge_points([np.random.default_rng(2).uniform(0, 40, (3, 30))], (60, 70), aspect_ratio)
    window, scale = Window(3, 5, 50, 61), [aspect_ratio, 1]
    cells = np.moveaxis(np.mgrid[window.slices], 0, -1) * scale
    distances = KDTree(np.c_[points.rows, points.columns] * scale).query(cells)[0]
    np.testing.assert_array_equal(find_distant_cells(points, window, max_distance), distances > max_distance)


def test_gap_radius_of_lines_is_half_their_spacing():
    rows, columns = np.mgrid[0:201:40, 0:200].reshape(2, -1).astype(float)
    assert np.median(measure_gap_radii(merge_points([(rows, columns, rows)], (201, 200)))) == pytest.approx(20, 0.2)
