import numpy as np
import pytest
import torch

from finedem.core.resampling import upsample_cubic
from finedem.models.registry import build_model
from finedem.training.averaging import AveragedRecipe
from finedem.training.recipes.pair import LOSS_MARGIN, PairRecipe, PairSettings, build_residual_pair
from finedem.training.resampling import interpolate_subcells
from tests.support import generate_terrain

SETTINGS = PairSettings(patch_size=16, batch_size=4, is_transposed=True)


def create_recipe(coarse, reference):
    torch.manual_seed(0)
    model = build_model("upscaler", {"levels": [[8, 1]], "rank": 8})
    return PairRecipe(model, [(coarse, reference)], "generic", SETTINGS, torch.device("cpu"))


def test_patches_stay_aligned_with_their_targets_in_every_orientation():
    """With a reference of twice the cubic surface, the residual is the cubic surface itself."""
    padded = generate_terrain((44, 60))
    padded -= padded[2:-2, 2:-2].mean()
    reference = np.pad(2 * upsample_cubic(padded, 3)[6:-6, 6:-6], 6, constant_values=np.nan)
    batches = create_recipe(padded[2:-2, 2:-2], reference).generate_batches()
    margin = 3 * LOSS_MARGIN
    for _ in range(10):
        dem, residual, mask = next(batches)
        expected = torch.pixel_shuffle(interpolate_subcells(dem, 3), 3)[..., margin:-margin, margin:-margin]
        assert mask.mean() > 0.5
        torch.testing.assert_close(residual, expected * mask, atol=1e-3, rtol=0)


def test_voids_and_padding_are_not_supervised():
    coarse = generate_terrain((10, 30))
    coarse[4, 7] = np.nan
    dem, residual = build_residual_pair(coarse, np.ones((20, 60)), 16)
    expected = np.pad(np.isfinite(coarse), ((0, 6), (0, 0))).repeat(2, 0).repeat(2, 1)
    assert dem.shape == (20, 34)
    np.testing.assert_array_equal(residual.isfinite(), expected)


@pytest.mark.parametrize("offset", [-50.0, 50.0])
def test_a_datum_offset_does_not_count_in_the_loss(offset):
    fine = generate_terrain((96, 96))
    recipe = create_recipe(fine[1::3, 1::3], fine + offset)
    assert sorted(map(abs, recipe.bias_limits)) == pytest.approx([0, 50], abs=0.1)
    assert recipe.run_step(next(recipe.generate_batches()))["error_ratio"].item() == pytest.approx(1, abs=0.3)


def test_the_averaged_model_follows_the_closed_form():
    fine = generate_terrain((96, 96))
    recipe = AveragedRecipe(create_recipe(fine[1::3, 1::3], fine))
    batches, weights = recipe.generate_batches(), []
    for _ in range(3):
        recipe.run_step(next(batches))
        weights.append(recipe.recipe.model.head.weight.detach().clone())
    assert not torch.equal(weights[1], weights[2])
    torch.testing.assert_close(recipe.model.head.weight, (weights[0] + 8 * weights[1] + 36 * weights[2]) / 45)
