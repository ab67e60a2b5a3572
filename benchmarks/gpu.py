"""Measures `device="cuda"` on arrays: each learned method's error beside the CPU's, and throughput. No rasterio."""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib import cbook

import finedem
from benchmarks.support import print_markdown_table, time_function
from finedem.evaluation.downsampling import downsample_array
from finedem.methods.registry import MODULE_METHODS, load_method

SCALE = 3


def compare_errors(reference: np.ndarray) -> Iterator[tuple]:
    for name in (*MODULE_METHODS["upscaler"], *MODULE_METHODS["published"]):
        method = load_method(name)
        if method.required_extra:  # It trains at run time, so two devices give two networks.
            continue
        source_type = "area" if "area" in method.source_types else method.source_types[0]
        upscale = partial(
            finedem.upscale_dem, downsample_array(reference, SCALE, source_type), SCALE, name, source_type
        )
        errors = [np.sqrt(np.mean((upscale(device=device) - reference) ** 2)) for device in ("cpu", "cuda")]
        yield f"`{name}`", *(f"{error:.4f}" for error in errors), f"{errors[1] / errors[0]:.4f}"


def measure_throughput(dem: np.ndarray, size: int) -> Iterator[tuple]:
    dem = np.pad(dem, [(0, size - extent) for extent in dem.shape], "symmetric")
    for name in ("fast", "balanced", "best"):
        seconds = time_function(partial(finedem.upscale_dem, dem, SCALE, name, device="cuda"), 3)
        yield f"`{name}`", f"{seconds:.2f}", f"{dem.size * SCALE**2 / seconds / 1e9:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=12_288, help="the side of the timed input, in cells")
    size = parser.parse_args().size
    reference = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"][:342, :402].astype(np.float32)
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    print_markdown_table((f"{size} × {size}", "Wall, s", "Billion output cells/s"), measure_throughput(reference, size))
    print_markdown_table(("Method", "CPU RMSE, m", "CUDA RMSE, m", "Ratio"), compare_errors(reference))


if __name__ == "__main__":
    main()
