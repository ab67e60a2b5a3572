"""Windows, grids, resampling, voids, water and sampling, against SciPy, pyproj and closed forms."""

import numpy as np
import pyproj
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from finedem.core.grid import Grid
from finedem.core.grid_mapping import GridMapping
from finedem.core.neighborhoods import reduce_squares
from finedem.core.noise import generate_noise
from finedem.core.raster import ArrayRaster
from finedem.core.resampling import sample_cubic, upsample_cubic
from finedem.core.sampling import sample_windows
from finedem.core.voids import extrapolate_voids
from finedem.core.water import WATER_RADIUS, detect_water
from finedem.core.window import Window
from tests.support import generate_terrain

windows = st.builds(Window, st.integers(-50, 50), st.integers(-50, 50), st.integers(1, 40), st.integers(1, 40))


def evaluate_quadratic(rows, columns):
    return 3 + rows - 2 * columns + 0.1 * rows**2 + 0.2 * rows * columns - 0.3 * columns**2


@given(windows, st.integers(1, 9))
def test_aligned_window_is_the_smallest_cover(window, alignment):
    aligned = window.align(alignment)
    assert aligned.intersect(window) == window
    assert not any(value % alignment for value in aligned)
    assert window.row - aligned.row < alignment and aligned.column_stop - window.column_stop < alignment


@given(windows)
def test_reading_outside_a_raster_gives_nan(window):
    dem = generate_terrain((20, 30))
    expected = np.pad(dem, 100, constant_values=np.nan)[window.relative_to(Window(-100, -100, 0, 0)).slices]
    np.testing.assert_array_equal(ArrayRaster(dem).read_window(window), expected)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_reduce_squares_equals_scipy(size):
    dem = generate_terrain((12, 15))
    expected = ndimage.maximum_filter(dem, size, origin=-(size // 2))[: 13 - size, : 16 - size]
    np.testing.assert_array_equal(reduce_squares(dem, size, np.maximum), expected)


@pytest.mark.parametrize("scale", [2, 3, 7])
def test_cubic_convolution_reproduces_a_quadratic(scale):
    coarse = evaluate_quadratic(*np.indices((10, 12)))
    rows, columns = (np.indices((6 * scale, 8 * scale)) + 0.5) / scale + 1.5
    np.testing.assert_allclose(upsample_cubic(coarse, scale), evaluate_quadratic(rows, columns), atol=1e-4)
    np.testing.assert_allclose(sample_cubic(coarse, rows, columns), evaluate_quadratic(rows, columns), atol=1e-9)


def test_extrapolation_adds_two_rings_of_the_plane():
    plane = np.tensordot((2.5, -1.5), np.indices((30, 30)), 1)
    void_mask = np.hypot(*np.indices(plane.shape) - 15) < 9
    dem = np.where(void_mask, np.nan, plane)
    expected = np.where(ndimage.binary_erosion(void_mask, np.ones((3, 3)), 2), np.nan, plane)
    np.testing.assert_allclose(extrapolate_voids(dem), expected, atol=1e-9)
    np.testing.assert_array_equal(np.isnan(dem), void_mask)


def test_quantization_terraces_are_not_water():
    terraces = (np.arange(60) // 10)[None].repeat(20, 0).astype(np.float32)
    assert not detect_water(terraces, quantum=1).any()
    terraces[:, 50:] += 5
    assert detect_water(terraces, quantum=1)[:, 42:58].all()
    assert not detect_water(terraces, quantum=1)[:, :40].any()


@given(st.integers(0, 1000))
def test_water_detection_is_local(seed):
    dem = np.maximum(generate_terrain((80, 80), seed, relief=20), 1000).round()
    interior = Window(25, 25, 30, 30)
    padded = interior.expand(WATER_RADIUS)
    local = detect_water(dem[padded.slices], 1)[interior.relative_to(padded).slices]
    np.testing.assert_array_equal(local, detect_water(dem, 1)[interior.slices])


@given(windows)
def test_noise_depends_only_on_position(window):
    whole = Window(-64, -64, 200, 200)
    expected = generate_noise(whole, 2, 5)[:, *window.relative_to(whole).slices]
    np.testing.assert_array_equal(generate_noise(window, 2, 5), expected)


def test_sampling_finds_a_single_valid_cell():
    dem = np.full((700, 2500), np.nan, np.float32)
    assert sample_windows(ArrayRaster(dem), 16, 4) == []
    dem[699, 2499] = 1
    [window] = sample_windows(ArrayRaster(dem), 16, 4)
    assert window == Window(684, 2484, 16, 16)


def test_sampling_prefers_terrain_to_sea():
    dem = np.zeros((256, 256), np.float32)
    dem[:, 192:] = generate_terrain((256, 64))
    assert {window.column for window in sample_windows(ArrayRaster(dem), 64, 4)} == {192}


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(1 / 3600, 0, 10, 0, -1 / 3600, 60)),
        ("EPSG:3857", Affine(20, 0, 1e6, 0, -20, 8e6)),
        ("EPSG:2263", Affine(10, 0, 1e6, 0, -20, 2e5)),
        ("IAU_2015:49900", Affine(0.001, 0, 10, 0, -0.001, 45)),
    ],
)
def test_cell_size_is_the_geodesic_distance(crs, transform):
    crs = pyproj.CRS(crs)
    to_geodetic = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    longitude, latitude = to_geodetic.transform(*transform @ (np.array([5, 5, 6]), np.array([5, 6, 5])))
    expected = crs.get_geod().inv(longitude[[0, 0]], latitude[[0, 0]], longitude[1:], latitude[1:])[2]
    np.testing.assert_allclose(Grid((10, 10), transform, crs.to_wkt()).compute_center_cell_size(), expected, rtol=1e-4)


@pytest.mark.parametrize("cell_size", [10, 20_000])
def test_interpolated_mapping_equals_the_exact_one(cell_size):
    source = Grid((3600, 3600), Affine(1 / 3600, 0, 9, 0, -1 / 3600, 47), "EPSG:4326")
    mapping = GridMapping(Grid((200, 200), Affine(cell_size, 0, 5.1e5, 0, -cell_size, 5.2e6), "EPSG:32632"), source)
    exact = mapping.map_points(*np.mgrid[7:107, 3:73])
    np.testing.assert_allclose(mapping.map_window(Window(7, 3, 100, 70)), exact, rtol=0, atol=2e-5)
