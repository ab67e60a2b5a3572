"""Fine-tunes the upscaler on its own input: it learns to restore the input from a downsampled copy."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F

from finedem.core.model_file import ModelFile
from finedem.core.neighborhoods import crop_border
from finedem.core.progress import ProgressCallback
from finedem.core.raster import ArrayRaster
from finedem.core.resampling import CUBIC_RADIUS
from finedem.models.registry import load_model
from finedem.models.upscaler import Upscaler
from finedem.training.averaging import AveragedRecipe
from finedem.training.export import replace_weights
from finedem.training.holdout import MIN_BLOCK_SIZE, Block, Region, hold_out_scattered_blocks
from finedem.training.loop import TrainingOptions, Validation, train_recipes
from finedem.training.recipes.pair import PairRecipe, PairSettings, build_residual_pair, predict_residual
from finedem.training.resampling import DOWNSAMPLING_METHODS, build_downsampling_kernel

SETTINGS = PairSettings(muon_lr=0.0005, adam_lr=0.0001, patch_size=32, gradient_weight=0.15, is_transposed=True)
STEP_COUNT, VALIDATION_INTERVAL_STEPS = 60, 20
CONTEXT_WIDTH = 12  # Coarse cells around a scored block.


@dataclass(frozen=True)
class AdaptationTask:
    scale: int
    source_type: str
    seed: int
    device: torch.device
    deadline: float  # Of the training steps, by time.monotonic.
    progress: ProgressCallback


@dataclass(frozen=True)
class Adaptation:
    model_file: ModelFile
    step_count: int
    error_ratio: float  # The fine-tuned model's RMSE on the test blocks, over the original's.
    win_count: int
    block_count: int


def downsample_region(fine: np.ndarray, scale: int, method: str) -> Region:
    """Return `fine` as the reference of its downsampled copy. Both lose the kernel's reach at each edge."""
    fine = (fine - np.nanmean(fine, dtype=np.float64)).astype(np.float32)
    kernel = build_downsampling_kernel(method, scale, torch.device("cpu"))
    coarse = F.conv2d(torch.from_numpy(fine)[None, None], kernel.outer(kernel)[None, None], stride=scale)[0, 0].numpy()
    reference = crop_border(fine, CUBIC_RADIUS * scale)[: coarse.shape[0] * scale, : coarse.shape[1] * scale]
    return Region(ArrayRaster(coarse), reference)


def list_training_pairs(
    reference: np.ndarray, scale: int, methods: Sequence[str]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return `reference` downsampled at several phases of the coarse grid, which multiplies a small input."""
    regions = [
        downsample_region(reference[phase:, phase:], scale, method) for phase in range(scale) for method in methods
    ]
    return [(region.coarse.array, region.reference) for region in regions]


def compute_squared_errors(model: Upscaler, blocks: Sequence[Block], source_one_hot: torch.Tensor) -> np.ndarray:
    """Return the sum of the squared errors in each block."""
    squared_errors = []
    for region, window in blocks:
        context = window.expand(CONTEXT_WIDTH).align(model.alignment)
        reference = ArrayRaster(region.reference).read_window(context.refine(region.scale))
        dem, residual = build_residual_pair(region.coarse.read_window(context), reference, 0)
        with torch.no_grad():
            prediction = predict_residual(model, dem[None, None].to(source_one_hot), region.scale, source_one_hot)
        error = (prediction[0, 0].cpu() - residual)[window.relative_to(context).refine(region.scale).slices]
        squared_errors.append(float(error.square().nansum()))
    return np.array(squared_errors)


def fine_tune_model(model_file: ModelFile, windows: Sequence[np.ndarray], task: AdaptationTask) -> Adaptation | None:
    """Return the result of fine-tuning on `windows` of the input, or None if they are too small to hold out blocks."""
    min_size = (MIN_BLOCK_SIZE + 2 * CUBIC_RADIUS + 1) * task.scale
    methods = (task.source_type,) if task.source_type in DOWNSAMPLING_METHODS else DOWNSAMPLING_METHODS
    windows = [window for window in windows if min(window.shape) >= min_size]
    regions = [downsample_region(window, task.scale, methods[0]) for window in windows]
    holdout = hold_out_scattered_blocks(regions, task.seed)
    if not holdout.test_blocks:
        return None
    pairs = [p for region in regions for p in list_training_pairs(holdout.mask_reference(region), task.scale, methods)]
    model = load_model(model_file)
    assert isinstance(model, Upscaler)
    pair_recipe = PairRecipe(model, pairs, task.source_type, SETTINGS, task.device)
    recipe, source_one_hot = AveragedRecipe(pair_recipe), pair_recipe.source_one_hot
    averaged_model = cast("Upscaler", recipe.model)
    original_errors = compute_squared_errors(model, holdout.test_blocks, source_one_hot)
    validation = Validation(
        lambda: compute_squared_errors(averaged_model, holdout.validation_blocks, source_one_hot).sum(),
        VALIDATION_INTERVAL_STEPS,
    )
    options = TrainingOptions(
        STEP_COUNT,
        seed=task.seed,
        validation=validation,
        should_stop=lambda _: time.monotonic() > task.deadline,
        progress=task.progress,
        description="Adapting",
    )
    state = train_recipes({"adaptation": recipe}, options)
    errors = compute_squared_errors(averaged_model, holdout.test_blocks, source_one_hot)
    error_ratio = math.sqrt(errors.sum() / original_errors.sum()) if original_errors.any() else 1.0
    win_count = int((errors < original_errors).sum())
    return Adaptation(replace_weights(model_file, recipe.model), state.step_count, error_ratio, win_count, len(errors))
