"""Unusual but valid input, through the commands and the array functions."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS

import finedem
from tests.io.helpers import list_names, read_raster
from tests.support import assert_one_line_error, generate_terrain, read_dem, run_cli, write_dem

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
TERRAIN = generate_terrain((12, 12))
RASTERS = {
    "1x1": TERRAIN[:1, :1],
    "1xN": TERRAIN[:1],
    "Nx1": TERRAIN[:, :1],
    "3x3": TERRAIN[:3, :3],
    "constant": np.full((9, 9), 12.5, np.float32),
    "one valid cell": np.pad([[7.0]], 4, constant_values=np.nan),
    "infinities": np.where(np.eye(12) > 0, np.inf * (-1) ** np.arange(12), TERRAIN),
}
GEOREFERENCING = {
    "Mars": (Affine(0.01, 0, 137, 0, -0.01, -4), "IAU_2015:49900"),
    "Moon, polar": (Affine(20, 0, -100, 0, -20, 100), "IAU_2015:30135"),
    "local": (Affine(1, 0, 10, 0, -1, 50), 'LOCAL_CS["site",UNIT["metre",1]]'),
    "no CRS": (Affine(1, 0, 10, 0, -1, 50), None),
    "past the pole": (Affine(30, 0, -195, 0, -16, 98), "EPSG:4326"),
    "none": (None, None),
}


def assert_success(*arguments):
    result = run_cli(*arguments)
    assert result.status == 0, result.stderr
    return result


@pytest.mark.parametrize("name", RASTERS)
def test_degenerate_raster(tmp_path, name):
    path = write_dem(tmp_path / "dem.tif", RASTERS[name])
    coarse = np.where(np.isfinite(RASTERS[name]), RASTERS[name], np.nan)
    assert_success("upscale", path, tmp_path / "fine.tif", "--scale", 3, "--source-type", "point")
    fine = read_dem(tmp_path / "fine.tif")
    assert_array_equal(np.isnan(fine), np.isnan(coarse).repeat(3, 0).repeat(3, 1))
    assert_allclose(fine[1::3, 1::3], coarse, atol=0.002)
    assert_success("fill", path, tmp_path / "filled.tif", "--fill-exterior")
    filled = read_dem(tmp_path / "filled.tif")
    assert np.isfinite(filled).all()
    assert_array_equal(filled[np.isfinite(coarse)], coarse[np.isfinite(coarse)])
    assert json.loads(assert_success("compare", path, path, "--json").stdout)


@pytest.mark.parametrize("name", GEOREFERENCING)
def test_unusual_georeferencing_survives(tmp_path, name):
    path = write_dem(tmp_path / "dem.tif", TERRAIN, *GEOREFERENCING[name])
    expected = read_raster(path)[1].grid
    assert_success("upscale", path, tmp_path / "fine.tif", "--scale", 2)
    assert_success("fill", path, tmp_path / "filled.tif")
    assert_success("compare", path, tmp_path / "filled.tif")
    for output_name in ("fine.tif", "filled.tif"):
        grid = read_raster(tmp_path / output_name)[1].grid
        assert (grid and grid.bounds) == (expected and pytest.approx(expected.bounds))
        if expected:
            assert (grid.crs and CRS.from_wkt(grid.crs)) == (expected.crs and CRS.from_wkt(expected.crs))


@pytest.mark.parametrize("stem", ["my dem [v2] (final)", "höhe 標高", "a#b?c%20&d!", "-x", "s3:tile", "a'b\"c{d}*"])
def test_unusual_file_name(tmp_path, monkeypatch, stem):
    (directory := tmp_path / stem).mkdir()
    monkeypatch.chdir(directory)
    write_dem(directory / f"{stem}.tif", TERRAIN)
    assert_success("upscale", "-s", 2, "-m", "nearest", "--driver", "COG", "--", f"{stem}.tif", f"{stem} fine.tif")
    assert_success("fill", directory / f"{stem} fine.tif", directory / f"{stem}.asc")
    assert_array_equal(read_dem(directory / f"{stem}.asc")[::2, ::2], TERRAIN)


def test_file_name_that_is_not_utf_8_gets_one_line(tmp_path):
    path, latin_path = write_dem(tmp_path / "dem.tif", TERRAIN), tmp_path / os.fsdecode(b"h\xf6he.tif")
    assert_one_line_error(run_cli("upscale", path, latin_path, "-s", 2), "UTF-8")
    assert_one_line_error(run_cli("upscale", path.rename(latin_path), tmp_path / "fine.tif", "-s", 2), "UTF-8")


def test_latin_1_metadata_does_not_prevent_reading(tmp_path):
    path = write_dem(tmp_path / "dem.tif", TERRAIN, tags={"TIFFTAG_IMAGEDESCRIPTION": "HXhenmodell"})
    path.write_bytes(path.read_bytes().replace(b"HXhe", b"H\xf6he"))
    assert_success("fill", path, tmp_path / "filled.tif")
    assert_array_equal(read_dem(tmp_path / "filled.tif"), TERRAIN)


def test_text_from_a_file_stays_text_in_the_terminal(tmp_path):
    path = tmp_path / "\x1b[2J[red].asc"
    path.write_text("ncols 2\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n5 -9999\n")
    result = assert_success("upscale", path, tmp_path / "fine.tif", "-s", 2)
    assert "\\x1b[2J[red].asc has undeclared nodata" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr


def test_closed_pipe_and_no_terminal(tmp_path):
    read_end, write_end = os.pipe()
    os.close(read_end)
    arguments = ["upscale", write_dem(tmp_path / "dem.tif", TERRAIN), tmp_path / "fine.tif", "-s", "2", "-m", "cubic"]
    command = [sys.executable, "-c", "from finedem.cli.app import main; main()", *arguments]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert process.stderr == b""
    assert list_names(tmp_path) == ["dem.tif", "fine.tif"]


@pytest.mark.parametrize("function", [lambda dem: finedem.upscale_dem(dem, 2), lambda dem: finedem.fill_voids(dem)])
def test_array_layout_and_type_do_not_matter(function):
    integers = TERRAIN.astype(np.int16)
    is_void = np.pad([[True]], ((5, 6), (6, 5)))
    clean = np.where(is_void, np.nan, integers).astype(np.float32)
    read_only = clean.copy()
    read_only.flags.writeable = False
    expected = function(clean)
    for dem in (
        read_only,
        np.asfortranarray(clean),
        clean.repeat(2, 1)[:, ::2],
        clean[::-1].copy()[::-1],
        clean.astype(">f8"),
        np.ma.array(integers, mask=is_void),
        np.ma.array(integers.astype(np.uint64), mask=is_void),
    ):
        original = dem.copy()
        assert_allclose(np.ma.filled(function(dem), np.nan), expected, atol=0.002)
        assert_array_equal(dem, original)
