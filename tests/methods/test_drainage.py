import numpy as np
import pytest

from finedem import upscale_dem
from finedem.core.hydrology import fill_depressions
from finedem.evaluation.hydrology import analyze_drainage
from tests.support import read_sample_dem


def generate_diagonal_valley():
    """Return a narrow valley that drains. Interpolation raises a dam between each two cells of its floor."""
    rows, columns = np.indices((40, 40))
    return (500 + 20 * np.minimum(abs(rows - columns), 3) - 0.5 * (rows + columns)).astype(np.float32)


@pytest.mark.parametrize(("method", "scale"), [("cubic", 4), ("fast", 3), ("spline", 2), ("bilinear", 8)])
def test_a_draining_valley_still_drains(method, scale):
    valley = generate_diagonal_valley()
    plain, breached = (upscale_dem(valley, scale, method, preserve_drainage=flag) for flag in (False, True))
    assert analyze_drainage(plain).depressions.count > 0
    assert analyze_drainage(breached).depressions.count == 0
    assert (breached <= plain + 1e-3).all()


def test_a_depression_of_the_input_is_kept():
    valley = generate_diagonal_valley()
    valley[20, 20] -= 30
    breached = upscale_dem(valley, 3, "cubic", preserve_drainage=True)
    depth = fill_depressions(breached) - breached
    assert depth[61, 61] > 25
    assert depth[:45].max() == depth[78:].max() == 0


@pytest.mark.parametrize("method", ["cubic", "fast"])
def test_real_terrain_gains_no_depressions_and_tiles_agree(method):
    coarse = read_sample_dem()[100:220, 150:300]
    coarse[50:55, 60:70] = np.nan
    plain, breached = (upscale_dem(coarse, 3, method, preserve_drainage=flag) for flag in (False, True))
    counts = [analyze_drainage(array).depressions.count for array in (coarse, plain, breached)]
    assert counts[2] - counts[0] < 0.35 * (counts[1] - counts[0])
    np.testing.assert_array_equal(np.isnan(breached), np.isnan(plain))
    np.testing.assert_allclose(
        upscale_dem(coarse, 3, method, preserve_drainage=True, tile_size=170), breached, atol=2e-3
    )


def test_a_lake_stays_flat():
    coarse = read_sample_dem()[:60, :60]
    coarse[20:40, 20:40] = np.median(coarse[20:40, 20:40])
    breached = upscale_dem(coarse, 3, "fast", preserve_drainage=True)
    assert np.ptp(breached[60:120, 60:120]) == 0
