"""Estimates and removes the horizontal shift and the vertical offset between two DEMs on one grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.raster import ArrayRaster, Raster
from finedem.core.resampling import evaluate_keys_kernel
from finedem.core.window import Window

MAX_ITERATIONS = 50
TOLERANCE = 2e-3  # In cells.
MIN_CELL_COUNT = 64
SMOOTHING_SIGMA = 1.0  # In cells. Unsmoothed noise attracts the fit to half-cell shifts, where interpolation blurs it.
NMAD_FACTOR = 1.4826
OUTLIER_THRESHOLD = 2.5  # In NMADs.


@dataclass(frozen=True)
class Coregistration:
    """`shift_array(reference, row_shift, column_shift) + vertical_offset` matches the DEM. Shifts are in cells."""

    row_shift: float
    column_shift: float
    vertical_offset: float


class ShiftedRaster(Raster):
    """A raster moved toward higher row and column indices by cubic convolution, and raised by `vertical_offset`."""

    def __init__(self, raster: Raster, coregistration: Coregistration) -> None:
        self.raster, self.coregistration = raster, coregistration
        self.shape, self.dtype, self.info = raster.shape, raster.dtype, raster.info

    def read_interior(self, window: Window) -> np.ndarray:
        shifts = (self.coregistration.row_shift, self.coregistration.column_shift)
        row_step, column_step = (math.floor(-shift) for shift in shifts)
        source = Window(window.row + row_step - 1, window.column + column_step - 1, window.height + 3, window.width + 3)
        elevation = self.raster.read_window(source)
        for shift, size in zip(shifts, window.shape, strict=True):
            weights = evaluate_keys_kernel(np.arange(-1, 3) - (-shift) % 1).tolist()
            # Summing differences from one tap keeps constant regions exact in float32.
            nearest = elevation[1 : 1 + size]
            corrections = (
                weight * (elevation[tap : tap + size] - nearest) for tap, weight in enumerate(weights) if weight
            )
            elevation = (nearest + sum(corrections)).T
        return np.ascontiguousarray(elevation) + self.coregistration.vertical_offset


def shift_array(elevation: np.ndarray, row_shift: float, column_shift: float) -> np.ndarray:
    """Move the terrain toward higher indices. Cells whose 4×4 kernel covers a void or leaves the array become NaN."""
    raster = ShiftedRaster(ArrayRaster(elevation), Coregistration(row_shift, column_shift, 0.0))
    return raster.read_window(raster.window)


def estimate_coregistration(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Coregistration:
    """Fit one shift and offset to (dem, reference) arrays, such as sampled windows. NaN marks voids.

    Elevation differences are regressed on the terrain's gradient and the reference is moved, until the step is
    negligible (Nuth and Kääb, 2011, with robust weights). A direction that the terrain does not constrain, as on a
    plane, gets no shift. The offset is the median difference.
    """
    from scipy.ndimage import gaussian_filter

    smoothed = [
        [gaussian_filter(array.astype(np.float64), SMOOTHING_SIGMA, radius=2) for array in pair] for pair in pairs
    ]
    shift = np.zeros(2)
    for _ in range(MAX_ITERATIONS):
        samples = [collect_samples(dem, shift_array(reference, *shift.tolist())) for dem, reference in smoothed]
        step = solve_shift_step(np.concatenate([np.empty((3, 0)), *samples], axis=1))
        shift += step
        if abs(step).max() < TOLERANCE:
            break
    else:
        raise InvalidInputError(f"co-registration did not converge in {MAX_ITERATIONS} iterations: the terrain differs")
    row_shift, column_shift = shift.tolist()
    differences = [(dem - shift_array(reference, row_shift, column_shift)).ravel() for dem, reference in pairs]
    return Coregistration(row_shift, column_shift, float(np.nanmedian(np.concatenate(differences))))


def collect_samples(dem: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the difference and the mean row and column gradients at valid cells, as a (3, N) array."""
    total = dem + reference
    row_gradient, column_gradient = total[4:, 3:-3] - total[2:-2, 3:-3], total[3:-3, 4:] - total[3:-3, 2:-2]
    # The outer cells are skipped, because smoothing reflects them.
    samples = np.stack([(dem - reference)[3:-3, 3:-3], row_gradient[:-2] / 4, column_gradient[:, :-2] / 4])
    samples = samples[:, ::2, ::2].reshape(3, -1)
    return samples[:, np.isfinite(samples).all(axis=0)]


def solve_shift_step(samples: np.ndarray) -> np.ndarray:
    if samples.shape[1] < MIN_CELL_COUNT:
        raise InvalidInputError("too few common valid cells to co-register: it needs an area of about 24 x 24 cells")
    deviation = abs(samples[0] - np.median(samples[0]))
    # Flat water can make the median deviation zero.
    spread = max(NMAD_FACTOR * np.median(deviation), deviation.mean() / 4, 1e-12)
    weights = 1 / (1 + (deviation / (OUTLIER_THRESHOLD * spread)) ** 2)
    covariance = np.cov(samples, aweights=weights)
    ridge = 1e-4 * np.average(samples[1] ** 2 + samples[2] ** 2, weights=weights) + 1e-18
    return -np.linalg.solve(covariance[1:, 1:] + ridge * np.eye(2), covariance[1:, 0])
