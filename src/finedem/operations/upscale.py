"""Upscales raster files."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.orientation import Flips, find_flips, flip_raster, orient_north_up
from finedem.core.raster import Raster
from finedem.io.atomic import PathLike, check_output
from finedem.io.band import collect_read_options
from finedem.io.mosaic import open_mosaic
from finedem.io.reader import open_raster, read_grid
from finedem.io.related_files import InputFiles
from finedem.io.writer import OutputOptions
from finedem.methods.base import Method
from finedem.methods.registry import DEFAULT_METHOD
from finedem.operations.cluster import connect_client, run_on_cluster
from finedem.operations.outputs import WriteJob, is_directory_output, list_destinations, write_jobs
from finedem.operations.target_grid import (
    Bounds,
    Resolution,
    Target,
    TargetOptions,
    resolve_target,
)
from finedem.operations.upscale_jobs import create_whole_job, crop_job
from finedem.operations.upscale_plan import (
    UpscaleKeywords,
    UpscaleOptions,
    UpscalePlan,
    check_valid_cells,
    choose_source,
    plan_upscaling,
    select_method,
)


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
        return replace(target, scale=min((x for x in method.scales if x >= target.scale), default=target.scale))
    return target


def check_preview(
    preview: PathLike, output_paths: Mapping[str, PathLike], overwrite: bool, input_paths: Sequence[PathLike]
) -> None:
    if is_directory_output(output_paths["elevation"]):
        raise InvalidInputError("--preview needs one output file, not a directory")
    if Path(preview).resolve() in {Path(path).resolve() for path in output_paths.values()}:
        raise InvalidInputError(f"each output needs its own path: {preview}")
    check_output(preview, overwrite=overwrite, input_paths=input_paths)


def plan_file(
    stored: Raster,
    scale: int,
    method: Method,
    options: UpscaleOptions,
    water_mask: PathLike | None,
    fill: bool,
    stack: ExitStack,
) -> UpscalePlan:
    """Return the plan for the north-up view of `stored`. The source type is chosen before any filling."""
    flips, mask = find_flips(stored.info.grid), None
    raster = flip_raster(stored, flips)
    if water_mask is not None:
        from finedem.operations.companions import open_mask

        mask = flip_raster(open_mask(water_mask, stored, stack, "--water-mask"), flips)
    check_valid_cells(raster)
    source = choose_source(raster, method, options.source_type)
    if fill:
        from finedem.operations.fill import FillOptions, open_filled_raster

        fill_options = FillOptions(threads=options.threads, progress=options.progress)
        raster = stack.enter_context(open_filled_raster(raster, fill_options))
    return plan_upscaling(raster, scale, method, options, source, mask)


def run_jobs(jobs: Sequence[WriteJob], plan: UpscalePlan, options: UpscaleOptions, client: object) -> list[str]:
    """Return the writers' notices."""
    description = f"Upscaling with {plan.method_name}" + (f", {plan.source.source_type}" if plan.source else "")
    if client and jobs:
        return run_on_cluster(client, jobs, options.progress, description)
    return write_jobs(jobs, options.thread_count, options.progress, description)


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
    read_options = collect_read_options(bidx, src_nodata, encoding, variable, src_crs)

    with ExitStack() as stack:
        stored = open_mosaic(input_path, **read_options)
        stack.enter_context(stored)
        protected_paths = InputFiles([*(path for path, _ in stored.members), *other_input_paths])
        target = resolve_file_target(orient_north_up(stored), target_options, selected_method)
        if options.preserve_drainage and target.fine_window is None:
            raise InvalidInputError("--preserve-drainage needs an integer --scale: resampling would create pits again")
        settings = (target, replace(options, threads=None, tile_size=None, device="cpu"), fill, read_options)
        destinations = list_destinations(
            stored.members, output_paths, output_options, settings, other_input_paths, target.grid.shape
        )
        if preview is not None:
            check_preview(preview, output_paths, overwrite, protected_paths)
        client = None if scheduler is None else stack.enter_context(connect_client(scheduler))

        plan = plan_file(stored, target.scale, selected_method, options, water_mask, fill, stack)
        # Only a plain `scale` keeps the input's orientation; any other grid is north-up, as in gdalwarp.
        flips = find_flips(stored.info.grid) if scale else Flips()
        whole = create_whole_job(plan, target, flips, options, output_options, protected_paths)
        jobs = [crop_job(whole, item, stored.info.grid) for item in destinations if not item.is_finished]
        jobs = [job for job in jobs if not job.window.is_empty]
        notices = run_jobs(jobs, plan, options, client)
        if preview is not None:
            from finedem.operations.preview import write_preview

            with open_raster(output_path) as output:
                write_preview(stored, output, preview, overwrite=overwrite)

    return UpscaleResult(
        tuple(job.paths["elevation"] for job in jobs if "elevation" in job.paths),
        tuple(item.paths["elevation"] for item in destinations if item.is_finished),
        target.grid.shape,
        plan.method_name,
        plan.source.source_type if plan.source else None,
        plan.source.reason if plan.source else None,
        tuple(dict.fromkeys((*stored.info.notices, *plan.notices, *notices))),
    )
