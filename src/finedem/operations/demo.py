"""`finedem demo`: an evaluation on the real DEM that matplotlib ships."""

import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.raster import ArrayRaster, RasterInfo
from finedem.evaluation.images import save_panels, shade_view
from finedem.evaluation.results import Evaluation
from finedem.evaluation.tables import format_number
from finedem.io.atomic import PathLike, check_output, write_atomically
from finedem.methods.registry import DEFAULT_METHOD
from finedem.operations.compare_outputs import ResultFiles
from finedem.operations.evaluate import evaluate_rasters, write_evaluation
from finedem.operations.evaluate_options import EvaluateOptions

DEMO_METHODS = (DEFAULT_METHOD, "fast", "lanczos", "cubic")
OUTPUT_STEM = "finedem-demo"
DETAIL = slice(96, 276), slice(30, 246)  # Ridges and valleys, enlarged so that single cells show.


@dataclass(frozen=True)
class DemoResult:
    evaluation: Evaluation
    image_path: Path
    report_path: Path


def load_sample_raster() -> ArrayRaster:
    """Return the 3″ DEM of the Jacksboro fault, Tennessee."""
    from matplotlib import get_data_path

    with np.load(Path(get_data_path(), "sample_data", "jacksboro_fault_dem.npz")) as sample:
        elevation = sample["elevation"]
        west, north = float(sample["xmin"]), float(max(sample["ymin"], sample["ymax"]))
        transform = Affine(float(sample["dx"]), 0, west, 0, -float(sample["dy"]), north)
    return ArrayRaster(elevation, RasterInfo("the Jacksboro fault DEM", Grid(elevation.shape, transform, "EPSG:4326")))


def choose_default_paths(overwrite: bool) -> tuple[Path, Path]:
    """Return an image path and a report path in the working directory. Without `overwrite`, neither exists."""
    stems = (OUTPUT_STEM if number == 1 else f"{OUTPUT_STEM}-{number}" for number in count(1))
    candidates = ((Path(f"{stem}.png"), Path(f"{stem}.html")) for stem in stems)
    return next(paths for paths in candidates if overwrite or not any(map(os.path.lexists, paths)))


def save_demo_image(evaluation: Evaluation, path: Path) -> None:
    view = evaluation.views[0]
    hillshades = shade_view(view)
    titles = {"input": f"Input, {evaluation.scale} times coarser"}
    for name, label in ((evaluation.baseline, f"GDAL {evaluation.baseline}"), (DEFAULT_METHOD, "finedem")):
        titles[name] = f"{label}: RMSE {format_number(evaluation.get_score(name).rmse, 2)} {evaluation.unit}"
    titles["reference"] = "Reference"
    save_panels({title: hillshades[name][DETAIL] for name, title in titles.items()}, view.cell_size, path)


def evaluate_sample(threads: int | None = None) -> Evaluation:
    options = EvaluateOptions(methods=DEMO_METHODS, threads=threads)
    return evaluate_rasters([load_sample_raster()], None, options, keep_views=True)


def write_demo(image: PathLike | None, report: PathLike | None, overwrite: bool, threads: int | None) -> DemoResult:
    default_image, default_report = choose_default_paths(overwrite)
    image_path, report_path = Path(image or default_image), Path(report or default_report)
    if image_path.resolve() == report_path.resolve():
        raise InvalidInputError(f"each output needs its own path: {image_path}")
    check_output(image or image_path, overwrite=overwrite)
    files = ResultFiles(report or report_path, overwrite=overwrite)
    evaluation = evaluate_sample(threads)
    with write_atomically(image_path, overwrite=overwrite) as temporary_path:
        save_demo_image(evaluation, temporary_path)
    write_evaluation(evaluation, files)
    return DemoResult(evaluation, image_path, report_path)
