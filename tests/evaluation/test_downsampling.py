import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from finedem.core.bicubic import resize_array
from finedem.core.raster import ArrayRaster
from finedem.evaluation import downsampling
from finedem.evaluation.downsampling import DOWNSAMPLING_METHODS, DownsampledRaster, downsample_array
from finedem.evaluation.protocols import PROTOCOLS
from finedem.tiling import generate_windows
from tests.support import generate_terrain


@pytest.mark.parametrize("shape", [(20, 30), (180, 270), (45, 61)])
def test_bicubic_agrees_with_pillow_away_from_the_edges(shape):
    terrain = generate_terrain((60, 90))
    expected = np.asarray(Image.fromarray(terrain).resize(shape[::-1], Image.Resampling.BICUBIC))
    np.testing.assert_allclose(resize_array(terrain, shape)[6:-6, 6:-6], expected[6:-6, 6:-6], atol=2e-3)


def test_bicubic_mirrors_the_edges():
    terrain = generate_terrain((12, 15))
    expected = resize_array(np.pad(terrain, 6, "symmetric"), (8, 9))[2:-2, 2:-2]
    np.testing.assert_allclose(resize_array(terrain, (4, 5)), expected, atol=1e-3)


def test_area_and_point_take_means_and_centres():
    fine = generate_terrain((31, 32))
    fine[0, 0] = np.nan
    np.testing.assert_allclose(downsample_array(fine, 3), fine[:30, :30].reshape(10, 3, 10, 3).mean((1, 3)), rtol=1e-6)
    np.testing.assert_array_equal(downsample_array(fine, 3, "point"), fine[1:30:3, 1:30:3])


@given(st.sampled_from(DOWNSAMPLING_METHODS), st.integers(2, 6))
def test_a_plane_is_not_shifted(method, scale):
    rows, columns = np.indices((8 * scale, 8 * scale)) + 0.5
    coarse_rows, coarse_columns = (np.indices((8, 8)) + 0.5) * scale
    error = downsample_array(rows + 2 * columns, scale, method) - coarse_rows - 2 * coarse_columns
    assert abs(error[2:-2, 2:-2]).max() < 1e-9


@pytest.mark.parametrize("method", DOWNSAMPLING_METHODS)
@pytest.mark.parametrize("scale", [2, 3])
def test_windows_agree_with_the_whole_array(method, scale, monkeypatch):
    monkeypatch.setattr(downsampling, "MAX_FINE_CELL_COUNT", 60)
    fine = generate_terrain((50, 61))
    fine[20, 20] = np.nan
    raster, expected = DownsampledRaster(ArrayRaster(fine), scale, method), downsample_array(fine, scale, method)
    for window in generate_windows(raster.shape, 7):
        np.testing.assert_allclose(raster.read_window(window), expected[window.slices], rtol=1e-6)


def test_protocol_tiles_are_disjoint_and_void_free():
    terrain = generate_terrain((620, 320))
    terrain[400, 5] = np.nan
    (tile,) = PROTOCOLS["paper2"].extract_tiles(terrain)
    np.testing.assert_array_equal(tile, terrain[:300, :300])
