"""Cubic convolution (Keys, 1981, with a = -0.5, which is GDAL's `cubic`).

A fine grid is held as *subcells*, of shape (scale, scale, height, width): one plane for each position within a coarse
cell. Per-cell bounds then broadcast along contiguous rows.
"""

from functools import cache

import numpy as np

from finedem.core.neighborhoods import Array, get_namespace

CUBIC_RADIUS = 2


def evaluate_keys_kernel(distance: Array) -> Array:
    xp, d = get_namespace(distance), abs(distance)
    inner, outer = (1.5 * d - 2.5) * d * d + 1, ((-0.5 * d + 2.5) * d - 4) * d + 2
    return xp.where(d <= 1, inner, xp.where(d < 2, outer, 0))


def compute_subcell_offsets(scale: int) -> np.ndarray:
    """Return the fine cell centres along one axis, relative to the coarse cell's centre, in coarse cells."""
    return (np.arange(scale) + 0.5) / scale - 0.5


@cache
def compute_subcell_weights(source_scale: int, scale: int) -> np.ndarray:
    """Return weights of shape (scale, neighbouring coarse cells, source_scale)."""
    radius = -(-CUBIC_RADIUS // source_scale)
    sources = np.arange(-radius, radius + 1)[:, None] + compute_subcell_offsets(source_scale)
    distances = (sources - compute_subcell_offsets(scale)[:, None, None]) * source_scale
    return evaluate_keys_kernel(distances).astype(np.float32)


def resample_subcells(subcells: Array, scale: int) -> Array:
    """Resample to another scale. Each side loses two coarse cells from scale 1, and one from any other."""
    xp = get_namespace(subcells)
    weights = xp.asarray(compute_subcell_weights(len(subcells), scale), dtype=subcells.dtype, device=subcells.device)
    shifts = range(weights.shape[1])
    height, width = (size - len(shifts) + 1 for size in subcells.shape[2:])
    rows = xp.einsum("ita,tabhw->ibhw", weights, xp.stack([subcells[:, :, t : t + height] for t in shifts]))
    return xp.einsum("jtb,tibhw->ijhw", weights, xp.stack([rows[..., t : t + width] for t in shifts]))


def interleave_subcells(subcells: Array) -> Array:
    """Return the fine grid, of shape (height * scale, width * scale)."""
    xp, (scale, _, height, width) = get_namespace(subcells), subcells.shape
    fine = xp.empty((height, scale, width, scale), dtype=subcells.dtype, device=subcells.device)
    for column in range(scale):  # One transposed copy would iterate over runs of only `scale` cells.
        fine[..., column] = subcells[:, column].swapaxes(0, 1)
    return fine.reshape(height * scale, width * scale)


def upsample_cubic(padded: Array, scale: int) -> Array:
    """Return the fine grid of a 2-D array, without its two cells of padding on each side."""
    return interleave_subcells(resample_subcells(padded[None, None], scale))


def compute_tap_weights(fraction: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Keys' weights of the cells at -1, 1 and 2 for a position `fraction` past cell 0. All four sum to 1."""
    complement = 1 - fraction
    product = -0.5 * fraction * complement
    return product * complement, fraction + product * (1 - 3 * fraction), product * fraction


def blend_taps(taps: list[np.ndarray], weights: tuple[np.ndarray, ...]) -> np.ndarray:
    """Combine four arrays in place, by their differences from cell 0, which keeps float32 precise at any elevation."""
    center = taps.pop(1)
    for tap, weight in zip(taps, weights, strict=True):
        tap -= center
        tap *= weight
    taps[0] += taps[1]
    taps[0] += taps[2]
    return np.add(taps[0], center, out=center)


def sample_cubic(array: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Interpolate a C-contiguous array at fractional indices that lie at least one cell inside its border.

    A column of `rows` with a row of `columns` is interpolated one axis at a time, which is several times faster.
    """
    top, left = rows.astype(np.intp), columns.astype(np.intp)
    row_weights = compute_tap_weights((rows - top).astype(array.dtype))
    column_weights = compute_tap_weights((columns - left).astype(array.dtype))
    if rows.shape[1] == columns.shape[0] == 1:
        lines = blend_taps([array[top[:, 0] + i] for i in range(-1, 3)], row_weights)
        return blend_taps([lines.take(left[0] + j, 1) for j in range(-1, 3)], column_weights)
    cells, width = array.reshape(-1), array.shape[1]
    indices = top * width + (left - width - 1)
    taps = ([cells[i * width + j :].take(indices, mode="wrap") for j in range(4)] for i in range(4))
    return blend_taps([blend_taps(line, column_weights) for line in taps], row_weights)
