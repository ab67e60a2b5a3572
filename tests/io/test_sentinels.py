"""Nodata values that a file does not declare."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import finedem
from finedem.core.raster import ArrayRaster
from finedem.core.sentinels import mask_sentinels
from finedem.core.window import Window
from finedem.io.reader import open_raster
from finedem.tiling import generate_windows
from tests.io.helpers import read_by_tiles, read_raster
from tests.support import generate_terrain, write_dem


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("int16", -32768, "-32768"),
        ("int16", -9999, "-9999"),
        ("int16", -999, "-999"),
        ("int16", 32767, "32767"),
        ("uint16", 65535, "65535"),
        ("int32", -(2**31), "-2147483648"),
        ("float32", -10000, "-10000"),
        ("float32", -9999.9, "-9999.9"),
        ("float32", -3.4e38, "-3.4e+38"),
        ("float32", np.finfo(np.float32).min, "-3.40282e+38"),
        ("float32", 1.70141e38, "1.70141e+38"),
        ("float64", 1.70141e38, "1.70141e+38"),
        ("float64", float(np.float32(1.70141e38)), "1.70141e+38"),
        ("float64", float(np.float32(-9999.9)), "-9999.9"),
        ("float64", np.finfo(np.float64).min, "-1.79769e+308"),
    ],
)
def test_undeclared_nodata_is_void_and_reported(tmp_path, dtype, value, text):
    stored = generate_terrain((70, 70)).astype(dtype)
    is_void = np.zeros(stored.shape, bool)
    is_void[:50, :50] = is_void[60, 60] = is_void[-1, -1] = True
    stored[is_void] = value
    elevation, info = read_raster(write_dem(tmp_path / "dem.tif", stored))
    assert_array_equal(elevation, np.where(is_void, np.nan, stored))
    assert f"undeclared nodata ({text}" in info.notices[0]


def test_one_cell_in_a_large_raster_is_found_when_it_is_read(tmp_path):
    stored = np.full((1100, 1100), 300, np.int16)
    stored[1077, 613] = -9999
    with open_raster(write_dem(tmp_path / "dem.tif", stored, nodata=-32768, compress="deflate")) as raster:
        assert np.isnan(raster.read_window(Window(1077, 613, 1, 1))).all()
        assert "(-9999)" in raster.info.notices[0]


@pytest.mark.parametrize("step", [0.05, 1, 25, 300])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_trench_through_minus_9999_stays_valid(tmp_path, step, dtype):
    profile = np.clip(np.rint(-9999 + step * np.arange(-60, 60)), -10900, 0)
    stored = np.tile(np.concatenate([profile[::-1], profile]), (40, 1)).astype(dtype)
    with open_raster(write_dem(tmp_path / "dem.tif", stored)) as raster:
        assert_array_equal(read_by_tiles(raster, 37), stored)
        assert raster.info.notices == ()


def test_one_value_can_be_both_a_trench_and_a_void(tmp_path):
    stored = np.tile(-9999 + 100 * np.arange(-9, 91), (30, 1)).astype(np.int16)
    expected = stored.astype(float)
    stored[5:25, 70:90], expected[5:25, 70:90] = -9999, np.nan
    assert_array_equal(read_raster(write_dem(tmp_path / "dem.tif", stored))[0], expected)


@pytest.mark.parametrize(
    "stored",
    [
        np.array([[9950, 9999, 10020]], np.int16),
        np.array([[32700, 32767, 32790]], np.uint16),
        np.array([[64000, 65535, 63000]], np.uint16),
        np.array([[5000, 9999, 16000]], np.int32),
        np.array([[-400, -999, -1500]], np.int16),
    ],
    ids=["feet", "centimetres", "full-range summit", "cliff in millimetres", "continental slope"],
)
def test_elevations_that_equal_a_conventional_value_stay_valid(tmp_path, stored):
    assert_array_equal(read_raster(write_dem(tmp_path / "dem.tif", stored))[0], stored)


def test_adjacent_nodata_values_are_both_voids(tmp_path):
    stored = np.array([[-32768, -32767, -9999, 100, -9999, -10000]], np.int16)
    assert np.isnan(read_raster(write_dem(tmp_path / "dem.tif", stored))[0]).sum() == 5


def test_src_nodata_nan_turns_detection_off(tmp_path):
    stored = np.array([[100, -9999]], np.int16)
    assert_array_equal(read_raster(write_dem(tmp_path / "dem.tif", stored), src_nodata=np.nan)[0], stored)


@given(st.integers(0, 1000), st.integers(5, 50), st.sampled_from([0.002, 0.02, 0.5]))
def test_voids_do_not_depend_on_the_window(seed, tile_size, density):
    generator = np.random.default_rng(seed)
    others = generator.choice([-9990, -12000, 50, -32768, np.nan, 3e38], (60, 60))
    raster = ArrayRaster(np.where(generator.random((60, 60)) < density, others, -9999))
    whole = raster.read_window(raster.window)
    mask_sentinels(whole, raster.window, raster.read_window)
    for window in generate_windows(raster.shape, tile_size):
        tile = raster.read_window(window)
        mask_sentinels(tile, window, raster.read_window)
        assert_array_equal(tile, whole[window.slices])


@pytest.mark.parametrize("chunks", [None, 16])
def test_arrays_get_the_same_detection(caplog, chunks):
    stored = generate_terrain((40, 40)).astype(np.int16)
    stored[10:14, 20:23] = -32768
    expected = finedem.upscale_dem(np.ma.masked_equal(stored, -32768), 2).filled(np.nan)
    dem = stored if chunks is None else pytest.importorskip("xarray").DataArray(stored, dims=("y", "x")).chunk(chunks)
    assert_allclose(finedem.upscale_dem(dem, 2), expected, atol=0.002)
    assert "undeclared nodata (-32768)" in caplog.text
    assert np.min(finedem.fill_voids(dem, "spline")) > 0
