import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from finedem.core.raster import ArrayRaster
from finedem.evaluation.downsampling import downsample_array
from finedem.training.holdout import (
    BUFFER_WIDTH,
    Region,
    hold_out_scattered_blocks,
    hold_out_strips,
    is_significant_gain,
)
from tests.support import generate_terrain

TERRAIN = generate_terrain((480, 480))


def build_region(fine, scale=2):
    return Region(ArrayRaster(downsample_array(fine, scale)), fine)


def count_coverage(region, blocks, halo=0):
    counts = np.zeros(region.reference.shape, int)
    for block in blocks:
        if block.region is region:
            counts[block.window.expand(halo).intersect(region.coarse.window).refine(region.scale).slices] += 1
    return counts


@given(
    st.sampled_from([hold_out_scattered_blocks, hold_out_strips]),
    st.lists(st.tuples(st.integers(50, 160), st.integers(50, 160)), min_size=1, max_size=3),
    st.integers(2, 3),
    st.integers(0, 1000),
)
def test_training_validation_and_test_cells_are_disjoint(hold_out, shapes, scale, seed):
    regions = [build_region(TERRAIN[: height * scale, : width * scale], scale) for height, width in shapes]
    holdout = hold_out(regions, seed)
    blocks = holdout.validation_blocks + holdout.test_blocks
    assert holdout.validation_blocks
    assert holdout.test_blocks
    for region in regions:
        training_mask = np.isfinite(holdout.mask_reference(region))
        assert count_coverage(region, blocks).max() <= 1
        assert not (training_mask & (count_coverage(region, blocks, BUFFER_WIDTH) > 0)).any()
        assert training_mask.mean() > 0.3


def test_blocks_avoid_voids_and_flat_water():
    fine = TERRAIN.copy()
    fine[:160], fine[320:] = np.nan, 0.0
    for hold_out in (hold_out_scattered_blocks, hold_out_strips):
        holdout = hold_out([build_region(fine)], 0)
        assert holdout.test_blocks
        assert all(np.nanstd(block.reference) > 0 for block in holdout.validation_blocks + holdout.test_blocks)


def test_a_strip_holds_a_quarter_of_the_valid_cells():
    fine = TERRAIN.copy()
    fine[:200] = fine[400:] = np.nan
    for seed in range(4):
        (strip,) = hold_out_strips([build_region(fine)], seed).excluded_blocks
        assert abs(np.isfinite(strip.reference).sum() / np.isfinite(fine).sum() - 0.25) < 0.02


def test_the_seed_selects_the_blocks():
    regions = [build_region(TERRAIN)]
    first, repeated, other = (hold_out_scattered_blocks(regions, seed).test_blocks for seed in (1, 1, 2))
    assert first == repeated != other


def test_a_gain_must_be_large_enough_and_widespread():
    assert is_significant_gain(0.99, 6, 10)
    assert not is_significant_gain(0.999, 10, 10)
    assert not is_significant_gain(0.5, 5, 10)
    assert not is_significant_gain(float("nan"), 10, 10)
