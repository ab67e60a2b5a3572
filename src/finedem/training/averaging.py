"""Weight averaging around any recipe."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from finedem.training.recipe import Batch, Recipe

WINDOW_FRACTION = 0.125  # The average spans about this fraction of the steps so far.


class AveragedRecipe(Recipe):
    """`model` is a moving average of the weights that `recipe` trains.

    At a high learning rate the latest weights are noisy, so early stopping on them would end a run that is improving.
    """

    step_count: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.model = recipe, copy.deepcopy(recipe.model).requires_grad_(False)
        self.optimizers, self.supports_cuda_graph = recipe.optimizers, recipe.supports_cuda_graph
        self.register_buffer("step_count", torch.zeros((), device=recipe.device))

    def generate_batches(self) -> Iterator[Batch]:
        return self.recipe.generate_batches()

    def set_progress(self, progress: float) -> None:
        self.recipe.set_progress(progress)

    def describe_settings(self) -> dict[str, Any]:
        return self.recipe.describe_settings() | {"averaged_fraction": WINDOW_FRACTION}

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.recipe.run_step(batch)
        with torch.no_grad():
            weight = 1 / (1 + WINDOW_FRACTION * self.step_count)
            for average, latest in zip(self.model.parameters(), self.recipe.model.parameters(), strict=True):
                average.lerp_(latest, weight)
            self.step_count += 1
        return losses
