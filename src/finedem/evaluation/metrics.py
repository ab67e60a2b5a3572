"""Error metrics of a result against a reference. docs/evaluate.md gives the formulas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from finedem.core.coregistration import NMAD_FACTOR
from finedem.core.errors import InvalidInputError
from finedem.evaluation.error_sums import (
    ASPECT_MIN_CLASS,
    SLOPE_CLASS_LIMITS,
    ErrorSums,
    add_derivative_errors,
    add_elevation_errors,
)


@dataclass(frozen=True)
class SlopeClassErrors:
    """Elevation errors where the reference's slope is in [min_slope, max_slope) degrees."""

    min_slope: int
    max_slope: int
    cell_count: int
    rmse: float
    bias: float


@dataclass(frozen=True)
class Metrics:
    """Errors of `result - reference`, in the elevations' unit unless noted. None means undefined."""

    rmse: float
    mae: float
    mad: float
    psnr: float | None  # In dB. None if the RMSE is 0 or the highest reference elevation is not positive.
    slope_rmse: float | None  # In degrees. None without a cell size, as are aspect and curvature.
    dr: float | None  # Negative if the result is too smooth.
    bias: float
    std: float
    nmad: float
    le90: float
    max_error: float
    aspect_mae: float | None  # In degrees.
    curvature_rmse: float | None  # In 1/m.
    cell_count: int
    slope_classes: tuple[SlopeClassErrors, ...]


def compute_metrics(
    result: np.ndarray,
    reference: np.ndarray,
    cell_size: tuple[ArrayLike, ArrayLike] | None = None,
    metres_per_unit: float = 1.0,
    score_mask: np.ndarray | None = None,
) -> Metrics:
    """Score the cells that are finite in both arrays and true in `score_mask`.

    `cell_size` is the (row, column) spacing in metres: scalars, or one value per row.
    """
    return summarize_errors(sum_errors(result, reference, cell_size, metres_per_unit, score_mask), metres_per_unit)


def sum_errors(
    result: np.ndarray,
    reference: np.ndarray,
    cell_size: tuple[ArrayLike, ArrayLike] | None = None,
    metres_per_unit: float = 1.0,
    score_mask: np.ndarray | None = None,
    quantile_stride: int = 1,
) -> ErrorSums:
    """Return the sums behind `compute_metrics`, which can be added over several windows."""
    dtype, sums = np.result_type(result, reference, np.float32), ErrorSums()
    result, reference = result.astype(dtype, copy=False), reference.astype(dtype, copy=False)
    scored = result if score_mask is None else np.where(score_mask, result, np.nan)
    add_elevation_errors(sums, scored, reference, quantile_stride)
    sizes = None
    if cell_size is not None:
        sizes = np.stack([np.broadcast_to(size, len(result)) for size in cell_size]) / metres_per_unit
    add_derivative_errors(sums, result, reference, sizes, score_mask)
    return sums


def summarize_errors(sums: ErrorSums, metres_per_unit: float = 1.0) -> Metrics:
    if sums.cell_count == 0:
        raise InvalidInputError("the result and the reference have no common valid cell")
    errors = np.concatenate(sums.order_statistics)
    rmse, bias = math.sqrt(sums.squared_error / sums.cell_count), sums.error / sums.cell_count
    mad = float(np.median(abs(errors - np.median(errors))))
    slope_count, aspect_count = sums.slope_classes[:, 0].sum(), sums.slope_classes[ASPECT_MIN_CLASS:, 0].sum()
    return Metrics(
        rmse=rmse,
        mae=sums.absolute_error / sums.cell_count,
        mad=mad,
        psnr=20 * math.log10(sums.max_reference / rmse) if rmse > 0 and sums.max_reference > 0 else None,
        slope_rmse=math.degrees(math.sqrt(sums.squared_slope_error / slope_count)) if slope_count else None,
        dr=sums.roughness_difference / sums.interior_cell_count if sums.interior_cell_count else None,
        bias=bias,
        std=math.sqrt(max(rmse**2 - bias**2, 0)),
        nmad=NMAD_FACTOR * mad,
        le90=float(np.quantile(abs(errors), 0.9)),
        max_error=sums.max_absolute_error,
        aspect_mae=math.degrees(sums.aspect_error / aspect_count) if aspect_count else None,
        curvature_rmse=math.sqrt(sums.squared_curvature_error / slope_count) / metres_per_unit if slope_count else None,
        cell_count=sums.cell_count,
        slope_classes=tuple(
            SlopeClassErrors(*limits, int(count), math.sqrt(squared_error / count), error / count)
            for limits, (count, error, squared_error) in zip(
                pairwise(SLOPE_CLASS_LIMITS), sums.slope_classes.tolist(), strict=True
            )
            if count
        ),
    )


def average_metrics(tile_metrics: Sequence[Metrics], weights: Sequence[int] | None = None) -> Metrics:
    """Average each metric over the tiles that define it, as the papers do. Slope classes pool their cells."""
    averages: dict[str, Any] = {"max_error": max(metrics.max_error for metrics in tile_metrics)}
    for name in Metrics.__dataclass_fields__.keys() - {"max_error", "cell_count", "slope_classes"}:
        values = np.ma.masked_invalid(np.array([getattr(metrics, name) for metrics in tile_metrics], np.float64))
        averages[name] = float(np.ma.average(values, weights=weights)) if values.count() else None
    slope_classes = []
    for limits in pairwise(SLOPE_CLASS_LIMITS):
        members = [item for metrics in tile_metrics for item in metrics.slope_classes if item.min_slope == limits[0]]
        if counts := [item.cell_count for item in members]:
            rmse = math.sqrt(fmean([item.rmse**2 for item in members], counts))
            bias = fmean([item.bias for item in members], counts)
            slope_classes.append(SlopeClassErrors(*limits, sum(counts), rmse, bias))
    cell_count = sum(metrics.cell_count for metrics in tile_metrics)
    return Metrics(**averages, cell_count=cell_count, slope_classes=tuple(slope_classes))
