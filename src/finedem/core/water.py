"""Detection of flat water by a local rule, so that all tiles agree."""

import numpy as np

from finedem.core.neighborhoods import reduce_squares

MIN_WATER_WIDTH = 5
GROWTH_STEP_COUNT = 8
WATER_RADIUS = MIN_WATER_WIDTH + GROWTH_STEP_COUNT  # How far the result depends on other cells.


def find_flat_cells(elevation: np.ndarray, size: int) -> np.ndarray:
    """Return the mask of cells that a constant `size` x `size` square covers."""
    if min(elevation.shape) < size:
        return np.zeros(elevation.shape, bool)
    corner = elevation[:-1, :-1]
    is_constant = (corner == elevation[1:, :-1]) & (corner == elevation[:-1, 1:]) & (corner == elevation[1:, 1:])
    square_mask = reduce_squares(is_constant, size - 1, np.logical_and)
    if not square_mask.any():
        return np.zeros(elevation.shape, bool)
    return reduce_squares(np.pad(square_mask, size - 1), size, np.logical_or)


def detect_water(elevation: np.ndarray, quantum: float | None = None) -> np.ndarray:
    """Return the mask of flat water. `quantum` is the step of quantized elevations, whose terraces are not water."""
    water_mask = find_flat_cells(elevation, MIN_WATER_WIDTH)
    if quantum is not None and water_mask.any():
        padded = np.pad(elevation, 1, "edge")
        rise, drop = reduce_squares(padded, 3, np.fmax) - elevation, elevation - reduce_squares(padded, 3, np.fmin)
        water_mask &= np.fmax(rise, drop) > 1.5 * quantum
    if not water_mask.any():
        return water_mask
    equals_below, equals_right = elevation[:-1] == elevation[1:], elevation[:, :-1] == elevation[:, 1:]
    for _ in range(GROWTH_STEP_COUNT):
        for mask, is_equal in ((water_mask, equals_below), (water_mask.T, equals_right.T)):
            connected = (mask[:-1] | mask[1:]) & is_equal
            mask[:-1] |= connected
            mask[1:] |= connected
    return water_mask
