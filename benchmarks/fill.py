"""Void filling beside GDAL's: the error on held-out terrain, and the time and memory of the commands."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.accuracy import crop_void_free_square
from benchmarks.support import (
    FINEDEM,
    measure_command,
    print_markdown_table,
    read_elevation,
    read_manifest,
    time_function,
)

METHODS = ("spline", "learned")
MAX_WINDOW_SIZE = 640
TILE_SIZE = 3601
NODATA = -32768


def read_square(path: Path) -> np.ndarray:
    """Return the centre of the largest void-free square of a raster."""
    square = crop_void_free_square(read_elevation(path).astype(np.float32))
    center, radius = len(square) // 2, min(len(square), MAX_WINDOW_SIZE) // 2
    return square[center - radius : center + radius, center - radius : center + radius]


def sample_blobs(shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """Return irregular voids on 15% of the cells: thresholded noise, smoothed over 5 cells."""
    field = ndimage.gaussian_filter(generator.normal(size=shape), 5)
    return np.pad((field > np.quantile(field, 0.85))[6:-6, 6:-6], 6)


def compute_error_ratios(reference: np.ndarray, void_masks: list[np.ndarray]) -> list[float]:
    from rasterio.fill import fillnodata

    from finedem.operations.fill_array import fill_array

    squared_errors = np.zeros(1 + len(METHODS))
    for void_mask in void_masks:
        dem = np.where(void_mask, np.nan, reference)
        results = [fillnodata(dem.copy(), ~void_mask, 300), *(fill_array(dem, method=method) for method in METHODS)]
        squared_errors += [np.square(result - reference, dtype=np.float64).sum() for result in results]
    return list(np.sqrt(squared_errors[1:] / squared_errors[0]))


def generate_accuracy_rows(terrain_directory: Path, split: str) -> Iterator[list[str]]:
    from finedem.operations.evaluate_fill import sample_void_mask

    references = [read_square(terrain_directory / entry["file"]) for entry in read_manifest(terrain_directory, split)]
    generator = np.random.default_rng(0)
    cases = {
        "Discs 5-30 cells across": lambda shape: [sample_void_mask(np.ones(shape, bool), (5, 30), generator)],
        "Irregular voids, 15% of cells": lambda shape: [sample_blobs(shape, generator)],
        "Discs 50-200 cells across": lambda shape: [
            sample_void_mask(np.ones(shape, bool), (50, 200), generator) for _ in range(4)
        ],
    }
    for name, create_masks in cases.items():
        ratios = np.array([compute_error_ratios(reference, create_masks(reference.shape)) for reference in references])
        yield [name, *(f"{column.mean():.3f} ({column.max():.3f})" for column in ratios.T)]


def draw_methods(terrain_directory: Path, image_path: Path) -> None:
    from matplotlib.figure import Figure

    from finedem.evaluation.hillshade import compute_hillshade
    from finedem.operations.fill_array import fill_array

    reference = read_square(terrain_directory / "bigtujunga.tif")[:150, :150]
    rows, columns = np.indices(reference.shape)
    discs = ((30, 30, 13), (25, 80, 8), (35, 122, 15), (105, 50, 30), (95, 112, 6), (125, 120, 11))
    void_mask = np.any([np.hypot(rows - row, columns - column) < radius for row, column, radius in discs], 0)
    panels = {name: fill_array(reference, method=name, mask=void_mask) for name in ("idw", *METHODS)}
    figure = Figure((10, 2.8), layout="constrained")
    for axes, (name, elevation) in zip(figure.subplots(1, 4), {"reference": reference, **panels}.items(), strict=True):
        axes.imshow(compute_hillshade(elevation, (30, 30)), cmap="gray", vmin=0, vmax=1)
        error = np.sqrt(np.mean((elevation - reference)[void_mask] ** 2))
        axes.set_title(f"{name}: RMSE {error:.1f} m" if error else "Reference, with the voids")
        if not error:
            axes.contour(void_mask, [0.5], colors="tab:red", linewidths=0.7)
        axes.set_axis_off()
    figure.savefig(image_path, dpi=90)


def remove_discs(elevation: np.ndarray, void_fraction: float) -> None:
    generator, void_cell_count = np.random.default_rng(0), 0
    distances = np.hypot(*np.indices((31, 31)) - 15)
    while void_cell_count < void_fraction * elevation.size:
        row, column = generator.integers(2, len(elevation) - 33, 2)
        window, disc = elevation[row : row + 31, column : column + 31], distances < generator.uniform(5, 30) / 2
        void_cell_count += np.count_nonzero(window[disc] != NODATA)
        window[disc] = NODATA


def remove_large_disc(elevation: np.ndarray, cell_count: int) -> None:
    offsets = np.arange(len(elevation), dtype=np.float32) - len(elevation) / 2
    elevation[np.hypot(offsets[:, None], offsets) < np.sqrt(cell_count / np.pi)] = NODATA


def write_input(path: Path, elevation: np.ndarray) -> None:
    import rasterio

    profile = {"crs": "EPSG:32611", "transform": rasterio.Affine(30, 0, 300_000, 0, -30, 4_400_000), "nodata": NODATA}
    with rasterio.open(path, "w", "GTiff", *elevation.shape[::-1], 1, dtype="float32", **profile) as dataset:
        dataset.write(elevation, 1)


def generate_timing_rows(terrain_directory: Path, directory: Path, is_large: bool) -> Iterator[list[str]]:
    from finedem.operations.fill_array import fill_array

    terrain = read_elevation(terrain_directory / "toquima.tif").astype(np.float32)
    input_path, output_path = directory / "voids.tif", directory / "filled.tif"
    gdal_fillnodata = shutil.which("gdal_fillnodata") or shutil.which("gdal_fillnodata.py")
    cases = [(400, None), (TILE_SIZE, None), (1600, 10**6)] + [(11_388, None), (5060, 10**7)] * is_large
    for size, void_cell_count in cases:
        elevation = np.pad(terrain[:size, :size], (0, max(size - len(terrain), 0)), "symmetric")
        if void_cell_count:
            remove_large_disc(elevation, void_cell_count)
        else:
            remove_discs(elevation, 0.02)
        write_input(input_path, elevation)
        repeat_count = 3 if size <= TILE_SIZE and not void_cell_count else 1
        distance = int(np.sqrt(void_cell_count)) if void_cell_count else 100  # GDAL's default would leave voids.
        gdal = measure_command([gdal_fillnodata, "-q", "-md", distance, input_path, output_path], repeat_count)
        command = [FINEDEM, "fill", input_path, output_path, "--overwrite", "--method"]
        spline, learned = (measure_command([*command, method], repeat_count) for method in METHODS)
        elevation[elevation == NODATA] = np.nan
        array_seconds = time_function(lambda elevation=elevation: fill_array(elevation), repeat_count)
        yield [
            f"{size}×{size}, " + (f"one void of {void_cell_count:,} cells" if void_cell_count else "2% voids"),
            f"{gdal.wall_seconds:.1f} s ({gdal.cpu_seconds:.1f} CPU s)",
            f"{spline.wall_seconds:.1f} s",
            f"{learned.wall_seconds:.1f} s ({learned.cpu_seconds:.1f} CPU s)",
            f"{learned.wall_seconds / gdal.wall_seconds:.2f}",
            f"{learned.peak_megabytes:.0f} MB",
            f"{array_seconds:.2f} s",
        ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fill", description=__doc__)
    parser.add_argument("terrain_directory", type=Path)
    parser.add_argument("--only", choices=("accuracy", "time"))
    parser.add_argument("--large", action="store_true", help="also time inputs ten times as large")
    parser.add_argument("--image", type=Path, help="only draw the methods' hillshades to this file")
    arguments = parser.parse_args()
    if arguments.image:
        return draw_methods(arguments.terrain_directory, arguments.image)
    if arguments.only != "time":
        rows = generate_accuracy_rows(arguments.terrain_directory, "val")
        print_markdown_table(["RMSE over GDAL's: mean (worst raster)", *(f"`{name}`" for name in METHODS)], rows)
    if arguments.only != "accuracy":
        headers = ["Input", "gdal_fillnodata", "`spline`", "`learned`", "Ratio", "Peak memory", "`fill_voids`"]
        with tempfile.TemporaryDirectory() as directory:
            rows = generate_timing_rows(arguments.terrain_directory, Path(directory), arguments.large)
            print_markdown_table(headers, rows)


if __name__ == "__main__":
    main()
