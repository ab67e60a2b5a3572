"""What an output keeps, and how it replaces an earlier one."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS

from finedem.core.errors import InvalidInputError, OutputExistsError, OutputWriteError
from finedem.core.raster import RasterInfo
from finedem.core.window import Window
from finedem.io import conversion
from finedem.io.writer import OutputOptions, check_raster_output, create_raster
from tests.io.helpers import build_info, list_names, read_raster, write_raster
from tests.support import generate_terrain, read_dem, write_dem

TERRAIN = generate_terrain((30, 20))
TERRAIN[3:6, 4] = np.nan
LOCAL_COMPOUND_CRS = (
    'COMPD_CS["site + EGM96",LOCAL_CS["site",UNIT["metre",1],AXIS["Easting",EAST],AXIS["Northing",NORTH]],'
    'VERT_CS["EGM96 height",VERT_DATUM["EGM96 geoid",2005],UNIT["metre",1],AXIS["Up",UP]]]'
)
OVERWRITE = OutputOptions(overwrite=True)


def test_default_is_a_tiled_compressed_float32_geotiff(tmp_path):
    terrain = np.tile(TERRAIN, (10, 30))
    write_raster(path := tmp_path / "dem.tif", terrain, thread_count=2)
    with rasterio.open(path) as dataset:
        assert (dataset.block_shapes, dataset.dtypes, dataset.nodata) == ([(256, 256)], ("float32",), -32768)
        assert dataset.compression.name == "zstd"
    assert_array_equal(read_dem(path), terrain)
    assert list_names(tmp_path) == ["dem.tif"]


@pytest.mark.parametrize("driver", ["GTiff", "cog"])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:26911+6360", Affine(1.5, -5, 500001, -5, -1.5, 4000003)),
        ("EPSG:9707", Affine(0.5, 0, 350, 0, 0.25, 60)),
        ("IAU_2015:49900", Affine(0.1, 0, 10, 0, -0.1, 5)),
        (LOCAL_COMPOUND_CRS, Affine(2, 0, 10, 0, -2, 5)),
        (None, Affine(2, 0, 10, 0, -2, 5)),
    ],
)
def test_georeferencing_unit_registration_and_tags_survive(tmp_path, driver, crs, transform):
    tags = {"FINEDEM_METHOD": "fast", "source": "<b>é</b>", "STATISTICS_MEAN": "1", "scale_factor": "2", "ns": "x"}
    info = build_info(TERRAIN.shape, crs, transform, unit="US survey foot", is_point_registered=True, tags=tags)
    write_raster(path := tmp_path / "dem.tif", TERRAIN, info, OutputOptions(driver))
    elevation, written = read_raster(path)
    assert_array_equal(elevation, TERRAIN)
    assert written.grid.transform.almost_equals(transform, 1e-9)
    assert (written.grid.crs and CRS.from_wkt(written.grid.crs)) == (crs and CRS.from_user_input(crs))
    assert (written.unit, written.is_point_registered) == ("US survey foot", crs is not None)
    assert {key: written.tags[key] for key in tags if key in written.tags} == dict(list(tags.items())[:2])


def test_projected_3d_crs_survives_in_a_sidecar(tmp_path):
    info = build_info(TERRAIN.shape, pyproj.CRS("EPSG:32632").to_3d().to_wkt())
    write_raster(path := tmp_path / "dem.tif", TERRAIN, info)
    assert len(pyproj.CRS(read_raster(path)[1].grid.crs).axis_info) == 3


def test_raster_without_georeferencing_stays_so(tmp_path):
    write_raster(path := tmp_path / "dem.tif", TERRAIN, RasterInfo())
    assert read_raster(path)[1].grid is None


@pytest.mark.parametrize("suffix", ["asc", "img", "nc", "bil", "flt", "grd", "gpkg", "sdat", "xyz", "dat"])
def test_extension_selects_the_driver(tmp_path, suffix):
    write_raster(path := tmp_path / f"dem.{suffix}", TERRAIN)
    with rasterio.open(path) as dataset:
        assert dataset.driver != "GTiff"
    assert_array_equal(read_raster(path)[0].astype(np.float32), TERRAIN)
    assert all(name.startswith("dem.") for name in list_names(tmp_path))


def test_ascii_voids_match_the_header(tmp_path):
    write_raster(path := tmp_path / "dem.asc", TERRAIN, options=OutputOptions(nodata=-9999))
    assert path.read_text().splitlines()[5].split() == ["NODATA_value", "-9999"]
    assert_array_equal(np.loadtxt(path, skiprows=6) == -9999, np.isnan(TERRAIN))


def test_lost_vertical_datum_is_reported(tmp_path):
    (notice,) = write_raster(tmp_path / "dem.img", TERRAIN, build_info(TERRAIN.shape, "EPSG:32632+5773"))
    assert "vertical datum" in notice


@pytest.mark.parametrize("name", ["dem.bil", "dem.gpkg", "dem.grd"])
def test_format_without_float64_gets_float32_and_a_notice(tmp_path, name):
    (notice,) = write_raster(tmp_path / name, TERRAIN.astype(np.float64), dtype="float64")
    assert "float64 precision" in notice
    assert_array_equal(read_raster(tmp_path / name)[0], TERRAIN)


def test_non_square_cells_in_an_ascii_grid(tmp_path):
    info = build_info(TERRAIN.shape, transform=Affine(2, 0, 10, 0, -3, 500))
    (notice,) = write_raster(tmp_path / "dem.asc", TERRAIN, info)
    assert "dx and dy" in notice
    assert read_raster(tmp_path / "dem.asc")[1].grid.transform == info.grid.transform


def test_large_cog_is_copied_by_a_child_process(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "MAX_IN_PROCESS_CELL_COUNT", 100)
    terrain = np.tile(TERRAIN, (20, 30))
    write_raster(path := tmp_path / "dem.tif", terrain, options=OutputOptions("COG"), thread_count=2)
    with rasterio.open(path) as dataset:
        assert (dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], dataset.overviews(1)) == ("COG", [2])
    assert_array_equal(read_dem(path), terrain)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dem.png", OutputOptions(), "PNG driver"),
        ("dem.hgt", OutputOptions(), "SRTMHGT driver"),
        ("dem.vrt", OutputOptions(), "stores no elevations"),
        ("dem.zarr", OutputOptions(), "directory"),
        ("dem.tif.gz", OutputOptions(), "archive"),
        ("dem.tif", OutputOptions("TIFFF"), "not a GDAL driver"),
        ("dem.tif", OutputOptions(creation_options={"compres": "lzw"}), "COMPRES"),
        ("dem.tif", OutputOptions(creation_options={"compress": "zip2"}), "zip2"),
        ("dem.tif", OutputOptions(creation_options={"compress": "jpeg"}), "JPEG"),
        ("dem.tif", OutputOptions(nodata=np.inf), "--dst-nodata"),
    ],
)
def test_unusable_format_is_refused_before_the_work(tmp_path, name, options, message):
    with pytest.raises(InvalidInputError, match=message):
        check_raster_output(tmp_path / name, options)
    with pytest.raises(InvalidInputError, match=message):
        create_raster(tmp_path / name, TERRAIN.shape, build_info(TERRAIN.shape), options).__enter__()
    assert list_names(tmp_path) == []


def test_format_that_would_drop_the_rotation_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="cannot keep"):
        write_raster(tmp_path / "dem.asc", TERRAIN, build_info(TERRAIN.shape, transform=Affine(4, 3, 9, 3, -4, 9)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("nodata", [0, -9999, 100.1, np.nan, float(np.finfo(np.float32).min)])
def test_valid_elevation_never_collides_with_nodata(tmp_path, dtype, nodata):
    value = np.dtype(dtype).type(nodata if abs(nodata) < 1e6 else 5)
    elevation = np.array([[value, np.nextafter(value, 1e4), np.nextafter(value, -1e4), np.nan, np.inf]], dtype)
    write_raster(path := tmp_path / "dem.tif", elevation, options=OutputOptions(nodata=nodata), dtype=dtype)
    assert_allclose(read_dem(path), [[value, value, value, np.nan, np.nan]], rtol=3e-6, atol=1e-30)


def test_mask_has_no_nodata_or_unit(tmp_path):
    info = build_info(TERRAIN.shape, unit="m")
    write_raster(path := tmp_path / "mask.tif", np.isnan(TERRAIN), info, OutputOptions(nodata=0), dtype="uint8")
    with rasterio.open(path) as dataset:
        assert (dataset.nodata, dataset.units, dataset.read(1).sum()) == (None, (None,), 3)


@given(
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.integers(40, 300),
    st.sampled_from([{}, {"TILED": "NO"}, {"compress": "none"}, {"COMPRESS": "DEFLATE", "PREDICTOR": "3"}]),
)
def test_any_tiling_gives_the_same_elevations(tmp_path_factory, shape, tile_size, creation_options):
    terrain, path = np.resize(TERRAIN, shape), tmp_path_factory.mktemp("tiling") / "dem.tif"
    write_raster(path, terrain, options=OutputOptions(creation_options=creation_options), tile_size=tile_size)
    assert_array_equal(read_dem(path), terrain)


def test_all_void_blocks_are_stored_for_readers_without_sparse_support(tmp_path):
    options = OutputOptions(creation_options={"COMPRESS": "NONE"})
    write_raster(path := tmp_path / "dem.tif", np.full((256, 512), np.nan), options=options)
    assert path.stat().st_size > 256 * 512 * 4


def test_large_output_has_a_bigtiff_header(tmp_path, monkeypatch):
    monkeypatch.setenv("CHECK_DISK_FREE_SPACE", "NO")
    for size, signature in ((100, b"II*\0"), (33_000, b"II+\0")):
        path, options = tmp_path / f"{size}.tif", OutputOptions(creation_options={"SPARSE_OK": "YES"})
        with create_raster(path, (size, size), build_info((size, size)), options) as writer:
            writer.write_window(Window(0, 0, *TERRAIN.shape), TERRAIN.copy())
        assert path.read_bytes()[:4] == signature


def test_output_that_cannot_fit_on_the_disk_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=3 * 10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    check_raster_output(tmp_path / "dem.tif", OutputOptions(), shape=(1000, 1000))
    with pytest.raises(OutputWriteError, match=r"needs at least 5\.3 MB, and its disk has 3\.0 MB free"):
        write_raster(tmp_path / "dem.tif", np.zeros((1000, 1000)), options=OutputOptions("COG"))
    assert list_names(tmp_path) == []


def test_overwriting_removes_stale_sidecars_and_keeps_the_mode(tmp_path):
    path = write_dem(tmp_path / "dem.tif", TERRAIN, tfw="YES", profile="BASELINE")
    with rasterio.Env(TIFF_USE_OVR=True, GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(False)
        dataset.build_overviews([2])
    assert {"dem.tfw", "dem.tif.ovr", "dem.tif.msk", "dem.tif.aux.xml"} <= set(list_names(tmp_path))
    path.chmod(0o640)
    with pytest.raises(OutputExistsError, match="--overwrite"):
        write_raster(path, TERRAIN)
    write_raster(path, TERRAIN + 1, options=OVERWRITE)
    assert list_names(tmp_path) == ["dem.tif"]
    assert path.stat().st_mode & 0o777 == 0o640


def test_stale_prj_is_removed_unless_another_file_uses_it(tmp_path):
    for stem in ("alone", "shared"):
        write_raster(tmp_path / f"{stem}.asc", TERRAIN)
    write_raster(tmp_path / "shared.bil", TERRAIN)
    for stem in ("alone", "shared"):
        write_raster(tmp_path / f"{stem}.asc", TERRAIN, build_info(TERRAIN.shape, None), OVERWRITE)
    assert [path.name for path in tmp_path.glob("*.prj")] == ["shared.prj"]


def test_every_file_of_an_input_is_protected(tmp_path):
    tile = write_dem(tmp_path / "tile.tif", TERRAIN)
    rasterio.shutil.copy(tile, tmp_path / "mosaic.vrt", "VRT")
    write_raster(tmp_path / "dem.flt", TERRAIN)
    os.link(tile, tmp_path / "hard.tif")
    (tmp_path / "soft.tif").symlink_to(tile)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    pairs = [("tile.tif", name) for name in ("tile.tif", "hard.tif", "soft.tif", "mosaic.vrt")]
    for output_name, input_name in [*pairs, ("dem.bil", "dem.flt"), ("dem.hdr", "dem.flt")]:
        with pytest.raises(InvalidInputError, match="also an input"):
            options = replace(OVERWRITE, driver="GTiff") if output_name == "dem.hdr" else OVERWRITE
            write_raster(tmp_path / output_name, TERRAIN, options=options, input_paths=[tmp_path / input_name])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents
