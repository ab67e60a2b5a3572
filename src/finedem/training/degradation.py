"""How each source type's coarse grid is simulated from a fine patch."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.core.source_types import SOURCE_TYPES
from finedem.core.voids import DIRECTION_WEIGHTS, DIRECTIONS
from finedem.training.augmentation import sample_flags, sample_log_uniform, sample_uniform
from finedem.training.radar import RADAR_MODELS, quantize_elevations, sample_smooth_field, simulate_radar
from finedem.training.resampling import (
    DOWNSAMPLING_METHODS,
    build_downsampling_kernel,
    compute_kernel_distances,
    downsample_patches,
    sample_patches_at,
)

# For each source type, the probability of each radar model. In the remainder the patch has no radar errors.
RADAR_PROBABILITIES = {
    "generic": {"srtm1": 0.015, "copernicus": 0.015},
    "srtm1": {"srtm1": 0.95, "srtm3": 0.05},  # Some integer 1-arc-second products, such as AW3D30, are not blurred.
    "srtm3": {"srtm3": 1.0},
    "copernicus": {"copernicus": 1.0},
}
MAX_REPROJECTION_ANGLE = math.radians(4)
REPROJECTION_STRETCH = (0.75, 1.3)
REPROJECTION_METHODS = ("nearest", "bilinear", "bilinear", "cubic", "cubic")


def sample_generic_kernels(count: int, scale: int, device: torch.device) -> Tensor:
    """Return a random mix of the named kernels, point-area blends and Gaussians with a sigma of 0.3-0.6 cells."""
    area, point, antialiased = (build_downsampling_kernel(method, scale, device) for method in DOWNSAMPLING_METHODS)
    selector, blend_weight = torch.rand(2, count, 1, device=device)
    kernels = (-0.5 * (compute_kernel_distances(scale, device) / (0.3 + 0.3 * blend_weight)) ** 2).softmax(1)
    for threshold, kernel in [(0.9, point.lerp(area, blend_weight)), (0.8, antialiased), (0.7, point), (0.38, area)]:
        kernels = torch.where(selector < threshold, kernel, kernels)
    return kernels


def degrade_clean_patches(coarse: Tensor, curvature: Tensor, is_generic: Tensor) -> Tensor:
    """Round some patches lightly. Add noise to some `generic` ones, and round others down to a few terraces."""
    noise_std = curvature * 0.3 * sample_uniform(0, 1, coarse) ** 2 * (is_generic & sample_flags(0.1, coarse))
    coarse = coarse + torch.randn_like(coarse) * noise_std
    step = torch.where(is_generic, sample_log_uniform(0.1, 30, coarse), sample_uniform(0.03, 0.25, coarse))
    is_quantized = sample_flags(torch.where(is_generic, 0.25, 0.12), coarse)
    return torch.where(is_quantized, quantize_elevations(coarse, curvature * step), coarse)


def degrade_patches(fine: Tensor, source_index: Tensor, scale: int) -> Tensor:
    """Return the coarse patches, which lose two coarse cells on each side. `source_index` is into SOURCE_TYPES."""
    device, is_generic = fine.device, source_index == SOURCE_TYPES.index("generic")
    methods = [name if name in DOWNSAMPLING_METHODS else "area" for name in SOURCE_TYPES]
    kernels = torch.stack([build_downsampling_kernel(method, scale, device) for method in methods])[source_index]
    table = [[RADAR_PROBABILITIES.get(source, {}).get(name, 0.0) for name in RADAR_MODELS] for source in SOURCE_TYPES]
    thresholds = torch.tensor(table, device=device).cumsum(1)[source_index]
    radar_index = (torch.rand(len(fine), 1, device=device) >= thresholds).sum(1)
    kernels = torch.where(is_generic[:, None], sample_generic_kernels(len(fine), scale, device), kernels)

    noise_free = downsample_patches(fine, kernels, scale)
    curvature = noise_free.diff(n=2).std((2, 3), keepdim=True) + 1e-9
    coarse = degrade_clean_patches(noise_free, curvature, is_generic[:, None, None, None])
    for index, model in enumerate(RADAR_MODELS.values()):
        if len(selected := (radar_index == index).nonzero()[:, 0]):
            coarse[selected] = simulate_radar(noise_free[selected], curvature[selected], model)
    return coarse


def compute_reprojection_size(size: int) -> int:
    """Return the side of a coarse patch that covers any reprojected patch of side `size`."""
    return 2 * math.ceil(size * (REPROJECTION_STRETCH[1] + MAX_REPROJECTION_ANGLE) / 2) + 4


def reproject_patches(coarse: Tensor, fine: Tensor, size: int, scale: int) -> tuple[Tensor, Tensor]:
    """Warp concentric `coarse` and `fine` patches to a rotated, stretched grid of `size` coarse cells a side.

    The coarse patch is resampled as gdalwarp does it. The fine one is the reference, and always gets cubic.
    """
    angle = MAX_REPROJECTION_ANGLE * sample_uniform(-1, 1, coarse)
    steps = [sample_log_uniform(*REPROJECTION_STRETCH, coarse) for _ in range(2)]
    shifts = [sample_uniform(-0.5, 0.5, coarse) for _ in range(2)]

    def compute_indices(patches: Tensor, factor: int) -> tuple[Tensor, Tensor]:
        positions = torch.arange(size * factor, device=patches.device) - (size * factor - 1) / 2
        y, x, center = positions[:, None] * steps[0], positions * steps[1], (patches.shape[-1] - 1) / 2
        rows, columns = y * angle.cos() + x * angle.sin(), x * angle.cos() - y * angle.sin()
        return rows + shifts[0] * factor + center, columns + shifts[1] * factor + center

    rows, columns = compute_indices(coarse, 1)
    warped = torch.empty_like(rows)
    method_index = torch.randint(len(REPROJECTION_METHODS), (len(coarse),), device=coarse.device)
    for index, method in enumerate(REPROJECTION_METHODS):
        if len(selected := (method_index == index).nonzero()[:, 0]):
            warped[selected] = sample_patches_at(coarse[selected], rows[selected], columns[selected], method)
    curvature = warped.diff(n=2).std((2, 3), keepdim=True) + 1e-9
    rounded = quantize_elevations(warped, curvature * sample_log_uniform(0.05, 1, warped))
    warped = torch.where(sample_flags(0.4, warped), rounded, warped)
    return warped, sample_patches_at(fine, *compute_indices(fine, scale))


def sample_void_masks(patches: Tensor) -> Tensor:
    """Return masks that are true beyond one or two raster edges, or in irregular voids."""
    size = patches.shape[-1]
    positions = torch.arange(size, device=patches.device)
    edge_masks = []
    for coordinate in (positions[:, None], positions):
        distance = torch.where(sample_flags(0.5, patches), coordinate, size - 1 - coordinate)
        edge_masks.append(distance < sample_uniform(-size / 8, size / 4, patches))
    field = sample_smooth_field(patches, 8) + sample_uniform(0, 0.5, patches) * torch.randn_like(patches)
    return torch.where(sample_flags(0.6, patches), edge_masks[0] | edge_masks[1], field > sample_uniform(1, 2, patches))


def extrapolate_patch_voids(patches: Tensor, ring_count: int = 2) -> Tensor:
    """The batched equivalent of `core.voids.extrapolate_voids`, which prepares a tile in inference."""
    height, width = patches.shape[2:]
    weights = torch.tensor(DIRECTION_WEIGHTS, device=patches.device).view(-1, 1, 1)

    def stack_neighbors(x: Tensor, distance: int) -> Tensor:
        padded, starts = F.pad(x, (2, 2, 2, 2), value=torch.nan), (2 + distance * DIRECTIONS).tolist()
        return torch.cat([padded[..., row : row + height, column : column + width] for row, column in starts], 1)

    for _ in range(ring_count):
        ring_mask = F.max_pool2d(patches.isfinite().float(), 3, 1, 1) > 0
        for is_linear in (True, True, False):
            estimates = stack_neighbors(patches, 1)
            estimates = 2 * estimates - stack_neighbors(patches, 2) if is_linear else estimates
            mean = (estimates * weights).nansum(1, True) / (estimates.isfinite() * weights).sum(1, True)
            patches = torch.where(ring_mask & patches.isnan(), mean, patches)
    return patches
