"""Upscale each downsampled `val` raster ×3 with and without `--adapt`, and print the errors and the added time."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.support import print_markdown_table, read_elevation, read_manifest
from finedem.core.raster import ArrayRaster
from finedem.evaluation.downsampling import DOWNSAMPLING_METHODS, downsample_array
from finedem.methods import adaptation
from finedem.operations.upscale_array import upscale_in_memory
from finedem.operations.upscale_plan import UpscaleOptions

SCALE = 3
MARGIN = 2 * SCALE  # Cubic falls back to a worse kernel at the edges.


def generate_rows(arguments: argparse.Namespace) -> Iterator[list]:
    all_ratios, used_count = [], 0
    for entry in read_manifest(arguments.terrain_directory, "val")[:: arguments.stride]:
        fine = read_elevation(arguments.terrain_directory / entry["file"])
        raster, errors = ArrayRaster(downsample_array(fine, SCALE, arguments.downsampling)), []
        for method, adapt in (("cubic", False), (arguments.method, False), (arguments.method, True)):
            options = UpscaleOptions(method, arguments.downsampling, threads=arguments.threads, adapt=adapt)
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            bands, plan = upscale_in_memory(raster, SCALE, options)
            durations = time.perf_counter() - start_time, time.process_time() - start_cpu_time
            error = bands["elevation"] - fine[raster.window.refine(SCALE).slices]
            errors.append(np.sqrt(np.nanmean(error[MARGIN:-MARGIN, MARGIN:-MARGIN] ** 2)))
        is_used = plan.predictor.notices[0].startswith("--adapt used")
        used_count += is_used
        all_ratios.append([errors[1] / errors[0], errors[2] / errors[0]])
        ratios, seconds = (f"{ratio:.4f}" for ratio in all_ratios[-1]), (f"{value:.0f} s" for value in durations)
        yield [Path(entry["file"]).stem, *ratios, "fine-tuned" if is_used else "original", *seconds]
    means = (f"{fmean(column):.4f}" for column in zip(*all_ratios, strict=True))
    yield ["mean", *means, f"{used_count} of {len(all_ratios)} fine-tuned", "", ""]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.adapt", description=__doc__)
    parser.add_argument("terrain_directory", type=Path)
    parser.add_argument("--stride", type=int, default=1, help="use every n-th raster")
    parser.add_argument("--method", default="balanced")
    parser.add_argument("--downsampling", choices=DOWNSAMPLING_METHODS, default="area")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--no-deadline", action="store_true", help="run all steps, as a quiet machine would")
    arguments = parser.parse_args()
    if arguments.no_deadline:
        adaptation.TRAINING_DEADLINE_S = float("inf")
    headers = ("Raster", f"{arguments.method} over cubic", "With --adapt", "Model used", "Wall time", "CPU time")
    print_markdown_table(headers, generate_rows(arguments))


if __name__ == "__main__":
    main()
