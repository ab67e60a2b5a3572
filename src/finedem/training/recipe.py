"""The interface between the training loop and an architecture's data, losses and optimizers."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from finedem.core.model_file import ModelFile
from finedem.models.base import Architecture
from finedem.training.optimizers import ScheduledOptimizer

type Batch = list[Tensor]


class Recipe(nn.Module):
    """A checkpoint holds all submodules and buffers, such as a discriminator, and all of `optimizers`."""

    model: Architecture  # The module that is exported.
    optimizers: dict[str, ScheduledOptimizer]
    supports_cuda_graph = True

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def generate_batches(self) -> Iterator[Batch]:
        """Yield batches without end. Draw from torch's random generators, which the loop seeds and checkpoints."""
        raise NotImplementedError

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        """Update the parameters with each optimizer's `minimize`, and return named scalar losses.

        On CUDA this is captured once and replayed, so batch shapes must be constant, and it must neither synchronize
        with the host nor branch on Python state. Otherwise, set `supports_cuda_graph` to False.
        """
        raise NotImplementedError

    def set_progress(self, progress: float) -> None:
        """Called before each step, outside the CUDA graph, with `progress` from 0 to 1."""
        for optimizer in self.optimizers.values():
            optimizer.set_progress(progress)

    def describe_settings(self) -> dict[str, Any]:
        """Return the hyperparameters, for the model file's provenance."""
        return {}

    def enable_autocast(self) -> torch.autocast:
        """Return a context that computes in bfloat16 on CUDA, and changes nothing on the CPU."""
        return torch.autocast(self.device.type, torch.bfloat16, self.device.type == "cuda", cache_enabled=False)

    def export(self, provenance: Mapping[str, Any]) -> ModelFile:
        from finedem.training.export import export_model

        return export_model(self.model, {"recipe": self.describe_settings(), **provenance})


def shuffle_batches(chunks: list[Batch], batch_size: int) -> Iterator[Batch]:
    """Concatenate `chunks`, shuffle the samples and yield full batches."""
    tensors = [torch.cat(parts) for parts in zip(*chunks, strict=True)]
    order = torch.randperm(len(tensors[0]), device=tensors[0].device)
    tensors = [tensor[order] for tensor in tensors]
    for start in range(0, len(order) - batch_size + 1, batch_size):
        yield [tensor[start : start + batch_size] for tensor in tensors]
