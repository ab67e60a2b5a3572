"""Upscaling files: grids, metadata and agreement with GDAL and with arrays."""

import numpy as np
import pyproj
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import Resampling, reproject

from finedem import FinedemError, upscale_dem, upscale_file
from tests.support import UTM_TRANSFORM, generate_terrain, read_dem, write_dem

ARC_SECOND = 1 / 3600
SRTM_GRID = {"transform": Affine(ARC_SECOND, 0, 9.8, 0, -ARC_SECOND, 46.8), "crs": "EPSG:4326"}
SETTINGS = {"method": "fast", "source_type": "generic"}


@pytest.fixture
def dem():
    elevation = generate_terrain((50, 60))
    elevation[20:24, 30:36] = np.nan
    elevation[35:, :20] = 900
    return elevation


def upscale_and_read(path, *arguments, **keywords):
    output_path = path.with_name("output.tif")
    upscale_file(path, output_path, *arguments, overwrite=True, **SETTINGS | keywords)
    with rasterio.open(output_path) as dataset:
        return read_dem(output_path), dataset.transform


def compute_centers(shape, transform):
    rows, columns = np.indices(shape) + 0.5
    return transform @ (columns, rows)


def test_file_equals_array_and_keeps_metadata(tmp_path, dem):
    path = write_dem(tmp_path / "dem.tif", dem, crs="EPSG:32632+5773", tags={"AREA_OR_POINT": "Point"})
    result = upscale_file(path, tmp_path / "fine.tif", scale=3, source_type="area")
    assert (result.method, result.source_type, result.shape) == ("balanced", "area", (150, 180))
    np.testing.assert_allclose(
        read_dem(tmp_path / "fine.tif"), upscale_dem(dem, 3, source_type="area"), atol=0.002, rtol=0
    )
    with rasterio.open(path) as source, rasterio.open(tmp_path / "fine.tif") as fine:
        assert (fine.bounds, fine.crs, fine.dtypes, fine.nodata) == (source.bounds, source.crs, ("float32",), -32768)
        assert fine.profile["tiled"] and fine.compression
        expected_tags = {"AREA_OR_POINT": "Point", "FINEDEM_METHOD": "balanced", "FINEDEM_SOURCE_TYPE": "area"}
        assert expected_tags.items() <= fine.tags().items()


@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic", "cubicspline", "lanczos"])
@pytest.mark.parametrize("target", [{"scale": 3}, {"res": 11}, {"res": 9, "dst_crs": "EPSG:32633"}])
def test_gdal_methods_equal_gdal(tmp_path, dem, method, target):
    path = write_dem(tmp_path / "dem.tif", dem, nodata=np.nan)
    fine, transform = upscale_and_read(path, method=method, tile_size=64, **target)
    expected = np.full(fine.shape, np.nan, np.float32)
    with rasterio.open(path) as source:
        grid = {"dst_transform": transform, "dst_crs": target.get("dst_crs", source.crs), "dst_nodata": np.nan}
        resampling = Resampling[method.replace("spline", "_spline")]
        reproject(rasterio.band(source, 1), expected, resampling=resampling, tolerance=0, **grid)
    np.testing.assert_allclose(fine, expected, rtol=0, atol=0.002)


@pytest.mark.parametrize(
    "target", [{"scale": 3}, {"res": "7m"}, {"res": 10, "dst_crs": "EPSG:32632"}, {"scale": 2, "dst_crs": "EPSG:3857"}]
)
def test_tiles_and_bounds_do_not_change_elevations(tmp_path, dem, target):
    path = write_dem(tmp_path / "dem.tif", dem, **SRTM_GRID)
    whole, transform = upscale_and_read(path, **target)
    np.testing.assert_allclose(upscale_and_read(path, tile_size=37, threads=3, **target)[0], whole, rtol=0, atol=0.002)
    part, part_transform = upscale_and_read(path, bounds=(*transform @ (11, 90), *transform @ (70, 23)), **target)
    assert part_transform.almost_equals(transform @ Affine.translation(11, 23), 1e-7)
    np.testing.assert_allclose(part, whole[23:90, 11:70], rtol=0, atol=0.002)


@pytest.mark.parametrize("target", [{"res": 7}, {"res": (10, 15)}, {"res": "8m", "dst_crs": "EPSG:4326"}])
def test_plane_is_exact_on_any_grid(tmp_path, target):
    def evaluate_plane(x, y):
        return 800 + 0.3 * (x - 600_000) + 0.2 * (y - 5_200_000)

    path = write_dem(tmp_path / "dem.tif", evaluate_plane(*compute_centers((30, 40), UTM_TRANSFORM)))
    fine, transform = upscale_and_read(path, **target)
    to_utm = pyproj.Transformer.from_crs(target.get("dst_crs", 32632), 32632, always_xy=True)
    x, y = to_utm.transform(*compute_centers(fine.shape, transform))
    is_inside = (x > 600_000) & (x < 601_200) & (y < 5_200_000) & (y > 5_199_100)
    np.testing.assert_allclose(fine, np.where(is_inside, evaluate_plane(x, y), np.nan), rtol=0, atol=0.005)


def test_water_stays_flat_on_a_resampled_grid(tmp_path, dem):
    fine, transform = upscale_and_read(write_dem(tmp_path / "dem.tif", dem), res=7)
    columns, rows = ~UTM_TRANSFORM @ compute_centers(fine.shape, transform)
    assert np.unique(fine[(rows > 35) & (rows < 50) & (columns < 19.99)]).tolist() == [900]


@pytest.mark.parametrize("flips", [(-1, 1), (1, -1), (-1, -1)])
def test_flipped_grid_gives_the_same_elevations_at_the_same_coordinates(tmp_path, dem, flips):
    dem, flip = dem[:49, :59], np.s_[:: flips[0], :: flips[1]]
    transform = UTM_TRANSFORM @ Affine(flips[1], 0, 59 * (flips[1] < 0), 0, flips[0], 49 * (flips[0] < 0))
    north_up, flipped = write_dem(tmp_path / "a.tif", dem), write_dem(tmp_path / "b.tif", dem[flip], transform)
    fine, fine_transform = upscale_and_read(flipped, 3, method="balanced")
    assert fine_transform.almost_equals(transform @ Affine.scale(1 / 3))
    np.testing.assert_allclose(fine[flip], upscale_and_read(north_up, 3, method="balanced")[0], rtol=0, atol=0.002)
    np.testing.assert_allclose(
        upscale_and_read(flipped, res=7)[0], upscale_and_read(north_up, res=7)[0], atol=0.002, rtol=0
    )


@given(angle=st.floats(-180, 180), size=st.tuples(st.floats(0.1, 100), st.floats(-100, -0.1)), scale=st.integers(2, 6))
def test_corners_are_preserved_on_any_affine_grid(tmp_path_factory, angle, size, scale):
    transform = Affine.translation(600_000, 5_200_000) @ Affine.rotation(angle) @ Affine.scale(*size)
    dem = generate_terrain((7, 9))
    path = write_dem(tmp_path_factory.mktemp("affine") / "dem.tif", dem, transform)
    fine, fine_transform = upscale_and_read(path, scale, source_type="area")
    for column, row in ((0, 0), (9, 0), (0, 7), (9, 7)):
        assert fine_transform @ (column * scale, row * scale) == pytest.approx(transform @ (column, row), abs=1e-6)
    np.testing.assert_allclose(fine.reshape(7, scale, 9, scale).mean((1, 3)), dem, rtol=0, atol=0.001)


def test_res_in_metres_is_ground_metres_on_any_grid(tmp_path, dem):
    path = write_dem(tmp_path / "dem.tif", dem, Affine(ARC_SECOND, 0, 10, 0, -ARC_SECOND, 60), "EPSG:4326")
    for dst_crs in ("EPSG:4326", "EPSG:3857", "EPSG:32632"):
        fine, transform = upscale_and_read(path, res="10m", dst_crs=dst_crs)
        x, y = transform @ (np.array([0, 1, 0]) + fine.shape[1] / 2, np.array([0, 0, 1]) + fine.shape[0] / 2)
        longitude, latitude = pyproj.Transformer.from_crs(dst_crs, 4326, always_xy=True).transform(x, y)
        distances = pyproj.Geod(ellps="WGS84").inv(longitude[[0, 0]], latitude[[0, 0]], longitude[1:], latitude[1:])[2]
        np.testing.assert_allclose(distances, 10, rtol=1e-3)


def test_like_uses_the_template_grid_and_keeps_the_vertical_datum(tmp_path, dem):
    path = write_dem(tmp_path / "dem.tif", dem, SRTM_GRID["transform"], "EPSG:4326+5773")
    x, y = pyproj.Transformer.from_crs(4326, 32632, always_xy=True).transform(9.803, 46.798)
    template = write_dem(tmp_path / "like.tif", np.zeros((30, 40), np.uint8), Affine(10, 0, x, 0, -10, y))
    fine, transform = upscale_and_read(path, like=template)
    assert (fine.shape, transform) == ((30, 40), Affine(10, 0, x, 0, -10, y))
    assert np.nanmedian(abs(fine - upscale_and_read(path, like=template, method="cubic")[0])) < 1
    with rasterio.open(tmp_path / "output.tif") as dataset:
        assert [part.to_epsg() for part in pyproj.CRS(dataset.crs.to_wkt()).sub_crs_list] == [32632, 5773]


@pytest.mark.parametrize("method", ["fast", "cubic"])
def test_longitudes_past_180_reproject_like_their_twins(tmp_path, dem, method):
    results = []
    for west in (-100, 260):
        path = write_dem(tmp_path / "dem.tif", dem, Affine(ARC_SECOND, 0, west, 0, -ARC_SECOND, 40), "EPSG:4326")
        results.append(upscale_and_read(path, res=10, dst_crs="EPSG:32614", method=method)[0])
    assert np.isfinite(results[0]).mean() > 0.9
    np.testing.assert_allclose(*results, rtol=0, atol=0.002)


def test_water_mask_on_another_grid(tmp_path):
    dem = generate_terrain((30, 30))
    dem[:, 14:16] = 990
    mask = np.zeros((60, 60), np.uint8)
    mask[:, 28:32] = 1
    mask_path = write_dem(tmp_path / "mask.tif", mask, UTM_TRANSFORM @ Affine.scale(0.5), nodata=0)
    fine = upscale_and_read(write_dem(tmp_path / "dem.tif", dem), 3, water_mask=mask_path)[0]
    assert np.unique(fine[:, 42:48]).tolist() == [990]


def test_uncertainty_is_written_on_the_output_grid(tmp_path, dem):
    path = write_dem(tmp_path / "dem.tif", dem)
    fine = upscale_and_read(path, res=7, uncertainty=tmp_path / "sigma.tif", source_error=2)[0]
    sigma = read_dem(tmp_path / "sigma.tif")
    np.testing.assert_array_equal(np.isnan(sigma), np.isnan(fine))
    assert np.nanmin(sigma) > 1.9


def test_fill_equals_filling_first(tmp_path, dem):
    from finedem import fill_file

    path = write_dem(tmp_path / "dem.tif", dem)
    fill_file(path, tmp_path / "filled.tif")
    fine = upscale_and_read(path, 3, fill=True)[0]
    assert np.isfinite(fine).all()
    np.testing.assert_allclose(fine, upscale_and_read(tmp_path / "filled.tif", 3)[0], rtol=0, atol=0.002)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "give one of"),
        ({"scale": 2, "res": 10}, "not --scale and --res"),
        ({"scale": 1}, "integer from 2"),
        ({"scale": 2.5}, "integer from 2"),
        ({"res": 10}, "--res 10m"),
        ({"res": "100m"}, "coarser"),
        ({"res": "-3"}, "positive number"),
        ({"res": "1e-9m"}, "limit"),
        ({"scale": 2, "bounds": (0, 0, 1, 1)}, "do not overlap"),
        ({"scale": 2, "bounds": (9.9, 46, 9.8, 47)}, "LEFT < RIGHT"),
        ({"scale": 2, "dst_crs": "EPSG:0"}, "unknown CRS"),
        ({"scale": 2, "dst_crs": "EPSG:32632+3855"}, "vertical datum"),
        ({"scale": 2, "method": "magic"}, "unknown method"),
        ({"scale": 2, "source_type": "lidar"}, "source type"),
        ({"scale": 2, "method": "cubic", "ensemble": True}, "does not support --ensemble"),
        ({"scale": 2, "device": "cuda:99"}, "not available"),
        ({"scale": 2, "threads": 0}, "at least 1"),
    ],
)
def test_bad_options_are_refused_before_writing(tmp_path, dem, keywords, message):
    path = write_dem(tmp_path / "dem.tif", dem, SRTM_GRID["transform"], "EPSG:4326+5773")
    with pytest.raises(FinedemError, match=message):
        upscale_file(path, tmp_path / "fine.tif", **keywords)
    assert list(tmp_path.iterdir()) == [path]
