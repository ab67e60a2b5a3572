"""Checks that 90% of reference elevations lie within 1.645 sigma, on the `val` split and on the real pairs."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

from benchmarks.accuracy import ValWindow, degrade_window, read_val_windows
from benchmarks.pairs import SCALE, Pair, read_pairs, read_reference
from benchmarks.support import print_markdown_table
from finedem.core.neighborhoods import crop_border
from finedem.core.raster import ArrayRaster, RasterInfo
from finedem.core.source_error import SOURCE_ERROR_HALO, estimate_radar_error, upsample_linear
from finedem.io.reader import open_raster
from finedem.operations.upscale_array import upscale_raster

SIGMA_MULTIPLE, NOMINAL_COVERAGE, COVERAGE_RANGE = 1.645, 0.9, (0.85, 0.95)


def compute_coverage(error: np.ndarray, sigma: np.ndarray) -> float:
    return float(np.mean(abs(error) <= SIGMA_MULTIPLE * sigma))


def compute_decile_ratio(error: np.ndarray, sigma: np.ndarray) -> float:
    """Return the RMSE of the tenth of the cells with the largest sigma, over that of the others."""
    is_top = sigma >= np.quantile(sigma, 0.9)
    return float(np.sqrt(np.mean(error[is_top] ** 2) / np.mean(error[~is_top] ** 2)))


def score_window(window: ValWindow, method: str, scale: int, downsampling: str, source_type: str, max_size: int):
    fine = crop_border(window.elevation, max(len(window.elevation) - max_size * scale, 0) // 2)
    coarse, reference = degrade_window(fine, scale, downsampling)
    bands = upscale_raster(ArrayRaster(coarse), scale, method, source_type, uncertainty=True, threads=1)
    error = bands["elevation"] - reference.astype(np.float32)
    return compute_coverage(error, bands["sigma"]), compute_decile_ratio(error, bands["sigma"])


def score_val(arguments: argparse.Namespace) -> Iterator[list[str]]:
    windows = read_val_windows(arguments.terrain_directory)
    cases = [("area", "auto"), ("area", "area"), ("point", "point"), ("antialiased", "antialiased")]
    for method, scale, (downsampling, source_type) in product(arguments.methods, arguments.scales, cases):
        scores = [score_window(w, method, scale, downsampling, source_type, arguments.max_size) for w in windows]
        coverages, ratios = np.transpose(scores)
        outliers = [
            f"{window.name} {coverage:.1%}"
            for window, coverage in zip(windows, coverages, strict=True)
            if not COVERAGE_RANGE[0] <= coverage <= COVERAGE_RANGE[1]
        ]
        yield [
            f"`{method}`",
            f"×{scale} {downsampling}, `{source_type}`",
            f"{coverages.mean():.1%} ({coverages.min():.1%}–{coverages.max():.1%})",
            ", ".join(outliers) or "none",
            f"{np.median(ratios):.1f} ({ratios.min():.1f})",
        ]


@dataclass(frozen=True)
class PairResult:
    source_type: str
    info: RasterInfo
    elevation: np.ndarray  # Coarse, with a halo of SOURCE_ERROR_HALO.
    score_mask: np.ndarray
    error: np.ndarray  # In the cells of `score_mask`, without the mean.
    network_sigma: np.ndarray
    shipped_sigma: np.ndarray

    def compute_sigma(self, slope_error: float) -> np.ndarray:
        source_error = estimate_radar_error(self.elevation, self.source_type, self.info, slope_error)
        return np.hypot(self.network_sigma, upsample_linear(source_error, SCALE)[self.score_mask])


def upscale_with_sigma(pair: Pair, method: str) -> PairResult:
    reference, mask = read_reference(pair)
    with open_raster(pair.coarse_path) as raster:
        shipped, network = (
            upscale_raster(raster, SCALE, method, pair.source_type, uncertainty=True, source_error=value, threads=1)
            for value in (None, 0.0)
        )
        elevation = raster.read_window(raster.window.expand(SOURCE_ERROR_HALO))
    error = (shipped["elevation"] - reference)[mask]
    sigmas = (network["sigma"][mask], shipped["sigma"][mask])
    return PairResult(pair.source_type, raster.info, elevation, mask, error - error.mean(), *sigmas)


def fit_slope_error(results: Sequence[PairResult]) -> float:
    def compute_excess(slope_error: float) -> float:
        return np.mean([compute_coverage(r.error, r.compute_sigma(slope_error)) for r in results]) - NOMINAL_COVERAGE

    return brentq(compute_excess, 0, 40, xtol=0.05)


def score_pairs(pairs: list[Pair], methods: Sequence[str]) -> Iterator[list[str]]:
    for method in methods:
        results = [upscale_with_sigma(pair, method) for pair in pairs]
        for pair, result in zip(pairs, results, strict=True):
            slope_error = fit_slope_error([other for other in results if other is not result])
            sigmas = (result.network_sigma, result.compute_sigma(slope_error), result.shipped_sigma)
            coverages = (f"{compute_coverage(result.error, sigma):.1%}" for sigma in sigmas)
            ratio = compute_decile_ratio(result.error, sigmas[1])
            yield [f"`{method}`", pair.name, *coverages, f"{slope_error:.1f} m", f"{ratio:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain_directory", type=Path)
    parser.add_argument("pairs_directory", type=Path)
    parser.add_argument("--methods", nargs="+", default=("fast", "balanced", "best"))
    parser.add_argument("--scales", type=int, nargs="*", default=(3,))
    parser.add_argument("--max-size", type=int, default=256, help="of each coarse window, in cells (default: 256)")
    arguments = parser.parse_args()
    headers = ["Method", "Case", "Coverage: mean (range)", "Outside 85–95%", "Top decile's RMSE ratio: median (least)"]
    print_markdown_table(headers, score_val(arguments))
    headers = ["Method", "Pair", "`--source-error 0`", "Left out", "As shipped", "Fit without it", "Top decile's ratio"]
    print_markdown_table(headers, score_pairs(read_pairs(arguments.pairs_directory), arguments.methods))


if __name__ == "__main__":
    main()
