"""Upscales a raster into memory. This path needs no rasterio."""

from typing import Any

from finedem.core.limits import check_output_shape, check_scale
from finedem.core.orientation import find_flips, flip_raster
from finedem.core.raster import Raster
from finedem.methods.base import Bands
from finedem.methods.registry import DEFAULT_METHOD
from finedem.operations.upscale_plan import (
    UpscaleOptions,
    UpscalePlan,
    check_valid_cells,
    choose_source,
    plan_upscaling,
    select_method,
)
from finedem.tiling import predict_raster


def plan_north_up(raster: Raster, scale: int, options: UpscaleOptions, water_mask: Raster | None = None) -> UpscalePlan:
    """Return the plan for the north-up view of `raster`."""
    method, flips = select_method(options, water_mask is not None), find_flips(raster.info.grid)
    raster = flip_raster(raster, flips)
    check_valid_cells(raster)
    source = choose_source(raster, method, options.source_type)
    return plan_upscaling(raster, scale, method, options, source, water_mask and flip_raster(water_mask, flips))


def upscale_in_memory(
    raster: Raster, scale: int, options: UpscaleOptions, water_mask: Raster | None = None
) -> tuple[Bands, UpscalePlan]:
    """Return the bands, in the orientation of `raster`, and the plan that produced them."""
    check_scale(scale)
    check_output_shape(raster.window.refine(int(scale)).shape, in_memory=True)
    plan = plan_north_up(raster, scale, options, water_mask)
    bands = predict_raster(plan.raster, plan.predictor, options.thread_count, options.tile_size, plan.water_mask)
    return {name: find_flips(raster.info.grid).flip_array(band) for name, band in bands.items()}, plan


def upscale_raster(
    raster: Raster, scale: int, method: Any = DEFAULT_METHOD, source_type: str = "auto", **options: Any
) -> Bands:
    """Return the bands of the fine grid. `options` are the other fields of UpscaleOptions."""
    return upscale_in_memory(raster, scale, UpscaleOptions(method, source_type, **options))[0]
