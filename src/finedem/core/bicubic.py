"""MATLAB's bicubic resampler (`imresize`), and back-projection with it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from finedem.core.resampling import evaluate_keys_kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Kernel = Callable[[np.ndarray], np.ndarray]
"""Maps distances in cells to weights. It is zero beyond KERNEL_RADIUS."""

KERNEL_RADIUS = 2
BACK_PROJECTION_ITERATIONS = 10


@lru_cache(maxsize=256)
def build_resize_matrix(
    input_size: int, output_size: int, kernel: Kernel = evaluate_keys_kernel, antialias: bool = True
) -> csr_array:
    """Return the sparse (output_size, input_size) resampling matrix: aligned cell centres and mirrored edges.

    With `antialias`, downsampling widens the kernel by the size ratio. The result is cached: do not modify it.
    """
    from scipy.sparse import csr_array

    kernel_width = max(input_size / output_size, 1) if antialias else 1
    centers = ((2 * np.arange(output_size)[:, None] + 1) * input_size - output_size) / (2 * output_size)
    radius = math.ceil(KERNEL_RADIUS * kernel_width)
    indices = np.floor(centers).astype(np.int32) + np.arange(1 - radius, radius + 1, dtype=np.int32)
    weights = kernel((indices - centers) / kernel_width)
    weights = weights / weights.sum(axis=1, keepdims=True)
    indices %= 2 * input_size
    columns = np.minimum(indices, 2 * input_size - 1 - indices)
    rows, taps = np.nonzero(abs(weights) > 1e-12)  # A zero weight must not propagate NaN.
    return csr_array((weights[rows, taps], (rows, columns[rows, taps])), shape=(output_size, input_size))


def apply_separable_matrices(array: np.ndarray, row_matrix: csr_array, column_matrix: csr_array) -> np.ndarray:
    """Return `row_matrix @ array @ column_matrix.T`, in float32 if that holds `array`, otherwise in float64."""
    dtype = np.result_type(array, np.float32)
    row_matrix, column_matrix = row_matrix.astype(dtype), column_matrix.astype(dtype)
    if row_matrix.shape[0] < row_matrix.shape[1]:  # Transposing is the slow part: do it on the smaller array.
        return np.ascontiguousarray((column_matrix @ (row_matrix @ array).T).T)
    return row_matrix @ (column_matrix @ array.T).T


def resize_array(
    array: np.ndarray, shape: tuple[int, int], kernel: Kernel = evaluate_keys_kernel, antialias: bool = True
) -> np.ndarray:
    """Resample a 2-D array to `shape` over the same extent. NaN propagates to every cell whose kernel covers it."""
    row_matrix = build_resize_matrix(array.shape[0], shape[0], kernel, antialias)
    return apply_separable_matrices(array, row_matrix, build_resize_matrix(array.shape[1], shape[1], kernel, antialias))


def upsample_bicubic(coarse: np.ndarray, scale: int) -> np.ndarray:
    return resize_array(coarse, (coarse.shape[0] * scale, coarse.shape[1] * scale))


def downsample_bicubic(fine: np.ndarray, scale: int) -> np.ndarray:
    """Downsample with antialiasing. The sides of `fine` are multiples of `scale`."""
    return resize_array(fine, (fine.shape[0] // scale, fine.shape[1] // scale))


def back_project(fine: np.ndarray, coarse: np.ndarray, iteration_count: int = BACK_PROJECTION_ITERATIONS) -> np.ndarray:
    """Repeat `fine += up(coarse - down(fine))` (Irani and Peleg, 1991). A residual that is NaN counts as 0."""
    for _ in range(iteration_count):
        fine = fine + resize_array(np.nan_to_num(coarse - resize_array(fine, coarse.shape)), fine.shape)
    return fine
