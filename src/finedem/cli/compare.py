"""`finedem compare`."""

from typing import Annotated, Literal

from typer import Argument, Option

from finedem.cli import options, scores
from finedem.cli.console import print_json, print_table, show_progress


def run_compare(
    result: Annotated[str, Argument(metavar="RESULT", help="The DEM to score. Its grid and unit are used.")],
    reference: Annotated[str, Argument(metavar="REFERENCE", help="The DEM to score it against, on any grid.")],
    coregister: Annotated[
        bool, Option("--coregister", help="Remove and report a vertical offset and a horizontal shift.")
    ] = False,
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
        Literal["both", "result", "reference"],
        Option(help="The input that --bidx, --src-nodata, --encoding, --variable and --src-crs describe."),
    ] = "both",
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
) -> None:
    """Measure the error of a DEM against a reference DEM."""
    from finedem.evaluation import tables
    from finedem.integrations.scoring import compare_dems
    from finedem.io.band import collect_read_options

    read_options = collect_read_options(bidx, src_nodata, encoding, variable, src_crs)
    with show_progress() as progress:
        comparison = compare_dems(
            result,
            reference,
            coregister=coregister,
            hydrology=hydrology,
            report=report,
            csv=csv,
            overwrite=overwrite,
            seed=seed,
            threads=threads,
            read_options=None if read_options_for == "reference" else read_options,
            reference_read_options=None if read_options_for == "result" else read_options,
            progress=progress,
        )
    if as_json:
        return print_json(comparison.to_dict())
    scores.print_notes(comparison.notices)
    if comparison.coregistration:
        scores.print_lines([tables.describe_correction(comparison.coregistration, comparison.unit), ""])
    print_table(*tables.build_metric_table(comparison))
    if comparison.slope_classes:
        print()
        print_table(*tables.build_slope_table(comparison, comparison.unit))
    if hydrology:
        scores.print_hydrology([comparison.to_score()], comparison.unit)
    scores.print_written_paths(report, csv)
