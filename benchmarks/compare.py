"""Times `finedem compare` beside `gdaldem slope`, a default `finedem evaluate` with its report, and the baselines.

Usage: python -m benchmarks.compare DATA/terrain [--side 10000] [--raster-count 3]
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import Image
from scipy import ndimage

from benchmarks.support import (
    FINEDEM,
    measure_command,
    print_markdown_table,
    read_elevation,
    read_manifest,
    time_function,
)
from finedem import upscale_dem
from finedem.core.bicubic import back_project, upsample_bicubic

LAYOUTS = {
    "uncompressed strips": {},
    "DEFLATE tiles": {"tiled": True, "compress": "deflate", "predictor": 3, "zlevel": 1, "num_threads": "all_cpus"},
}


def write_mirrored_pair(directory: Path, elevation: np.ndarray, side: int, layout: dict) -> list[Path]:
    """Write real terrain mirrored to `side` cells, and a smoothed copy as the result."""
    reference = elevation.astype(np.float32)
    result = (2 * reference + np.roll(reference, 1, 0) + np.roll(reference, 1, 1)) / 4
    profile = {"crs": "EPSG:32632", "transform": Affine(10, 0, 450_000, 0, -10, 5_200_000), "nodata": -32768} | layout
    paths = [directory / "result.tif", directory / "reference.tif"]
    for path, array in zip(paths, (result, reference), strict=True):
        mirrored = np.pad(
            np.nan_to_num(array, nan=-32768), [(0, max(side - size, 0)) for size in array.shape], "reflect"
        )
        with rasterio.open(path, "w", "GTiff", side, side, 1, dtype="float32", **profile) as dataset:
            dataset.write(mirrored[:side, :side], 1)
    return paths


def generate_cases(directory: Path, elevation: np.ndarray, side: int) -> Iterator[tuple[str, list[Path]]]:
    for name, layout in LAYOUTS.items():
        paths = write_mirrored_pair(directory, elevation, side, layout)
        yield name, paths
    with rasterio.open(paths[1], "r+") as dataset:
        dataset.transform @= Affine.translation(0.3, 0.4)
    yield f"{name}, reference on another grid", paths


def measure_compare(directory: Path, elevation: np.ndarray, side: int) -> Iterator[list[str]]:
    for name, (result, reference) in generate_cases(directory, elevation, side):
        slopes = [measure_command(["gdaldem", "slope", path, directory / "slope.tif"]) for path in (result, reference)]
        ours, peer_seconds = (
            measure_command([FINEDEM, "compare", result, reference]),
            sum(s.wall_seconds for s in slopes),
        )
        yield [
            name,
            f"{ours.wall_seconds:.1f} ({ours.cpu_seconds:.1f})",
            f"{peer_seconds:.1f} ({sum(slope.cpu_seconds for slope in slopes):.1f})",
            f"{ours.wall_seconds / peer_seconds:.2f}",
            f"{ours.peak_megabytes:.0f}",
        ]


def measure_baselines(elevation: np.ndarray) -> Iterator[list[str]]:
    """Time each baseline at ×3 on one thread, beside a library's direct implementation where there is one."""
    coarse = np.nan_to_num(elevation[:1000, :1000]).astype(np.float32)
    peers = {
        "idw": None,
        "bicubic": ("Pillow `resize`", lambda: np.asarray(Image.fromarray(coarse).resize((3000, 3000)))),
        "back-projection": (
            "the iteration on the fine grid",
            lambda: back_project(upsample_bicubic(coarse, 3), coarse),
        ),
        "spline": ("SciPy `zoom`", lambda: ndimage.zoom(coarse, 3, mode="reflect", grid_mode=True)),
    }
    for name, peer in peers.items():
        seconds = time_function(partial(upscale_dem, coarse, 3, name, "generic", threads=1), 3)
        yield [f"`{name}`", f"{seconds:.2f}", f"{time_function(peer[1], 2):.2f} ({peer[0]})" if peer else ""]


def measure_evaluate(directory: Path, path: Path, cell_count: int) -> list[str]:
    report = directory / "report.html"
    run = measure_command([FINEDEM, "evaluate", path, "--report", report, "--overwrite"])
    seconds = f"{run.wall_seconds:.1f} ({run.cpu_seconds:.1f})"
    return [
        path.stem,
        f"{cell_count / 1e6:.1f}",
        seconds,
        f"{run.peak_megabytes:.0f}",
        f"{report.stat().st_size / 1e6:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain_directory", type=Path)
    parser.add_argument("--side", type=int, default=10_000, help="of the rasters that are compared, in cells")
    parser.add_argument("--raster-count", type=int, default=3, help="how many of the largest rasters to evaluate")
    arguments = parser.parse_args()
    entries = sorted(read_manifest(arguments.terrain_directory), key=lambda entry: -entry["valid"])
    paths = {arguments.terrain_directory / entry["file"]: entry["valid"] for entry in entries[: arguments.raster_count]}
    elevation = read_elevation(arguments.terrain_directory / entries[0]["file"])
    with tempfile.TemporaryDirectory() as directory:
        print_markdown_table(
            ["Files", "`compare`, s (CPU s)", "Two `gdaldem slope` runs, s (CPU s)", "Ratio", "Peak MB"],
            measure_compare(Path(directory), elevation, arguments.side),
        )
        print_markdown_table(
            ["Raster", "Million cells", "`evaluate --report`, s (CPU s)", "Peak MB", "Report MB"],
            (measure_evaluate(Path(directory), path, cell_count) for path, cell_count in paths.items()),
        )
    print_markdown_table(["Baseline", "Seconds per million input cells", "Peer"], measure_baselines(elevation))


if __name__ == "__main__":
    main()
