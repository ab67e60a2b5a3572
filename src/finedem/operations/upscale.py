"""Upscales raster files."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.grid_mapping import GridMapping
from finedem.core.orientation import Flips, find_flips, flip_raster
from finedem.core.raster import Raster
from finedem.core.window import Window
from finedem.io.atomic import PathLike, check_output
from finedem.io.mosaic import open_mosaic
from finedem.io.reader import open_raster, read_grid
from finedem.io.warp import WarpedRaster
from finedem.io.writer import OutputOptions
from finedem.methods.base import Bands, Method
from finedem.methods.registry import DEFAULT_METHOD
from finedem.operations.outputs import Destination, WriteJob, is_directory_output, list_destinations, write_job
from finedem.operations.regridding import FlippedView, RasterView, ResampledView
from finedem.operations.target_grid import (
    Bounds,
    Resolution,
    Target,
    TargetOptions,
    check_overlap,
    crop_to_bounds,
    resolve_target,
    transform_extent,
)
from finedem.operations.upscale_plan import (
    UpscaleKeywords,
    UpscaleOptions,
    UpscalePlan,
    check_valid_cells,
    choose_source,
    plan_upscaling,
    select_method,
)
from finedem.tiling import choose_tile_size

MAX_RESAMPLED_TILE_SIZE = 1024


@dataclass(frozen=True)
class UpscaleResult:
    output_paths: tuple[Path, ...]  # The elevation files that this run wrote.
    skipped_paths: tuple[Path, ...]  # Those that an earlier run had finished.
    shape: tuple[int, int]  # Of the whole output grid.
    method: str
    source_type: str | None  # None if the method ignores it.
    source_reason: str | None
    notices: tuple[str, ...]


def resolve_file_target(raster: Raster, options: TargetOptions, method: Method) -> Target:
    """Return the output grid for a north-up raster, at a scale that `method` supports if the grid leaves a choice."""
    grid = raster.info.grid
    if grid is None and (options.scale is None or options.bounds or options.dst_crs):
        raise InvalidInputError(f"{raster.info.name} has no georeferencing, so only --scale can set the output grid")
    target = resolve_target(grid or Grid(raster.shape, Affine.identity()), options)
    if method.scales and target.fine_window is None and options.scale is None:
        # One scale short is close enough: SRTM's 30.9 m cells at 10 m would otherwise need scale 4.
        scales = [scale for scale in sorted(method.scales) if scale >= target.scale]
        if scales or target.scale - 1 in method.scales:
            return replace(target, scale=scales[0] if scales else target.scale - 1)
    return target


def align_water_mask(mask: Raster, raster: Raster) -> Raster:
    """Return `mask` on the grid of `raster`."""
    if mask.info.grid is None or raster.info.grid is None:
        if mask.shape != raster.shape:
            raise InvalidInputError(f"without georeferencing, --water-mask must have the input's shape, {raster.shape}")
        return mask
    check_overlap(raster.info.grid, mask.info.grid, "--water-mask")
    return mask if mask.info.grid == raster.info.grid else WarpedRaster(mask, raster.info.grid, "nearest")


def create_view(
    plan: UpscalePlan, method: Method, target: Target, flips: Flips
) -> tuple[Callable[[Window], Bands], Window, Grid]:
    """Return the function that computes the output, the output's window in that function's indices, and its grid."""
    if target.fine_window is not None:
        window = flips.flip_window(target.fine_window, plan.raster.window.refine(target.scale).shape)
        return FlippedView(plan, flips).compute_window, window, flips.flip_grid(target.grid)
    assert plan.raster.info.grid is not None
    view: RasterView | ResampledView
    if method.gdal_resampling:
        view = RasterView(WarpedRaster(plan.raster, target.grid, method.gdal_resampling))
    else:
        view = ResampledView(plan, GridMapping(target.grid, plan.raster.info.grid.refine(target.scale)))
    return view.compute_window, target.grid.window, target.grid


def crop_job(job: WriteJob, destination: Destination, source: Grid | None) -> WriteJob:
    """Restrict `job` to the cells that cover the destination's input, on the same lattice."""
    job = replace(job, paths=destination.paths, info=replace(job.info, tags={**job.info.tags, **destination.tags}))
    if destination.window is None or source is None or job.info.grid is None or destination.window == source.window:
        return job
    grid = job.info.grid
    part = crop_to_bounds(grid, transform_extent(source.crop(destination.window), grid.crs)).intersect(grid.window)
    window = Window(job.window.row + part.row, job.window.column + part.column, *part.shape)
    return replace(job, window=window, info=replace(job.info, grid=grid.crop(part)))


def upscale_file(
    input_path: PathLike | Sequence[PathLike],
    output_path: PathLike,
    scale: int | None = None,
    *,
    res: Resolution | None = None,
    like: PathLike | None = None,
    bounds: Bounds | None = None,
    dst_crs: object = None,
    method: PathLike = DEFAULT_METHOD,
    source_type: str = "auto",
    water_mask: PathLike | None = None,
    fill: bool = False,
    uncertainty: PathLike | None = None,
    preview: PathLike | None = None,
    scheduler: str | None = None,
    bidx: int = 1,
    src_nodata: float | None = None,
    encoding: str | None = None,
    variable: str | None = None,
    src_crs: str | None = None,
    driver: str | None = None,
    creation_options: Mapping[str, str] | None = None,
    dst_nodata: float | None = None,
    overwrite: bool = False,
    **keywords: Unpack[UpscaleKeywords],
) -> UpscaleResult:
    """Upscale a raster, or a mosaic of several, by tiles. Each keyword means what its `finedem upscale` flag means.

    If `output_path` is a directory, each input gets its own file there, and finished files are skipped.
    """
    options = UpscaleOptions(method, source_type, uncertainty is not None, **keywords)
    target_options = TargetOptions(scale, res, None if like is None else read_grid(like), bounds, dst_crs)
    output_options = OutputOptions(driver, creation_options or {}, dst_nodata, overwrite)
    selected_method = select_method(options, water_mask is not None)
    output_paths = {"elevation": output_path} | ({} if uncertainty is None else {"sigma": uncertainty})
    other_input_paths = [path for path in (like, water_mask, method) if path is not None and Path(path).is_file()]
    read_options = {
        "bidx": bidx,
        "src_nodata": src_nodata,
        "encoding": encoding,
        "variable": variable,
        "src_crs": src_crs,
    }

    with ExitStack() as stack:
        stored = stack.enter_context(open_mosaic(input_path, **read_options))
        protected_paths = [*(path for path, _ in stored.members), *other_input_paths]
        flips = find_flips(stored.info.grid)
        raster = flip_raster(stored, flips)
        target = resolve_file_target(raster, target_options, selected_method)
        if options.preserve_drainage and target.fine_window is None:
            raise InvalidInputError("--preserve-drainage needs an integer --scale: resampling would create pits again")
        settings = (target, replace(options, threads=None, tile_size=None), fill, read_options)
        destinations = list_destinations(stored.members, output_paths, output_options, settings, other_input_paths)
        if preview is not None:
            if is_directory_output(output_path):
                raise InvalidInputError("--preview needs one output file, not a directory")
            check_output(preview, overwrite=overwrite, input_paths=protected_paths)
            if Path(preview).resolve() in {Path(path).resolve() for path in output_paths.values()}:
                raise InvalidInputError(f"each output needs its own path: {preview}")
        client = None
        if scheduler is not None:
            from finedem.operations.cluster import connect_client, run_on_cluster

            client = stack.enter_context(connect_client(scheduler))

        mask = None
        if water_mask is not None:
            mask = flip_raster(align_water_mask(stack.enter_context(open_raster(water_mask)), stored), flips)
        check_valid_cells(raster)
        source = choose_source(raster, selected_method, source_type)
        if fill:
            from finedem.operations.fill import open_filled_raster

            raster = stack.enter_context(open_filled_raster(raster))
        plan = plan_upscaling(raster, target.scale, selected_method, options, source, mask)

        # Only a plain `scale` keeps the input's orientation; any other grid is north-up, as in gdalwarp.
        compute_window, window, grid = create_view(plan, selected_method, target, flips if scale else Flips())
        info = replace(raster.info, grid=raster.info.grid and grid, tags={**raster.info.tags, **plan.tags})
        tile_size = choose_tile_size(plan.predictor, grid.shape, options.thread_count)
        if target.fine_window is None:
            tile_size = min(tile_size, MAX_RESAMPLED_TILE_SIZE)
        whole = WriteJob(
            compute_window, window, {}, info, output_options, options.tile_size or tile_size, protected_paths
        )
        jobs = [crop_job(whole, item, stored.info.grid) for item in destinations if not item.is_finished]
        jobs = [job for job in jobs if not job.window.is_empty]

        description = f"Upscaling with {plan.method_name}" + (f", {source.source_type}" if plan.source else "")
        if client and jobs:
            run_on_cluster(client, jobs, options.progress, description)
        else:
            for index, job in enumerate(jobs):
                suffix = f" (file {index + 1} of {len(jobs)})" if len(jobs) > 1 else ""
                write_job(job, options.thread_count, options.progress, description + suffix)
        if preview is not None:
            from finedem.operations.preview import write_preview

            with open_raster(output_path) as output:
                write_preview(stored, output, preview, overwrite=overwrite)

    return UpscaleResult(
        tuple(job.paths["elevation"] for job in jobs if "elevation" in job.paths),
        tuple(item.paths["elevation"] for item in destinations if item.is_finished),
        grid.shape,
        plan.method_name,
        plan.source.source_type if plan.source else None,
        plan.source.reason if plan.source else None,
        (*stored.info.notices, *plan.notices),
    )
