import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.fill import fillnodata
from scipy import ndimage

from finedem.core.errors import InvalidInputError
from finedem.core.raster import ArrayRaster
from finedem.core.void_solver import solve_voids
from finedem.core.window import Window
from finedem.operations.evaluate_fill import sample_void_mask
from finedem.operations.fill import open_filled_raster
from finedem.operations.fill_array import fill_array
from finedem.operations.fill_plan import FILL_METHODS
from tests.support import generate_terrain, read_sample_dem

SPLINE_METHODS = ("learned", "spline")


def create_disc(shape, center, diameter):
    return np.hypot(np.arange(shape[0])[:, None] - center[0], np.arange(shape[1]) - center[1]) < diameter / 2


def create_plane(shape):
    return 800 + 0.7 * np.arange(shape[0])[:, None] - 1.3 * np.arange(shape[1])


def remove_cells(elevation, void_mask):
    return np.where(void_mask, np.nan, elevation)


def compute_rms(array):
    return np.sqrt(np.mean(np.square(array, dtype=np.float64)))


@pytest.mark.parametrize("method", FILL_METHODS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    seed=st.integers(0, 1000),
    void_fraction=st.floats(0, 1),
    fill_exterior=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_valid_cells_are_kept_and_every_target_is_filled(method, shape, seed, void_fraction, fill_exterior, dtype):
    generator = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(generator.normal(size=shape), seed % 5)
    void_mask = field > np.quantile(field, 1 - void_fraction)
    dem = remove_cells(generate_terrain(shape, seed) + generator.random(shape), void_mask).astype(dtype)
    dem.flags.writeable = False

    filled = fill_array(dem, method=method, fill_exterior=fill_exterior)

    assert filled.dtype == dtype
    assert filled[~void_mask].tobytes() == dem[~void_mask].tobytes()
    np.testing.assert_array_equal(np.isfinite(filled), fill_exterior | ndimage.binary_fill_holes(~void_mask))


@pytest.mark.parametrize("method", SPLINE_METHODS)
@pytest.mark.parametrize("layout", ["small", "large", "corner", "frame", "points"])
def test_plane_is_reproduced(method, layout):
    shape = (150, 171)
    void_mask = {
        "small": create_disc(shape, (40, 40), 20),
        "large": create_disc(shape, (75, 80), 130),
        "corner": create_disc(shape, (0, 170), 200),
        "frame": np.pad(np.ones((148, 169), bool), 1),
        "points": np.random.default_rng(0).random(shape) > 0.0005,
    }[layout]
    plane = create_plane(shape)
    filled = fill_array(remove_cells(plane, void_mask), method=method, fill_exterior=True)
    np.testing.assert_allclose(filled, plane, atol=5e-3)


@pytest.mark.parametrize("method", FILL_METHODS)
def test_scaling_and_offsetting_the_input_scales_and_offsets_the_result(method):
    shape = (130, 160)
    void_mask = create_disc(shape, (60, 60), 80) | create_disc(shape, (30, 130), 15)
    dem = remove_cells(generate_terrain(shape).astype(np.float64), void_mask)
    in_feet = fill_array(dem / 0.3048 - 5000, method=method)
    np.testing.assert_allclose((in_feet + 5000) * 0.3048, fill_array(dem, method=method), atol=2e-3)


def test_idw_is_gdals_fillnodata():
    shape = (280, 260)
    void_mask = create_disc(shape, (130, 130), 230) | create_disc(shape, (20, 20), 9)
    dem = remove_cells(generate_terrain(shape), void_mask)
    np.testing.assert_array_equal(fill_array(dem, method="idw"), fillnodata(dem.copy(), ~void_mask, 1000))


def test_learned_beats_the_spline_which_beats_gdal_on_real_terrain():
    reference = read_sample_dem()
    void_mask = sample_void_mask(np.ones(reference.shape, bool), (5, 30), np.random.default_rng(0))
    dem = remove_cells(reference, void_mask)
    learned, spline, idw = (compute_rms(fill_array(dem, method=method) - reference) for method in FILL_METHODS)
    assert learned < 0.92 * spline
    assert spline < 0.8 * idw
    assert compute_rms(fill_array(dem, ensemble=True) - reference) < learned


@pytest.mark.parametrize("method", SPLINE_METHODS)
@pytest.mark.parametrize("diameter", [14, 180])
def test_fill_has_no_step_at_its_boundary(method, diameter):
    reference = read_sample_dem()
    void_mask = create_disc(reference.shape, (170, 200), diameter)
    filled = fill_array(reference, method=method, mask=void_mask)
    crosses_boundary = np.diff(void_mask)
    assert (filled != reference)[void_mask].mean() > 0.99
    assert compute_rms(np.diff(filled)[crosses_boundary]) < 1.15 * compute_rms(np.diff(reference)[crosses_boundary])


def test_spline_across_blocks_equals_one_solve():
    shape = (560, 560)
    void_mask = create_disc(shape, (510, 515), 30) | create_disc(shape, (100, 512), 30)
    void_mask[505:520, 5:470] = True
    dem = remove_cells(generate_terrain(shape).astype(np.float64), void_mask)
    np.testing.assert_allclose(fill_array(dem, method="spline")[void_mask], solve_voids(dem, void_mask), atol=1e-6)


@pytest.mark.parametrize(("diameter", "tolerance"), [(30, 1e-3), (160, 0.3)])
def test_learned_fill_does_not_depend_on_where_blocks_meet(diameter, tolerance):
    terrain = generate_terrain((640, 640))
    dem = remove_cells(terrain, create_disc(terrain.shape, (512, 512), diameter))
    np.testing.assert_allclose(fill_array(dem)[256:, 256:], fill_array(dem[256:, 256:]), atol=tolerance, rtol=0)


def test_lazy_raster_is_picklable_and_independent_of_windows_and_threads():
    shape = (90, 600)
    dem = remove_cells(generate_terrain(shape), create_disc(shape, (45, 510), 70) | create_disc(shape, (9, 40), 12))
    expected = fill_array(dem, threads=1)
    np.testing.assert_array_equal(fill_array(dem, threads=3), expected)
    with open_filled_raster(ArrayRaster(dem)) as filled:
        filled.read_window(filled.window)
        window = Window(31, 499, 40, 77)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(filled)).read_window(window), expected[window.slices])


@pytest.mark.parametrize("method", SPLINE_METHODS)
@pytest.mark.parametrize(("void_diameter", "lake_diameter"), [(10, 40), (150, 153)])
def test_void_in_a_lake_is_flat(method, void_diameter, lake_diameter):
    shape = (200, 640)
    void_mask = create_disc(shape, (100, 500), void_diameter)
    elevation = np.where(create_disc(shape, (100, 500), lake_diameter), np.float32(812.3), generate_terrain(shape))
    np.testing.assert_array_equal(fill_array(remove_cells(elevation, void_mask), method=method), elevation)


@pytest.mark.parametrize("method", SPLINE_METHODS)
@pytest.mark.parametrize("diameter", [30, 120])
def test_void_across_a_shore_keeps_the_water_flat(method, diameter):
    shape = (160, 160)
    elevation = np.maximum(3.0 * (np.arange(160) - 80), 0) * generate_terrain(shape) / 1000
    filled = fill_array(remove_cells(elevation, create_disc(shape, (80, 80), diameter)), method=method)
    assert filled.min() == 0
    assert filled[:, : 80 - diameter // 5].max() < 0.01


@pytest.mark.parametrize("method", FILL_METHODS)
def test_mask_replaces_a_building_and_leaves_the_exterior(method):
    ground = generate_terrain((60, 60), relief=10)
    mask = np.zeros(ground.shape, bool)
    mask[20:30, 4:15] = mask[:3, 40:44] = True
    dem = ground + 50 * mask
    dem[:, :4] = np.nan
    filled = fill_array(dem, method=method, mask=mask)
    assert abs(filled - ground)[mask].max() < 5
    np.testing.assert_array_equal(filled[~mask], dem[~mask])


@pytest.mark.parametrize("method", FILL_METHODS)
def test_masked_cells_within_the_exterior_are_filled(method):
    dem, mask = generate_terrain((40, 40)), create_disc((40, 40), (20, 30), 5)
    dem[:, 20:] = np.nan
    np.testing.assert_array_equal(np.isfinite(fill_array(dem, method=method, mask=mask)), np.isfinite(dem) | mask)


@pytest.mark.parametrize("method", FILL_METHODS)
def test_secondary_dem_is_matched_to_the_boundary(method):
    shape = (150, 150)
    reference, void_mask = generate_terrain(shape), create_disc(shape, (70, 70), 110)
    secondary_void_mask = create_disc(shape, (60, 60), 6)
    secondary = remove_cells(reference + 0.1 * create_plane(shape), secondary_void_mask)
    filled = fill_array(remove_cells(reference, void_mask), method=method, secondary_dem=secondary)
    expected = fill_array(remove_cells(reference, secondary_void_mask), method=method)
    np.testing.assert_allclose(filled, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("method", FILL_METHODS)
def test_one_valid_cell_fills_the_raster(method):
    dem = np.full((70, 90), np.nan)
    dem[3, 80] = 42.5
    np.testing.assert_allclose(fill_array(dem, method=method, fill_exterior=True), 42.5)


def test_masked_integer_infinite_and_strided_arrays_give_the_same_result():
    elevation, void_mask = generate_terrain((40, 40)).round(), create_disc((40, 40), (20, 20), 11)
    expected = fill_array(remove_cells(elevation, void_mask))
    variants = [
        np.ma.masked_array(elevation.astype(np.int16), void_mask),
        np.where(void_mask, -np.inf, elevation),
        np.asfortranarray(remove_cells(elevation, void_mask)),
    ]
    for dem in variants:
        np.testing.assert_array_equal(fill_array(dem), expected)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dem": np.full((4, 4), np.nan)}, "no valid cell"),
        ({"method": "kriging"}, "unknown fill method 'kriging'"),
        ({"method": "idw", "ensemble": True}, "needs a learned method"),
        ({"mask": np.ones((3, 4), bool)}, r"mask must have the shape of dem, \(4, 4\)"),
        ({"mask": np.ones((4, 4), bool)}, "marks every valid cell"),
        ({"secondary_dem": np.full((4, 4), np.nan)}, "shares no valid cell"),
    ],
)
def test_invalid_input_is_refused(keywords, message):
    with pytest.raises(InvalidInputError, match=message):
        fill_array(**{"dem": np.ones((4, 4))} | keywords)
