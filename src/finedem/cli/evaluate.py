"""`finedem evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from finedem.cli import options, scores
from finedem.cli.console import print_json, show_progress


def run_evaluate(
    paths: Annotated[list[str], Argument(metavar="FINE...", help="The reference DEMs, or directories of them.")],
    task: Annotated[Literal["upscale", "fill", "grid"], Option(help="The job to score.")] = "upscale",
    methods: Annotated[
        list[str] | None,
        Option("--method", "-m", metavar="NAME", help="A method or model file; repeatable. The baseline always runs."),
    ] = None,
    scale: Annotated[int | None, Option("--scale", "-s", metavar="N", help="The scale. [default: 3]")] = None,
    downsampling: Annotated[
        Literal["area", "point", "antialiased"] | None, Option(help="How the input is simulated. [default: area]")
    ] = None,
    source_type: options.SourceType = "auto",
    coarse: Annotated[str | None, Option(metavar="RASTER", help="Upscale this real DEM; simulate nothing.")] = None,
    coregister: Annotated[bool, Option("--coregister", help="With --coarse, remove a horizontal shift too.")] = False,
    protocol: Annotated[
        Literal["paper1", "paper2"] | None, Option(help="Use that paper's tiling, downsampling and averaging.")
    ] = None,
    preserve_drainage: Annotated[
        bool, Option("--preserve-drainage", help="Breach the pits that each method creates.")
    ] = False,
    method_option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An option, for the methods that have it. Repeatable.")
    ] = None,
    void_size: Annotated[
        int | None, Option(min=1, metavar="CELLS", help="With --task fill, a void's diameter.")
    ] = None,
    point_density: Annotated[float | None, Option(metavar="RATIO", help="With --task grid, points per cell.")] = None,
    window_count: Annotated[
        int | None, Option("--windows", min=1, metavar="N", help="How many windows to sample from a large raster.")
    ] = None,
    all_windows: Annotated[bool, Option("--all-windows", help="Score all of a large raster.")] = False,
    seed: options.Seed = 0,
    hydrology: scores.Hydrology = False,
    report: scores.Report = None,
    csv: scores.Csv = None,
    as_json: options.Json = False,
    bidx: options.Bidx = 1,
    src_nodata: options.SrcNodata = None,
    encoding: options.Encoding = None,
    variable: options.Variable = None,
    src_crs: options.SrcCrs = None,
    read_options_for: Annotated[
        Literal["both", "fine", "coarse"],
        Option(help="The input that --bidx, --src-nodata, --encoding, --variable and --src-crs describe."),
    ] = "both",
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
) -> None:
    """Score the methods on your own terrain: downsample it, upscale it, and measure each error."""
    from finedem.integrations.scoring import evaluate_methods
    from finedem.io.band import collect_read_options

    read_options = collect_read_options(bidx, src_nodata, encoding, variable, src_crs)
    with show_progress() as progress:
        evaluation = evaluate_methods(
            paths,
            scale,
            [name for value in methods or () for name in split_method_names(value)],
            task=task,
            downsampling=downsampling,
            source_type=source_type,
            coarse=coarse,
            coregister=coregister,
            protocol=protocol,
            preserve_drainage=preserve_drainage,
            method_options=options.parse_assignments(method_option, "--method-option"),
            void_size=void_size,
            point_density=point_density,
            window_count=window_count,
            all_windows=all_windows,
            seed=seed,
            hydrology=hydrology,
            report=report,
            csv=csv,
            overwrite=overwrite,
            threads=threads,
            read_options=None if read_options_for == "coarse" else read_options,
            coarse_read_options=None if read_options_for == "fine" else read_options,
            progress=progress,
        )
    if as_json:
        return print_json(evaluation.to_dict())
    scores.print_notes(evaluation.notices)
    scores.print_evaluation(evaluation, hydrology)
    scores.print_written_paths(report, csv)


def split_method_names(value: str) -> list[str]:
    """Split a comma-separated list, unless it is the path of a model file."""
    return [value] if Path(value).is_file() else [name.strip() for name in value.split(",")]
