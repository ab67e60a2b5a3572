"""The published recipes against their papers, and short seeded runs of each."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from finedem.core.bicubic import downsample_bicubic
from finedem.core.errors import InvalidInputError
from finedem.core.raster import ArrayRaster
from finedem.methods.published import wrap_model_file
from finedem.operations.upscale_array import upscale_raster
from finedem.training.dataset import PatchSampler
from finedem.training.loop import TrainingOptions, train_recipes
from finedem.training.recipes.adversarial import CedganRecipe, UNetGanRecipe
from finedem.training.recipes.published_settings import PAPER_SETTINGS, UNET_NAMES
from finedem.training.recipes.registry import create_recipe
from finedem.training.recipes.supervised import PIXEL_LOSSES, SCHEDULES
from tests.support import generate_terrain

SMALL = {"width": 4, "discriminator_width": 2, "batch_size": 1, "zssr_steps": 2, "tile_count": 1}


@pytest.fixture(scope="module")
def sampler():
    return PatchSampler([generate_terrain((330, 330))])


def create_small_recipe(name, sampler, scale=None, **options):
    torch.manual_seed(0)
    return create_recipe(name, sampler, scale, options=SMALL | options)


def get_group(recipe, key="generator"):
    return recipe.optimizers[key].optimizers[0].param_groups[0]


@pytest.mark.parametrize(
    ("name", "batch_size", "rate", "betas", "input_shape", "target_size"),
    [
        ("gsugan", 16, 1e-4, (0.5, 0.999), (2, 256, 256), 255),
        ("giugan", 16, 1e-4, (0.5, 0.999), (2, 256, 256), 255),
        ("vsugan", 16, 1e-4, (0.5, 0.999), (2, 256, 256), 255),
        ("cedgan", 64, 2e-4, (0.5, 0.999), (2, 32, 32), 30),
        ("edsr", 16, 1e-4, (0.9, 0.999), (1, 48, 48), 144),
        ("srcnn", 64, 1e-4, (0.9, 0.999), (1, 33, 33), 33),
        ("vdsr", 64, 0.1, None, (1, 41, 41), 41),
        ("internal-external", 64, 0.1, None, (1, 41, 41), 41),
    ],
)
def test_defaults_are_the_papers(sampler, name, batch_size, rate, betas, input_shape, target_size):
    recipe = create_small_recipe(name, sampler, batch_size=PAPER_SETTINGS[name].batch_size)
    network_input, target = next(recipe.generate_batches())
    assert (network_input.shape, target.shape[-1]) == ((batch_size, *input_shape), target_size)
    assert not recipe.model.window.is_detrended
    for key in recipe.optimizers:
        assert (get_group(recipe, key)["lr"].item(), get_group(recipe, key).get("betas")) == (
            pytest.approx(rate),
            betas,
        )


def test_pixel_losses_and_schedules():
    error = torch.tensor([[1.0, -3.0], [0.0, 2.0]]).view(2, 1, 1, 2)
    losses = {name: PIXEL_LOSSES[PAPER_SETTINGS[name].loss](error).item() for name in PAPER_SETTINGS}
    assert [losses[name] for name in ("edsr", "srcnn", "vdsr", "internal-external")] == [1.5, 3.5, 3.5, 1.5]
    assert [SCHEDULES["edsr"](step / 300_000) for step in (199_999, 200_000)] == [1, 0.5]
    assert [SCHEDULES["vdsr"](epoch / 50) for epoch in (9, 10, 49)] == pytest.approx([1, 0.1, 1e-4])


def test_vdsr_clips_each_gradient_to_a_hundredth(sampler):
    recipe = create_small_recipe("vdsr", sampler)
    assert (get_group(recipe)["momentum"], get_group(recipe)["weight_decay"]) == (0.9, 1e-4)
    before = [parameter.detach().clone() for parameter in recipe.parameters()]
    recipe.run_step(next(recipe.generate_batches()))
    steps = [(new - old * (1 - 0.1 * 1e-4)).norm().item() for new, old in zip(recipe.parameters(), before, strict=True)]
    assert steps[-2:] == pytest.approx([0.1 * 0.01] * 2, rel=0.01)
    assert max(steps) < 0.00101


def test_adversarial_losses():
    real, fake = torch.tensor([2.0, 0.5]), torch.tensor([-3.0, 1.0])
    assert UNetGanRecipe.compute_discriminator_loss(real, fake) == 0.25 + 1
    assert UNetGanRecipe.compute_adversarial_loss(fake) == 1
    ones = torch.ones(2)
    expected = F.binary_cross_entropy(real.sigmoid(), ones) + F.binary_cross_entropy(fake.sigmoid(), 0 * ones)
    torch.testing.assert_close(CedganRecipe.compute_discriminator_loss(real, fake), expected)
    torch.testing.assert_close(
        CedganRecipe.compute_adversarial_loss(fake), F.binary_cross_entropy(fake.sigmoid(), ones)
    )


@pytest.mark.parametrize(("name", "pixel_weight", "adversarial_weight"), [("gsugan", 1, 0.05), ("cedgan", 0, 1)])
def test_generator_loss_weights(sampler, monkeypatch, name, pixel_weight, adversarial_weight):
    recipe, minimized = create_small_recipe(name, sampler, batch_size=2), []
    monkeypatch.setattr(recipe.optimizers["generator"], "minimize", minimized.append)
    losses = recipe.run_step(next(recipe.generate_batches()))
    torch.testing.assert_close(minimized[0], pixel_weight * losses["l1"] + adversarial_weight * losses["adversarial"])


def test_discriminator_sees_the_known_samples_in_the_fake(sampler):
    recipe = create_small_recipe("gsugan", sampler)
    network_input, target = next(recipe.generate_batches())
    fake = recipe.build_fake(torch.full_like(target, 5), network_input)
    torch.testing.assert_close(fake[..., 1::3, 1::3], target[..., 1::3, 1::3])
    assert (fake == 5).sum() == 255**2 - 85**2


def test_stage_2_learns_from_zssr_outputs_of_the_coarse_grid(sampler):
    recipe = create_small_recipe("internal-external", sampler)
    recipe.prepare_tiles()
    coarse, initial, fine = (tile[0, 0].numpy() for tile in recipe.tiles)
    for grid in (initial, fine):
        np.testing.assert_allclose(downsample_bicubic(grid, 3)[2:-2, 2:-2], coarse[2:-2, 2:-2], atol=1e-3)
    assert abs(initial - fine).mean() > 0.01


@pytest.mark.parametrize("preset", ["paper", "quick"])
@pytest.mark.parametrize("name", PAPER_SETTINGS)
def test_short_run_learns(sampler, monkeypatch, name, preset):
    options = {"preset": preset, "width": 8 if name in UNET_NAMES else 16, "max_width": 8, "image_size": 128}
    if name in UNET_NAMES:  # The papers' rates are meant for hundreds of thousands of steps.
        options |= {"learning_rate": 0.01 if preset == "paper" else 0.02, "beta1": 0.9}
    elif preset == "paper" and PAPER_SETTINGS[name].optimizer == "adam":
        options["learning_rate"] = 1e-3
    if (name, preset) == ("cedgan", "paper"):  # Without a pixel term, it needs thousands of steps.
        options["pixel_weight"] = 100
    recipe = create_small_recipe(name, sampler, **options)
    batch = next(recipe.generate_batches())
    monkeypatch.setattr(recipe, "generate_batches", lambda: itertools.repeat(batch))
    state = train_recipes({name: recipe}, TrainingOptions(step_count=20, history_interval_steps=1))
    assert state.history[name][-1]["l1"] < 0.95 * state.history[name][0]["l1"]


@pytest.mark.parametrize(("name", "scale"), [("vsugan", 2), ("cedgan", 5), ("cedgan", 8), ("edsr", 4)])
def test_model_file_of_another_scale_runs(sampler, name, scale):
    recipe = create_small_recipe(name, sampler, scale, batch_size=2)
    train_recipes({name: recipe}, TrainingOptions(step_count=1))
    dem = generate_terrain((9, 14))
    fine = upscale_raster(ArrayRaster(dem), scale, wrap_model_file("custom", recipe.export({})))["elevation"]
    assert fine.shape == (9 * scale, 14 * scale)
    assert np.isfinite(fine).all()
    if scale == 5:
        np.testing.assert_allclose(fine[2::5, 2::5], dem, atol=1e-3)


def test_initial_model_sets_the_architecture_and_preset(sampler):
    model_file = create_small_recipe("srcnn", sampler, preset="quick").export({})
    recipe = create_recipe("srcnn", sampler, init=model_file)
    assert (recipe.settings.width, recipe.settings.optimizer) == (4, "muon")
    np.testing.assert_array_equal(recipe.model.network[0].weight.detach(), model_file.weights["network.0.weight"])
    for name, scale, options in [("vdsr", 3, {}), ("srcnn", 2, {}), ("srcnn", 3, {"width": 8})]:
        with pytest.raises(InvalidInputError, match="initial model"):
            create_recipe(name, sampler, scale, model_file, options)


@pytest.mark.parametrize(
    "options", [{"depth": 3}, {"width": "wide"}, {"width": 0}, {"preset": "slow"}, {"beta1": 1}, {"is_detrended": 2}]
)
def test_invalid_option_is_named(sampler, options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        create_recipe("srcnn", sampler, options=options)
