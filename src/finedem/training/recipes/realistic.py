"""The recipe of `realistic`: a noise-conditioned upscaler, trained for the reference's texture as well as its RMSE."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from finedem.core.model_file import ModelFile
from finedem.models.upscaler import Upscaler
from finedem.training.dataset import PatchSampler
from finedem.training.examples import Examples
from finedem.training.optimizers import ScheduledOptimizer, create_adam
from finedem.training.recipe import Batch
from finedem.training.recipes.upscaler import UpscalerRecipe, UpscalerSettings, prepare_model, split_batch

SPECTRUM_BINS_PER_CYCLE = 4  # Per cycle per coarse cell.
DISCRIMINATOR_WIDTH = 48


@dataclass(frozen=True)
class RealisticSettings(UpscalerSettings):
    spectrum_weight: float = 0.4
    roughness_weight: float = 10.0
    radar_texture_factor: float = 0.3  # Of those two weights: on a real product, full texture loses to cubic.
    grid_weight: float = 2.0
    adversarial_weight: float = 0.05
    discriminator_lr: float = 0.0005


PRESET = RealisticSettings(
    {"levels": [[32, 4], [64, 2]], "rank": 32, "noise_channels": 8},
    adam_lr=0.0015,
    gradient_weight=0.0,
    max_ratio=0.97,
    excess_weight=12.0,
)


def build_discriminator() -> nn.Sequential:
    """Return a spectrally normalized patch discriminator (Miyato et al., 2018)."""
    width, layers = DISCRIMINATOR_WIDTH, []
    for shape in ((8, width, 4, 2), (width, width, 3, 1), (width, 2 * width, 4, 2), (2 * width, 2 * width, 3, 1)):
        layers += [spectral_norm(nn.Conv2d(*shape, padding=1)), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(2 * width, 1, 1))


def compute_second_differences(surface: Tensor) -> Tensor:
    return torch.cat([surface.diff(2, 2)[..., 1:-1], surface.diff(2, 3)[..., 1:-1, :]], 1)


def build_discriminator_input(surface: Tensor, residual: Tensor, examples: Examples, size: int) -> Tensor:
    """Return `size`² fine cells of the curvature, the residual and the scale. None depends on the plane or unit."""
    start = (surface.shape[-1] - size - 2) // 2
    surface, residual = (x[..., start : start + size + 2, start : start + size + 2] for x in (surface, residual))
    curvature = compute_second_differences(surface) * examples.scale
    fields = [curvature, compute_second_differences(residual) * examples.scale, residual[..., 1:-1, 1:-1]]
    laplacian = curvature.sum(1, keepdim=True)
    constants = [torch.full_like(laplacian, examples.scale - 3.0), torch.ones_like(laplacian)]
    return 2 * torch.cat([*fields, 2 * laplacian, *constants], 1).asinh()


def compute_log_spectrum(surface: Tensor, scale: int) -> Tensor:
    """Return the log power of the Laplacian, which leaks less than that of elevations, in square frequency bins."""
    laplacian = F.pad(compute_second_differences(surface).sum(1, keepdim=True), (1, 1, 1, 1))
    size = laplacian.shape[-1]
    window = torch.hann_window(size, device=surface.device).sqrt()
    power = torch.view_as_real(torch.fft.rfft2(laplacian * window * window[:, None], norm="ortho")).square().sum(-1)
    return (F.avg_pool2d(power, max(size // scale // SPECTRUM_BINS_PER_CYCLE, 1)) + 1e-3).log()


def compute_roughness(surface: Tensor) -> Tensor:
    """Return each sample's mean 3×3 standard deviation, the quantity whose bias is DR."""
    neighbors = surface[:, 0].unfold(1, 3, 1).unfold(2, 3, 1).flatten(3)
    deviations = neighbors - neighbors.mean(3, keepdim=True)
    return (deviations.square().sum(3) / 8 + 1e-6).sqrt().mean((1, 2))


def compute_grid_visibility(surface: Tensor, scale: int) -> Tensor:
    """Return how much each sample's curvature varies with the position within a coarse cell, relative to its mean."""
    curvature = compute_second_differences(surface).abs()
    size = curvature.shape[-1] // scale * scale
    profiles = torch.stack([curvature[:, 0].mean(2), curvature[:, 1].mean(1)], 1)[..., :size]
    phases = profiles.unflatten(2, (-1, scale)).mean(2)
    return (phases / (phases.mean(2, keepdim=True) + 1e-3) - 1).abs().mean((1, 2))


class RealisticRecipe(UpscalerRecipe):
    settings: RealisticSettings

    def __init__(self, model: Upscaler, sampler: PatchSampler, settings: RealisticSettings) -> None:
        super().__init__(model, sampler, settings)
        self.discriminator = build_discriminator().to(sampler.device)
        adam = create_adam(self.discriminator.parameters(), settings.discriminator_lr, (0.5, 0.99))
        self.optimizers["discriminator"] = ScheduledOptimizer(adam)

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        groups, settings = split_batch(batch), self.settings
        errors = self.predict_errors(groups)[0]
        losses = self.compute_losses(groups, errors)
        size = min(64, *(group.reference.shape[-1] - 2 for group in groups))
        spectrum_errors, roughness_errors, grid_errors, real_inputs, fake_inputs = [], [], [], [], []
        for group, error in zip(groups, errors, strict=True):
            fine_error, residual = (F.pixel_shuffle(x, group.scale) for x in (error, group.residual))
            surface, reference = group.reference + fine_error, group.reference
            spectrum_error = compute_log_spectrum(surface, group.scale) - compute_log_spectrum(reference, group.scale)
            factor = 1 + (settings.radar_texture_factor - 1) * (group.source_one_hot @ self.is_radar)
            spectrum_errors.append(factor * spectrum_error.abs().mean((1, 2, 3)))
            grid_errors.append(compute_grid_visibility(surface, group.scale))
            roughness_error = compute_roughness(surface) - compute_roughness(reference)
            roughness_errors.append(factor * roughness_error.abs() / (group.cubic_gradient_mae + 1e-3))
            real_inputs.append(build_discriminator_input(reference, residual, group, size))
            fake_inputs.append(build_discriminator_input(surface, residual + fine_error, group, size))
        with self.enable_autocast():
            inputs = torch.cat(real_inputs + fake_inputs).contiguous(memory_format=torch.channels_last)
            real_scores, fake_scores = self.discriminator(inputs).float().chunk(2)
        losses["spectrum"], losses["roughness"] = torch.cat(spectrum_errors).mean(), torch.cat(roughness_errors).mean()
        losses["grid"] = torch.cat(grid_errors).mean()
        losses["discriminator"] = F.softplus(-real_scores).mean() + F.softplus(fake_scores).mean()
        losses["loss"] = (
            losses["loss"]
            + settings.spectrum_weight * losses["spectrum"]
            + settings.roughness_weight * losses["roughness"]
            + settings.grid_weight * losses["grid"]
            + settings.adversarial_weight * F.softplus(-fake_scores).mean()
        )
        self.optimizers["model"].minimize(losses["loss"], retain_graph=True)
        self.optimizers["discriminator"].minimize(losses["discriminator"])
        return losses


def create_recipe(
    name: str, sampler: PatchSampler, scale: int | None, init: ModelFile | None, options: Mapping[str, Any]
) -> RealisticRecipe:
    model, settings = prepare_model(PRESET, scale, init, options)
    return RealisticRecipe(model, sampler, settings)
