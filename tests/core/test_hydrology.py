import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from finedem.core.hydrology import accumulate_flow, fill_depressions
from finedem.evaluation.hydrology import pool_hydrology, score_hydrology


def fill_by_erosion(elevation):
    """Planchon and Darboux's fill: lower a flooded surface until it is stable."""
    ground = np.nan_to_num(elevation, nan=-np.inf)
    water = np.where(np.isnan(elevation), -np.inf, np.inf)
    while True:
        lowered = np.maximum(ground, ndimage.minimum_filter(water, 3, mode="constant", cval=-np.inf))
        if (lowered == water).all():
            return np.where(np.isnan(elevation), np.nan, water)
        water = lowered


def generate_rough_surface(height, width, level_count, seed):
    generator = np.random.default_rng(seed)
    elevation = generator.integers(-level_count, level_count, (height, width)).astype(np.float32)
    return np.where(generator.random(elevation.shape) < 0.01, np.nan, elevation)


def generate_valley(column):
    rows, columns = np.indices((60, 61))
    return 100.0 + 5 * abs(columns - column) - 0.1 * rows


surfaces = st.builds(
    generate_rough_surface, st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3, 1000]), st.integers(0, 99)
)


@given(surfaces)
def test_filling_agrees_with_iterated_erosion(elevation):
    np.testing.assert_array_equal(fill_depressions(elevation), fill_by_erosion(elevation))


@given(surfaces)
def test_every_cell_drains_to_an_outlet(elevation):
    valid_mask = np.isfinite(elevation)
    outlet_mask = valid_mask & ~ndimage.binary_erosion(valid_mask, np.ones((3, 3)))
    assert accumulate_flow(fill_depressions(elevation))[outlet_mask].sum() == valid_mask.sum()


def test_a_valley_collects_both_slopes():
    np.testing.assert_array_equal(accumulate_flow(generate_valley(30))[1:-1, 30], 59 * np.arange(1, 59))


def test_flow_follows_the_steepest_descent_on_the_ground():
    rows, columns = np.indices((5, 5))
    assert accumulate_flow(-1.0 * (rows + columns), cell_size=(1, 10))[:, 2].tolist() == [1, 1, 2, 3, 4]


def test_depressions_are_counted_with_their_depths():
    reference = np.zeros((20, 20))
    result = reference.copy()
    result[3:6, 3:6], result[4, 4], result[12, 12], result[0, 9] = -1, -4, -2, -9  # The last drains off the edge.
    score = score_hydrology({"result": result}, reference)["result"]
    assert (score.depressions.count, score.depressions.mean_depth, score.depressions.max_depth) == (2, 3, 4)
    assert score.reference_depressions.count == 0
    pooled = pool_hydrology([score, score_hydrology({"result": 2 * result}, reference)["result"]]).depressions
    assert (pooled.count, pooled.mean_depth, pooled.max_depth) == (4, 4.5, 8)


@pytest.mark.parametrize(("column", "expected"), [(30, 1), (31, 1), (33, 0)])
def test_streams_match_within_one_cell(column, expected):
    score = score_hydrology({"result": generate_valley(column)}, generate_valley(30))["result"]
    assert (score.stream_precision, score.stream_recall) == (expected, expected)
