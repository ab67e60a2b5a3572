"""`--adapt`: fine-tunes a model on the input itself, and keeps the result only if it wins on held-out blocks."""

import math
import time

import numpy as np

from finedem.core.errors import require_extra
from finedem.core.model_file import ModelFile
from finedem.core.raster import Raster
from finedem.core.sampling import sample_windows
from finedem.core.source_types import RADAR_SOURCE_TYPES
from finedem.methods.base import MethodOptions
from finedem.methods.upscaler import choose_network_scale, is_pair_model

TRAINING_DEADLINE_S = 22.0  # From the start, importing torch included. The scoring after it keeps the total under 30.
WINDOW_SIZE, WINDOW_COUNT = 384, 6


def read_windows(raster: Raster, seed: int) -> list[np.ndarray]:
    """Return a small raster whole, and a seeded sample of a large one."""
    if math.prod(raster.shape) <= 2 * WINDOW_COUNT * WINDOW_SIZE**2:
        return [raster.read_window(raster.window)]
    return [raster.read_window(window) for window in sample_windows(raster, WINDOW_SIZE, WINDOW_COUNT, seed)]


def adapt_model(model_file: ModelFile, raster: Raster, options: MethodOptions) -> tuple[ModelFile, str]:
    """Return the model to use, and a line that says which it is and why."""
    deadline, source_type = time.monotonic() + TRAINING_DEADLINE_S, options.source.source_type
    require_extra("train", "--adapt")
    unchanged = "--adapt kept the original model"
    if is_pair_model(model_file):
        return model_file, f"{unchanged}: it has learned a real product's errors, which the input alone cannot teach"
    if source_type in RADAR_SOURCE_TYPES:
        return (
            model_file,
            f"{unchanged}: {source_type} is too noisy to be its own reference (see finedem train --coarse)",
        )
    from finedem.models.devices import resolve_device
    from finedem.training.adaptation import AdaptationTask, fine_tune_model
    from finedem.training.holdout import is_significant_gain
    from finedem.training.internal_learning import limit_threads

    scale = choose_network_scale(options.scale, source_type, model_file)
    task = AdaptationTask(scale, source_type, options.seed, resolve_device(options.device), deadline, options.progress)
    with limit_threads(options.thread_count):
        result = fine_tune_model(model_file, read_windows(raster, options.seed), task)
    if result is None:
        return model_file, f"{unchanged}: the input has too little terrain to train on and hold out blocks"
    evidence = (
        f"after {result.step_count} steps, the fine-tuned model has {result.error_ratio:.3f} of the original's error "
        f"on the downsampled input, and wins {result.win_count} of {result.block_count} held-out blocks"
    )
    if is_significant_gain(result.error_ratio, result.win_count, result.block_count):
        return result.model_file, f"--adapt used the fine-tuned model: {evidence}"
    return model_file, f"{unchanged}: {evidence}"
