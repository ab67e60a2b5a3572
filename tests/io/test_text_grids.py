"""ESRI, GRASS and Surfer ASCII, ZMap Plus and XYZ, as people and programs write them."""

import gzip
import zipfile

import numpy as np
import pytest
import rasterio
from affine import Affine
from numpy.testing import assert_array_equal
from rasterio.crs import CRS

from finedem.core.errors import InvalidInputError
from finedem.core.window import Window
from finedem.io import text_band
from finedem.io.reader import open_raster
from tests.io.helpers import read_by_tiles, read_raster
from tests.support import UTM_CRS, generate_terrain, write_dem

EXPECTED = np.array([[1.5, 0, -3], [np.nan, 5, 1200.25]])
TRANSFORM = Affine(2.5, 0, 100, 0, -2.5, 205)
ESRI = "ncols 3\nnrows 2\nxllcorner 100\nyllcorner 200\ncellsize 2.5\nNODATA_value -1\n1.5 0 -3\n-1 5 1200.25\n"
GRASS = "north: 205\nsouth: 200\neast: 107.5\nwest: 100\nrows: 2\ncols: 3\n1.5 0 -3\n* 5 1200.25\n"
SURFER = "DSAA\n3 2\n101.25 106.25\n201.25 203.75\n-3 1200.25\n1.70141e38 5 1200.25\n\n1.5 0 -3\n"
XYZ = "101.25 203.75 1.5\n103.75 203.75 0\n106.25 203.75 -3\n103.75 201.25 5\n106.25 201.25 1200.25\n"
ZMAP = (
    "! comment\n@dem HEADER, GRID, 5\n15, -7.0, , 4, 1\n2, 3, 101.25, 106.25, 201.25, 203.75\n0.0, 0.0, 0.0\n@\n"
    "+ Grid data starts after this line\n 1.5 -7.0\n 0.0 5.0\n -3.0 1200.25\n"
)
SAMPLES = {"esri.asc": ESRI, "grass.txt": GRASS, "surfer.grd": SURFER, "table.xyz": XYZ}
VARIANTS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "semicolons": lambda text: text.replace(" ", ";"),
    "commas": lambda text: text.replace(" ", ","),
    "decimal commas": lambda text: text.replace(".", ","),
    "upper case": str.upper,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "padding": lambda text: text.replace(" ", "   ").replace("\n", " \n "),
    "title": lambda text: "Survey of the north field\n" + text,
}


def assert_reads_as_expected(path, text=None, expected=EXPECTED):
    if text is not None:
        path.write_bytes(text.encode())
    elevation, info = read_raster(path)
    assert_array_equal(elevation, expected)
    assert info.grid.transform == TRANSFORM
    return info


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", SAMPLES)
def test_variants_give_the_same_grid(tmp_path, name, variant):
    assert_reads_as_expected(tmp_path / name, VARIANTS[variant](SAMPLES[name]))


@pytest.mark.parametrize(
    "text",
    [
        ESRI.replace("xllcorner 100\nyllcorner 200", "xllcenter 101.25\nyllcenter 201.25"),
        ESRI.replace("cellsize 2.5", "dx 2.5\ndy 2.5"),
        ESRI.replace("-1", "null"),
        ESRI.replace("-1", "nan"),
        ESRI.replace("-1", "void"),
        ESRI.replace("-1", "-3.4028234663852886e+38"),
        ESRI.replace("\n-1", "\nNA"),
        ESRI.replace("\n-1", "\n-1.#IND"),
        ESRI.replace("NODATA_value -1\n", "").replace("-1", "-9999"),
        ESRI.replace("1200.25", "1.20025D+03"),
        ESRI.replace("1.5 0 -3\n-1 5", "1.5\n0\n-3 -1\n5"),
        GRASS.replace("cols: 3\n", "cols: 3\nnull: *\ntype: float\n"),
        GRASS.replace("cols: 3\n", "cols: 3\nnull: 77\n").replace("*", "77"),
        GRASS.replace("1.5 0 -3\n* 5 1200.25", "multiplier: 0.25\n6 0 -12\n* 20 4801"),
        ZMAP,
    ],
)
def test_dialects_give_the_same_grid(tmp_path, text):
    assert_reads_as_expected(tmp_path / "dem.asc", text)


def test_grass_degrees_minutes_and_seconds(tmp_path):
    path = tmp_path / "dem.asc"
    path.write_text("north: 0:30N\nsouth: 0:30S\neast: 9:59:24W\nwest: 11W\nrows: 1\ncols: 2\n1 2\n")
    assert read_raster(path)[1].grid.bounds == pytest.approx((-11, -0.5, -9.99, 0.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ESRI.replace(" 5 ", " five "), "'five' among its values"),
        (ESRI.replace(" 5 ", " "), "5 values, not 2 × 3"),
        (ESRI + "7\n", "7 values, not 2 × 3"),
        (ESRI.replace("1200.25", "1,200.25"), "7 values"),
        (ESRI.replace("cellsize 2.5\n", ""), "no valid cellsize line"),
        (ESRI.replace("cellsize 2.5", "cellsize 0"), "cellsize is 0"),
        (ESRI.replace("ncols 3", "ncols -3"), "not a count"),
        (ESRI.replace("ncols 3\nnrows 2", "ncols 2000000000\nnrows 2000000000"), "past the limit"),
        (SURFER.replace("3 2", "1 6"), "header .* is invalid"),
    ],
)
def test_malformed_grids_are_refused(tmp_path, text, message):
    (path := tmp_path / "dem.asc").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        open_raster(path)


def test_header_that_claims_a_huge_grid_allocates_nothing(tmp_path):
    (path := tmp_path / "dem.asc").write_text(ESRI.replace("ncols 3\nnrows 2", "ncols 900000\nnrows 900000"))
    with open_raster(path) as raster, pytest.raises(InvalidInputError, match="has 6 values"):
        raster.read_window(Window(0, 0, 8, 8))


@pytest.mark.parametrize("driver", ["AAIGrid", "GSAG", "XYZ"])
def test_windows_equal_gdal_across_chunk_boundaries(tmp_path, monkeypatch, driver):
    monkeypatch.setattr(text_band, "CHUNK_LENGTH", 97)
    monkeypatch.setattr(text_band, "MAX_SPOOL_MEMORY_BYTES", 1000)
    path = write_dem(tmp_path / "dem.txt", generate_terrain((31, 23)), driver=driver)
    with rasterio.open(path) as dataset, open_raster(path) as raster:
        assert_array_equal(read_by_tiles(raster, 7), dataset.read(1))
        assert raster.info.grid.transform == dataset.transform


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_prj_is_read_beside_a_plain_gzipped_or_zipped_grid(tmp_path, prefix):
    data, wkt = (prefix + ESRI).encode(), CRS.from_string(UTM_CRS).to_wkt(version="WKT1_ESRI")
    (tmp_path / "dem.asc").write_bytes(data)
    (tmp_path / "dem.asc.gz").write_bytes(gzip.compress(data))
    (tmp_path / "dem.prj").write_text(wkt)
    with zipfile.ZipFile(tmp_path / "tile.zip", "w") as archive:
        archive.writestr("data/a.asc", data)
        archive.writestr("data/a.prj", wkt)
        archive.writestr("readme.txt", "Licence")
    for name in ("dem.asc", "dem.asc.gz", "tile.zip"):
        assert CRS.from_wkt(assert_reads_as_expected(tmp_path / name).grid.crs).to_epsg() == 32632


def test_xyz_in_any_order_with_named_columns(tmp_path):
    rows = [line.split() for line in XYZ.splitlines()]
    text = "Depth;Northing;Easting\n" + "".join(f"{float(z) + 3};{y};{x}\n" for x, y, z in rows[1::2] + rows[::2])
    info = assert_reads_as_expected(tmp_path / "dem.csv", text, -(EXPECTED + 3))
    assert "depths" in info.notices[0]
    assert "no row for 1 of its cells" in info.notices[1]


def test_xyz_with_rounded_degrees(tmp_path):
    lines = (f"{7 + column / 3600:.6f},{46 + row / 3600:.6f},{row}\n" for column in range(400) for row in range(3))
    (path := tmp_path / "dem.csv").write_text("lon,lat,z\n" + "".join(lines))
    elevation, info = read_raster(path)
    assert_array_equal(elevation, np.tile([[2], [1], [0]], 400))
    assert info.grid.is_geographic


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "".join(f"{x:.2f} {y:.2f} 1\n" for x, y in np.random.default_rng(0).random((300, 2)) * 50),
            "scattered points",
        ),
        (XYZ + "101.25 203.75 9\n", "several elevations"),
        (XYZ[:-4], "truncated"),
    ],
    ids=["scattered", "duplicate", "truncated"],
)
def test_table_that_is_no_grid_is_refused(tmp_path, text, message):
    (path := tmp_path / "dem.xyz").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        open_raster(path)
