"""Builds the recipe for a user's data. This module imports torch."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import torch

from finedem.core.errors import InvalidInputError
from finedem.core.resampling import CUBIC_RADIUS
from finedem.models.registry import build_model, load_model
from finedem.models.upscaler import Upscaler
from finedem.operations.train_data import TrainingData
from finedem.operations.train_options import DEFAULT_SECONDS, FILLER_NAME, UPSCALER_NAMES, ModelChoice, TrainOptions
from finedem.training.averaging import AveragedRecipe
from finedem.training.dataset import PatchSampler
from finedem.training.holdout import Holdout
from finedem.training.recipe import Recipe
from finedem.training.recipes.filler import FillerSettings
from finedem.training.recipes.pair import PairRecipe, PairSettings
from finedem.training.recipes.registry import create_recipe
from finedem.training.recipes.upscaler import PRESETS, UpscalerSettings

CLEAN_SOURCE_WEIGHTS = {"generic": 0.4, "area": 0.6}  # What `auto` picks for a DEM that is not a radar product.
PATCH_SIZES = (40, 32, 24, 16)
FINE_TUNING_RATES = {"muon_lr": 0.001, "adam_lr": 0.0003}
PAIR_EPOCH_COUNT, MIN_PAIR_STEP_COUNT = 60, 100
MAX_SETTINGS = {"patch_size": 256, "batch_size": 1024, "gradient_weight": 1}


def check_recipe_options(options: Mapping[str, Any], settings_class: type) -> None:
    """Accept the numeric and Boolean fields of the dataclass `settings_class`."""
    kinds = {each.name: int if each.type == int | None else each.type for each in fields(settings_class)}
    kinds = {name: kind for name, kind in kinds.items() if kind in (bool, int, float)}
    for name, value in options.items():
        if name not in kinds:
            raise InvalidInputError(f"unknown recipe option {name!r}: use one of {', '.join(kinds)}")
        kind, maximum = kinds[name], MAX_SETTINGS.get(name, 1000)
        if kind is bool:
            is_valid, expected = isinstance(value, bool), "true or false"
        elif name == "patch_size":
            is_valid, expected = type(value) is int and value in range(16, maximum + 1, 8), "a multiple of 8 from 16"
        else:
            is_valid = type(value) in (int, kind) and int(kind is int) <= value <= maximum
            expected = "an integer from 1" if kind is int else "a number from 0"
        if not is_valid:
            limit = "" if kind is bool else f" to {maximum}"
            raise InvalidInputError(f"recipe option {name} must be {expected}{limit}, not {value!r}")


def create_pair_recipe(
    data: TrainingData, holdout: Holdout, choice: ModelChoice, options: TrainOptions, device: torch.device
) -> Recipe:
    check_recipe_options(options.recipe_options, PairSettings)
    model = load_model(choice.init) if choice.init else build_model("upscaler", PRESETS[choice.name].config)
    assert isinstance(model, Upscaler)
    assert data.source is not None
    model.scales, model.source_types = (data.scale,), (data.source.source_type,)
    pairs = [(region.coarse.array, holdout.mask_reference(region)) for region in data.regions]
    settings = replace(PairSettings(), **options.recipe_options)
    return AveragedRecipe(PairRecipe(model, pairs, data.source.source_type, settings, device))


def fit_patches(sampler: PatchSampler, scale: int, has_all_scales: bool) -> dict[str, Any]:
    """Return the upscaler's scales, and the largest patch size that the void-free parts of the data allow."""
    for scales in (Upscaler.scales, (scale,)) if has_all_scales else ((scale,),):
        for size in PATCH_SIZES:
            if sampler.has_patches((size + 4 * CUBIC_RADIUS) * max(scales)):
                return {"scales": scales, "patch_size": size}
    return {"scales": (scale,), "patch_size": PATCH_SIZES[-1]}  # The sampler names the size that it lacks.


def create_simulation_recipe(
    data: TrainingData, holdout: Holdout, choice: ModelChoice, options: TrainOptions, device: torch.device
) -> Recipe:
    """Return the architecture's own recipe, which simulates its coarse input from the fine DEMs."""
    sampler = PatchSampler([holdout.mask_reference(region) for region in data.regions], device)
    if choice.name == FILLER_NAME:
        check_recipe_options(options.recipe_options, FillerSettings)
    if choice.is_published or choice.name == FILLER_NAME:
        return create_recipe(choice.name, sampler, data.scale, choice.init, options.recipe_options)
    check_recipe_options(options.recipe_options, UpscalerSettings)
    source_weights = CLEAN_SOURCE_WEIGHTS if options.source_type == "auto" else {options.source_type: 1.0}
    settings = fit_patches(sampler, data.scale, options.scale is None)
    settings["source_weights"] = source_weights
    if choice.init and choice.name in UPSCALER_NAMES:
        settings |= FINE_TUNING_RATES
    recipe = create_recipe(choice.name, sampler, None, choice.init, settings | dict(options.recipe_options))
    # The other scales and source types of an initial model drift, and nothing here would check them.
    recipe.model.scales, recipe.model.source_types = settings["scales"], tuple(source_weights)
    return AveragedRecipe(recipe) if choice.name in UPSCALER_NAMES else recipe


def choose_limits(recipe: Recipe, options: TrainOptions) -> tuple[int | None, float | None]:
    """Return the step and time limits. By default a small pair also gets a step limit, past which it overfits."""
    if options.steps or options.seconds:
        return options.steps, options.seconds
    if isinstance(recipe, AveragedRecipe) and isinstance(pair_recipe := recipe.recipe, PairRecipe):
        cells_per_step = pair_recipe.settings.batch_size * pair_recipe.settings.patch_size**2
        step_count = math.ceil(PAIR_EPOCH_COUNT * pair_recipe.cell_count / cells_per_step)
        return max(step_count, MIN_PAIR_STEP_COUNT), DEFAULT_SECONDS
    return None, DEFAULT_SECONDS
