"""Bicubic resampling and detrending of square windows, as matrix products that run on any device."""

import numpy as np
import torch
from torch import Tensor, nn

from finedem.core.bicubic import KERNEL_RADIUS, build_resize_matrix

TREND_KERNEL = np.array([1, 6, 15, 20, 15, 6, 1]) / 64  # A Gaussian with a sigma of 1.2 coarse cells.


def build_padding_matrix(size: int, padding: int) -> np.ndarray:
    """Return the (size + 2 * padding, size) matrix of odd reflection, which preserves planes."""
    return np.pad(np.eye(size), ((padding, padding), (0, 0)), mode="reflect", reflect_type="odd")


def build_bicubic_matrix(size: int, input_scale: int, output_scale: int) -> np.ndarray:
    """Resample `size` coarse cells from `input_scale` to `output_scale` values per cell."""
    padded_size, margin = size + 2 * KERNEL_RADIUS, KERNEL_RADIUS * output_scale
    resize_matrix = build_resize_matrix(padded_size * input_scale, padded_size * output_scale)
    return (resize_matrix @ build_padding_matrix(size * input_scale, KERNEL_RADIUS * input_scale))[margin:-margin]


def apply_separable(grid: Tensor, matrix: Tensor) -> Tensor:
    """Return `matrix @ grid @ matrix.T`, in a form that an exported graph stores the matrix once for."""
    transposed = matrix.T
    return ((grid.transpose(-2, -1) @ transposed).transpose(-2, -1)) @ transposed


class WindowResampler(nn.Module):
    """Operators on the last two axes of a window of `size` by `size` coarse cells. They need float32."""

    upsampling_matrix: Tensor
    downsampling_matrix: Tensor
    inverse_matrix: Tensor
    trend_matrix: Tensor

    def __init__(self, size: int, scale: int) -> None:
        super().__init__()
        padding_matrix = build_padding_matrix(size, len(TREND_KERNEL) // 2)
        up, down = build_bicubic_matrix(size, 1, scale), build_bicubic_matrix(size, scale, 1)
        matrices = {
            "upsampling_matrix": up,
            "downsampling_matrix": down,
            "inverse_matrix": up @ np.linalg.inv(down @ up),
            "trend_matrix": sum(weight * padding_matrix[tap : tap + size] for tap, weight in enumerate(TREND_KERNEL)),
        }
        for name, matrix in matrices.items():
            self.register_buffer(name, torch.tensor(matrix, dtype=torch.float32), persistent=False)

    def upsample_grid(self, coarse: Tensor) -> Tensor:
        return apply_separable(coarse, self.upsampling_matrix)

    def downsample_grid(self, fine: Tensor) -> Tensor:
        return apply_separable(fine, self.downsampling_matrix)

    def invert_downsampling(self, coarse: Tensor) -> Tensor:
        """Return the limit of back-projection: the bicubic surface whose downsampling is `coarse`."""
        return apply_separable(coarse, self.inverse_matrix)

    def compute_trend(self, coarse: Tensor) -> Tensor:
        return apply_separable(coarse, self.trend_matrix)
