"""`finedem demo`."""

from typing import Annotated

from typer import Option

from finedem.cli import options, scores
from finedem.cli.console import print_json


def run_demo(
    image: Annotated[
        str | None, Option("--image", metavar="PNG", help="The hillshade comparison. [default: finedem-demo.png]")
    ] = None,
    report: Annotated[
        str | None, Option("--report", metavar="HTML", help="The report. [default: finedem-demo.html]")
    ] = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Downsample a real DEM, upscale it again, and show the error beside GDAL's.

    A default file name that is taken gets a number, so no file is replaced without --overwrite.
    """
    from finedem.operations.demo import write_demo

    result = write_demo(image, report, overwrite, threads)
    if as_json:
        return print_json(result.evaluation.to_dict() | {"image": result.image_path, "report": result.report_path})
    scores.print_lines(["The Jacksboro fault, Tennessee: a real DEM with 3″ cells, from matplotlib's sample data."])
    scores.print_evaluation(result.evaluation)
    scores.print_written_paths(result.image_path, result.report_path)
    scores.print_lines(["To test your own terrain, run: finedem evaluate YOUR_DEM.tif --report report.html"])
