"""The training loop, for every architecture."""

import copy
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from finedem.core.errors import FinedemError, InvalidInputError
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.training.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from finedem.training.recipe import Recipe
from finedem.training.stepper import Stepper

SYNCHRONIZATION_INTERVAL_STEPS = 25  # Keeps a time-based schedule close to the device's queue.

logger = logging.getLogger(__name__)


class DivergenceError(FinedemError, FloatingPointError):
    """A loss is no longer finite."""


@dataclass(frozen=True)
class Validation:
    """Runs at step 0, at each interval and at the end. Training ends with the weights of the lowest error."""

    compute_error: Callable[[], float]  # Called in evaluation mode, without gradients.
    interval_steps: int = 100
    max_stalled_count: int | None = None  # Stop after this many validations without a lower error.


@dataclass(frozen=True)
class TrainingOptions:
    """Training stops at `step_count` or `duration_s`, whichever is first. Both include the runs that it resumes."""

    step_count: int | None = None
    duration_s: float | None = None
    seed: int = 0
    checkpoint_path: Path | None = None  # If the file exists, training resumes from it.
    checkpoint_interval_s: float = 30.0
    history_interval_steps: int = 100
    validation: Validation | None = None
    should_stop: Callable[[TrainingState], bool] | None = None  # Called before each step.
    progress: ProgressCallback = ignore_progress
    description: str = "Training"

    def compute_progress(self, state: TrainingState) -> float:
        limits = ((state.step_count, self.step_count), (state.duration_s, self.duration_s))
        return min(max(used / limit if limit else 1.0 for used, limit in limits if limit is not None), 1.0)


class TrainingRun:
    def __init__(self, recipes: Mapping[str, Recipe], options: TrainingOptions) -> None:
        self.recipes, self.options, self.state = recipes, options, TrainingState()
        torch.manual_seed(options.seed)
        if options.checkpoint_path and options.checkpoint_path.exists():
            self.state = load_checkpoint(options.checkpoint_path, recipes, options.seed)
        self.steppers = {name: Stepper(recipe.train()) for name, recipe in recipes.items()}

    def synchronize_devices(self) -> None:
        for device in {recipe.device for recipe in self.recipes.values() if recipe.device.type == "cuda"}:
            torch.cuda.synchronize(device)

    def record_losses(self) -> None:
        self.synchronize_devices()
        for name, stepper in self.steppers.items():
            if stepper.summed_step_count:
                losses, step = stepper.collect_losses(), self.state.step_count
                self.state.history.setdefault(name, []).append({"step": step, **losses})
                summary = ", ".join(f"{key} {value:.4f}" for key, value in losses.items())
                logger.info("%s: step %d, %.0f s: %s", name, step, self.state.duration_s, summary)
                if not all(map(math.isfinite, losses.values())):
                    raise DivergenceError(f"the loss of {name} is not finite at step {step}: lower the learning rate")
        self.synchronize_devices()

    def validate_models(self, validation: Validation) -> None:
        state = self.state
        if state.validation_errors and state.validation_errors[-1][0] == state.step_count:
            return
        self.synchronize_devices()
        for recipe in self.recipes.values():
            recipe.eval()
        with torch.no_grad():
            error = float(validation.compute_error())
        state.validation_errors.append((state.step_count, math.inf if math.isnan(error) else error))
        for name, recipe in self.recipes.items():
            recipe.train()
            if state.best_step == state.step_count:
                state.best_weights[name] = copy.deepcopy(recipe.model.state_dict())
        self.synchronize_devices()

    def check_early_stop(self) -> bool:
        """Run the validation if it is due, and return whether training should stop."""
        state, validation = self.state, self.options.validation
        if validation and state.step_count % validation.interval_steps == 0:
            self.validate_models(validation)
            stalled_count = sum(step > state.best_step for step, _ in state.validation_errors)
            if stalled_count >= (validation.max_stalled_count or math.inf):
                return True
        return self.options.should_stop is not None and self.options.should_stop(state)

    def write_checkpoint(self) -> None:
        self.record_losses()  # Raises before a diverged state can replace the last checkpoint.
        if self.options.checkpoint_path:
            save_checkpoint(self.options.checkpoint_path, self.recipes, self.state)

    def run_steps(self) -> None:
        options, state = self.options, self.state
        start_time, checkpoint_time = time.monotonic() - state.duration_s, time.monotonic()
        self.synchronize_devices()
        while not self.check_early_stop() and (progress := options.compute_progress(state)) < 1:
            options.progress(options.description, progress, 1.0)
            for stepper in self.steppers.values():
                stepper.run_step(progress)
            state.step_count += 1
            if state.step_count % SYNCHRONIZATION_INTERVAL_STEPS == 0:
                self.synchronize_devices()
            if state.step_count % options.history_interval_steps == 0:
                self.record_losses()
            if any(stepper.is_warming_up for stepper in self.steppers.values()):
                start_time = time.monotonic() - state.duration_s  # It would skip the schedule's own warm-up.
            state.duration_s = (now := time.monotonic()) - start_time
            if options.checkpoint_path and now - checkpoint_time >= options.checkpoint_interval_s:
                self.write_checkpoint()
                checkpoint_time = now


def train_recipes(recipes: Mapping[str, Recipe], options: TrainingOptions) -> TrainingState:
    """Train `recipes` in place, concurrently, for the same number of steps."""
    if options.step_count is None and options.duration_s is None:
        raise InvalidInputError("training needs a limit: set step_count or duration_s")
    run = TrainingRun(recipes, options)
    benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        run.run_steps()
    finally:
        torch.backends.cudnn.benchmark = benchmark
    if options.validation:
        run.validate_models(options.validation)
    run.write_checkpoint()
    for name, weights in run.state.best_weights.items():
        recipes[name].model.load_state_dict(weights)
    options.progress(options.description, 1.0, 1.0)
    return run.state
