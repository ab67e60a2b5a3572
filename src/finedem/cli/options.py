"""Options that several commands share, declared once. They mean what they mean in `rio warp`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

InputPaths = Annotated[
    list[str], Argument(metavar="INPUT...", help="A raster, or several tiles or a directory to treat as one mosaic.")
]
OutputPath = Annotated[
    str, Argument(metavar="OUTPUT", help="The output file, or a directory (with a trailing /) for one file per input.")
]

Resolution = Annotated[
    list[str] | None,
    Option(
        "--res",
        "-r",
        metavar="SIZE",
        help="Output cell size in the output CRS's units, or in metres as in 10m. Give it twice for width and height.",
    ),
]
Like = Annotated[str | None, Option("--like", metavar="RASTER", help="Use this raster's grid and CRS.")]
Bounds = Annotated[
    tuple[float, float, float, float] | None,
    Option("--bounds", metavar="LEFT BOTTOM RIGHT TOP", help="Output bounds, in the output CRS."),
]
DstCrs = Annotated[str | None, Option("--dst-crs", metavar="CRS", help="Output CRS, such as EPSG:32632.")]

Bidx = Annotated[int, Option("--bidx", "-b", min=1, metavar="N", help="The band to read, counted from 1.")]
SrcNodata = Annotated[float | None, Option("--src-nodata", metavar="VALUE", help="The input's nodata value.")]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Decode a colour image: terrain-rgb or terrarium.")
]
Variable = Annotated[
    str | None, Option("--variable", metavar="NAME", help="The netCDF variable, GeoPackage table or archive member.")
]
SrcCrs = Annotated[str | None, Option("--src-crs", metavar="CRS", help="The input's CRS, where the file has none.")]

DstNodata = Annotated[
    float | None, Option("--dst-nodata", metavar="VALUE", help="The output's nodata value. [default: -32768]")
]
Driver = Annotated[
    str | None, Option("--driver", "--format", "-f", metavar="NAME", help="Output format, such as GTiff or COG.")
]
CreationOptions = Annotated[
    list[str] | None, Option("--co", metavar="NAME=VALUE", help="A creation option of the driver. Repeatable.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing outputs.")]

Threads = Annotated[int | None, Option("--threads", min=1, metavar="N", help="Thread count. [default: all cores]")]
Device = Annotated[str, Option("--device", metavar="NAME", help="cpu, or cuda with finedem[train].")]
Seed = Annotated[int, Option("--seed", min=0, metavar="N", help="The seed of every random choice.")]
SourceType = Annotated[
    str,
    Option(
        "--source-type",
        metavar="TYPE",
        help="How the input was measured: auto, generic, area, point, antialiased, srtm1, srtm3 or copernicus.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def parse_assignments(assignments: list[str] | None, flag: str = "--co") -> dict[str, str]:
    """Parse the values of a repeatable NAME=VALUE option."""
    values = {}
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not (name and separator):
            raise BadParameter(f"expected NAME=VALUE, not {assignment!r}", param_hint=flag)
        values[name] = value
    return values
