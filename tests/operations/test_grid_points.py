import numpy as np
import pyproj
import pytest
import scipy.sparse as sp
from contourpy import contour_generator
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import LinearNDInterpolator
from scipy.ndimage import map_coordinates
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay, KDTree

from finedem import FinedemError, grid_points
from finedem.core import limits, point_stream
from finedem.core.spline import build_stiffness_matrix
from finedem.operations import grid_spline
from finedem.operations.grid_surface import GRID_METHODS
from tests.support import generate_terrain, read_sample_dem

all_methods = pytest.mark.parametrize("method", GRID_METHODS)


def sample_points(dem, count, seed=0):
    """Return x, y and z of random points on a DEM whose cell (row, column) is centred at (column, -row)."""
    generator = np.random.default_rng(seed)
    rows, columns = (generator.uniform(0, size - 1, count).round(3) for size in dem.shape)
    return columns, -rows, map_coordinates(dem.astype(float), [rows, columns], mode="mirror")


def grid_onto(dem, x, y, z, method, **options):
    bounds = (-0.5, 0.5 - dem.shape[0], dem.shape[1] - 0.5, 0.5)
    return grid_points(x, y, z, 1, bounds=bounds, method=method, threads=1, **options).elevation


def get_centers(result):
    rows, columns = np.indices(result.elevation.shape)
    return result.transform @ (columns + 0.5, rows + 0.5)


def compute_rmse(difference):
    return np.sqrt(np.nanmean(np.square(difference)))


@pytest.fixture(scope="module")
def survey():
    return sample_points(generate_terrain((40, 48)), 200)


def test_spline_matches_a_direct_solve():
    dem = generate_terrain((70, 90))
    rows, columns = np.nonzero(np.random.default_rng(0).random((69, 89)) < 0.06)
    row_fraction, column_fraction = np.random.default_rng(1).uniform(0, 0.49, (2, len(rows)))
    positions = np.c_[rows + row_fraction, columns + column_fraction]
    z = map_coordinates(dem.astype(float), positions.T)
    sampler = sum(
        sp.diags_array(a * b) @ sp.eye_array(dem.size, format="csr")[(rows + i) * 90 + columns + j]
        for i, a in enumerate((1 - row_fraction, row_fraction))
        for j, b in enumerate((1 - column_fraction, column_fraction))
    )
    variance = 1e-4 + 0.05 * (row_fraction * (1 - row_fraction) + column_fraction * (1 - column_fraction))
    plane = np.linalg.lstsq(np.c_[positions, np.ones(len(z))], z)[0]
    trend = np.c_[np.indices(dem.shape).reshape(2, -1).T, np.ones(dem.size)] @ plane
    weighted = sampler.T @ sp.diags_array(1 / variance)
    system = (build_stiffness_matrix(*dem.shape) + weighted @ sampler).tocsc()
    expected = (trend + spsolve(system, weighted @ (z - sampler @ trend))).reshape(dem.shape)
    actual = grid_onto(dem, positions[:, 1], -positions[:, 0], z, "spline")
    assert compute_rmse(actual - expected) < 0.01 * compute_rmse(expected - dem)


def test_tin_matches_scipy_at_utm_magnitudes():
    x, y, z = sample_points(generate_terrain((30, 30)), 3000)
    result = grid_points(x / 10 + 500_000, y / 10 + 5_000_000, z, 0.1, method="tin")
    center_x, center_y = get_centers(result)
    expected = LinearNDInterpolator(np.c_[x, y], z)((center_x - 500_000) * 10, (center_y - 5_000_000) * 10)
    np.testing.assert_allclose(result.elevation[1:-1, 1:-1], expected[1:-1, 1:-1], atol=2e-3)


def test_idw_matches_its_formula(survey):
    x, y, z = survey
    result = grid_points(x, y, z, 1, method="idw")
    distances, indices = KDTree(np.c_[x, y]).query(np.dstack(get_centers(result)), 12)
    expected = np.average(z[indices], -1, weights=distances**-2)
    np.testing.assert_allclose(result.elevation, expected, atol=1e-3)


@pytest.mark.parametrize("method", ["learned", "spline", "tin"])
@pytest.mark.parametrize("res", [2.0, 0.2, (1.0, 3.0)])
def test_plane_is_exact_at_cell_centers(survey, method, res):
    x, y, _ = survey
    result = grid_points(x, y, 100 + 0.5 * x - 2 * y, res, method=method)
    center_x, center_y = get_centers(result)
    assert np.nanmax(abs(result.elevation - (100 + 0.5 * center_x - 2 * center_y))) < 1e-3
    assert np.isfinite(result.elevation).mean() > 0.75


@all_methods
def test_raster_to_points_to_raster_is_unshifted(method):
    dem = generate_terrain((20, 25))
    rows, columns = np.indices(dem.shape)
    result = grid_points(600_015 + 30 * columns, 5_199_990 - 20 * rows, dem, method=method)
    assert result.transform[:6] == (30, 0, 600_000, 0, -20, 5_200_000)
    np.testing.assert_allclose(result.elevation, dem, atol=0.02)


@all_methods
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), x_shift=st.floats(-7e5, 7e5), y_shift=st.floats(-9e6, 9e6))
def test_translation_only_translates_the_grid(method, seed, x_shift, y_shift):
    x, y, z = sample_points(generate_terrain((30, 30)), 90, seed)
    expected, actual = grid_points(x, y, z, method=method), grid_points(x + x_shift, y + y_shift, z, method=method)
    np.testing.assert_allclose(actual.elevation, expected.elevation, atol=0.01)
    np.testing.assert_allclose(np.subtract(actual.grid.bounds, expected.grid.bounds), [x_shift, y_shift] * 2, atol=1e-6)


@all_methods
def test_duplicates_merge_to_their_mean_in_any_order(survey, method):
    x, y, z = survey
    table = np.r_[np.c_[x, y, z + 4], np.c_[x, y, z - 4]]
    actual = grid_points(table, method=method).elevation
    np.testing.assert_allclose(actual, grid_points(x, y, z, method=method).elevation, atol=1e-3)
    np.testing.assert_array_equal(grid_points(np.random.default_rng(0).permutation(table), method=method), actual)


@all_methods
def test_feet_and_metre_twins_agree(survey, method):
    metres = grid_points(*survey, 1, method=method).elevation
    feet = grid_points(*(np.array(survey) / 0.3048), 1 / 0.3048, method=method).elevation
    np.testing.assert_allclose(feet * 0.3048, metres, atol=0.02)


@all_methods
def test_constant_elevation_stays_constant(survey, method):
    elevation = grid_points(*survey[:2], np.full(200, 7), method=method).elevation
    np.testing.assert_allclose(elevation[np.isfinite(elevation)], 7, atol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), count=st.integers(4, 2000), res=st.sampled_from([None, 0.7, 4]))
def test_random_points_leave_no_void_inside_their_hull(seed, count, res):
    x, y, z = np.random.default_rng(seed).uniform(0, 100, (3, count))
    result = grid_points(x, y, z, res, method="idw")
    is_inside = Delaunay(np.c_[x, y]).find_simplex(np.dstack(get_centers(result))) >= 0
    assert np.isfinite(result.elevation[is_inside]).all()


@all_methods
def test_unsurveyed_ground_stays_void(survey, method):
    x, y, z = np.tile(survey, 2)
    x[200:] += 150
    result = grid_points(x, y, z, 1, method=method)
    assert np.isnan(result.elevation[:, 75:125]).all()
    assert np.isfinite(result.elevation[8:-8, 8:40]).all()
    assert np.isfinite(grid_points(x, y, z, 1, method=method, max_distance=np.inf).elevation[8:-8, 8:-8]).all()


def test_max_distance_is_measured_from_the_points(survey):
    x, y, z = (array[:25] for array in survey)
    result = grid_points(x, y, z, 0.5, method="spline", max_distance=3)
    distances = KDTree(np.c_[x, y]).query(np.dstack(get_centers(result)))[0]
    np.testing.assert_array_equal(np.isnan(result.elevation), distances > 3)


@pytest.mark.parametrize("method", ["learned", "spline"])
@pytest.mark.parametrize("count", [150, 1500])
def test_tiles_leave_no_seam(monkeypatch, method, count):
    dem = generate_terrain((150, 170))
    points = sample_points(dem, count)
    whole = grid_onto(dem, *points, method)
    monkeypatch.setattr(grid_spline, "TILE_SIZE", 64)
    monkeypatch.setattr(grid_spline, "NETWORK_TILE_SIZE", 96)
    difference = grid_onto(dem, *points, method) - whole
    assert compute_rmse(difference) < 0.02 * compute_rmse(whole - dem)
    assert abs(np.diff(difference, 2)).max() < 0.1 * np.diff(dem, 2).std()


def test_thread_count_and_caching_do_not_change_the_result(monkeypatch, survey):
    monkeypatch.setattr(grid_spline, "TILE_SIZE", 32)
    expected = grid_points(*survey, 0.5, threads=1)
    monkeypatch.setattr(point_stream, "MAX_CACHED_POINT_COUNT", 10)
    np.testing.assert_array_equal(grid_points(*survey, 0.5, threads=3), expected)


def sample_lines(dem, kind):
    if kind == "tracks":
        rows, columns = np.mgrid[0 : len(dem) : 10, 0 : dem.shape[1]].reshape(2, -1)
        return columns, -rows, dem[rows, columns]
    contours = contour_generator(z=dem)
    lines = [np.c_[line, np.full(len(line), z)] for z in np.arange(250.5, 1100, 60) for line in contours.lines(z)]
    return (np.concatenate(lines) * [1, -1, 1]).T


@pytest.mark.parametrize("kind", ["scattered", "tracks", "contours"])
def test_learned_beats_spline_and_tin_on_real_terrain(kind):
    dem = read_sample_dem()[100:261, 100:261]
    points = sample_points(dem, 1300) if kind == "scattered" else sample_lines(dem, kind)
    learned, spline, tin = (grid_onto(dem, *points, method) for method in ("learned", "spline", "tin"))
    is_covered = np.isfinite(tin)
    assert np.isfinite(learned[is_covered]).mean() > 0.99
    errors = [compute_rmse((result - dem)[is_covered]) for result in (learned, spline, tin)]
    assert errors[0] < errors[1] < errors[2]


def test_sparse_points_are_honoured_on_a_fine_grid():
    generator = np.random.default_rng(0)
    rows, columns = generator.integers(0, 300, (2, 30))
    z = generator.uniform(0, 50, 30)
    elevation = grid_onto(np.empty((300, 300)), columns, -rows, z, "learned")
    np.testing.assert_allclose(elevation[rows, columns], z, atol=0.05)


@pytest.mark.parametrize("method", ["learned", "spline"])
def test_overshoot_beside_a_blunder_is_bounded(survey, method):
    x, y, z = np.r_[survey[0][:20], 20, 21], np.r_[survey[1][:20], -20, -20], np.r_[np.zeros(21), 100]
    elevation = grid_points(x, y, z, 0.5, method=method).elevation
    assert -15.1 < np.nanmin(elevation) < np.nanmax(elevation) < 115.1


def test_points_outside_the_bounds_shape_the_edge():
    dem = generate_terrain((100, 100))
    points = sample_points(dem, 800)
    whole = grid_onto(dem, *points, "spline")
    part = grid_points(*points, 1, bounds=(39.5, -59.5, 59.5, -39.5), method="spline").elevation
    assert abs(part - whole[40:60, 40:60]).max() < 0.1 * compute_rmse(whole - dem)


def test_geographic_and_projected_twins_agree_at_60_degrees():
    dem = generate_terrain((50, 50))
    x, y, z = sample_points(dem, 150)
    local_crs = "+proj=eqc +lat_ts=60 +lat_0=60 +R=6371000"
    longitude, latitude = pyproj.Proj(local_crs)(30 * x, 30 * y, inverse=True)
    step = np.degrees(15 / 6371000)
    geographic = grid_points(longitude, latitude, z, step, crs="+proj=longlat +R=6371000", method="spline")
    projected = grid_points(30 * x, 30 * y, z, (7.5, 15), crs=local_crs, method="spline")
    square = grid_points(30 * x, 30 * y, z, 15, method="spline").elevation
    assert compute_rmse(geographic.elevation - projected.elevation) < 0.02
    width = min(square.shape[1], (geographic.elevation.shape[1] + 1) // 2)
    assert compute_rmse(geographic.elevation[:, ::2][:, :width] - square[:, :width]) < 0.02 * dem.std()


@pytest.mark.parametrize(("center", "lower_limit", "expected_center"), [(180, -180, 180), (0, 0, 0), (250, 0, 250)])
def test_longitudes_form_one_compact_grid(survey, center, lower_limit, expected_center):
    x, y, z = survey
    longitude = (center + (x - 24) / 100 - lower_limit) % 360 + lower_limit
    result = grid_points(longitude, y / 100, z, 0.01, crs=4326, method="spline")
    assert result.grid.bounds[0] == pytest.approx(expected_center - 0.24, abs=0.02)
    np.testing.assert_allclose(result, grid_points(x / 100, y / 100, z, 0.01, crs=4326, method="spline"), atol=0.01)


def test_metres_on_longitudes_give_square_cells_on_the_ground(survey):
    x, y, z = survey
    result = grid_points(10 + x / 1000, 60 + y / 1000, z, "100m", crs=4326, method="idw")
    assert result.grid.compute_center_cell_size() == pytest.approx((100, 100), 1e-3)


def test_points_are_projected_to_dst_crs(survey):
    x, y = 500_000 + 30 * survey[0], 5_200_000 + 30 * survey[1]
    longitude, latitude = pyproj.Proj(32632)(x, y, inverse=True)
    expected = grid_points(x, y, survey[2], 30, crs=32632, method="spline")
    for options in ({"res": 30, "dst_crs": 32632}, {"like": expected}):
        actual = grid_points(longitude, latitude, survey[2], crs=4326, method="spline", **options)
        np.testing.assert_allclose(actual, expected, atol=0.01)
        assert pyproj.CRS(actual.crs).to_epsg() == 32632


def test_default_cell_size_follows_the_surveyed_area():
    along, across, z = np.random.default_rng(0).uniform(0, [[1000], [40], [1]], (3, 10_000))
    assert grid_points(along, across, z, method="idw").transform.a == 2
    assert grid_points((along + across) / 2**0.5, (along - across) / 2**0.5, z, method="idw").transform.a in (2, 2.5)


@pytest.mark.parametrize("nodata", [np.nan, np.inf, -9999, -32768, 65535, -3.4028235e38, 1.70141e38])
def test_nodata_points_are_skipped(survey, nodata):
    x, y, z = survey
    result = grid_points(np.r_[x, 20, 500], np.r_[y, -20, 0], np.r_[z, nodata, nodata], method="spline")
    np.testing.assert_array_equal(result, grid_points(x, y, z, method="spline"))
    assert "skipped 2 points" in result.notices[0]


def test_trench_through_minus_9999_is_terrain(survey):
    x, y, z = survey
    assert grid_points(x, y, np.round(z - z.min()) - 9999, method="idw").point_count == 200


def test_masked_integer_and_read_only_arrays_are_unchanged(survey):
    table = np.array(survey).T.round().astype(np.int16)
    table.flags.writeable = False
    z = np.ma.masked_array(table[:, 2], np.arange(200) >= 150)
    actual = grid_points(table[:, 0], table[:, 1], z, 1, method="spline")
    np.testing.assert_array_equal(actual, grid_points(table[:150].tolist(), res=1, method="spline"))


@pytest.mark.parametrize("method", ["learned", "spline", "idw"])
@pytest.mark.parametrize(("bounds", "shape"), [((9, -9, 10, -8), (1, 1)), ((0, -9, 40, -8), (1, 40))])
def test_single_cell_and_single_row_outputs(survey, method, bounds, shape):
    elevation = grid_points(*survey, 1, bounds=bounds, method=method).elevation
    assert elevation.shape == shape
    assert np.isfinite(elevation).all()


@all_methods
def test_three_points_are_enough(method):
    elevation = grid_points([0, 10, 0], [0, 0, 10], [1, 2, 3], 1, method=method).elevation
    assert elevation[[0, -1, -1], [0, 0, -1]] == pytest.approx([3, 1, 2], abs=1e-3)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (([], [], []), {}, "too few points"),
        (([0, 1], [0, 1], [0, 1]), {}, "too few points"),
        (([0, 1, 2, 3], [5, 5, 5, 5], [1, 2, 3, 4]), {}, "collinear"),
        (([0, 1, 2, 3], [0, 0.333, 0.667, 1], [1, 2, 3, 4]), {}, "collinear"),
        (([0, 1, 2], [0, 1], [0, 1, 2]), {}, "same shape"),
        ((["0", "1", "2"], [0, 1, 0], [0, 1, 2]), {}, "x must hold"),
        (None, {"res": 30, "crs": 4326}, "--res 30m"),
        (None, {"res": 30}, "--crs EPSG:4326"),
        (None, {"res": 1e-9}, "past the limit"),
        (None, {"res": 1e-300}, "past the limit"),
        (None, {"res": -1}, "positive"),
        (None, {"max_distance": 0}, "--max-distance"),
        (None, {"method": "kriging"}, "learned, spline, tin, idw"),
        (None, {"bounds": (50, 50, 60, 60)}, "do not overlap"),
        (None, {"dst_crs": 32632}, "pass --crs"),
        (([45, 46, 45], [120, 120, 121], [1, 2, 3]), {"crs": 4326}, "swap the columns"),
    ],
)
def test_bad_input_gets_one_line(points, options, message):
    with pytest.raises(FinedemError, match=message) as error:
        grid_points(*points or ([10, 11, 10], [45, 45, 46], [1, 2, 3]), **options)
    assert "\n" not in str(error.value)


def test_grid_past_the_memory_limit_is_refused(monkeypatch, survey):
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 10**9)
    with pytest.raises(FinedemError, match="coarser --res"):
        grid_points(*survey, 0.003)
