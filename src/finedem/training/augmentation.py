"""Data augmentation for rasters and for batches of patches."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from finedem.training.resampling import apply_gaussian_blur, sample_patches_at

WATER_FRACTION, BUILDING_FRACTION, SMOOTHED_FRACTION, NOISY_FRACTION = 0.04, 0.04, 0.1, 0.07


def draw_choice[T](values: Sequence[T]) -> T:
    return values[int(torch.randint(len(values), ()))]


def sample_uniform(low: float | Tensor, high: float | Tensor, batch: Tensor) -> Tensor:
    """Return one uniform value per sample of `batch`, shaped for broadcasting."""
    return low + (high - low) * torch.rand(len(batch), 1, 1, 1, device=batch.device)


def sample_log_uniform(low: float | Tensor, high: float | Tensor, batch: Tensor) -> Tensor:
    return low * (high / low) ** sample_uniform(0, 1, batch)


def sample_flags(probability: float | Tensor, batch: Tensor) -> Tensor:
    return sample_uniform(0, 1, batch) < probability


def rotate_raster(elevation: Tensor) -> Tensor:
    """Resample a 2-D raster at a random angle, cell size and cell aspect ratio. Cells outside it are NaN."""
    angle, cell_size, aspect_ratio = (torch.rand(3) * torch.tensor([math.pi / 2, 0.5, 0.35])).tolist()
    height, width = elevation.shape
    cos, sin = math.cos(angle), math.sin(angle)
    y, x = (
        torch.arange(-0.5 * extent, 0.5 * extent, step, device=elevation.device)
        for extent, step in (
            (0.85 * (cos * height + sin * width), (1 + cell_size) * (1 + aspect_ratio)),
            (0.85 * (sin * height + cos * width), 1 + cell_size),
        )
    )
    rows, columns = sin * x + cos * y[:, None] + (height - 1) / 2, cos * x - sin * y[:, None] + (width - 1) / 2
    rotated = sample_patches_at(elevation[None, None], rows[None, None], columns[None, None])[0, 0]
    return torch.where((rows >= 1) & (rows < height - 2) & (columns >= 1) & (columns < width - 2), rotated, torch.nan)


def add_water(patches: Tensor) -> Tensor:
    """Raise all cells below a random water level to that level."""
    mean, std = patches.mean((2, 3), keepdim=True), patches.std((2, 3), keepdim=True)
    return torch.maximum(patches, mean + std * sample_uniform(-1.2, 0.5, patches))


def add_buildings(patches: Tensor, scale: int) -> Tensor:
    """Add a rotated grid of boxes with random heights. Step edges in training reduce ringing."""
    positions = torch.arange(patches.shape[-1], device=patches.device)
    y, x, angle = positions[:, None], positions, sample_uniform(0, math.pi / 2, patches)
    coverage, box_index = torch.ones_like(patches), torch.zeros_like(patches, dtype=torch.long)
    for coordinate in (x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()):
        period = scale * sample_log_uniform(4, 30, patches)
        phase = coordinate / period + sample_uniform(0, 1, patches)
        edge_distance = (sample_uniform(0.15, 0.42, patches) - (phase % 1 - 0.5).abs()) * period
        coverage, box_index = coverage * edge_distance.clamp(0, 1), 37 * box_index + phase.floor().long()
    height_table = (torch.rand(len(patches), 256, device=patches.device) - 0.4).clamp(min=0)
    box_heights = height_table.gather(1, box_index.flatten(1) % 256).view_as(patches)
    roughness = patches[..., ::scale].diff(n=2).std((2, 3), keepdim=True)
    return patches + coverage * box_heights * roughness * sample_log_uniform(5, 1000, patches)


def smooth_patches(patches: Tensor, scale: int) -> Tensor:
    """Imitate an oversampled DEM. Its point samples look like cell means, and must not be sharpened as much."""
    return apply_gaussian_blur(patches, scale * sample_uniform(0.18, 0.36, patches))


def add_survey_noise(patches: Tensor) -> Tensor:
    """Add white noise, which downsampling almost hides, at about the median second difference."""
    curvature = patches.diff(n=2).abs().flatten(1).median(1).values[:, None, None, None]
    return patches + torch.randn_like(patches) * curvature * sample_log_uniform(0.4, 2, patches)


def augment_patches(patches: Tensor, scale: int) -> Tensor:
    """Apply at most one augmentation to each of the square `patches`, in place."""
    selector = torch.rand(len(patches), device=patches.device)
    augmentations: list[tuple[float, Callable[[Tensor], Tensor]]] = [
        (WATER_FRACTION, add_water),
        (BUILDING_FRACTION, partial(add_buildings, scale=scale)),
        (SMOOTHED_FRACTION, partial(smooth_patches, scale=scale)),
        (NOISY_FRACTION, add_survey_noise),
    ]
    for fraction, augment in augmentations:
        if len(indices := ((selector >= 0) & (selector < fraction)).nonzero()[:, 0]):
            patches[indices] = augment(patches[indices])
        selector -= fraction
    return patches
