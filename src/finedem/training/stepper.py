"""Runs one recipe's steps. On CUDA each recipe has its own stream and replays a CUDA graph, so small models overlap."""

import logging

import torch
from torch import Tensor

from finedem.training.recipe import Batch, Recipe

EAGER_STEP_COUNT = 3  # Before capture: they select cuDNN's algorithms and allocate the optimizers' state.

logger = logging.getLogger(__name__)


class Stepper:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.batches = recipe, recipe.generate_batches()
        self.stream = torch.cuda.Stream(recipe.device) if recipe.device.type == "cuda" else None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.static_batch: Batch = []
        self.loss_sums: dict[str, Tensor] = {}
        self.step_count = self.summed_step_count = 0

    @property
    def is_warming_up(self) -> bool:
        """Whether the last step included CUDA's one-time work, which takes seconds."""
        return self.stream is not None and self.step_count <= EAGER_STEP_COUNT + 1

    def update_parameters(self, batch: Batch) -> None:
        for name, loss in self.recipe.run_step(batch).items():
            if name not in self.loss_sums:
                self.loss_sums[name] = torch.zeros((), device=loss.device)
            self.loss_sums[name] += loss.detach()

    def capture_graph(self, batch: Batch) -> None:
        self.static_batch, graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self.stream):
                self.update_parameters(self.static_batch)
            self.graph = graph
        except RuntimeError:
            logger.warning("CUDA graph capture failed; continuing without it", exc_info=True)
            self.recipe.zero_grad()

    def run_step(self, progress: float) -> None:
        self.step_count, self.summed_step_count = self.step_count + 1, self.summed_step_count + 1
        if self.stream is None:
            self.recipe.set_progress(progress)
            self.update_parameters(next(self.batches))
            return
        with torch.cuda.stream(self.stream):
            self.recipe.set_progress(progress)
            batch = next(self.batches)
            if self.step_count == EAGER_STEP_COUNT + 1 and self.recipe.supports_cuda_graph:
                self.capture_graph(batch)
            if self.graph is None:
                self.update_parameters(batch)
            else:
                torch._foreach_copy_(self.static_batch, batch)
                self.graph.replay()
        if self.step_count <= EAGER_STEP_COUNT:
            self.stream.synchronize()  # Recipes share lazily built tensors, such as the sampler's origins.

    def collect_losses(self) -> dict[str, float]:
        """Return the mean losses since the last call. The device must be idle."""
        losses = {name: float(total) / self.summed_step_count for name, total in self.loss_sums.items()}
        for total in self.loss_sums.values():
            total.zero_()
        self.summed_step_count = 0
        return losses
