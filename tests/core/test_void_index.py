import numpy as np
import pytest
from scipy import ndimage

from finedem.core.block_raster import generate_blocks
from finedem.core.raster import ArrayRaster
from finedem.core.void_index import VoidIndex, scan_block


def build_index(elevation):
    raster = ArrayRaster(elevation)
    scans = {block: scan_block(raster, block) for block in generate_blocks(raster.window, raster.window)}
    return VoidIndex(scans, raster.window, has_exterior=True)


@pytest.mark.parametrize(("sigma", "void_fraction"), [(0, 0.58), (6, 0.48), (30, 0.3)])
def test_blockwise_scan_matches_labelling_the_whole_raster(sigma, void_fraction):
    generator = np.random.default_rng(sigma)
    elevation = generator.normal(size=(600, 1030)).astype(np.float32)
    field = ndimage.uniform_filter(generator.normal(size=elevation.shape), 2 * sigma + 1)
    void_mask = field < np.quantile(field, void_fraction)
    labels = ndimage.label(np.pad(void_mask, 1, constant_values=True))[0]
    expected = (labels == labels[0, 0])[1:-1, 1:-1]

    index = build_index(np.where(void_mask, np.nan, elevation))

    np.testing.assert_array_equal(index.read_exterior_mask(index.window), expected)
    assert index.exterior_cell_count == expected.sum()
    assert index.interior_cell_count == (void_mask & ~expected).sum()
    assert index.interior_void_count == labels.max() - 1
