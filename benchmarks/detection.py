"""Checks that `--source-type auto` never loses to cubic, on the `val` split and on the real pairs, and times it."""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.vrt import WarpedVRT

from benchmarks.accuracy import crop_void_free_square, degrade_window, upscale_interior
from benchmarks.pairs import GDAL_KERNELS, SCALE, Pair, compute_errors, read_pairs, read_reference, warp_to_fine_grid
from benchmarks.support import print_markdown_table, read_elevation, read_manifest
from finedem.core.neighborhoods import crop_border
from finedem.core.raster import ArrayRaster, Raster, RasterInfo
from finedem.core.resampling import CUBIC_RADIUS
from finedem.core.source_detection import detect_source
from finedem.evaluation.downsampling import DOWNSAMPLING_METHODS, DownsampledRaster
from finedem.io.reader import open_raster
from finedem.operations.upscale_array import upscale_raster

MAX_RATIO = 1.01
REPROJECTIONS = [("nearest", False), *product(("bilinear", "cubic"), (False, True))]  # (kernel, to floating point)


@dataclass(frozen=True)
class Sample:
    """A downsampled window of one raster."""

    name: str
    scale: int
    downsampling: str
    is_rounded: bool
    coarse: np.ndarray
    reference: np.ndarray  # Without the two coarse cells on each side.
    info: RasterInfo  # Has the cell size of the downsampled file.

    def compute_ratio(self, method: str, source_type: str) -> float:
        results = (upscale_interior(self.coarse, self.scale, name, source_type) for name in (method, "cubic"))
        error, cubic_error = (np.linalg.norm(result - self.reference) for result in results)
        return float(error / cubic_error)


def generate_samples(paths: Sequence[Path], scales: Sequence[int], max_size: int) -> Iterator[Sample]:
    for path in paths:
        square = crop_void_free_square(read_elevation(path))
        for scale, downsampling in product(scales, DOWNSAMPLING_METHODS):
            with open_raster(path) as raster:
                info = DownsampledRaster(raster, scale).info
            window = crop_border(square, max(len(square) - max_size * scale, 0) // 2)
            coarse, reference = degrade_window(window, scale, downsampling)
            reference = crop_border(reference, CUBIC_RADIUS * scale)
            for is_rounded in (False, True):
                values = (coarse.round() if is_rounded else coarse).astype(np.float32)
                yield Sample(path.stem, scale, downsampling, is_rounded, values, reference, info)


def describe_choices(source_types: Sequence[str]) -> str:
    return ", ".join(f"{count} `{name}`" for name, count in Counter(source_types).most_common())


def score_val(samples: Iterator[Sample], method: str) -> None:
    results, losses = {}, []
    for sample in samples:
        infos = {"array": RasterInfo(), "georeferenced": sample.info}
        choices = {kind: detect_source(ArrayRaster(sample.coarse, info)).source_type for kind, info in infos.items()}
        ratios = {name: sample.compute_ratio(method, name) for name in {*choices.values(), sample.downsampling}}
        for kind, choice in choices.items():
            result = (ratios[choice], ratios[sample.downsampling], choice)
            results.setdefault((sample.downsampling, sample.is_rounded, kind), []).append(result)
            if ratios[choice] > MAX_RATIO:
                rounding = ", rounded" * sample.is_rounded
                case = f"{sample.name} ×{sample.scale} {sample.downsampling}{rounding}, {kind}"
                losses.append(f"- {case}: `{choice}`, {ratios[choice]:.3f}")
    rows = []
    for (downsampling, is_rounded, kind), cases in results.items():
        ratios, matched_ratios, choices = zip(*cases, strict=True)
        figures = (f"{np.mean(values):.3f} ({max(values):.3f})" for values in (ratios, matched_ratios))
        rows.append([downsampling + ", rounded" * is_rounded, kind, *figures, describe_choices(choices)])
    print(f"`val`, `{method}`: RMSE over cubic's, mean (worst case)\n")
    print_markdown_table(["Downsampling", "Input", "`auto`", "The downsampling's own type", "Choices"], rows)
    print(f"{len(losses)} of {sum(map(len, results.values()))} cases are above {MAX_RATIO}", *losses, "", sep="\n")


def reproject_pair(pair: Pair, kernel: str, is_float: bool, directory: Path) -> Pair:
    """Warp the coarse product to its UTM zone, at the cell size that gdalwarp chooses."""
    path = directory / f"{pair.name}.{kernel}.{is_float}.tif"
    with rasterio.open(pair.coarse_path) as source:
        longitude, latitude = source.lnglat()
        crs = f"EPSG:{(32601 if latitude > 0 else 32701) + int(longitude + 180) // 6}"
        dtype = "float32" if is_float else source.dtypes[0]
        with WarpedVRT(source, crs=crs, resampling=GDAL_KERNELS[kernel], dtype=dtype, nodata=-32768) as warped:
            rasterio.shutil.copy(warped, path, driver="GTiff")
    return replace(pair, coarse_path=path)


def score_pair(pair: Pair, method: str, compare_types: bool = False) -> list[str]:
    """Score `auto` on the file, and with `compare_types` also on the bare array, then the product's own type."""
    reference, score_mask = read_reference(pair)
    cubic = warp_to_fine_grid(pair.coarse_path, pair.coarse_path, "cubic")
    cubic_error = compute_errors(cubic, reference, score_mask)[0]
    with open_raster(pair.coarse_path) as raster:
        source_types = [detect_source(raster).source_type]
        if compare_types:
            source_types += [
                detect_source(ArrayRaster(raster.read_window(raster.window))).source_type,
                pair.source_type,
            ]
        results = {name: upscale_raster(raster, SCALE, method, name, threads=1) for name in set(source_types)}
    errors = (compute_errors(results[name]["elevation"], reference, score_mask)[0] for name in source_types)
    return [f"{error / cubic_error:.3f} `{name}`" for error, name in zip(errors, source_types, strict=True)]


def score_pairs(pairs: list[Pair], method: str) -> None:
    labels = ["native file", "native array", "native, the product's type"]
    labels += [f"UTM, {kernel}{', float32' * is_float}" for kernel, is_float in REPROJECTIONS]
    columns = []
    with tempfile.TemporaryDirectory() as directory:
        for pair in pairs:
            reprojected = (reproject_pair(pair, *reprojection, Path(directory)) for reprojection in REPROJECTIONS)
            columns.append(score_pair(pair, method, True) + [score_pair(other, method)[0] for other in reprojected])
    print(f"Real pairs, `{method}`: elevation error over cubic's\n")
    print_markdown_table(["Input", *(pair.name for pair in pairs)], zip(labels, *columns, strict=True))


def measure_detection_ms(raster: Raster) -> float:
    start_time = time.process_time()
    detect_source(raster)
    return 1000 * (time.process_time() - start_time)


def time_detection(paths: Sequence[Path]) -> None:
    durations = []
    for path in paths:
        with open_raster(path) as raster:
            durations.append(measure_detection_ms(raster))
    print(f"Detection, reading included: median {np.median(durations):.0f} ms, maximum {max(durations):.0f} ms of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain_directory", type=Path)
    parser.add_argument("pairs_directory", type=Path)
    parser.add_argument("--method", default="balanced")
    parser.add_argument("--scales", type=int, nargs="+", default=(2, 3, 4, 8))
    parser.add_argument("--max-size", type=int, default=160, help="of each coarse window, in cells (default: 160)")
    arguments = parser.parse_args()
    directory = arguments.terrain_directory
    paths = [directory / entry["file"] for entry in read_manifest(directory, "val")]
    score_val(generate_samples(paths, arguments.scales, arguments.max_size), arguments.method)
    score_pairs(read_pairs(arguments.pairs_directory), arguments.method)
    time_detection(paths)


if __name__ == "__main__":
    main()
