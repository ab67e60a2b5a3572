"""`finedem upscale`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from finedem.cli import options
from finedem.cli.console import escape_controls, print_json, print_notice, show_progress


def run_upscale(
    input_paths: options.InputPaths,
    output_path: options.OutputPath,
    scale: Annotated[int | None, Option("--scale", "-s", metavar="N", help="Refine each cell into N x N.")] = None,
    res: options.Resolution = None,
    like: options.Like = None,
    bounds: options.Bounds = None,
    dst_crs: options.DstCrs = None,
    method: Annotated[
        str, Option("--method", "-m", metavar="NAME", help="A name from `finedem methods`, or a model file.")
    ] = "balanced",
    source_type: options.SourceType = "auto",
    water_mask: Annotated[
        str | None, Option(metavar="RASTER", help="Non-zero cells are water and stay flat; replaces detection.")
    ] = None,
    fill: Annotated[bool, Option("--fill", help="Fill interior voids first.")] = False,
    uncertainty: Annotated[str | None, Option(metavar="PATH", help="Also write each cell's standard error.")] = None,
    source_error: Annotated[
        float | None, Option(metavar="METRES", help="The input's own standard error, for --uncertainty.")
    ] = None,
    preview: Annotated[str | None, Option(metavar="PNG", help="Also draw hillshades before and after.")] = None,
    preserve_drainage: Annotated[
        bool, Option("--preserve-drainage", help="Breach the pits that upscaling creates.")
    ] = False,
    ensemble: Annotated[bool, Option("--ensemble", help="Average eight orientations; 8 times slower.")] = False,
    adapt: Annotated[bool, Option("--adapt", help="Fine-tune on the input first; needs finedem[train].")] = False,
    method_option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An option of the method. Repeatable.")
    ] = None,
    seed: options.Seed = 0,
    bidx: options.Bidx = 1,
    src_nodata: options.SrcNodata = None,
    encoding: options.Encoding = None,
    variable: options.Variable = None,
    src_crs: options.SrcCrs = None,
    driver: options.Driver = None,
    creation_options: options.CreationOptions = None,
    dst_nodata: options.DstNodata = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    tile_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Tile side in output cells; affects only memory and speed.")
    ] = None,
    device: options.Device = "cpu",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed cluster.")] = None,
    as_json: options.Json = False,
) -> None:
    """Upscale a DEM to a finer grid, given by --scale, --res or --like."""
    from finedem.operations.upscale import upscale_file

    with show_progress() as progress:
        result = upscale_file(
            input_paths,
            output_path,
            scale,
            res=res or None,
            like=like,
            bounds=bounds,
            dst_crs=dst_crs,
            method=method,
            source_type=source_type,
            water_mask=water_mask,
            fill=fill,
            uncertainty=uncertainty,
            source_error=source_error,
            preview=preview,
            preserve_drainage=preserve_drainage,
            ensemble=ensemble,
            adapt=adapt,
            method_options=options.parse_assignments(method_option, "--method-option"),
            seed=seed,
            bidx=bidx,
            src_nodata=src_nodata,
            encoding=encoding,
            variable=variable,
            src_crs=src_crs,
            driver=driver,
            creation_options=options.parse_assignments(creation_options),
            dst_nodata=dst_nodata,
            overwrite=overwrite,
            threads=threads,
            tile_size=tile_size,
            device=device,
            scheduler=scheduler,
            progress=progress,
        )
    if as_json:
        return print_json(asdict(result))
    for notice in result.notices:
        print_notice(f"note: {notice}")
    if result.source_type:
        print(escape_controls(f"Source type {result.source_type}: {result.source_reason}"))
    written = str(result.output_paths[0]) if len(result.output_paths) == 1 else f"{len(result.output_paths)} files"
    skipped = f"; skipped {len(result.skipped_paths)} already finished" if result.skipped_paths else ""
    height, width = result.shape
    print(escape_controls(f"Wrote {written} ({width} x {height} cells, method {result.method}){skipped}"), flush=True)
