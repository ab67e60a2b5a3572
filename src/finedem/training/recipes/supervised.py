"""The recipe of EDSR, SRCNN and VDSR, and the base of the other published recipes."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from finedem.core.resampling import CUBIC_RADIUS
from finedem.models.window_model import WindowModel
from finedem.training.dataset import PatchSampler
from finedem.training.optimizers import (
    Schedule,
    ScheduledOptimizer,
    compute_constant_factor,
    create_adam,
    create_muon_optimizer,
)
from finedem.training.recipe import Batch, Recipe
from finedem.training.recipes.published_settings import PublishedSettings
from finedem.training.resampling import build_downsampling_kernel, downsample_patches

ADAM_BETA2 = 0.999
SGD_WEIGHT_DECAY, SGD_MAX_GRADIENT_NORM = 1e-4, 0.01
MUON_WEIGHT_DECAY, MUON_TO_ADAM_RATE = 0.02, 5
MAX_NORMALIZED_VALUE = 16.0  # Bounds a window whose samples are constant although its fine cells are not.

PIXEL_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "l1": lambda error: error.abs().mean(),
    "mse": lambda error: error.square().mean(),
    "half-squared-sum": lambda error: error.square().sum() / (2 * len(error)),
    "half-absolute-sum": lambda error: error.abs().sum() / (2 * len(error)),
}
SCHEDULES: dict[str, Schedule] = {
    "constant": compute_constant_factor,
    "edsr": lambda progress: 1.0 if progress < 2 / 3 else 0.5,  # Halved at 200,000 of 300,000 steps.
    "vdsr": lambda progress: 0.1 ** int(5 * progress),  # Divided by 10 every 10 of 50 epochs.
}


def create_optimizer(network: nn.Module, settings: PublishedSettings) -> ScheduledOptimizer:
    parameters, rate, schedule = list(network.parameters()), settings.learning_rate, SCHEDULES[settings.schedule]
    if settings.optimizer == "muon":
        kernels = [p for p in parameters if p.ndim == 4][1:-1]  # Without the input and output layers.
        for kernel in kernels:  # The activations follow the kernels into the layout that is fastest on any device.
            kernel.data = kernel.data.contiguous(memory_format=torch.channels_last)
        return create_muon_optimizer(parameters, kernels, rate, rate / MUON_TO_ADAM_RATE, MUON_WEIGHT_DECAY)
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(parameters, rate, settings.beta1, weight_decay=SGD_WEIGHT_DECAY, fused=True)
        return ScheduledOptimizer(
            sgd, schedule=schedule, max_gradient_norm=SGD_MAX_GRADIENT_NORM, clip_per_parameter=True
        )
    adam = create_adam(parameters, rate, (settings.beta1, ADAM_BETA2))
    return ScheduledOptimizer(adam, schedule=schedule, max_gradient_norm=None)


def sample_index(count: int) -> int:
    return int(torch.randint(count, ()))


class SupervisedRecipe(Recipe):
    model: WindowModel

    def __init__(self, model: WindowModel, sampler: PatchSampler, settings: PublishedSettings) -> None:
        super().__init__()
        self.model, self.sampler, self.settings = model.to(sampler.device), sampler, settings
        self.scale = model.window.scale
        self.kernel = build_downsampling_kernel(model.window.source_type, self.scale, sampler.device)[None]
        self.optimizers = {"generator": create_optimizer(model.network, settings)}

    def sample_pairs(self, count: int, size: int) -> tuple[Tensor, Tensor]:
        """Return coarse grids of `size` cells a side, and the fine grids under them."""
        fine = self.sampler.sample_patches(count, (size + 2 * CUBIC_RADIUS) * self.scale)
        margin = CUBIC_RADIUS * self.scale
        return downsample_patches(fine, self.kernel, self.scale), fine[..., margin:-margin, margin:-margin]

    def sample_normalized(self) -> tuple[Tensor, Tensor]:
        """Return the network's input and target for whole windows."""
        coarse, fine = self.sample_pairs(self.settings.batch_size, self.model.window.window_size)
        normalization = self.model.normalize_window(coarse)
        return self.model.build_input(normalization), normalization.normalize_fine(fine)

    def crop_patches(self, network_input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        size, input_size = self.settings.patch_size, network_input.shape[-1]
        if not 0 < size < input_size:
            return network_input, target
        row, column, factor = *(sample_index(input_size - size + 1) for _ in range(2)), target.shape[-1] // input_size
        return (
            network_input.narrow(2, row, size).narrow(3, column, size),
            target.narrow(2, row * factor, size * factor).narrow(3, column * factor, size * factor),
        )

    def generate_batches(self) -> Iterator[Batch]:
        while True:
            patches = self.crop_patches(*self.sample_normalized())
            yield [patch.clamp(-MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE) for patch in patches]

    def enable_autocast(self) -> torch.autocast:
        # bfloat16 resolves a detrended window, but not one that is scaled by its range.
        is_enabled = self.device.type == "cuda" and self.model.window.is_detrended
        return torch.autocast(self.device.type, torch.bfloat16, is_enabled, cache_enabled=False)

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        network_input, target = batch
        with self.enable_autocast():
            error = self.model.network(network_input).float() - target
        self.optimizers["generator"].minimize(PIXEL_LOSSES[self.settings.loss](error))
        return {"l1": error.detach().abs().mean()}

    def describe_settings(self) -> dict[str, Any]:
        return asdict(self.settings)
