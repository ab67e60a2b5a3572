"""Elevations, voids, units and georeferencing of GeoTIFFs."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.env import get_gdal_config

from finedem.core.errors import InputNotFoundError, InvalidInputError
from finedem.io.reader import open_raster, read_grid
from finedem.io.units import US_SURVEY_FOOT, get_metres_per_unit
from finedem.tiling import generate_windows
from tests.io.helpers import read_raster
from tests.support import UTM_CRS, UTM_TRANSFORM, generate_terrain, write_dem

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
TERRAIN = generate_terrain((12, 10))


def write_bands(path, bands, **profile):
    count, height, width = bands.shape
    profile = {"driver": "GTiff", "crs": UTM_CRS, "transform": UTM_TRANSFORM} | profile
    with rasterio.open(path, "w", height=height, width=width, count=count, dtype=bands.dtype, **profile) as dataset:
        dataset.write(bands)
    return path


def test_point_and_area_twins_have_identical_bounds(tmp_path):
    _, area = read_raster(write_dem(tmp_path / "area.tif", TERRAIN))
    _, point = read_raster(write_dem(tmp_path / "point.tif", TERRAIN, tags={"AREA_OR_POINT": "Point"}))
    assert area.grid.bounds == point.grid.bounds == (600_000, 5_199_640, 600_300, 5_200_000)
    assert (area.is_point_registered, point.is_point_registered) == (False, True)


def test_voids_are_the_union_of_mask_nodata_nan_and_infinity(tmp_path):
    stored = TERRAIN.copy()
    stored[0, :4] = -5, np.nan, np.inf, -np.inf
    path = write_dem(tmp_path / "dem.tif", stored, nodata=-5)
    with rasterio.open(path, "r+") as dataset:
        dataset.write_mask(np.arange(stored.size).reshape(stored.shape) != 4)
    elevation, info = read_raster(path)
    assert np.flatnonzero(np.isnan(elevation)).tolist() == [0, 1, 2, 3, 4]
    assert info.notices == ()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_alpha_band_of_any_type_marks_voids(tmp_path, dtype):
    bands = np.array([[[7, 8, 9]], [[255, 0, 255]]], dtype)
    elevation, _ = read_raster(write_bands(tmp_path / "dem.tif", bands, alpha="YES", nodata=9))
    assert_array_equal(elevation, [[7, np.nan, np.nan]])


def test_src_nodata_replaces_the_declared_value(tmp_path):
    path = write_dem(tmp_path / "dem.tif", np.array([[0, -1.1, 5]], np.float32), nodata=0)
    assert_array_equal(read_raster(path, src_nodata=-1.1)[0], [[0, np.nan, 5]])


@pytest.mark.parametrize(("scale", "offset"), [(0.5, -5), (-1, 0), (1e-4, 8000)])
def test_scale_and_offset_apply_once_and_not_to_nodata(tmp_path, scale, offset):
    path = write_dem(tmp_path / "dem.tif", np.array([[0, 11, 12]], np.uint16), nodata=0)
    with rasterio.open(path, "r+") as dataset:
        dataset.scales, dataset.offsets = (scale,), (offset,)
    assert_allclose(read_raster(path)[0], np.array([[np.nan, 11, 12]]) * scale + offset, rtol=0, atol=1e-6)


def test_geotiff_1_0_keeps_its_vertical_crs_and_z_scale(tmp_path):
    path = tmp_path / "dem.tif"
    profile = {"crs": "EPSG:32632+5773", "transform": UTM_TRANSFORM, "geotiff_version": "1.0"}
    with rasterio.open(path, "w", "GTiff", 1, 1, 1, dtype="uint8", **profile) as dataset:
        dataset.scales, dataset.offsets = (2,), (10,)
        dataset.write(np.array([[[107]]], np.uint8))
    elevation, info = read_raster(path)
    assert elevation.item() == 224
    assert "EGM96" in info.grid.crs


@pytest.mark.parametrize(
    ("crs", "band_unit", "expected", "notice"),
    [
        (UTM_CRS, None, 1, None),
        (UTM_CRS, "ft", 0.3048, None),
        ("EPSG:26911+6360", None, US_SURVEY_FOOT, None),
        ("EPSG:2229+5703", None, 1, None),
        ("EPSG:2229", "metre", 1, None),
        ("EPSG:2229", None, US_SURVEY_FOOT, "declares no elevation unit"),
        ("EPSG:4326", "kelvin", 1, "not a known length"),
    ],
)
def test_elevation_unit(tmp_path, crs, band_unit, expected, notice):
    path = write_dem(tmp_path / "dem.tif", TERRAIN, crs=crs)
    if band_unit:
        with rasterio.open(path, "r+") as dataset:
            dataset.units = (band_unit,)
    _, info = read_raster(path)
    assert info.metres_per_unit == pytest.approx(expected, rel=1e-9)
    assert [notice in text for text in info.notices] == ([True] if notice else [])


def test_unit_spellings():
    assert {get_metres_per_unit(name) for name in ("m", "METERS", "metre", "m a.s.l.", "meters above sea level")} == {1}
    assert {get_metres_per_unit(name) for name in ("US survey foot", "us-ft", "Foot_US", "ftUS")} == {US_SURVEY_FOOT}
    assert [get_metres_per_unit(name) for name in ("Feet", "cm", "m/s", "m2 s-2")] == [0.3048, 0.01, None, None]


@pytest.mark.parametrize(
    "transform",
    [
        Affine(10, 0, 250, 0, 10, -250),
        Affine(1.5, -5, 1841001, -5, -1.5, 1144003),
        Affine(2, 0, 350, 0, -0.5, 60),
    ],
    ids=["south-up", "rotated", "0-360 and non-square"],
)
def test_stored_orientation_and_geotransform_are_kept(tmp_path, transform):
    elevation, info = read_raster(write_dem(tmp_path / "dem.tif", TERRAIN, transform, None))
    assert_array_equal(elevation, TERRAIN)
    assert info.grid.transform == transform


def test_file_without_georeferencing_has_no_grid(tmp_path):
    path = write_dem(tmp_path / "dem.tif", TERRAIN, None, None)
    assert read_raster(path)[1].grid is None
    with pytest.raises(InvalidInputError, match="no geotransform"):
        read_grid(path)


def test_degrees_without_a_crs_are_reported_and_src_crs_resolves_them(tmp_path):
    path = write_dem(tmp_path / "dem.tif", TERRAIN, Affine(1 / 1200, 0, 7, 0, -1 / 1200, 60), None)
    assert "--src-crs" in read_raster(path)[1].notices[0]
    _, info = read_raster(path, src_crs="EPSG:4326")
    assert info.notices == ()
    assert_allclose(info.cell_size, (92.8, 46.5), atol=0.1)


def test_control_points_give_a_geotransform_only_if_they_are_affine(tmp_path):
    def write_with_error(error):
        corners = [(0, 0, 0), (10, 0, 0), (0, 12, 0), (10, 12, error)]
        gcps = [GroundControlPoint(row, column, *UTM_TRANSFORM @ (column + e, row)) for column, row, e in corners]
        return write_dem(tmp_path / f"{error}.tif", TERRAIN, None, gcps=gcps)

    grid = read_raster(write_with_error(0))[1].grid
    assert grid.transform.almost_equals(UTM_TRANSFORM)
    assert CRS.from_wkt(grid.crs) == UTM_CRS
    with pytest.raises(InvalidInputError, match="gdalwarp"):
        open_raster(write_with_error(1))


@pytest.mark.parametrize("driver", ["PNG", "GTiff"])
@pytest.mark.parametrize(("encoding", "step", "base"), [("terrain-rgb", 0.1, -10000), ("terrarium", 1 / 256, -32768)])
def test_colour_is_decoded_only_on_request(tmp_path, driver, encoding, step, base):
    code = np.rint((TERRAIN.astype(float) - base) / step).astype(int)
    bands = np.array([code >> 16, code >> 8 & 255, code & 255, np.full_like(code, 255)], np.uint8)
    bands[3, 0, 0] = 0
    path = write_bands(tmp_path / "tile.png", bands, driver=driver)
    with pytest.raises(InvalidInputError, match=r"colour image.*--encoding"):
        open_raster(path)
    assert read_grid(path).shape == TERRAIN.shape
    expected = np.where(bands[3], TERRAIN, np.nan)
    assert_allclose(read_raster(path, encoding=encoding)[0], expected, rtol=0, atol=step * 0.51)


def test_palette_is_a_colour_image_only_in_8_bits(tmp_path):
    paths = [write_dem(tmp_path / f"{dtype}.tif", np.array([[0, 1]], dtype)) for dtype in ("uint8", "uint16")]
    for path in paths:
        with rasterio.open(path, "r+") as dataset:
            dataset.write_colormap(1, {0: (128, 0, 0, 255), 1: (128, 5, 128, 255)})
    with pytest.raises(InvalidInputError, match="colour image"):
        open_raster(paths[0])
    assert read_raster(paths[0], encoding="terrarium")[0].tolist() == [[0, 5.5]]
    assert read_raster(paths[1])[0].tolist() == [[0, 1]]


def test_bidx_selects_a_band(tmp_path):
    path = write_bands(tmp_path / "dem.tif", np.stack([TERRAIN, TERRAIN + 1, TERRAIN + 2]))
    assert_array_equal(read_raster(path, bidx=2)[0], TERRAIN + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bidx": 2}, "has 1 band"),
        ({"bidx": 0}, "counted from 1"),
        ({"encoding": "terrarium"}, "8-bit colour"),
        ({"encoding": "rgb"}, "terrain-rgb or terrarium"),
        ({"variable": "z"}, "no variable"),
        ({"src_crs": "nonsense"}, "not a CRS"),
    ],
)
def test_bad_read_options_are_refused(tmp_path, options, message):
    with pytest.raises(InvalidInputError, match=message):
        open_raster(write_dem(tmp_path / "dem.tif", TERRAIN), **options)


def test_missing_and_complex_files_are_refused(tmp_path):
    with pytest.raises(InputNotFoundError, match="does not exist"):
        open_raster(tmp_path / "missing.tif")
    with pytest.raises(InvalidInputError, match="complex"):
        open_raster(write_dem(tmp_path / "dem.tif", TERRAIN.astype(np.complex64)))


@pytest.mark.parametrize("profile", [{"tiled": True, "blockxsize": 16, "blockysize": 16}, {}, {"driver": "AAIGrid"}])
def test_parallel_reads_equal_serial_reads(tmp_path, profile):
    terrain = generate_terrain((200, 200))
    windows = generate_windows(terrain.shape, 23) * 3
    with open_raster(write_dem(tmp_path / "dem", terrain, **profile)) as raster, ThreadPoolExecutor(8) as executor:
        raster.close()
        for window, values in zip(windows, executor.map(raster.read_window, windows), strict=True):
            assert_array_equal(values, terrain[window.slices])


def test_pickled_raster_reads_from_another_directory(tmp_path, monkeypatch):
    write_dem(tmp_path / "dem.tif", TERRAIN)
    monkeypatch.chdir(tmp_path)
    with open_raster("dem.tif") as raster:
        data = pickle.dumps(raster)
    monkeypatch.chdir(tmp_path.parent)
    with pickle.loads(data) as raster:
        assert_array_equal(raster.read_window(raster.window), TERRAIN)


def test_block_cache_is_bounded_while_a_raster_is_open(tmp_path, monkeypatch):
    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    with open_raster(write_dem(tmp_path / "dem.tif", TERRAIN)):
        assert get_gdal_config("GDAL_CACHEMAX") < 100 * 2**20
