import numpy as np
import pytest
from scipy import ndimage

from finedem.core.errors import InvalidInputError
from finedem.core.raster import RasterInfo
from finedem.core.source_error import (
    NETWORK_SIGMA_WEIGHT,
    RADAR_PRODUCTS,
    SLOPE_ERROR,
    SOURCE_ERROR_HALO,
    add_source_error,
    check_source_error,
    upsample_linear,
)
from tests.support import generate_terrain

HALO = SOURCE_ERROR_HALO
METRES, FEET = RasterInfo(array_cell_size=(30, 20)), RasterInfo(array_cell_size=(30, 20), metres_per_unit=0.3048)


def compute_sigma(elevation, source_type="srtm1", info=METRES, source_error=None, halo=HALO, network_sigma=0.0):
    sigma = np.full([3 * (size - 2 * halo) for size in elevation.shape], network_sigma, np.float32)
    return add_source_error(sigma, elevation, halo, source_type, info, source_error)


@pytest.mark.parametrize("source_type", RADAR_PRODUCTS)
def test_error_on_a_plane_matches_the_closed_form(source_type):
    rows, columns = np.indices((20, 24), np.float32)
    sigma = compute_sigma(0.3 * 30 * rows + 0.4 * 20 * columns, source_type, network_sigma=2)
    expected = np.linalg.norm([2 * NETWORK_SIGMA_WEIGHT, RADAR_PRODUCTS[source_type].level_error, 0.5 * SLOPE_ERROR])
    assert sigma.dtype == np.float32
    np.testing.assert_allclose(sigma, expected, rtol=1e-5)


def test_tiles_agree_for_any_sufficient_halo():
    elevation = generate_terrain()
    elevation[30:33, 28:31] = np.nan
    whole, tile = compute_sigma(elevation), compute_sigma(elevation[10:50, 20:44], halo=HALO + 3)
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(tile, whole[39:, 69:][: tile.shape[0], : tile.shape[1]], rtol=1e-5)


@pytest.mark.parametrize("source_error", [None, 4.0])
def test_error_is_in_the_rasters_unit(source_error):
    elevation = generate_terrain()
    feet = compute_sigma(elevation / 0.3048 + 50, info=FEET, source_error=source_error)
    np.testing.assert_allclose(feet * 0.3048, compute_sigma(elevation, source_error=source_error), rtol=1e-3)


@pytest.mark.parametrize(
    ("source_type", "source_error", "expected"),
    [("area", None, 3), ("area", 4, 5), ("srtm1", 1.2, 1.5), ("srtm3", 0, 0.9)],
)
def test_source_error_overrides_the_term(source_type, source_error, expected):
    sigma = compute_sigma(generate_terrain(), source_type, source_error=source_error, network_sigma=3)
    np.testing.assert_allclose(sigma, expected, rtol=1e-6)


@pytest.mark.parametrize("scale", [2, 3, 7])
def test_linear_upsampling_matches_scipy(scale):
    padded = generate_terrain((9, 12))
    expected = ndimage.zoom(padded, scale, order=1, mode="nearest", grid_mode=True)[scale:-scale, scale:-scale]
    np.testing.assert_allclose(upsample_linear(padded, scale), expected, rtol=1e-6)


@pytest.mark.parametrize("source_error", [-1.0, np.nan, np.inf])
def test_invalid_source_error_is_refused(source_error):
    with pytest.raises(InvalidInputError, match="--source-error"):
        check_source_error(source_error)
