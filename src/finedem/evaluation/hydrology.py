"""Hydrological metrics: closed depressions, and the agreement of two stream networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from finedem.core.hydrology import accumulate_flow, fill_depressions
from finedem.core.neighborhoods import reduce_squares

STREAM_THRESHOLD = 200  # The contributing cell count at which a stream begins.


@dataclass(frozen=True)
class Depressions:
    """A depression is an 8-connected region below its spill level. Its depth is that of its deepest cell."""

    count: int
    mean_depth: float
    max_depth: float


@dataclass(frozen=True)
class HydrologyMetrics:
    """A stream cell matches if the other network passes within one cell. None means that there is no stream."""

    depressions: Depressions
    reference_depressions: Depressions
    stream_precision: float | None
    stream_recall: float | None
    stream_cell_count: int
    reference_stream_cell_count: int
    cell_count: int


@dataclass(frozen=True)
class Drainage:
    depressions: Depressions
    stream_mask: np.ndarray
    cell_count: int


def analyze_drainage(elevation: np.ndarray, cell_size: tuple[float, float] | None = None) -> Drainage:
    from scipy import ndimage

    filled = fill_depressions(elevation)
    flooded_mask = filled > elevation
    labels, count = ndimage.label(flooded_mask, np.ones((3, 3)))
    depths = np.zeros(count, elevation.dtype)
    np.maximum.at(depths, labels[flooded_mask] - 1, (filled - elevation)[flooded_mask])
    depressions = Depressions(count, float(depths.sum() / max(count, 1)), float(depths.max(initial=0)))
    stream_mask = accumulate_flow(filled, cell_size or (1.0, 1.0)) >= STREAM_THRESHOLD
    return Drainage(depressions, stream_mask, int(np.isfinite(elevation).sum()))


def compare_drainage(result: Drainage, reference: Drainage) -> HydrologyMetrics:
    """Compare two analyses of arrays that have the same voids."""

    def measure_overlap(stream_mask: np.ndarray, other_mask: np.ndarray) -> float | None:
        near_mask = reduce_squares(np.pad(other_mask, 1), 3, np.logical_or)
        return float(near_mask[stream_mask].mean()) if stream_mask.any() else None

    return HydrologyMetrics(
        result.depressions,
        reference.depressions,
        stream_precision=measure_overlap(result.stream_mask, reference.stream_mask),
        stream_recall=measure_overlap(reference.stream_mask, result.stream_mask),
        stream_cell_count=int(result.stream_mask.sum()),
        reference_stream_cell_count=int(reference.stream_mask.sum()),
        cell_count=reference.cell_count,
    )


def score_hydrology(
    results: Mapping[str, np.ndarray], reference: np.ndarray, cell_size: tuple[float, float] | None = None
) -> dict[str, HydrologyMetrics]:
    """Score each result. A void in any array is a void in all, so that all have the same outlets."""
    valid_mask = np.logical_and.reduce([np.isfinite(array) for array in (reference, *results.values())])
    expected = analyze_drainage(np.where(valid_mask, reference, np.nan), cell_size)
    return {
        name: compare_drainage(analyze_drainage(np.where(valid_mask, result, np.nan), cell_size), expected)
        for name, result in results.items()
    }


def pool_hydrology(windows: Sequence[HydrologyMetrics]) -> HydrologyMetrics | None:
    """Return the metrics of several windows together, or None for no window."""
    if not windows:
        return None

    def pool_depressions(items: list[Depressions]) -> Depressions:
        counts = [item.count for item in items]
        mean_depth = average_by_count([item.mean_depth for item in items], counts)
        return Depressions(sum(counts), mean_depth or 0.0, max(item.max_depth for item in items))

    stream_counts = [window.stream_cell_count for window in windows]
    reference_counts = [window.reference_stream_cell_count for window in windows]
    return HydrologyMetrics(
        pool_depressions([window.depressions for window in windows]),
        pool_depressions([window.reference_depressions for window in windows]),
        stream_precision=average_by_count([window.stream_precision for window in windows], stream_counts),
        stream_recall=average_by_count([window.stream_recall for window in windows], reference_counts),
        stream_cell_count=sum(stream_counts),
        reference_stream_cell_count=sum(reference_counts),
        cell_count=sum(window.cell_count for window in windows),
    )


def average_by_count(values: Sequence[float | None], counts: Sequence[int]) -> float | None:
    return fmean([value or 0.0 for value in values], counts) if any(counts) else None
