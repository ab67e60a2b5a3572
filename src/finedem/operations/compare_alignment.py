"""Brings a reference onto a result's grid and into its unit, and co-registers the two."""

import cmath
import math
from dataclasses import replace

import numpy as np

from finedem.core.coregistration import Coregistration, ShiftedRaster, estimate_coregistration
from finedem.core.errors import InvalidInputError
from finedem.core.grid import parse_crs
from finedem.core.grid_mapping import GridMapping
from finedem.core.orientation import orient_north_up
from finedem.core.raster import Raster, RasterInfo
from finedem.core.sampling import sample_windows
from finedem.core.window import Window
from finedem.evaluation.results import Correction
from finedem.operations.compare_views import CubicWarp, RasterView, resample_onto

SAMPLE_SIZE = 256
SAMPLE_COUNT = 12
UNIT_SYMBOLS = {1.0: "m", 0.3048: "ft", 1200 / 3937: "US ft"}


def get_unit_symbol(info: RasterInfo) -> str:
    symbols = (
        symbol for size, symbol in UNIT_SYMBOLS.items() if math.isclose(size, info.metres_per_unit, rel_tol=1e-7)
    )
    return next(symbols, info.unit or f"{info.metres_per_unit:g} m")


def compute_row_cell_sizes(info: RasterInfo, window: Window) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (row, column) spacing in metres at each row of `window`, or None if unknown."""
    if info.grid:
        return info.grid.compute_cell_sizes(np.arange(window.row, window.row_stop))
    if info.array_cell_size is None:
        return None
    return np.full(window.height, info.array_cell_size[0]), np.full(window.height, info.array_cell_size[1])


def compute_window_cell_size(info: RasterInfo, window: Window) -> tuple[float, float] | None:
    sizes = compute_row_cell_sizes(info, Window(window.row + window.height // 2, window.column, 1, window.width))
    return sizes and (float(sizes[0][0]), float(sizes[1][0]))


def find_overlap(result: RasterInfo, reference: RasterInfo) -> Window:
    """Return a window of the result's grid that contains the reference's footprint."""
    assert result.grid is not None
    assert reference.grid is not None
    # Only the part near the result is mapped, because a world-wide reference does not fit in a local CRS.
    overlap = GridMapping(result.grid, reference.grid).find_source_window(result.grid.window, 1)
    if not overlap.is_empty:
        overlap = GridMapping(reference.grid, result.grid).find_source_window(overlap, 1)
    if overlap.is_empty:
        extents = (
            f"{info.name} covers {' '.join(f'{value:.8g}' for value in grid.bounds)} in "
            + (parse_crs(grid.crs).name if grid.crs else "no CRS")
            for info, grid in ((result, result.grid), (reference, reference.grid))
        )
        raise InvalidInputError(f"the rasters do not overlap: {', and '.join(extents)}")
    return overlap


def align_rasters(result: Raster, reference: Raster) -> tuple[Raster, Raster, list[str]]:
    """Return north-up views of both on the result's cells where they overlap, in the result's unit, and notices."""
    notices = describe_crs_mismatch(result.info, reference.info)
    if result.info.grid and reference.info.grid:
        result, reference = orient_north_up(result), orient_north_up(reference)
        result = RasterView(result, find_overlap(result.info, reference.info))
        assert result.info.grid is not None
        reference = resample_onto(reference, result.info.grid)
        if isinstance(reference, CubicWarp):
            notices.append(f"{reference.info.name} was warped onto the result's grid with GDAL's cubic kernel")
    elif result.shape != reference.shape:
        raise InvalidInputError(
            f"the result has shape {result.shape} and the reference {reference.shape}: they must match unless both "
            "are georeferenced"
        )
    else:  # Cells correspond by index, and whichever has a cell size supplies it.
        known = result.info if result.info.cell_size else reference.info
        result, reference = RasterView(result), RasterView(reference)
        for view in (result, reference):
            view.info = replace(view.info, grid=known.grid, array_cell_size=known.array_cell_size)
        result, reference = orient_north_up(result), orient_north_up(reference)
    return *match_units(result, reference, notices), notices


def describe_crs_mismatch(result: RasterInfo, reference: RasterInfo) -> list[str]:
    if not (result.grid and reference.grid) or result.grid.crs == reference.grid.crs:
        return []
    if not (result.grid.crs and reference.grid.crs):
        return [f"{(reference if result.grid.crs else result).name} has no CRS, and is assumed to share the other's"]
    parsed = [parse_crs(crs) for crs in (result.grid.crs, reference.grid.crs)]
    datums = [crs.sub_crs_list[-1].datum for crs in parsed if crs.is_compound]
    if len(datums) == 2 and datums[0] and datums[1] and datums[0].name != datums[1].name:
        return [
            f"the vertical datums differ ({datums[0].name}, {datums[1].name}): --coregister removes a constant offset"
        ]
    return []


def match_units(result: Raster, reference: Raster, notices: list[str]) -> tuple[Raster, Raster]:
    factor = reference.info.metres_per_unit / result.info.metres_per_unit
    if math.isclose(factor, 1, rel_tol=1e-9):
        return result, reference
    # Tools often drop the unit. A raster without one is in metres or in the other's unit: the elevations tell which.
    undeclared = next((raster for raster in (result, reference) if raster.info.unit is None), None)
    if undeclared is not None and undeclared.info.metres_per_unit == 1:
        pairs = read_sample_pairs(result, reference)
        errors = [sum(np.nansum(abs(dem - scale * other)) for dem, other in pairs) for scale in (1, factor)]
        if errors[0] < errors[1]:
            declared = reference.info if undeclared is result else result.info
            notices.append(f"{undeclared.info.name} declares no unit, and matches best in {get_unit_symbol(declared)}")
            result = RasterView(result)
            result.info = replace(result.info, unit=declared.unit, metres_per_unit=declared.metres_per_unit)
            return result, reference
    notices.append(
        f"the reference was converted from {get_unit_symbol(reference.info)} to {get_unit_symbol(result.info)}"
    )
    if isinstance(reference, CubicWarp):
        return result, CubicWarp(reference.source, reference.grid, factor)
    return result, RasterView(reference, factor=factor)


def sample_common_windows(result: Raster, reference: Raster, size: int, count: int, seed: int = 0) -> list[Window]:
    windows = sample_windows(RasterView(reference, mask_raster=result), size, count, seed)
    if not windows:
        raise InvalidInputError(f"{result.info.name} and {reference.info.name} have no common valid cell")
    return windows


def read_sample_pairs(result: Raster, reference: Raster) -> list[tuple[np.ndarray, np.ndarray]]:
    size = SAMPLE_SIZE if min(result.shape) > 3 * SAMPLE_SIZE else 3 * SAMPLE_SIZE  # A small raster is read whole.
    windows = sample_common_windows(result, reference, size, SAMPLE_COUNT * SAMPLE_SIZE**2 // size**2)
    return [(result.read_window(window), reference.read_window(window)) for window in windows]


def coregister_reference(result: Raster, reference: Raster, horizontal: bool = True) -> tuple[Raster, Correction]:
    """Return the reference moved onto the result. Without `horizontal`, only the mean difference is removed."""
    pairs = read_sample_pairs(result, reference)
    if horizontal:
        fit = remainder = estimate_coregistration(pairs)
        if isinstance(reference, CubicWarp):  # Resampling twice would smooth it, and that biases the first estimate.
            step = estimate_coregistration(
                read_sample_pairs(result, reference.shift_cells(fit.row_shift, fit.column_shift))
            )
            fit = Coregistration(
                fit.row_shift + step.row_shift, fit.column_shift + step.column_shift, step.vertical_offset
            )
            reference = reference.shift_cells(fit.row_shift, fit.column_shift)
            remainder = Coregistration(0.0, 0.0, fit.vertical_offset)
    else:
        differences = np.concatenate([(dem - other).ravel() for dem, other in pairs])
        fit = remainder = Coregistration(0.0, 0.0, float(np.nanmean(differences, dtype=np.float64)))
    return ShiftedRaster(reference, remainder), convert_to_ground(fit, result.info)


def convert_to_ground(fit: Coregistration, info: RasterInfo) -> Correction:
    if (cell_size := info.cell_size) is None:
        return Correction(fit.vertical_offset, fit.row_shift, fit.column_shift, None, None)
    rotation = math.atan2(info.grid.transform.d, info.grid.transform.a) if info.grid else 0.0
    shift = complex(fit.column_shift * cell_size[1], -fit.row_shift * cell_size[0]) * cmath.rect(1, rotation)
    return Correction(fit.vertical_offset, fit.row_shift, fit.column_shift, shift.real, shift.imag)
