"""Resampling of batches of patches, of shape (N, 1, H, W), in torch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.core.resampling import CUBIC_RADIUS, evaluate_keys_kernel
from finedem.models.conditioning import compute_subcell_offsets

DOWNSAMPLING_METHODS = ("area", "point", "antialiased")
KERNEL_CELLS = 2 * CUBIC_RADIUS + 1  # The support of every kernel, in coarse cells.


def compute_kernel_distances(scale: int, device: torch.device) -> Tensor:
    """Return the distance of each kernel element from the coarse cell's centre, in coarse cells."""
    size = KERNEL_CELLS * scale
    return (torch.arange(size, device=device) - (size - 1) / 2) / scale


def build_downsampling_kernel(method: str, scale: int, device: torch.device) -> Tensor:
    distance = compute_kernel_distances(scale, device)
    if method == "area":
        weights = (distance.abs() < 0.5).float()
    else:
        weights = evaluate_keys_kernel(distance * {"point": scale, "antialiased": 1}[method])
    return weights / weights.sum()


def build_band_matrices(kernels: Tensor, size: int, stride: int = 1) -> Tensor:
    """Return the matrices of an unpadded, strided convolution of `size` cells with each of the (N, K) `kernels`."""
    kernel_size, device = kernels.shape[1], kernels.device
    starts = torch.arange(0, size - kernel_size + 1, stride, device=device)
    index = (torch.arange(size, device=device) - starts[:, None]).clamp(-1, kernel_size) + 1
    return F.pad(kernels, (1, 1))[:, index][:, None]


def downsample_patches(fine: Tensor, kernels: Tensor, scale: int) -> Tensor:
    """Apply one separable kernel per patch, or one to all. The output loses two coarse cells on each side."""
    rows, columns = (build_band_matrices(kernels, size, scale) for size in fine.shape[2:])
    return rows @ fine @ columns.mT


def pad_odd_reflection(x: Tensor, width: int, dims: tuple[int, ...] = (-2, -1)) -> Tensor:
    """Pad both sides of `dims` by odd reflection, which preserves planes. `width` is less than their sizes."""
    for dim in dims:
        first, last = x.narrow(dim, 0, 1), x.narrow(dim, -1, 1)
        leading, trailing = x.narrow(dim, 1, width).flip(dim), x.narrow(dim, -width - 1, width).flip(dim)
        x = torch.cat([2 * first - leading, x, 2 * last - trailing], dim)
    return x


def apply_gaussian_blur(patches: Tensor, sigma: Tensor, column_sigma: Tensor | None = None) -> Tensor:
    """Blur square patches, preserving planes. The sigmas are (N, 1, 1, 1), in cells, and at most about 1.5."""
    size, device, radius = patches.shape[-1], patches.device, 4
    distance = torch.arange(size, device=device)[:, None] - torch.arange(-radius, size + radius, device=device)
    padding = pad_odd_reflection(torch.eye(size, device=device), radius, dims=(0,))
    rows = (-0.5 * (distance / sigma) ** 2).softmax(-1) @ padding
    columns = rows if column_sigma is None else (-0.5 * (distance / column_sigma) ** 2).softmax(-1) @ padding
    return rows @ patches @ columns.mT


def interpolate_subcells(padded: Tensor, scale: int) -> Tensor:
    """Return the cubic convolution of (N, 1, H + 4, W + 4) as (N, scale², H, W), in pixel-shuffle order."""
    taps = torch.arange(-CUBIC_RADIUS, CUBIC_RADIUS + 1, device=padded.device)
    weights = evaluate_keys_kernel(taps - compute_subcell_offsets(scale, padded.device)[..., None])
    kernels = (weights[:, 0, :, None] * weights[:, 1, None, :]).flatten(1)
    neighbors = padded[:, 0].unfold(1, KERNEL_CELLS, 1).unfold(2, KERNEL_CELLS, 1).flatten(3)
    return (neighbors @ kernels.T).permute(0, 3, 1, 2)


def sample_patches_at(patches: Tensor, rows: Tensor, columns: Tensor, resampling: str = "cubic") -> Tensor:
    """Interpolate at (N, 1, h, w) fractional indices, by nearest, bilinear or cubic. Edge cells are repeated.

    grid_sample's bicubic mode (a = -0.75) does not reproduce planes, so this gathers with Keys' a = -0.5.
    """
    height, width = patches.shape[2:]
    cells = patches.flatten(1)

    def list_taps(positions: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
        start = positions.round() if resampling == "nearest" else positions.floor()
        taps = []
        for offset in {"nearest": (0,), "bilinear": (0, 1), "cubic": (-1, 0, 1, 2)}[resampling]:
            distance = (start + offset - positions).abs() * (resampling != "nearest")
            weight = evaluate_keys_kernel(distance) if resampling == "cubic" else 1 - distance
            taps.append(((start.long() + offset).clamp(0, size - 1), weight))
        return taps

    column_taps, result = list_taps(columns, width), torch.zeros_like(rows)
    for row, row_weight in list_taps(rows, height):
        for column, column_weight in column_taps:
            result += cells.gather(1, (row * width + column).flatten(1)).view_as(rows) * row_weight * column_weight
    return result
