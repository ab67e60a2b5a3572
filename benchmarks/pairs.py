"""Upscales real coarse products ×3, by defaults, and scores them against national terrain models.

The error is the standard deviation of the difference, so a datum offset does not count.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.warp import Resampling, reproject
from scipy import ndimage

import finedem
from benchmarks.support import print_markdown_table, read_elevation, read_manifest
from finedem.core.raster import SOURCE_TYPE_TAG

SCALE = 3
BLUR_SIGMA = 0.8  # In coarse cells.
GDAL_KERNELS = {
    "nearest": Resampling.nearest,
    "bilinear": Resampling.bilinear,
    "cubic": Resampling.cubic,
    "cubicspline": Resampling.cubic_spline,
    "lanczos": Resampling.lanczos,
}


@dataclass(frozen=True)
class Pair:
    name: str
    source_type: str
    coarse_path: Path
    fine_path: Path


def read_pairs(directory: Path) -> list[Pair]:
    return [
        Pair(
            entry["name"],
            entry["source_type"],
            *(directory / f"{entry['name']}.{half}.tif" for half in ("coarse", "fine")),
        )
        for entry in read_manifest(directory)
    ]


def warp_to_fine_grid(source_path: Path, coarse_path: Path, kernel: str, scale: int = SCALE) -> np.ndarray:
    """Return `source_path` on the grid of `coarse_path` refined by `scale`, with NaN in voids."""
    with rasterio.open(source_path) as source, rasterio.open(coarse_path) as coarse:
        destination = np.full((scale * coarse.height, scale * coarse.width), np.nan)
        transform = coarse.transform @ rasterio.Affine.scale(1 / scale)
        grid = {"dst_crs": coarse.crs, "dst_transform": transform, "dst_nodata": np.nan}
        return reproject(rasterio.band(source, 1), destination, resampling=GDAL_KERNELS[kernel], **grid)[0]


def read_reference(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
    """Return the fine product on the upscaled grid, and the mask of cells three coarse cells from any void or edge."""
    reference = warp_to_fine_grid(pair.fine_path, pair.coarse_path, "bilinear")
    cubic = warp_to_fine_grid(pair.coarse_path, pair.coarse_path, "cubic")
    return reference, ndimage.binary_erosion(np.isfinite(reference + cubic), iterations=3 * SCALE)


def compute_errors(result: np.ndarray, reference: np.ndarray, score_mask: np.ndarray) -> np.ndarray:
    """Return the standard deviations of the elevation error and of the gradient magnitude's error."""
    slope_error = np.hypot(*np.gradient(result)) - np.hypot(*np.gradient(reference))
    return np.array([(result - reference)[score_mask].std(), slope_error[score_mask].std()])


def blur_elevation(elevation: np.ndarray) -> np.ndarray:
    nearest_valid = ndimage.distance_transform_edt(np.isnan(elevation), return_distances=False, return_indices=True)
    return ndimage.gaussian_filter(elevation[tuple(nearest_valid)], BLUR_SIGMA * SCALE)


def upscale_pair(pair: Pair, method: str, source_type: str = "auto") -> tuple[np.ndarray, str]:
    """Return the result of `upscale_file`, and the source type that it used."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "fine.tif"
        finedem.upscale_file(pair.coarse_path, path, scale=SCALE, method=method, source_type=source_type)
        with rasterio.open(path) as dataset:
            return read_elevation(path), dataset.tags().get(SOURCE_TYPE_TAG, "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs_directory", type=Path)
    parser.add_argument("--methods", nargs="+", default=("fast", "balanced", "best"), help="names or model files")
    arguments = parser.parse_args()
    pairs, errors, source_types = read_pairs(arguments.pairs_directory), {}, {}
    for pair in pairs:
        results = {kernel: warp_to_fine_grid(pair.coarse_path, pair.coarse_path, kernel) for kernel in GDAL_KERNELS}
        results["blurred cubic"] = blur_elevation(results["cubic"])
        for method in arguments.methods:
            results[method], source_types[pair.name] = upscale_pair(pair, method)
        reference, score_mask = read_reference(pair)
        for name, result in results.items():
            errors.setdefault(name, []).append(compute_errors(result, reference, score_mask))
    headers = ["Method", *(f"{name} (`{source_type}`)" for name, source_type in source_types.items()), "Mean"]
    print("Elevation error in metres (over cubic's)\n")
    ratios = {name: np.array(values) / errors["cubic"] for name, values in errors.items()}
    rows = (
        [
            name,
            *(f"{e[0]:.2f} ({r[0]:.3f})" for e, r in zip(errors[name], ratio, strict=True)),
            f"{ratio[:, 0].mean():.3f}",
        ]
        for name, ratio in ratios.items()
    )
    print_markdown_table(headers, rows)
    print("Slope error over cubic's\n")
    rows = ([name, *(f"{value:.3f}" for value in [*ratio[:, 1], ratio[:, 1].mean()])] for name, ratio in ratios.items())
    print_markdown_table(headers, rows)


if __name__ == "__main__":
    main()
