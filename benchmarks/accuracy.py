"""RMSE over cubic's on the `val` split, for each source type and scale."""

import argparse
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

import finedem
from benchmarks.support import print_markdown_table, read_elevation, read_manifest
from finedem.core.neighborhoods import crop_border
from finedem.core.resampling import CUBIC_RADIUS, upsample_cubic
from finedem.core.source_types import RADAR_SOURCE_TYPES
from finedem.evaluation.downsampling import DOWNSAMPLING_METHODS, downsample_array
from finedem.methods.registry import MODULE_METHODS

METHODS = ("bilinear", "cubicspline", "lanczos", "fast", "balanced", "best", "best+ensemble")


@dataclass(frozen=True)
class ValWindow:
    name: str
    elevation: np.ndarray
    cell_size: float  # In metres.


@dataclass(frozen=True)
class Case:
    scale: int
    degradation: str  # A downsampling method, or a radar source type to simulate.
    source_type: str
    is_rounded: bool = False  # To integer metres, after downsampling.


def crop_void_free_square(elevation: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    distance = ndimage.distance_transform_cdt(np.pad(np.isfinite(elevation), 1), "chessboard")[1:-1, 1:-1]
    (row, column), radius = np.unravel_index(distance.argmax(), elevation.shape), distance.max() - 1
    return elevation[row - radius : row + radius + 1, column - radius : column + radius + 1]


@cache
def read_val_windows(path: Path) -> list[ValWindow]:
    """Return the largest void-free square of each `val` raster in a terrain directory, or a file of such windows."""
    if path.is_file():
        arrays = np.load(path)
        return [
            ValWindow(str(name), arrays[name], size)
            for name, size in zip(*map(arrays.get, ("names", "sizes")), strict=True)
        ]
    return [
        ValWindow(Path(entry["file"]).stem, crop_void_free_square(read_elevation(path / entry["file"])), entry["res_m"])
        for entry in read_manifest(path, "val")
    ]


def save_val_windows(windows: list[ValWindow], path: Path) -> None:
    arrays = {window.name: window.elevation.astype(np.float32) for window in windows}
    np.savez_compressed(path, names=list(arrays), sizes=[window.cell_size for window in windows], **arrays)


def simulate_radar_product(terrain: np.ndarray, source_type: str) -> np.ndarray:
    import torch

    from finedem.training.radar import RADAR_MODELS, simulate_radar

    torch.manual_seed(terrain.size)
    patch = torch.tensor(terrain - terrain.mean()).float()[None, None]
    return simulate_radar(patch, patch.diff(n=2).std(), RADAR_MODELS[source_type])[0, 0].numpy() + terrain.mean()


def degrade_window(elevation: np.ndarray, scale: int, degradation: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the coarse grid and the reference of the same extent, without the cells that edge padding affects."""
    is_radar = degradation in RADAR_SOURCE_TYPES
    coarse = downsample_array(elevation.astype(np.float64), scale, "area" if is_radar else degradation)
    reference = crop_border(elevation[: len(coarse) * scale, : len(coarse) * scale], CUBIC_RADIUS * scale)
    return crop_border(simulate_radar_product(coarse, degradation) if is_radar else coarse, CUBIC_RADIUS), reference


def upscale_interior(coarse: np.ndarray, scale: int, method: str, source_type: str, device: str = "cpu") -> np.ndarray:
    """Return the fine grid without two coarse cells on each side. A method NAME+ensemble uses `ensemble=True`."""
    if method == "cubic":  # Equal to GDAL's in the interior, and available without rasterio.
        return upsample_cubic(coarse.astype(np.float64), scale)
    name, is_ensemble = method.removesuffix("+ensemble"), method.endswith("+ensemble")
    options = {} if name in MODULE_METHODS["gdal"] else {"source_type": source_type, "device": device}
    fine = finedem.upscale_dem(coarse, scale, name, ensemble=is_ensemble, threads=1, **options)
    return crop_border(fine, CUBIC_RADIUS * scale)


def compute_case_errors(path: Path, methods: Sequence[str], device: str, case: Case) -> np.ndarray:
    """Return the RMSE of cubic and of each method (columns) on each window (rows)."""
    errors = []
    for window in read_val_windows(path):
        coarse, reference = degrade_window(window.elevation, case.scale, case.degradation)
        coarse, reference = (
            coarse.round() if case.is_rounded else coarse,
            crop_border(reference, CUBIC_RADIUS * case.scale),
        )
        results = (
            upscale_interior(coarse, case.scale, method, case.source_type, device) for method in ("cubic", *methods)
        )
        errors.append([np.sqrt(np.mean((result - reference) ** 2, dtype=np.float64)) for result in results])
    return np.array(errors)


def list_cases(scales: Sequence[int]) -> list[Case]:
    pairs = [(name, name, False) for name in DOWNSAMPLING_METHODS + RADAR_SOURCE_TYPES]
    pairs += [(name, "generic", is_rounded) for is_rounded in (False, True) for name in DOWNSAMPLING_METHODS]
    return [Case(scale, *pair) for scale in scales for pair in pairs]


def format_row(case: Case, errors: np.ndarray) -> list[str]:
    degradation = (
        case.degradation + ", simulated" * (case.degradation in RADAR_SOURCE_TYPES) + ", rounded" * case.is_rounded
    )
    ratios = [f"{ratio.mean():.3f} ({ratio.max():.3f})" for ratio in (errors[:, 1:] / errors[:, :1]).T]
    return [f"×{case.scale}", degradation, f"`{case.source_type}`", f"{errors[:, 0].mean():.2f} m", *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain", type=Path, help="the terrain directory, or a file from --save-windows")
    parser.add_argument("--methods", nargs="+", default=METHODS, help="names or model files; NAME+ensemble")
    parser.add_argument("--scales", nargs="+", type=int, default=(2, 3, 4, 8))
    parser.add_argument("--source-types", nargs="+", help="run only these")
    parser.add_argument("--device", default="cpu", help="best+ensemble takes hours on two CPU cores")
    parser.add_argument("--jobs", type=int, default=2, help="the number of processes")
    parser.add_argument("--save-windows", type=Path, help="write an .npz file for a host without rasterio, and exit")
    arguments = parser.parse_args()
    if arguments.save_windows:
        return save_val_windows(read_val_windows(arguments.terrain), arguments.save_windows)
    cases = [
        case
        for case in list_cases(arguments.scales)
        if case.source_type in (arguments.source_types or [case.source_type])
    ]
    print("Mean (worst raster) of RMSE over cubic's\n")
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as executor:
        errors = executor.map(
            partial(compute_case_errors, arguments.terrain, arguments.methods, arguments.device), cases
        )
        headers = ["Scale", "Input", "Source type", "Cubic's mean RMSE", *(f"`{name}`" for name in arguments.methods)]
        print_markdown_table(headers, map(format_row, cases, errors))


if __name__ == "__main__":
    main()
