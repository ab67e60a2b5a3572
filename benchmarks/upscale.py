"""Times `finedem upscale` and `upscale_dem` beside gdalwarp and rasterio, with the same output options."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.warp import Resampling, reproject

import finedem
from benchmarks.support import FINEDEM, measure_command, print_markdown_table, read_elevation, time_function
from finedem.io.output_options import OutputOptions, get_creation_options

SCALE = 3
ARC_SECOND_GRID = {"crs": "EPSG:4326", "transform": Affine(1 / 3600, 0, 9, 0, -1 / 3600, 47)}


def write_repeated_dem(dem: np.ndarray, size: int, path: Path) -> Path:
    """Write `dem`, mirrored or cropped to `size` cells a side, on SRTM's grid."""
    dem = np.nan_to_num(dem[:size, :size], nan=-32768).astype(np.float32)
    profile = {"dtype": "float32", "nodata": -32768, "tiled": True, "compress": "deflate", "zlevel": 1}
    with rasterio.open(path, "w", "GTiff", size, size, 1, **profile, **ARC_SECOND_GRID) as dataset:
        dataset.write(np.pad(dem, [(0, size - extent) for extent in dem.shape], "symmetric"), 1)
    return path


def build_gdalwarp_command(path: Path, output_path: Path, kernel: str, *target: object) -> list[object]:
    """Return the multi-threaded command. Without a `target`, it refines the grid by SCALE."""
    with rasterio.open(path) as dataset:
        target = target or ("-ts", dataset.width * SCALE, dataset.height * SCALE)
    options = get_creation_options(OutputOptions()) | {"NUM_THREADS": "ALL_CPUS"}
    flags = [word for name, value in options.items() for word in ("-co", f"{name}={value}")]
    flags += ["-q", "-overwrite", "-multi", "-wo", "NUM_THREADS=ALL_CPUS", "-ot", "Float32", "-dstnodata", "-32768"]
    return ["gdalwarp", *flags, "-r", kernel, *target, path, output_path]


def time_commands(path: Path, methods: list[str], repeat_count: int, is_reprojected: bool = False) -> Iterator[tuple]:
    output_path = path.with_name("output.tif")
    gdal_target = ("-t_srs", "EPSG:32632", "-tr", 10, 10) if is_reprojected else ()
    target = ("--dst-crs", "EPSG:32632", "--res", 10) if is_reprojected else ("--scale", SCALE)
    commands = {
        f"gdalwarp {kernel}": build_gdalwarp_command(path, output_path, kernel, *gdal_target)
        for kernel in ("cubic", "lanczos")
    }
    for method in methods:
        commands[f"`{' '.join(method.split()[:2])}`"] = [
            FINEDEM,
            "upscale",
            path,
            output_path,
            "--overwrite",
            *target,
            "--method",
            *method.split(),
        ]
    peer_seconds = []
    for name, command in commands.items():
        measurement = measure_command(command, repeat_count)
        peer_seconds.append(measurement.wall_seconds)
        ratios = [f"{measurement.wall_seconds / seconds:.2f}" for seconds in peer_seconds[:2]]
        times = f"{measurement.wall_seconds:.2f}", f"{measurement.cpu_seconds:.2f}"
        yield name, *times, *[*ratios, ""][:2], f"{measurement.peak_megabytes:.0f}"


def time_arrays(dem: np.ndarray, repeat_count: int) -> Iterator[tuple]:
    for size in (100, 1000):
        array = dem[:size, :size].astype(np.float32)
        grids = {"src_transform": Affine(30, 0, 0, 0, -30, 0), "dst_transform": Affine(10, 0, 0, 0, -10, 0)}
        warp = partial(reproject, array, np.empty(np.multiply(array.shape, SCALE), np.float32), num_threads=2, **grids)
        common = {"src_crs": "EPSG:32632", "dst_crs": "EPSG:32632", "src_nodata": np.nan, "dst_nodata": np.nan}
        functions = [partial(warp, resampling=Resampling[kernel], **common) for kernel in ("cubic", "lanczos")]
        functions += [partial(finedem.upscale_dem, array, SCALE, method) for method in ("fast", "balanced", "best")]
        yield f"{size} × {size}", *(f"{1000 * time_function(function, repeat_count + 1):.0f}" for function in functions)


def time_edsr(dem: np.ndarray, directory: Path) -> Iterator[tuple]:
    """EDSR-baseline is timed with random weights, since the shipped `edsr` is narrower."""
    from finedem.core.model_file import serialize_model_file
    from finedem.models.registry import build_model
    from finedem.training.export import export_model

    path = directory / "edsr.safetensors"
    path.write_bytes(serialize_model_file(export_model(build_model("edsr", {"name": "edsr", "overlap": 12}), {})))
    durations = []
    for label, method in (
        ("`balanced`", "balanced"),
        ("`edsr`, as shipped", "edsr"),
        ("EDSR at the paper's size", path),
    ):
        durations.append(time_function(partial(finedem.upscale_dem, dem[:800, :800], SCALE, method, "point")))
        yield label, f"{durations[-1]:.1f}", f"{durations[-1] / durations[0]:.1f}"


def measure_memory(dem: np.ndarray, directory: Path) -> Iterator[tuple]:
    for size in (3163, 10_000):
        path = write_repeated_dem(dem, size, directory / "large.tif")
        command = [FINEDEM, "upscale", path, directory / "output.tif", "--overwrite", "--scale", SCALE, "--method"]
        measurements = [measure_command([*command, method]) for method in ("fast", "balanced")]
        yield (
            f"{size**2 / 1e6:.0f} million",
            *(f"{m.wall_seconds:.1f} s, {m.peak_megabytes:.0f} MB" for m in measurements),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dem", type=Path, help="a real DEM of 3 to 10 million cells")
    parser.add_argument("--repeat-count", type=int, default=3)
    parser.add_argument(
        "--sections", nargs="+", default=["main", "small", "reprojected", "options", "arrays", "edsr", "memory"]
    )
    arguments = parser.parse_args()
    dem, repeat_count = read_elevation(arguments.dem), arguments.repeat_count
    headers = ("Wall, s", "CPU, s", "Over cubic", "Over lanczos", "Peak, MB")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        path = directory / arguments.dem.name
        path.symlink_to(arguments.dem.resolve())
        small, medium = (write_repeated_dem(dem, size, directory / f"{size}.tif") for size in (300, 1200))
        options = ["best", "realistic", "balanced", "balanced --preserve-drainage", "balanced --fill", "edsr", "cubic"]
        options.insert(3, f"balanced --uncertainty {directory / 'sigma.tif'}")
        sections = {
            "main": (
                (f"{dem.size / 1e6:.1f} million cells", *headers),
                time_commands(path, ["fast", "balanced"], repeat_count),
            ),
            "small": (("300 × 300", *headers), time_commands(small, ["fast", "balanced"], repeat_count)),
            "reprojected": (
                ("1200 × 1200 to UTM", *headers),
                time_commands(medium, ["fast", "balanced"], repeat_count, True),
            ),
            "options": (("1200 × 1200", *headers), time_commands(medium, options, 1)),
            "arrays": (
                ("Array, ms", "rasterio cubic", "rasterio lanczos", "`fast`", "`balanced`", "`best`"),
                time_arrays(dem, repeat_count),
            ),
            "edsr": (("800 × 800 array", "Wall, s", "Over `balanced`"), time_edsr(dem, directory)),
            "memory": (("Input cells", "`fast`", "`balanced`"), measure_memory(dem, directory)),
        }
        for section in arguments.sections:
            print_markdown_table(*sections[section])
    print(f"finedem --help: {measure_command([FINEDEM, '--help'], repeat_count).wall_seconds:.2f} s")


if __name__ == "__main__":
    main()
