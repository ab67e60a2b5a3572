"""Turns an upscaling plan and an output grid into write jobs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from finedem.core.grid import Grid
from finedem.core.grid_mapping import GridMapping
from finedem.core.orientation import Flips
from finedem.core.window import Window
from finedem.io.atomic import PathLike
from finedem.io.warp import WarpedRaster
from finedem.io.writer import OutputOptions
from finedem.methods.base import Bands
from finedem.operations.outputs import Destination, WriteJob
from finedem.operations.regridding import ElevationView, FlippedView, ResampledView
from finedem.operations.target_grid import Target, crop_to_bounds, transform_extent
from finedem.operations.upscale_plan import UpscaleOptions, UpscalePlan
from finedem.tiling import choose_tile_size

MAX_RESAMPLED_TILE_SIZE = 1024


def create_view(plan: UpscalePlan, target: Target, flips: Flips) -> tuple[Callable[[Window], Bands], Window, Grid]:
    """Return the function that computes the output, the output's window in that function's indices, and its grid."""
    if target.fine_window is not None:
        window = flips.flip_window(target.fine_window, plan.raster.window.refine(target.scale).shape)
        return FlippedView(plan, flips).compute_window, window, flips.flip_grid(target.grid)
    assert plan.raster.info.grid is not None
    view: ElevationView | ResampledView
    if plan.gdal_resampling:
        view = ElevationView(WarpedRaster(plan.raster, target.grid, plan.gdal_resampling))
    else:
        view = ResampledView(plan, GridMapping(target.grid, plan.raster.info.grid.refine(target.scale)))
    return view.compute_window, target.grid.window, target.grid


def create_whole_job(
    plan: UpscalePlan,
    target: Target,
    flips: Flips,
    options: UpscaleOptions,
    output_options: OutputOptions,
    input_paths: Sequence[PathLike],
) -> WriteJob:
    """Return the job for the whole output grid, without paths."""
    compute_window, window, grid = create_view(plan, target, flips)
    info = plan.raster.info
    info = replace(info, grid=info.grid and grid, tags={**info.tags, **plan.tags})
    tile_size = choose_tile_size(plan.predictor, grid.shape, options.thread_count)
    if target.fine_window is None:
        tile_size = min(tile_size, MAX_RESAMPLED_TILE_SIZE)
    return WriteJob(compute_window, window, {}, info, output_options, options.tile_size or tile_size, input_paths)


def crop_job(job: WriteJob, destination: Destination, source: Grid | None) -> WriteJob:
    """Restrict `job` to the cells that cover the destination's input, on the same lattice."""
    job = replace(job, paths=destination.paths, info=replace(job.info, tags={**job.info.tags, **destination.tags}))
    if destination.window is None or source is None or job.info.grid is None or destination.window == source.window:
        return job
    grid = job.info.grid
    part = crop_to_bounds(grid, transform_extent(source.crop(destination.window), grid.crs)).intersect(grid.window)
    window = Window(job.window.row + part.row, job.window.column + part.column, *part.shape)
    return replace(job, window=window, info=replace(job.info, grid=grid.crop(part)))
