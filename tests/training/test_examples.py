import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage, stats

from finedem.core.errors import InvalidInputError
from finedem.core.resampling import upsample_cubic
from finedem.core.voids import extrapolate_voids
from finedem.evaluation.downsampling import downsample_array
from finedem.training.dataset import PatchSampler
from finedem.training.degradation import (
    compute_reprojection_size,
    extrapolate_patch_voids,
    reproject_patches,
    sample_void_masks,
)
from finedem.training.examples import sample_examples
from finedem.training.packing import TrainingRaster, pack_raster, read_packed_corpus
from finedem.training.radar import RADAR_MODELS, simulate_radar
from finedem.training.resampling import (
    DOWNSAMPLING_METHODS,
    build_downsampling_kernel,
    downsample_patches,
    interpolate_subcells,
    sample_patches_at,
)
from tests.support import generate_terrain


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def create_patches(size, count=1):
    return torch.tensor(np.stack([generate_terrain((size, size), seed) - 1000 for seed in range(count)]))[:, None]


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("method", DOWNSAMPLING_METHODS)
def test_downsampling_equals_that_of_evaluation(method, scale):
    fine = create_patches(12 * scale)
    coarse = downsample_patches(fine, build_downsampling_kernel(method, scale, fine.device)[None], scale)
    np.testing.assert_allclose(coarse[0, 0], downsample_array(fine[0, 0].numpy(), scale, method)[2:-2, 2:-2], atol=1e-3)


def test_cubic_and_void_extrapolation_equal_those_of_inference():
    patches = create_patches(24, 12)
    fine = F.pixel_shuffle(interpolate_subcells(patches, 3), 3)
    np.testing.assert_allclose(fine[0, 0], upsample_cubic(patches[0, 0].numpy(), 3), atol=1e-3)
    patches[sample_void_masks(patches)] = torch.nan
    expected = np.stack([extrapolate_voids(patch[0].numpy()) for patch in patches])
    assert patches.isnan().sum() > np.isnan(expected).sum() > 0
    np.testing.assert_allclose(extrapolate_patch_voids(patches)[:, 0], expected, atol=1e-2)


@pytest.mark.parametrize(("resampling", "order"), [("nearest", 0), ("bilinear", 1)])
def test_interpolation_equals_scipy(resampling, order):
    patch, (rows, columns) = create_patches(16), 15 * torch.rand(2, 1, 1, 9, 9)
    expected = ndimage.map_coordinates(patch[0, 0].numpy(), [rows.numpy(), columns.numpy()], order=order)
    np.testing.assert_allclose(sample_patches_at(patch, rows, columns, resampling), expected, atol=1e-3)


def test_reprojection_keeps_coarse_and_fine_patches_registered():
    positions = torch.arange((compute_reprojection_size(20) + 4) * 3.0)
    fine = (positions[:, None] - 0.5 * positions).expand(40, 1, -1, -1)
    coarse, fine = reproject_patches(F.avg_pool2d(fine, 3)[..., 2:-2, 2:-2], fine, 20, 3)
    errors = (coarse - F.avg_pool2d(fine, 3)).abs().amax((1, 2, 3))
    assert errors.median() < 1e-3  # Bilinear and cubic reproduce a plane.
    assert 0.5 < errors.max() < 4.5  # Nearest is off by up to half a cell on each axis, before rounding.


@pytest.mark.parametrize("source_type", RADAR_MODELS)
def test_radar_error_is_heavy_tailed_and_grows_with_slope(source_type):
    columns = torch.arange(40.0)
    terrain = (2 * F.softplus(columns - 20) + 0.01 * torch.randn(200, 1, 40, 40)).contiguous()
    detail = (simulate_radar(terrain, torch.ones(200, 1, 1, 1), RADAR_MODELS[source_type]) - terrain).diff(n=2, dim=2)
    detail = detail / detail.std((2, 3), keepdim=True)
    assert stats.kurtosis(detail.flatten()) > 1.5
    assert detail[..., 25:].std() > 1.3 * detail[..., :15].std()


def test_examples_are_normalized_and_add_up_to_the_reference():
    examples = sample_examples(PatchSampler([generate_terrain((160, 160))]), 64, 16, 3, {"area": 1, "srtm1": 1})
    assert examples.dem.isnan().any()
    assert examples.source_one_hot.sum(0).nonzero().flatten().tolist() == [1, 4]
    torch.testing.assert_close(examples.residual.square().mean((1, 2, 3)), torch.ones(len(examples.dem)))
    error = interpolate_subcells(examples.dem, 3) + examples.residual - F.pixel_unshuffle(examples.reference, 3)
    assert torch.where(examples.valid_mask > 0, error, 0).abs().max() < 0.01


def test_sampler_avoids_voids_and_draws_all_eight_orientations():
    plane = np.tensordot([1.0, 10.0], np.indices((90, 70)), 1)
    plane[40:44, 30:33] = np.nan
    patches = PatchSampler([plane, np.full((50, 50), np.nan)]).sample_patches(2000, 17)
    assert patches.isfinite().all()
    gradients = torch.stack([patches[:, 0, 9, 8], patches[:, 0, 8, 9]], 1).round()
    assert len(gradients.unique(dim=0)) == 8
    with pytest.raises(InvalidInputError, match="void-free square"):
        PatchSampler([plane]).sample_patches(1, 60)


def test_packing_keeps_voids_and_integers_exactly(tmp_path):
    elevation = generate_terrain((40, 50)).round()
    elevation[5:9, :7] = np.nan
    (tmp_path / "hills.xz").write_bytes(pack_raster(TrainingRaster(elevation, 0.5, 30.0)))
    [raster] = read_packed_corpus(tmp_path)
    assert (raster.name, raster.weight, raster.cell_size) == ("hills", 0.5, 30.0)
    np.testing.assert_array_equal(raster.elevation - raster.elevation[0, 0], elevation - elevation[0, 0])
