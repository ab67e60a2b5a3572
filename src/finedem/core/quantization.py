"""Detection of quantized elevations, in any unit and with any offset."""

import math

import numpy as np

METRES_PER_FOOT = 0.3048
MIN_LEVEL_COUNT = 5  # With fewer levels, equal gaps are as likely to be a cliff or a building as a quantum.
MIN_MULTIPLE_FRACTION = 0.8  # Of the steps between adjacent cells. Filled voids account for the others.
MAX_RELATIVE_DEVIATION = 0.1  # Of a step from the nearest multiple, in quanta.


def compute_rounding_error(elevations: np.ndarray) -> float:
    """Return the largest error of a difference of two `elevations` that were computed or stored in float32."""
    return 2 * float(np.spacing(np.float32(np.nanmax(abs(elevations)))))


def is_whole_unit(step: float) -> bool:
    """Return whether `step` is one metre or one foot, expressed in either unit."""
    return any(math.isclose(step, size, rel_tol=2e-3) for size in (1, METRES_PER_FOOT, 1 / METRES_PER_FOOT))


def detect_quantum(samples: np.ndarray) -> float | None:
    """Return the step of which differences in `samples` (count, height, width; NaN in voids) are multiples, or None."""
    levels, cell_counts = np.unique(samples[np.isfinite(samples)], return_counts=True)
    if len(levels) < 2:
        return None
    tolerance = compute_rounding_error(levels)
    steps = abs(np.concatenate([np.diff(samples, axis=axis).ravel() for axis in (1, 2)]))
    steps = steps[steps > tolerance]
    # Interpolated cells rarely repeat a value, so the repeated levels show the quantum of a filled raster.
    for candidate_levels in (levels, levels[cell_counts > 2]):
        quantum = fit_quantum(np.diff(candidate_levels.astype(np.float64)), tolerance)
        if quantum is None or (len(levels) < MIN_LEVEL_COUNT and not is_whole_unit(quantum)):
            continue
        deviations = abs(steps - quantum * np.maximum(np.rint(steps / quantum), 1))
        limits = np.minimum(2 * tolerance + 1e-4 * steps, MAX_RELATIVE_DEVIATION * quantum)
        if len(steps) and np.mean(deviations <= limits) >= MIN_MULTIPLE_FRACTION:
            return quantum
    return None


def fit_quantum(gaps: np.ndarray, tolerance: float) -> float | None:
    """Fit a common divisor to the `gaps` between sorted levels. Return None if `tolerance` cannot resolve it."""
    gaps = gaps[gaps > tolerance]
    if len(gaps) == 0:
        return None
    estimate = float(np.quantile(gaps, 0.25, method="lower"))
    if estimate * MAX_RELATIVE_DEVIATION < tolerance / 2:
        return None
    multiples = np.rint(gaps / estimate)
    is_multiple = (multiples >= 1) & (multiples <= 4) & (abs(gaps - multiples * estimate) <= 5 * tolerance)
    return float(gaps[is_multiple].sum() / multiples[is_multiple].sum())
