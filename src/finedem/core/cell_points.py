"""Points in a grid's own coordinates, reduced to one centroid per cell."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from finedem.core.window import Window

if TYPE_CHECKING:
    from scipy.spatial import KDTree

type PointArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows, columns and elevations. Cell centres are at integer rows and columns."""

# Sums of multiples of a power of two are exact, so a centroid does not depend on the order of its points.
POSITION_QUANTUM = 2.0**-20
ELEVATION_QUANTUM = 2.0**-24
COINCIDENCE_SUBDIVISION = 1024  # Points in one subcell of this subdivision are duplicates.
MAX_UNMERGED_POINT_COUNT = 2 * 10**6  # More points are always merged by whole cells, to bound the memory.


@dataclass(frozen=True)
class CellPoints:
    """Centroids, sorted by `keys`: the row-major index of the cell, or subcell, that holds each."""

    shape: tuple[int, int]
    keys: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    aspect_ratio: float = 1.0  # The row spacing divided by the column spacing, on the ground.

    def __len__(self) -> int:
        return len(self.keys)

    def select(self, window: Window) -> PointArrays:
        """Return the points in `window`, relative to it. The points must have been merged by whole cells."""
        first_keys = np.arange(window.row, window.row_stop) * self.shape[1] + window.column
        starts, stops = np.searchsorted(self.keys, [first_keys, first_keys + window.width])
        counts = stops - starts
        indices = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
        return self.rows[indices] - window.row, self.columns[indices] - window.column, self.values[indices]

    def build_valid_mask(self) -> np.ndarray:
        valid_mask = np.zeros(self.shape, bool)
        valid_mask.reshape(-1)[self.keys] = True
        return valid_mask

    def coarsen(self, shape: tuple[int, int]) -> CellPoints:
        """Return the centroids on a grid of `shape` whose cells are twice as large."""
        chunks = (
            ((self.rows[part] - 0.5) / 2, (self.columns[part] - 0.5) / 2, self.values[part])
            for part in (slice(start, start + 2**20) for start in range(0, len(self), 2**20))
        )
        return merge_points(chunks, shape, self.aspect_ratio)

    def scale_positions(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return (N, 2) positions whose distances are proportional to ground distances, in column spacings."""
        return np.stack(np.broadcast_arrays(rows * self.aspect_ratio, columns), -1).reshape(-1, 2)

    @cached_property
    def tree(self) -> KDTree:
        from scipy.spatial import KDTree

        positions = self.scale_positions(self.rows, self.columns)
        return KDTree(positions, leafsize=24, balanced_tree=False, compact_nodes=False)


def sum_by_key(keys: np.ndarray, sums: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return keys[starts], [np.add.reduceat(array[order], starts) for array in sums]


def combine_sums(parts: list[tuple[np.ndarray, list[np.ndarray]]]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Merge sorted partial sums. Empties `parts`, so that each is freed once it is added."""
    if len(parts) == 1:
        return parts.pop()
    keys = np.concatenate([part_keys for part_keys, _ in parts])
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    totals = [np.zeros(len(keys)) for _ in parts[0][1]]
    while parts:
        part_keys, sums = parts.pop()
        indices = np.searchsorted(keys, part_keys)
        for total, array in zip(totals, sums, strict=True):
            total[indices] += array
    return keys, totals


def quantize(array: np.ndarray, quantum: float) -> np.ndarray:
    return np.rint(array / quantum) * quantum


def merge_points(
    chunks: Iterable[PointArrays], shape: tuple[int, int], aspect_ratio: float = 1.0, subdivision: int = 1
) -> CellPoints:
    """Replace the points in each cell by their centroid, and drop those outside the grid.

    With a `subdivision`, merge by that many subcells along each side of a cell instead. Memory grows with the number
    of occupied cells, not of points.
    """
    height, width = shape[0] * subdivision, shape[1] * subdivision
    parts = [(np.empty(0, np.int64), [np.empty(0) for _ in range(4)])]
    for chunk in chunks:
        rows, columns = (quantize(positions, POSITION_QUANTUM) for positions in chunk[:2])
        row_indices, column_indices = np.floor((rows + 0.5) * subdivision), np.floor((columns + 0.5) * subdivision)
        is_inside = (row_indices >= 0) & (row_indices < height) & (column_indices >= 0) & (column_indices < width)
        keys = row_indices[is_inside].astype(np.int64) * width + column_indices[is_inside].astype(np.int64)
        values = quantize(chunk[2][is_inside], ELEVATION_QUANTUM)
        parts.append(sum_by_key(keys, [np.ones(len(keys)), rows[is_inside], columns[is_inside], values]))
        if sum(len(part_keys) for part_keys, _ in parts[1:]) > len(parts[0][0]) // 2:
            parts = [combine_sums(parts)]
    keys, (counts, rows, columns, values) = combine_sums(parts)
    for total in (rows, columns, values):
        total /= counts
    return CellPoints(shape, keys, rows, columns, values, aspect_ratio)
