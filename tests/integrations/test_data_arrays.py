import dask
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray

from finedem import FinedemError, fill_voids, upscale_dem, upscale_file
from tests.support import generate_terrain, read_dem, write_dem


@pytest.fixture
def path(tmp_path):
    dem = generate_terrain((90, 101)).round().astype(np.int16)
    dem[20:24, 30:36] = -32768
    return write_dem(tmp_path / "dem.tif", dem, nodata=-32768, tags={"PRODUCER": "test"})


@pytest.mark.parametrize("masked", [False, True])
def test_result_equals_the_upscaled_file(tmp_path, path, masked):
    upscale_file(path, tmp_path / "expected.tif", 3)
    fine = upscale_dem(rioxarray.open_rasterio(path, masked=masked), 3)
    expected = rioxarray.open_rasterio(tmp_path / "expected.tif", masked=True)
    xarray.testing.assert_allclose(fine, expected, rtol=0, atol=0.002)
    assert (fine.rio.crs, fine.rio.transform(), fine.attrs["PRODUCER"]) == (
        expected.rio.crs,
        expected.rio.transform(),
        "test",
    )
    fine.rio.to_raster(tmp_path / "saved.tif")
    np.testing.assert_array_equal(read_dem(tmp_path / "saved.tif"), fine[0])
    with rasterio.open(tmp_path / "saved.tif") as saved:
        assert (saved.nodata, saved.bounds) == (-32768, expected.rio.bounds())


@pytest.mark.parametrize("chunks", [{"y": 7, "x": 50}, {"y": -1, "x": -1}])
@pytest.mark.parametrize("method", ["balanced", "cubic"])
def test_chunked_result_equals_the_eager_one(path, chunks, method):
    dem = rioxarray.open_rasterio(path).load()[0, ::-1]
    lazy = upscale_dem(dem.chunk(chunks), 3, method, tile_size=90)
    assert lazy.data.npartitions > 1
    xarray.testing.assert_allclose(lazy.compute(), upscale_dem(dem, 3, method), rtol=0, atol=0.002)


def test_only_sampled_chunks_are_computed():
    computed_blocks = []

    def generate_block(block_id):
        computed_blocks.append(block_id)
        return generate_terrain((128, 128), seed=sum(block_id))

    array = dask.array.map_blocks(generate_block, chunks=((128,) * 40,) * 2, meta=np.empty((0, 0), np.float32))
    fine = upscale_dem(xarray.DataArray(array, dims=("y", "x")), 3, "fast")
    assert fine.shape == (15360, 15360)
    assert 0 < len(computed_blocks) < 300


def test_orientation_and_dimension_order_do_not_matter(path):
    dem = rioxarray.open_rasterio(path, masked=True)[0]
    fine = upscale_dem(dem[::-1].transpose("x", "y"), 3)
    assert fine.dims == ("x", "y")
    xarray.testing.assert_allclose(fine.T[::-1], upscale_dem(dem, 3), rtol=0, atol=0.002)


def test_strided_slice_gets_its_own_transform(path):
    dem = rioxarray.open_rasterio(path, masked=True)[0, 10::2, 10::2]
    fine = upscale_dem(dem, 2)
    assert fine.rio.resolution() == (30, -30)
    assert fine.x[:2].mean() == dem.x[0]


def test_latitude_and_longitude_coordinates_without_a_crs():
    coordinates = {"lat": np.float32(46 + np.arange(20) / 1200), "lon": np.float32(9 + np.arange(30) / 1200)}
    dem = xarray.DataArray(generate_terrain((20, 30)), coordinates, name="elevation", attrs={"units": "m"})
    fine, sigma = upscale_dem(dem, 3, uncertainty=True)
    assert (fine.name, fine.attrs["units"], sigma.dims) == ("elevation", "m", ("lat", "lon"))
    np.testing.assert_allclose(fine.lat[1::3], dem.lat, rtol=0, atol=1e-5)
    with pytest.raises(FinedemError, match="not evenly spaced"):
        upscale_dem(dem.isel(lat=[0, 1, 2, 7]), 3)
    with pytest.raises(FinedemError, match="one 2-D band"):
        upscale_dem(dem.expand_dims(time=2), 3)


def test_fill_voids_keeps_labels_and_valid_cells(path):
    dem = rioxarray.open_rasterio(path)
    filled = fill_voids(dem)
    xarray.testing.assert_equal(filled.where(dem != -32768, -32768), dem.astype(np.float32))
    assert filled.rio.crs == dem.rio.crs
    assert filled.notnull().all() and filled.min() > 800
