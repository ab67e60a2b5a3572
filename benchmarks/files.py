"""Times reading, writing and opening a mosaic beside GDAL, and how soon a command refuses or obeys Ctrl-C."""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

import finedem
from benchmarks.support import FINEDEM, measure_command, print_markdown_table, read_elevation
from finedem.core.grid import Grid
from finedem.core.raster import RasterInfo
from finedem.io.mosaic import open_mosaic
from finedem.io.reader import open_raster
from finedem.io.writer import OutputOptions, create_raster
from finedem.tiling import generate_windows

TRANSFORM, CRS = Affine(10, 0, 600_000, 0, -10, 5_200_000), "EPSG:32632"
TILE_SIZE = 512
COMPRESSIONS = {
    "default: ZSTD level 1, PREDICTOR=2": {},
    "ZSTD level 1, PREDICTOR=3": {"PREDICTOR": "3"},
    "DEFLATE level 1, PREDICTOR=3": {"COMPRESS": "DEFLATE", "ZLEVEL": "1", "PREDICTOR": "3"},
    "DEFLATE level 6, PREDICTOR=3": {"COMPRESS": "DEFLATE", "PREDICTOR": "3"},
    "LZW, PREDICTOR=3": {"COMPRESS": "LZW", "PREDICTOR": "3"},
    "NONE": {"COMPRESS": "NONE"},
}
READ_FORMATS = {
    "GeoTIFF, tiled": ("tiled.tif", {}),
    "GeoTIFF, in strips": ("strips.tif", {"TILED": "NO"}),
    "ESRI ASCII": ("dem.asc", {"DECIMAL_PRECISION": "2"}),
    "XYZ": ("dem.xyz", {"DECIMAL_PRECISION": "2"}),
}


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int = 2) -> float:
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return min(durations)


def write_tiles(path: Path, elevation: np.ndarray, options: dict[str, str], transform: Affine = TRANSFORM) -> None:
    info = RasterInfo(grid=Grid(elevation.shape, transform, CRS))
    with create_raster(path, elevation.shape, info, OutputOptions(creation_options=options, overwrite=True)) as writer:
        for window in generate_windows(elevation.shape, TILE_SIZE):
            writer.write_window(window, elevation[window.slices])


def read_tiles(path: Path) -> None:
    with open_raster(path) as raster:
        for window in generate_windows(raster.shape, TILE_SIZE):
            raster.read_window(window)


def read_tiles_with_rasterio(path: Path) -> None:
    with rasterio.open(path) as dataset:
        for window in generate_windows(dataset.shape, TILE_SIZE):
            dataset.read(1, window=window.slices, masked=True).filled(np.nan)


def time_writing(directory: Path, elevation: np.ndarray) -> Iterator[tuple]:
    for name, options in COMPRESSIONS.items():
        seconds = measure_cpu_seconds(partial(write_tiles, directory / "out.tif", elevation, options))
        ratio = (directory / "out.tif").stat().st_size / elevation.nbytes
        yield name, f"{seconds / elevation.size * 1e9:.0f}", f"{ratio:.2f}"


def time_reading(directory: Path, elevation: np.ndarray) -> Iterator[tuple]:
    for name, (file_name, options) in READ_FORMATS.items():
        values = elevation[:1024, :1024] if name == "XYZ" else elevation
        write_tiles(directory / file_name, values, options)
        readers = (partial(read, directory / file_name) for read in (read_tiles, read_tiles_with_rasterio))
        yield name, *(f"{measure_cpu_seconds(read) / values.size * 1e9:.0f}" for read in readers)


def time_mosaic(directory: Path, elevation: np.ndarray, tile_count: int) -> Iterator[tuple]:
    directory.mkdir()
    paths = [directory / f"{index}.tif" for index in range(tile_count)]
    for index, path in enumerate(paths):
        write_tiles(path, elevation[:32, :32], {}, TRANSFORM @ Affine.translation(index % 50 * 32, index // 50 * 32))
    yield (
        f"Open {tile_count:,} tiles as a mosaic (CPU)",
        f"{measure_cpu_seconds(partial(open_mosaic, directory), 1):.2f}",
    )
    peer = measure_command(["gdalbuildvrt", "-q", directory / "mosaic.vrt", *paths])
    yield "gdalbuildvrt on the same tiles (CPU)", f"{peer.cpu_seconds:.2f}"


def time_interrupt(arguments: list[object], directory: Path, pattern: str) -> float:
    """Return the seconds from Ctrl-C to the exit, once a temporary file that matches `pattern` has grown."""
    with subprocess.Popen([FINEDEM, *map(str, arguments)], stderr=subprocess.PIPE) as process:
        while not any(path.stat().st_size > 10**6 for path in directory.glob(f".*.finedem-tmp/*/{pattern}")):
            if process.poll() is not None:
                raise RuntimeError(f"{arguments} ended before the interrupt: {process.communicate()[1]!r}")
            time.sleep(0.05)
        start_time = time.perf_counter()
        process.send_signal(signal.SIGINT)
        process.communicate()
    if process.returncode != 130 or any(directory.glob("*.finedem-tmp")):
        raise RuntimeError(f"{arguments} exited with status {process.returncode}, or left a temporary file")
    return time.perf_counter() - start_time


def time_responses(directory: Path) -> Iterator[tuple]:
    upscale = ["upscale", directory / "tiled.tif", directory / "fine.tif"]
    start_time = sum(os.times()[2:4])  # The CPU time of child processes.
    process = subprocess.run([FINEDEM, *upscale, "--scale", "400"], capture_output=True, text=True)
    if "needs at least" not in process.stderr:
        raise RuntimeError(f"expected a refusal for disk space, not {process.stderr!r}")
    yield "Refuse an output too large for the disk (CPU)", f"{sum(os.times()[2:4]) - start_time:.2f}"
    yield "Ctrl-C during `upscale`", f"{time_interrupt([*upscale, '--scale', 8], directory, 'fine.tif'):.2f}"
    cog = [*upscale, "--scale", 3, "--method", "nearest", "--driver", "COG"]
    yield "Ctrl-C during the copy to COG", f"{time_interrupt(cog, directory, 'fine.tif'):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dem", type=Path, help="a real DEM of at least 683 x 683 cells")
    parser.add_argument("--tile-count", type=int, default=2000)
    arguments = parser.parse_args()
    elevation = finedem.upscale_dem(read_elevation(arguments.dem)[:683, :683], 3, "fast")[:2048, :2048]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        print_markdown_table(("Compression", "CPU ns per cell", "Size over raw"), time_writing(directory, elevation))
        print_markdown_table(("CPU ns per cell read", "finedem", "rasterio"), time_reading(directory, elevation))
        rows = (*time_mosaic(directory / "tiles", elevation, arguments.tile_count), *time_responses(directory))
        print_markdown_table(("Action", "Seconds"), rows)


if __name__ == "__main__":
    main()
