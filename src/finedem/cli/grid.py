"""`finedem grid`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from finedem.cli import options
from finedem.cli.console import escape_controls, print_json, print_notice, show_progress

COLUMNS_HELP = (
    "A table's x, y and z by header name or by number, as in 2,3,4; or each column's role, as in id,y,x,z. "
    "[default: from the header]"
)
MAX_DISTANCE_HELP = (
    "Cells farther from every point stay void. In the CRS's units, in metres as in 50m, or inf. "
    "[default: from the gaps between points]"
)


def run_grid(
    input_paths: Annotated[
        list[str], Argument(metavar="INPUT...", help="LAS, LAZ or text (CSV, XYZ, TXT) files, or a directory of them.")
    ],
    output_path: Annotated[str, Argument(metavar="OUTPUT", help="The output raster.")],
    res: options.Resolution = None,
    like: options.Like = None,
    bounds: options.Bounds = None,
    crs: Annotated[
        str | None, Option("--crs", "--src-crs", metavar="CRS", help="The points' CRS. [default: from the file]")
    ] = None,
    dst_crs: options.DstCrs = None,
    method: Annotated[str, Option("--method", "-m", metavar="NAME", help="learned, spline, tin or idw.")] = "learned",
    max_distance: Annotated[str | None, Option(metavar="DISTANCE", help=MAX_DISTANCE_HELP)] = None,
    classes: Annotated[
        str | None, Option(metavar="CODES", help="The classes to use, as in 2,9, or all. [default: ground, if any]")
    ] = None,
    columns: Annotated[str | None, Option(metavar="LIST", help=COLUMNS_HELP)] = None,
    delimiter: Annotated[
        str | None, Option(metavar="CHARACTER", help="A table's delimiter: a character, tab or space.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="A table's decimal mark: . or ,")] = None,
    z_positive: Annotated[
        str | None, Option(metavar="DIRECTION", help="up for elevations, or down for depths, which are negated.")
    ] = None,
    src_nodata: options.SrcNodata = None,
    driver: options.Driver = None,
    creation_options: options.CreationOptions = None,
    dst_nodata: options.DstNodata = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Grid survey points into a DEM. Without --res or --like, the cell size is about the point spacing."""
    from finedem.operations.grid import grid_file

    with show_progress() as progress:
        result = grid_file(
            input_paths,
            output_path,
            res or None,
            like=like,
            bounds=bounds,
            crs=crs,
            dst_crs=dst_crs,
            method=method,
            max_distance=max_distance,
            classes=classes,
            columns=columns,
            delimiter=delimiter,
            decimal=decimal,
            z_positive=z_positive,
            src_nodata=src_nodata,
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
    height, width = result.shape
    if result.void_count:
        cause = "outside the points' hull or " if result.method == "tin" else ""
        print_notice(
            f"note: {result.void_count:,} of {height * width:,} cells are void, {cause}farther than "
            f"{result.max_distance:.4g} from every point; see --max-distance"
        )
    summary = f"{width} x {height} cells of {result.res[0]:.6g} x {result.res[1]:.6g}"
    summary += f", from {result.point_count:,} points, method {result.method}"
    print(escape_controls(f"Wrote {result.output_path} ({summary})"), flush=True)
