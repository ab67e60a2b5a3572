"""The constraints that turn a network's residual into a safe surface. Fine grids are subcells; see `resampling`."""

import numpy as np

from finedem.core.neighborhoods import Array, crop_border, get_namespace, reduce_squares
from finedem.core.resampling import compute_subcell_offsets, resample_subcells

BOUNDS_RADIUS = 3
LIMIT_RADIUS = 2


def clamp_subcells(subcells: Array, lower: Array, upper: Array) -> Array:
    """Clamp in place to per-cell bounds. A NaN bound is no bound."""
    xp = get_namespace(subcells)
    return xp.fmin(xp.fmax(subcells, lower, out=subcells), upper, out=subcells)


def limit_residual(residual: Array, extended: Array, factor: float, rounding_error: float) -> Array:
    """Clamp in place to `factor` times the largest second difference nearby, to shorten the ripples around a spike.

    `extended` has LIMIT_RADIUS more cells on each side than `residual`.
    """
    xp, twice_center = get_namespace(extended), 2 * crop_border(extended, 1)
    along_rows = abs(extended[:-2, 1:-1] + extended[2:, 1:-1] - twice_center)
    along_columns = abs(extended[1:-1, :-2] + extended[1:-1, 2:] - twice_center)
    limit = factor * reduce_squares(xp.fmax(along_rows, along_columns), 3, xp.fmax)
    limit += rounding_error
    return clamp_subcells(residual, -limit, limit)


def compute_bounds(elevation: Array, extended: Array, water_mask: Array, margin_factor: float) -> tuple[Array, Array]:
    """Return each coarse cell's lower and upper bound, NaN in voids. Each side loses BOUNDS_RADIUS cells.

    The bounds are the range of the 3x3 measured cells, widened by `margin_factor` times the smallest such range
    nearby: nothing beside level ground, and enough for a summit or a plane elsewhere. Water is pinned to its level;
    with a NaN `margin_factor`, nothing else is bounded.
    """
    xp = get_namespace(elevation)
    relief = reduce_squares(extended, 3, xp.maximum) - reduce_squares(extended, 3, xp.minimum)
    margin = margin_factor * reduce_squares(relief, 5, xp.fmin)
    neighborhood, center = crop_border(elevation, BOUNDS_RADIUS - 1), crop_border(elevation, BOUNDS_RADIUS)
    is_pinned = crop_border(water_mask, BOUNDS_RADIUS) | xp.isnan(center)
    return (
        xp.where(is_pinned, center, reduce_squares(neighborhood, 3, xp.fmin) - margin),
        xp.where(is_pinned, center, reduce_squares(neighborhood, 3, xp.fmax) + margin),
    )


def allow_rounding_error(
    bounds: tuple[Array, Array], elevation: Array, water_mask: Array, rounding_error: float
) -> tuple[Array, Array]:
    """Let a land cell move by `rounding_error` within the range of the 7x7 measured cells, so that terraces fade.

    `elevation` and `water_mask` have BOUNDS_RADIUS more cells on each side than `bounds`.
    """
    xp, center, size = get_namespace(elevation), crop_border(elevation, BOUNDS_RADIUS), 2 * BOUNDS_RADIUS + 1
    lower = xp.maximum(reduce_squares(elevation, size, xp.fmin), center - rounding_error)
    upper = xp.minimum(reduce_squares(elevation, size, xp.fmax), center + rounding_error)
    is_water = crop_border(water_mask, BOUNDS_RADIUS)
    return (
        xp.where(is_water, center, xp.minimum(bounds[0], lower)),
        xp.where(is_water, center, xp.maximum(bounds[1], upper)),
    )


def relax_bounds(bounds: tuple[Array, Array], water_mask: Array) -> tuple[Array, Array]:
    """Return the widest bounds of each land cell's 3x3 neighbours. Each side loses one cell.

    A resampled surface blends adjacent cells, so each cell's own bounds would cut it along the coarse grid.
    """
    xp, is_water = get_namespace(water_mask), crop_border(water_mask, 1)
    return (
        xp.where(is_water, crop_border(bounds[0], 1), reduce_squares(bounds[0], 3, xp.fmin)),
        xp.where(is_water, crop_border(bounds[1], 1), reduce_squares(bounds[1], 3, xp.fmax)),
    )


def measure_cells(subcells: Array, source_type: str) -> Array:
    """Return the coarse cells that `source_type`, `area` or `point`, would measure on this surface."""
    middle = len(subcells) // 2
    center = subcells[middle, middle]
    # Averaging deviations keeps float32 precise at large scales.
    return center if source_type == "point" else center + (subcells - center).mean((0, 1))


def correct_smoothly(subcells: Array, elevation: Array, source_type: str) -> Array:
    """Add the cubic interpolation of each cell's mismatch. Each side loses two cells."""
    mismatch = get_namespace(subcells).nan_to_num(elevation - measure_cells(subcells, source_type))
    corrected = resample_subcells(mismatch[None, None], len(subcells))
    corrected += crop_border(subcells, 2)
    return corrected


def restore_samples(subcells: Array, elevation: Array) -> None:
    subcells[len(subcells) // 2, len(subcells) // 2] = elevation


def restore_means(subcells: Array, elevation: Array, bounds: tuple[Array, Array]) -> None:
    """Give each cell its mean in place, by moving its fine cells a fraction of their distance from a bound.

    Above scale 3, the first pass fades out toward the cell's border, so that the surface stays continuous. The last
    pass is uniform, and removes what a step leaves.
    """
    xp, scale = get_namespace(subcells), len(subcells)
    window = np.cos(np.pi * compute_subcell_offsets(scale)).astype(np.float32)
    taper = xp.asarray(np.outer(window, window)[..., None, None], device=subcells.device)
    for weights in (taper, None) if scale > 3 else (None,):
        mismatch = elevation - measure_cells(subcells, "area")
        correction = xp.where(mismatch > 0, bounds[1], bounds[0]) - subcells
        if weights is not None:
            correction *= weights
        capacity = correction.mean((0, 1))
        correction *= xp.clip(mismatch / xp.where(capacity == 0, 1, capacity), 0, 1)
        subcells += correction
