"""`finedem fill`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from finedem.cli import options
from finedem.cli.console import escape_controls, print_json, print_notice, show_progress


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def run_fill(
    input_paths: options.InputPaths,
    output_path: options.OutputPath,
    method: Annotated[
        str, Option("--method", "-m", metavar="NAME", help="learned, spline, idw (GDAL's), or a model file.")
    ] = "learned",
    mask: Annotated[
        str | None, Option(metavar="PATH", help="Also replace a raster's non-zero cells, or GeoJSON polygons.")
    ] = None,
    secondary_dem: Annotated[
        str | None, Option(metavar="RASTER", help="Fill from this DEM, matched to each void's boundary.")
    ] = None,
    fill_exterior: Annotated[
        bool, Option("--fill-exterior", help="Also fill the voids that touch the raster's edge.")
    ] = False,
    filled_mask: Annotated[str | None, Option(metavar="PATH", help="Also write a mask: 1 in filled cells.")] = None,
    ensemble: Annotated[bool, Option("--ensemble", help="Average eight orientations of the network.")] = False,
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
    as_json: options.Json = False,
) -> None:
    """Fill the voids of a DEM. Valid cells are unchanged."""
    from finedem.operations.fill import fill_file

    with show_progress() as progress:
        result = fill_file(
            input_paths,
            output_path,
            method=method,
            mask=mask,
            secondary_dem=secondary_dem,
            fill_exterior=fill_exterior,
            filled_mask=filled_mask,
            ensemble=ensemble,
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
            progress=progress,
        )
    if as_json:
        return print_json(asdict(result))
    for notice in result.notices:
        print_notice(f"note: {notice}")
    if result.output_paths:
        cells, voids = format_count(result.filled_cell_count, "cell"), format_count(result.void_count, "void")
        print(escape_controls(f"Filled {cells} in {voids} (method {result.method})"))
    if result.exterior_cell_count:
        cells = format_count(result.exterior_cell_count, "exterior cell")
        print(f"Left {cells} void, connected to the raster's edge: --fill-exterior fills them")
    written = str(result.output_paths[0]) if len(result.output_paths) == 1 else f"{len(result.output_paths)} files"
    skipped = f"; skipped {len(result.skipped_paths)} already finished" if result.skipped_paths else ""
    print(escape_controls(f"Wrote {written}{skipped}"), flush=True)
