"""Binary formats, containers and damaged files."""

import gzip
import os
import zipfile

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import netcdf_file

from finedem.core.errors import InvalidInputError
from finedem.io.reader import open_raster
from tests.io.helpers import list_names, read_raster
from tests.support import UTM_TRANSFORM, generate_terrain, write_dem

TERRAIN = generate_terrain((70, 64))
FORMATS = {
    "GTiff": "tif",
    "COG": "tif",
    "EHdr": "flt",
    "ENVI": "dat",
    "SAGA": "sdat",
    "GSBG": "grd",
    "netCDF": "nc",
    "RST": "rst",
    "ERS": "ers",
    "RRASTER": "grd",
    "BT": "bt",
    "PNG": "png",
}


def write_format(directory, driver):
    terrain = TERRAIN.astype(np.uint8 if driver == "PNG" else np.float32)
    path = directory / f"dem.{FORMATS[driver]}"
    rasterio.shutil.copy(write_dem(directory / "source.tif", terrain), path, driver)
    return path, terrain


def write_netcdf(path, dimensions, variables):
    with netcdf_file(path, "w") as file:
        for name, size in dimensions.items():
            file.createDimension(name, size)
        for name, (axes, values, attributes) in variables.items():
            variable = file.createVariable(name, np.asarray(values).dtype, axes)
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)
    return path


@pytest.mark.parametrize("driver", FORMATS)
def test_format_gives_its_elevations(tmp_path, driver):
    path, terrain = write_format(tmp_path, driver)
    elevation, info = read_raster(path)
    assert_array_equal(elevation, terrain)
    assert info.grid.transform.almost_equals(UTM_TRANSFORM)


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.98])
@pytest.mark.parametrize("driver", FORMATS)
def test_truncated_file_is_refused(tmp_path, driver, fraction):
    path, _ = write_format(tmp_path, driver)
    data_path = max(tmp_path.glob("dem*"), key=os.path.getsize)
    os.truncate(data_path, int(data_path.stat().st_size * fraction))
    with pytest.raises(InvalidInputError, match=r"truncated|complete"):
        open_raster(path)


def test_tiff_whose_last_tags_are_cut_off_is_refused(tmp_path):
    path = write_dem(tmp_path / "dem.tif", TERRAIN)
    with rasterio.open(path, "r+") as dataset:
        dataset.nodata = -1234.5  # This moves the tags to the end.
    os.truncate(path, path.stat().st_size - 20)
    with pytest.raises(InvalidInputError, match="truncated"):
        open_raster(path)


@pytest.mark.parametrize(("driver", "header_name"), [("EHdr", "dem.hdr"), ("ENVI", "dem.hdr"), ("SAGA", "dem.sgrd")])
def test_header_file_stands_for_its_raster(tmp_path, driver, header_name):
    write_format(tmp_path, driver)
    assert_array_equal(read_raster(tmp_path / header_name)[0], TERRAIN)


def test_srtm_tile_plain_gzipped_and_zipped(tmp_path):
    stored = np.zeros((1201, 1201), ">i2")
    stored[0, :2] = 321, -32768
    (tmp_path / "S46W066.hgt").write_bytes(stored.tobytes())
    (tmp_path / "S46W066.hgt.gz").write_bytes(gzip.compress(stored.tobytes(), 1))
    with zipfile.ZipFile(tmp_path / "NASADEM_HGT_s46w066.zip", "w") as archive:
        archive.writestr("s46w066.hgt", stored.tobytes())
        archive.writestr("s46w066.num", b"0")
    names = list_names(tmp_path)
    for name in names:
        elevation, info = read_raster(tmp_path / name)
        assert_array_equal(elevation[0, :3], [321, np.nan, 0])
        assert info.grid.transform @ (0.5, 0.5) == pytest.approx((-66, -45))
    assert list_names(tmp_path) == names


def test_zip_with_several_rasters_needs_a_variable(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "tiles.zip", "w") as archive:
        for name, offset in (("a.tif", 0), ("b.tif", 1), ("a_num.tif", 2)):
            archive.write(write_dem(tmp_path / name, TERRAIN + offset), f"tiles/{name}")
    with pytest.raises(InvalidInputError, match=r"--variable with one of tiles/a\.tif, tiles/b\.tif$"):
        open_raster(path)
    assert_array_equal(read_raster(path, variable="b.tif")[0], TERRAIN + 1)


def test_netcdf_variables_with_their_own_scale(tmp_path):
    stored = np.arange(6, dtype=np.int16).reshape(2, 3)
    variables = {
        "lon": (["lon"], [350.0, 351, 352], {"units": "degrees_east"}),
        "lat": (["lat"], [10.0, 11], {"units": "degrees_north"}),
        "quality": (["lat", "lon"], stored, {"scale_factor": 10.0}),
        "elevation": (["lat", "lon"], stored, {"scale_factor": 0.5, "add_offset": 100.0, "units": "ft"}),
    }
    path = write_netcdf(tmp_path / "dem.nc", {"lon": 3, "lat": 2}, variables)
    elevation, info = read_raster(path)
    assert_array_equal(elevation, stored[::-1] * 0.5 + 100)
    assert (info.grid.bounds, info.grid.is_geographic, info.unit) == ((349.5, 9.5, 352.5, 11.5), True, "ft")
    assert "reading 'elevation'" in info.notices[0]
    assert_array_equal(read_raster(path, variable="quality")[0], stored[::-1] * 10)
    assert_array_equal(read_raster(f'NETCDF:"{path}":quality')[0], stored[::-1] * 10)
    variables["other"] = variables.pop("elevation")
    with pytest.raises(InvalidInputError, match="--variable with one of"):
        open_raster(write_netcdf(tmp_path / "ambiguous.nc", {"lon": 3, "lat": 2}, variables))


def test_netcdf_with_irregular_spacing_is_refused(tmp_path):
    variables = {
        "lon": (["lon"], [0.0, 1, 2, 3], {"units": "degrees_east"}),
        "lat": (["lat"], [10.0, 11, 15, 30], {"units": "degrees_north"}),
        "z": (["lat", "lon"], np.ones((4, 4)), {}),
    }
    with pytest.raises(InvalidInputError, match="gdalwarp"):
        open_raster(write_netcdf(tmp_path / "dem.nc", {"lon": 4, "lat": 4}, variables))


@pytest.mark.parametrize(("node_offset", "origin"), [(0, (-1, 12)), (1, (0, 10))])
def test_old_gmt_layout(tmp_path, node_offset, origin):
    attributes = {"scale_factor": 2.0, "add_offset": 1.0, "node_offset": node_offset}
    variables = {
        "x_range": (["side"], [0.0, 4 + 2 * node_offset], {}),
        "y_range": (["side"], [6.0 - 4 * node_offset, 10], {}),
        "spacing": (["side"], [2.0, 4], {}),
        "dimension": (["side"], np.array([3, 2], np.int32), {}),
        "z": (["xysize"], np.array([0, 1, 2, 3, np.nan, 5], np.float32), attributes),
    }
    elevation, info = read_raster(write_netcdf(tmp_path / "dem.grd", {"side": 2, "xysize": 6}, variables))
    assert_allclose(elevation, [[1, 3, 5], [7, np.nan, 11]])
    assert info.grid.transform == Affine(2, 0, origin[0], 0, -4, origin[1])


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("dem.tif", b"", "is empty"),
        ("dem.tif", b"<!DOCTYPE html><title>Log in</title>", "web page"),
        ("dem.tif", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("survey.laz", b"LASF" + bytes(400), "finedem grid"),
        ("dem.flt", bytes(400), r"\.hdr"),
        ("tile.hgt", bytes(400), "located by its name"),
        ("dem.asc", "ncols 3\nnrows 2\n".encode("utf-16"), "UTF-8"),
        ("dem.zip", b"PK", "download it again"),
        ("dem.tif.gz", b"\x1f\x8b\x08", "download it again"),
        ("notes.doc", b"words", "gdal_translate"),
    ],
)
def test_unreadable_file_gets_its_cause_and_remedy(tmp_path, name, content, remedy):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidInputError, match=remedy):
        open_raster(tmp_path / name)


def test_vrt_with_a_missing_source_is_refused(tmp_path):
    rasterio.shutil.copy(write_dem(tmp_path / "tile.tif", TERRAIN), tmp_path / "dem.vrt", "VRT")
    assert_array_equal(read_raster(tmp_path / "dem.vrt")[0], TERRAIN)
    (tmp_path / "tile.tif").unlink()
    with pytest.raises(InvalidInputError, match=r"tile\.tif"):
        open_raster(tmp_path / "dem.vrt")
