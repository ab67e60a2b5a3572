"""Extrapolation into voids, so that a kernel or a network finds finite neighbours around every valid cell."""

import numpy as np

from finedem.core.neighborhoods import crop_border, reduce_squares

DIRECTIONS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)])
# A linear extrapolation's error grows with the squared step length, so a diagonal has four times the variance.
DIRECTION_WEIGHTS = np.array([4, 4, 4, 4, 1, 1, 1, 1], np.float32)[:, None]
PASS_COUNT = 3
RADIUS_PER_RING = 2 * PASS_COUNT  # How far one ring's values depend on other cells, for sizing halos.


def average_estimates(estimates: np.ndarray) -> np.ndarray:
    """Return the weighted mean over the directions that have an estimate, or NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(estimates * DIRECTION_WEIGHTS, 0) / (np.isfinite(estimates) * DIRECTION_WEIGHTS).sum(0)


def extrapolate_voids(elevation: np.ndarray, ring_count: int = 2) -> np.ndarray:
    """Extend the valid cells by `ring_count` cells into NaN voids, exactly on a plane. Cells beyond stay NaN.

    `elevation` is not modified, and is returned as it is if it has no void.
    """
    if not np.isnan(elevation).any():
        return elevation
    padded = np.pad(np.ascontiguousarray(elevation), 2, constant_values=np.nan)
    cells = padded.reshape(-1)
    steps = (DIRECTIONS @ (padded.shape[1], 1))[:, None]
    for _ in range(ring_count):
        valid_mask = ~np.isnan(padded)
        ring_mask = reduce_squares(crop_border(valid_mask, 1), 3, np.logical_or) & ~crop_border(valid_mask, 2)
        indices = np.flatnonzero(np.pad(ring_mask, 2))
        # A cell with no two valid cells in line may gain them from the rest of its ring.
        for _ in range(PASS_COUNT):
            near, far = (cells[indices + distance * steps].astype(np.float64) for distance in (1, 2))
            cells[indices] = average_estimates(2 * near - far)
            indices = indices[np.isnan(cells[indices])]
        cells[indices] = average_estimates(cells[indices + steps].astype(np.float64))
    return crop_border(padded, 2)
