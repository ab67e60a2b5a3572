"""Training examples for the upscaler: simulated coarse patches and the residuals of their cubic interpolation."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.core.neighborhoods import crop_border
from finedem.core.resampling import CUBIC_RADIUS
from finedem.core.source_types import SOURCE_TYPES
from finedem.training.augmentation import augment_patches
from finedem.training.dataset import PatchSampler
from finedem.training.degradation import (
    compute_reprojection_size,
    degrade_patches,
    extrapolate_patch_voids,
    reproject_patches,
    sample_void_masks,
)
from finedem.training.resampling import interpolate_subcells

REPROJECTED_FRACTIONS = {"generic": 0.08, "srtm1": 0.15, "srtm3": 0.15, "copernicus": 0.25}
VOID_FRACTION = 0.15
MIN_RELATIVE_ERROR = 1e-5  # Of cubic, over a patch's relief. Below it the residual is rounding noise.


class Examples(NamedTuple):
    """Patches of one scale, each divided by cubic's RMSE on it, so that its relief has no weight in a loss."""

    dem: Tensor  # (N, 1, H + 4, W + 4), with NaN beyond the two rings extrapolated into voids.
    source_one_hot: Tensor
    valid_mask: Tensor  # (N, 1, H, W), as 0 or 1.
    residual: Tensor  # (N, scale², H, W), zero in voids.
    reference: Tensor  # (N, 1, H * scale, W * scale), finite in voids too.
    cubic_gradient_mae: Tensor  # (N,)

    @property
    def scale(self) -> int:
        return self.reference.shape[-1] // self.residual.shape[-1]


def compute_gradient_mae(error: Tensor, scale: int) -> Tensor:
    """Return each sample's mean absolute difference between adjacent fine cells of (N, scale², H, W)."""
    fine = F.pixel_shuffle(error, scale)
    return fine.diff(dim=2).abs().mean((1, 2, 3)) + fine.diff(dim=3).abs().mean((1, 2, 3))


def build_examples(coarse: Tensor, reference: Tensor, source_index: Tensor) -> Examples:
    """Pair `coarse`, which has two cells of padding and NaN in voids, with the fine `reference` of its interior.

    Patches that cubic reproduces, such as flat water, are dropped.
    """
    scale = reference.shape[-1] // (coarse.shape[-1] - 2 * CUBIC_RADIUS)
    valid_mask, dem = crop_border(coarse, CUBIC_RADIUS).isfinite(), coarse.clone()
    if len(selected := coarse.isnan().flatten(1).any(1).nonzero()[:, 0]):
        dem[selected] = extrapolate_patch_voids(coarse[selected])
    residual = torch.where(valid_mask, F.pixel_unshuffle(reference, scale) - interpolate_subcells(dem, scale), 0)
    cubic_rmse = residual.square().mean((1, 2, 3), keepdim=True).sqrt()
    relief = reference.std((1, 2, 3), keepdim=True)
    kept = ((cubic_rmse > MIN_RELATIVE_ERROR * relief) & (relief > 1e-4)).flatten().nonzero()[:, 0]
    dem, residual, reference = (tensor[kept] / cubic_rmse[kept] for tensor in (dem, residual, reference))
    source_one_hot = F.one_hot(source_index[kept], len(SOURCE_TYPES)).float()
    gradient_mae = compute_gradient_mae(residual, scale)
    return Examples(dem, source_one_hot, valid_mask[kept].float(), residual, reference, gradient_mae)


def simulate_patches(
    sampler: PatchSampler, source_index: Tensor, size: int, scale: int, is_reprojected: bool = False
) -> tuple[Tensor, Tensor]:
    """Return coarse patches of `size` cells a side, and the fine patches of the same extent."""
    source_size = compute_reprojection_size(size) if is_reprojected else size
    fine = augment_patches(sampler.sample_patches(len(source_index), (source_size + 2 * CUBIC_RADIUS) * scale), scale)
    coarse = degrade_patches(fine, source_index, scale)
    if is_reprojected:
        return reproject_patches(coarse, fine, size, scale)
    return coarse, crop_border(fine, CUBIC_RADIUS * scale)


def sample_examples(
    sampler: PatchSampler, count: int, patch_size: int, scale: int, source_weights: Mapping[str, float]
) -> Examples:
    """Return at most `count` examples in random order, with source types in the proportions of `source_weights`."""
    device, size = sampler.device, patch_size + 2 * CUBIC_RADIUS
    weights, fractions = (
        torch.tensor([table.get(name, 0.0) for name in SOURCE_TYPES], device=device)
        for table in (source_weights, REPROJECTED_FRACTIONS)
    )
    source_index = torch.multinomial(weights.float(), count, replacement=True)
    is_reprojected = torch.rand(count, device=device) < fractions[source_index]
    is_reprojected &= sampler.has_patches((compute_reprojection_size(size) + 2 * CUBIC_RADIUS) * scale)
    coarse, fine = (torch.empty(count, 1, side, side, device=device) for side in (size, size * scale))
    for flag in (False, True):
        if len(selected := (is_reprojected == flag).nonzero()[:, 0]):
            coarse[selected], fine[selected] = simulate_patches(sampler, source_index[selected], size, scale, flag)
    has_voids = torch.rand(count, 1, 1, 1, device=device) < VOID_FRACTION
    coarse.masked_fill_(has_voids & sample_void_masks(coarse), torch.nan)
    return build_examples(coarse, crop_border(fine, CUBIC_RADIUS * scale), source_index)
