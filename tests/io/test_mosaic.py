"""Many tiles as one raster."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from finedem.core.errors import InvalidInputError
from finedem.core.window import Window
from finedem.io import mosaic
from finedem.io.mosaic import open_mosaic
from finedem.io.reader import FileRaster, find_raster_paths
from finedem.tiling import generate_windows
from tests.io.helpers import read_by_tiles
from tests.support import UTM_TRANSFORM, generate_terrain, write_dem

TERRAIN = generate_terrain((24, 30))
EAST_TRANSFORM = UTM_TRANSFORM @ Affine.translation(15, 0)


def write_tiles(directory, tile_size, overlap=0, transform=UTM_TRANSFORM, **profile):
    paths = []
    for index, window in enumerate(generate_windows(TERRAIN.shape, tile_size)):
        values = TERRAIN[window.row : window.row_stop + overlap, window.column : window.column_stop + overlap]
        tile_transform = transform @ Affine.translation(window.column, window.row)
        paths.append(write_dem(directory / f"{index}.tif", values, tile_transform, **profile))
    return paths


def write_halves(directory, east=TERRAIN[:, 15:], transform=EAST_TRANSFORM, **profile):
    return [
        write_dem(directory / "west.tif", TERRAIN[:, :15]),
        write_dem(directory / "east.tif", east, transform, **profile),
    ]


def set_unit(path, unit):
    with rasterio.open(path, "r+") as dataset:
        dataset.units = (unit,)


@given(st.integers(9, 29), st.integers(0, 2), st.integers(5, 40), st.randoms())
def test_tiles_in_any_order_equal_the_whole(tmp_path_factory, tile_size, overlap, read_size, random):
    transform = Affine(1 / 3600, 0, 7 - 0.5 / 3600, 0, -1 / 3600, 47 + 0.5 / 3600)
    paths = write_tiles(tmp_path_factory.mktemp("tiles"), tile_size, overlap, transform, crs="EPSG:4326")
    random.shuffle(paths)
    with open_mosaic(paths) as raster:
        assert_array_equal(read_by_tiles(raster, read_size), TERRAIN)
        assert raster.info.grid.transform.almost_equals(transform, 1e-12)
        for path, window in raster.members:
            with rasterio.open(path) as dataset:
                assert_array_equal(dataset.read(1), TERRAIN[window.slices])


def test_one_path_is_that_raster(tmp_path):
    path = write_dem(tmp_path / "dem.tif", TERRAIN)
    for paths in (path, str(path), [path, path], tmp_path, tmp_path / "*.tif"):
        with open_mosaic(paths) as raster:
            assert isinstance(raster, FileRaster)
            assert raster.members == [(path, Window(0, 0, 24, 30))]


def test_gaps_are_voids_and_a_void_does_not_hide_an_overlapping_tile(tmp_path):
    paths = [
        write_dem(tmp_path / f"{index}.tif", np.array([row], np.int16), UTM_TRANSFORM @ Affine.translation(column, 0))
        for index, (column, row) in enumerate([(0, [1, 2, 3]), (1, [-9999, 30]), (4, [5, -9999])])
    ]
    with open_mosaic(paths) as raster:
        assert_array_equal(raster.read_window(raster.window), [[1, 2, 30, np.nan, 5, np.nan]])
        (notice,) = raster.info.notices
        assert "undeclared nodata (-9999)" in notice
        assert "1 more" in notice


def test_south_up_tile_and_other_format_join(tmp_path):
    south_up = EAST_TRANSFORM @ Affine(1, 0, 0, 0, -1, 24)
    for name, arguments, profile in [("a", (TERRAIN[::-1, 15:], south_up), {}), ("b", (), {"driver": "AAIGrid"})]:
        (directory := tmp_path / name).mkdir()
        with open_mosaic(write_halves(directory, *arguments, **profile)[::-1]) as raster:
            assert_array_equal(raster.read_window(raster.window), TERRAIN)


def test_feet_are_converted_to_the_first_declared_unit(tmp_path):
    paths = write_halves(tmp_path, TERRAIN[:, 15:] / 0.3048)
    set_unit(paths[1], "ft")
    with pytest.raises(InvalidInputError, match="declares no unit"):
        open_mosaic(paths)
    set_unit(paths[0], "m")
    with open_mosaic(paths) as raster:
        assert_allclose(raster.read_window(raster.window), TERRAIN, atol=1e-3)
        assert raster.info.unit == "m"


def test_tiles_join_across_the_antimeridian(tmp_path):
    paths = [
        write_dem(tmp_path / f"{west}.tif", values, Affine(1 / 15, 0, west, 0, -1 / 15, -16), "EPSG:4326")
        for west, values in ((-180, TERRAIN[:, 15:]), (179, TERRAIN[:, :15]))
    ]
    with open_mosaic(paths) as raster:
        assert_array_equal(raster.read_window(raster.window), TERRAIN)
        assert raster.info.grid.bounds[::2] == pytest.approx((179, 181))


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"crs": "EPSG:32633"}, "differ in CRS .*33N"),
        ({"crs": "EPSG:32632+5773"}, "differ in CRS .*EGM96"),
        ({"crs": None}, "has no CRS"),
        ({"transform": EAST_TRANSFORM @ Affine.scale(1.5, 1)}, r"cell size \(45 × 30; 30 × 30\)"),
        ({"transform": EAST_TRANSFORM @ Affine.translation(0.5, 0)}, r"shifted by 0\.50"),
        ({"transform": EAST_TRANSFORM @ Affine.translation(10**8, 0)}, "far apart"),
    ],
)
def test_mismatched_tiles_are_refused(tmp_path, profile, message):
    with pytest.raises(InvalidInputError, match=message):
        open_mosaic(write_halves(tmp_path, **profile))


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_open_handles_are_bounded_under_parallel_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(mosaic, "MAX_OPEN_MEMBER_COUNT", 4)
    write_tiles(tmp_path, 3)
    windows = generate_windows(TERRAIN.shape, 5) * 2

    def count_handles():
        return sum(path.resolve().parent == tmp_path for path in Path("/proc/self/fd").iterdir())

    with pickle.loads(pickle.dumps(open_mosaic(tmp_path))) as raster, ThreadPoolExecutor(4) as executor:
        for window, values in zip(windows, executor.map(raster.read_window, windows), strict=True):
            assert_array_equal(values, TERRAIN[window.slices])
        assert 0 < count_handles() <= 4
    assert count_handles() == 0


@pytest.mark.parametrize(
    ("expected", "ignored"),
    [
        (["A.TIF", "b.hgt.zip", "c.asc.gz"], ["A.TIF.aux.xml", "A.TIF.ovr", "A.tfw", "all.vrt", "view.png", ".x.tif"]),
        (["a_dem.tif"], ["a_num.tif", "readme.txt", "a.zip", "old/b.tif"]),
        (["a/DEM/a_DEM.tif", "b/hdr.adf"], ["a/AUXFILES/a_HEM.tif", "b/w001001.adf", "readme.txt", "all.vrt.bak"]),
        (["a.xyz", "b.xyz"], ["tiles.csv"]),
    ],
)
def test_directory_stands_for_its_dems(tmp_path, expected, ignored):
    for name in expected + ignored:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_raster_paths([tmp_path]) == [tmp_path / name for name in expected]


def test_directory_without_rasters_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="holds no file"):
        open_mosaic(tmp_path)
