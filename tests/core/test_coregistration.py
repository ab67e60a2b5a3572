import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from finedem.core.coregistration import estimate_coregistration, shift_array
from finedem.core.errors import InvalidInputError
from tests.support import generate_terrain


@settings(max_examples=8)
@given(st.floats(-8, 8), st.floats(-8, 8), st.floats(-60, 60))
def test_a_shift_is_recovered_despite_noise_buildings_and_voids(row_shift, column_shift, offset):
    terrain = generate_terrain((160, 160))
    moved = ndimage.shift(terrain, (row_shift, column_shift), mode="nearest") + offset
    moved += np.random.default_rng(0).normal(0, 0.5, moved.shape)
    moved[40:60, 40:60] += 30
    moved[100:110, 100:120] = np.nan
    fit = estimate_coregistration([(moved[16:-16, 16:-16], terrain[16:-16, 16:-16])])
    assert (fit.row_shift, fit.column_shift) == pytest.approx((row_shift, column_shift), abs=0.02)
    assert fit.vertical_offset == pytest.approx(offset, abs=0.1)


@pytest.mark.parametrize("gradient", [0, 3])
def test_a_plane_gets_an_offset_and_no_shift(gradient):
    plane = gradient * np.indices((50, 50)).sum(0).astype(np.float64)
    fit = estimate_coregistration([(plane + 4, plane)])
    assert (fit.row_shift, fit.column_shift, fit.vertical_offset) == pytest.approx((0, 0, 4), abs=1e-4)


def test_an_integer_shift_copies_cells():
    terrain = generate_terrain((10, 10))
    shifted = shift_array(terrain, 2, -3)
    np.testing.assert_array_equal(shifted[2:, :-3], terrain[:-2, 3:])
    assert np.isnan(shifted).sum() == 100 - 8 * 7


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (1, 90), (5, 90), (12, 12)])
def test_too_few_cells_are_refused(shape):
    with pytest.raises(InvalidInputError, match="too few"):
        estimate_coregistration([(generate_terrain(shape), generate_terrain(shape))])
