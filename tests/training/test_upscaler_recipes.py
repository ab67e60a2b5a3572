import json

import numpy as np
import pytest
import torch

import finedem
from finedem.core.errors import InvalidInputError
from finedem.core.model_file import read_model_file
from finedem.core.resampling import upsample_cubic
from finedem.evaluation.downsampling import downsample_array
from finedem.training.__main__ import main
from finedem.training.dataset import PatchSampler
from finedem.training.loop import TrainingOptions, train_recipes
from finedem.training.packing import TrainingRaster, pack_raster
from finedem.training.recipes.registry import create_recipe
from finedem.training.recipes.upscaler import SIGMA_MULTIPLE, compute_sigma_loss
from tests.support import generate_terrain, read_sample_dem

CONFIG = {"levels": [[8, 1]], "rank": 8}
OPTIONS = {"config": CONFIG, "patch_size": 12, "batch_size": 8, "source_weights": {"area": 1}, "adam_lr": 0.01}


def test_short_run_beats_cubic_on_held_out_terrain(tmp_path):
    dem = read_sample_dem()
    (tmp_path / "north.xz").write_bytes(pack_raster(TrainingRaster(dem[:200], cell_size=90)))
    options = json.dumps({"fast": OPTIONS | {"scales": [3]}})
    main([str(tmp_path), str(tmp_path), "fast", "--steps", "80", "--rotations", "1", "--options", options])
    model_file = read_model_file(path := tmp_path / "fast.safetensors")
    assert (model_file.scales, model_file.source_types, model_file.provenance["steps"]) == ((3,), ("area",), 80)
    reference = dem[200:344, :300]
    coarse = downsample_array(reference, 3)
    error = (finedem.upscale_dem(coarse, 3, path, "area") - reference)[6:-6, 6:-6]
    assert error.std() < 0.87 * (upsample_cubic(coarse, 3) - reference[6:-6, 6:-6]).std()


def test_adversarial_run_lowers_the_spectrum_loss_and_trains_the_discriminator():
    torch.manual_seed(0)
    options = OPTIONS | {"config": CONFIG | {"noise_channels": 2}, "batch_size": 4}
    recipe = create_recipe("realistic", PatchSampler([read_sample_dem()]), 3, options=options)
    first, *_, last = train_recipes({"gan": recipe}, TrainingOptions(30, history_interval_steps=3)).history["gan"]
    assert last["spectrum"] < 0.6 * first["spectrum"]
    assert recipe.discriminator[-1].bias.grad is None
    assert last["discriminator"] != first["discriminator"]


def test_sigma_loss_is_lowest_at_the_standard_deviation_of_normal_errors():
    error, sigmas = 2 * torch.randn(50_000, generator=torch.Generator().manual_seed(0)), torch.linspace(1, 3, 41)
    best_sigma = min(sigmas, key=lambda sigma: compute_sigma_loss(sigma, error, torch.tensor(1.0)))
    assert best_sigma == pytest.approx(2, abs=0.06)
    assert (error.abs() < SIGMA_MULTIPLE * best_sigma).float().mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [("huge", {}, "unknown architecture"), ("fast", {"scale": 7}, "not 7"), ("fast", {"options": {"x": 1}}, "'x'")],
)
def test_bad_recipe_arguments_are_refused(name, arguments, expected):
    with pytest.raises(InvalidInputError, match=expected):
        create_recipe(name, PatchSampler([generate_terrain()]), **arguments)


def test_flat_rasters_are_refused():
    recipe = create_recipe("fast", PatchSampler([np.zeros((80, 80))]), 2, options=OPTIONS)
    with pytest.raises(InvalidInputError, match="flat or planar"):
        next(recipe.generate_batches())
