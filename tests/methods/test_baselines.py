import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from finedem import upscale_dem
from finedem.core.bicubic import back_project, upsample_bicubic
from finedem.evaluation.downsampling import downsample_array
from tests.support import generate_terrain

NAMES = ("idw", "bicubic", "back-projection", "spline")


def test_idw_follows_paper_1():
    coarse = generate_terrain((9, 8))
    coarse[4, 4] = np.nan
    fine, (rows, columns) = upscale_dem(coarse, 3, "idw"), 3 * np.indices(coarse.shape) + 1
    for row, column in zip(*np.nonzero(np.isfinite(fine)), strict=True):
        mask = (abs(rows - row) <= 6) & (abs(columns - column) <= 6) & np.isfinite(coarse)
        weights = 1 / np.maximum((rows - row) ** 2 + (columns - column) ** 2, 1e-12)
        assert fine[row, column] == pytest.approx(np.average(coarse[mask], weights=weights[mask]), abs=1e-3)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_bicubic_and_back_projection_follow_paper_2(scale):
    coarse = generate_terrain((30, 41))
    bicubic = upsample_bicubic(coarse.astype(np.float64), scale)
    np.testing.assert_allclose(upscale_dem(coarse, scale, "bicubic"), bicubic, atol=1e-3)
    fine = upscale_dem(coarse, scale, "back-projection", "antialiased")
    np.testing.assert_allclose(fine, back_project(bicubic, coarse), atol=2e-3)


@pytest.mark.parametrize("source_type", ["area", "point"])
def test_back_projection_inverts_the_source_type(source_type):
    coarse = generate_terrain((30, 41))
    fine = upscale_dem(coarse, 4, "back-projection", source_type)
    np.testing.assert_allclose(downsample_array(fine, 4, source_type), coarse, atol=2e-3)


def test_spline_agrees_with_scipy_away_from_the_edges():
    coarse = generate_terrain((50, 50))
    expected = ndimage.zoom(coarse.astype(np.float64), 3, order=3, mode="reflect", grid_mode=True)
    np.testing.assert_allclose(upscale_dem(coarse, 3, "spline")[30:-30, 30:-30], expected[30:-30, 30:-30], atol=1e-3)


@given(st.sampled_from(NAMES), st.integers(1, 45), st.integers(1, 45), st.integers(2, 5), st.integers(0, 99))
def test_tiles_agree_and_voids_are_kept(name, height, width, scale, seed):
    coarse = generate_terrain((height, width), seed)
    coarse[np.random.default_rng(seed).random(coarse.shape) < 0.1] = np.nan
    coarse[0, 0] = 1000
    fine = upscale_dem(coarse, scale, name)
    np.testing.assert_array_equal(np.isnan(fine), np.isnan(coarse).repeat(scale, 0).repeat(scale, 1))
    np.testing.assert_allclose(upscale_dem(coarse, scale, name, tile_size=50), fine, atol=2e-3)
