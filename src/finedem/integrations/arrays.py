"""The public functions for NumPy arrays, masked arrays and DataArrays. Each result has its input's type."""

import logging
import math
import os
import sys
from typing import Any, Unpack

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.raster import ArrayRaster, Raster, RasterInfo, check_companion_shape
from finedem.core.sentinels import SentinelMaskedRaster
from finedem.methods.registry import DEFAULT_METHOD
from finedem.operations.upscale_array import upscale_in_memory
from finedem.operations.upscale_plan import UpscaleKeywords, UpscaleOptions, UpscalePlan

type CellSize = float | tuple[float, float] | None

logger = logging.getLogger("finedem")


def is_data_array(value: object) -> bool:
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].DataArray)


def match_masking(result: np.ndarray, dem: Any) -> np.ndarray:
    return np.ma.masked_invalid(result, copy=False) if np.ma.isMA(dem) else result


def parse_cell_size(cell_size: CellSize) -> tuple[float, float] | None:
    """Return the (row, column) spacing of one size, or of a (width, height) pair as in `res`."""
    if cell_size is None:
        return None
    sizes = np.ravel(cell_size)
    if sizes.dtype.kind not in "fiu" or len(sizes) not in (1, 2) or not all(0 < size < math.inf for size in sizes):
        raise InvalidInputError(f"cell_size must be a positive number of metres, or (width, height), not {cell_size!r}")
    return float(sizes[-1]), float(sizes[0])


def wrap_water_mask(water_mask: Any, shape: tuple[int, int]) -> Raster | None:
    check_companion_shape("water_mask", water_mask, shape)
    return None if water_mask is None else ArrayRaster(np.asanyarray(water_mask).astype(np.float32))


def upscale_data_array(
    dem: Any, scale: int, options: UpscaleOptions, cell_size: tuple[float, float] | None, water_mask: Any
) -> tuple[list[Any], UpscalePlan]:
    from finedem.integrations.data_arrays import LabelledDem

    labelled = LabelledDem(dem, cell_size)
    water_mask, shape = labelled.select_band(water_mask), labelled.array.shape
    if labelled.is_chunked:
        from finedem.integrations.dask_arrays import upscale_lazily

        check_companion_shape("water_mask", water_mask, shape)
        bands, plan = upscale_lazily(labelled.array, labelled.info, scale, options, water_mask)
    else:
        bands, plan = upscale_in_memory(labelled.load_raster(), scale, options, wrap_water_mask(water_mask, shape))
    return [labelled.label_result(band, scale, plan.tags) for band in bands.values()], plan


def upscale_dem(
    dem: Any,
    scale: int,
    method: str | os.PathLike[str] = DEFAULT_METHOD,
    source_type: str = "auto",
    *,
    cell_size: CellSize = None,
    water_mask: Any = None,
    uncertainty: bool = False,
    **keywords: Unpack[UpscaleKeywords],
) -> Any:
    """Return `dem` on a grid `scale` times finer, in float32.

    `dem` is a 2-D array whose NaN or masked cells are voids, or a DataArray. `cell_size` is in metres, and helps
    `source_type="auto"`. `water_mask` is true on water, in the shape of `dem`. With `uncertainty`, the result is the
    pair (elevation, sigma). The `finedem` logger reports the chosen source type at level INFO.
    """
    options = UpscaleOptions(method, source_type, uncertainty, **keywords)
    if is_data_array(dem):
        results, plan = upscale_data_array(dem, scale, options, parse_cell_size(cell_size), water_mask)
    else:
        raster = SentinelMaskedRaster(ArrayRaster(dem, RasterInfo(array_cell_size=parse_cell_size(cell_size))))
        bands, plan = upscale_in_memory(raster, scale, options, wrap_water_mask(water_mask, raster.shape))
        results = [match_masking(band, dem) for band in bands.values()]
    if plan.source:
        logger.info("source type %s: %s", plan.source.source_type, plan.source.reason)
    for notice in plan.notices:
        logger.info("%s", notice)
    return tuple(results) if uncertainty else results[0]


def fill_voids(
    dem: Any,
    method: str | os.PathLike[str] = "learned",
    *,
    mask: Any = None,
    secondary_dem: Any = None,
    fill_exterior: bool = False,
    ensemble: bool = False,
    cell_size: CellSize = None,
    threads: int | None = None,
) -> Any:
    """Return a copy of `dem` with its voids filled. The exterior voids stay void unless `fill_exterior` is set.

    `dem` is a 2-D array whose NaN or masked cells are voids, or a DataArray, which is loaded. `mask` is true in further
    cells to replace; it and `secondary_dem` have the shape of `dem`. Valid cells keep their exact values, so the result
    is float64 where float32 cannot hold them.
    """
    from finedem.operations.fill_array import fill_in_memory
    from finedem.operations.fill_plan import FillOptions

    options = FillOptions(method, fill_exterior, ensemble, threads)
    if is_data_array(dem):
        from finedem.integrations.data_arrays import LabelledDem

        labelled = LabelledDem(dem, parse_cell_size(cell_size))
        companions = map(labelled.select_band, (mask, secondary_dem))
        elevation, filled = fill_in_memory(labelled.load_raster(), options, *companions)
        return labelled.label_result(elevation, tags=dict(filled.info.tags))
    raster = SentinelMaskedRaster(ArrayRaster(dem, RasterInfo(array_cell_size=parse_cell_size(cell_size))))
    return match_masking(fill_in_memory(raster, options, mask, secondary_dem)[0], dem)
