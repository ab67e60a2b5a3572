import numpy as np
import pytest
from scipy import ndimage

from finedem.core.duplication import find_duplicated_axes
from tests.support import generate_terrain, read_sample_dem


@pytest.mark.parametrize(
    ("zoom", "expected"),
    [((1, 1), []), ((1.1, 1), ["rows"]), ((0.9, 1.3), ["columns"]), ((2, 2), ["rows", "columns"]), ((8, 1), ["rows"])],
)
def test_nearest_resampling_is_found_on_its_axes(zoom, expected):
    assert find_duplicated_axes(ndimage.zoom(read_sample_dem(), zoom, order=0)[None, :200, :200], 1.0) == expected


def test_rotated_grid_has_short_duplicates():
    rotated = ndimage.affine_transform(read_sample_dem(), [[0.88, 0.03], [-0.03, 1.1]], (10, 10), (200, 200), order=0)
    assert find_duplicated_axes(rotated[None], 1.0) == ["rows"]


def test_floating_point_duplicates_need_no_quantum():
    assert find_duplicated_axes(generate_terrain().repeat(2, 1)[None], None) == ["columns"]


@pytest.mark.parametrize("divisor", [3, 10, 30, 100])
def test_terraces_are_not_duplicates(divisor):
    assert find_duplicated_axes(np.rint(read_sample_dem() / divisor)[None], 1.0) == []


def test_water_and_ramps_are_not_duplicates():
    assert find_duplicated_axes(np.maximum(read_sample_dem(), 600)[None], 1.0) == []
    assert find_duplicated_axes(np.tile(np.arange(64.0) * 5, (1, 64, 1)), 1.0) == []
