"""Maps the cells of one grid to fractional indices in another, across CRSs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid, apply_transform, parse_crs
from finedem.core.resampling import evaluate_keys_kernel
from finedem.core.window import Window

if TYPE_CHECKING:
    import pyproj

LATTICE_STEP = 32  # Cells between exactly transformed points.
MAX_LATTICE_ERROR = 1e-5  # In source cells: a millimetre on a cliff that rises 100 m in one cell.
OUTLINE_POINT_COUNT = 33


def get_horizontal_crs(crs: str) -> str:
    parsed = parse_crs(crs)
    return parsed.to_2d().to_wkt() if len(parsed.axis_info) > 2 else crs


@cache
def create_transformer(source_crs: str | None, target_crs: str | None) -> pyproj.Transformer | None:
    """Return the horizontal transformation, or None if the coordinates stay as they are."""
    if source_crs is None or target_crs is None or source_crs == target_crs:
        return None
    import pyproj

    source, target = (parse_crs(get_horizontal_crs(crs)) for crs in (source_crs, target_crs))
    if source.equals(target, ignore_axis_order=True):
        return None
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InvalidInputError(f"no transformation exists between the CRSs {source.name} and {target.name}") from error


def interpolate_lattice(lattice: np.ndarray, shape: tuple[int, int], step: int) -> np.ndarray:
    """Interpolate (2, rows, columns) values given every `step` cells from -`step`, by cubic convolution."""
    row_weights, column_weights = (
        evaluate_keys_kernel(np.arange(size)[:, None] / step + 1 - np.arange(count))
        for size, count in zip(shape, lattice.shape[1:], strict=True)
    )
    return row_weights @ lattice @ column_weights.T


@dataclass(frozen=True)
class GridMapping:
    """Indices count cell centres: (0, 0) is the centre of the first cell. Unmappable positions are NaN."""

    target: Grid
    source: Grid

    def map_points(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the source (row, column) indices of target indices, stacked."""
        x, y = apply_transform(self.target.transform, columns + 0.5, rows + 0.5)
        if transformer := create_transformer(self.target.crs, self.source.crs):
            x, y = (np.where(np.isfinite(values), values, np.nan) for values in transformer.transform(x, y))
        if self.source.is_geographic:  # The source may span 0 to 360 degrees, or cross the antimeridian.
            left, _, right, _ = self.source.bounds
            full_turn = math.tau / parse_crs(str(self.source.crs)).axis_info[0].unit_conversion_factor
            x = x - np.round((x - (left + right) / 2) / full_turn) * full_turn
        source_columns, source_rows = apply_transform(~self.source.transform, x, y)
        return np.stack([source_rows, source_columns]) - 0.5

    def map_window(self, window: Window) -> Sequence[np.ndarray]:
        """Return the source row and column indices of every cell of `window`, as arrays that broadcast to its shape."""
        all_rows = np.arange(window.row, window.row_stop)[:, None]
        all_columns = np.arange(window.column, window.column_stop)[None]
        is_rotated = any(grid.transform.b or grid.transform.d for grid in (self.source, self.target))
        if not (is_rotated or create_transformer(self.target.crs, self.source.crs)):
            return self.map_points(all_rows, all_columns[:, :1])[0], self.map_points(all_rows[:1], all_columns)[1]
        rows, columns = (
            start + LATTICE_STEP * np.arange(-1, (size - 1) // LATTICE_STEP + 3)
            for start, size in ((window.row, window.height), (window.column, window.width))
        )
        indices = interpolate_lattice(self.map_points(rows[:, None], columns), window.shape, LATTICE_STEP)
        # Cubic convolution's error peaks near a quarter of a step.
        probe_rows, probe_columns = (
            np.arange(min(LATTICE_STEP // 4, size - 1), size, LATTICE_STEP) for size in window.shape
        )
        exact = self.map_points(window.row + probe_rows[:, None], window.column + probe_columns)
        if (abs(indices[:, probe_rows[:, None], probe_columns] - exact) < MAX_LATTICE_ERROR).all():
            return tuple(indices)
        return tuple(self.map_points(all_rows, all_columns))

    def find_source_window(self, window: Window, halo: int) -> Window:
        """Return the part of the source under `window`, plus `halo` cells. It may be empty."""
        rows = np.linspace(window.row, window.row_stop, OUTLINE_POINT_COUNT) - 0.5
        columns = np.linspace(window.column, window.column_stop, OUTLINE_POINT_COUNT) - 0.5
        indices = self.map_points(rows[:, None], columns)
        is_cut = np.isnan(indices).any()  # The CRS's valid area ends within the window.
        return enclose_indices(self.map_window(window) if is_cut else tuple(indices), self.source.window, halo)

    def compute_spacing(self) -> tuple[float, float]:
        """Return a target cell's extent in source (rows, columns), at the target's centre."""
        row, column = (np.array([size / 2]) for size in self.target.shape)
        indices = self.map_points(row + np.array([0, 1, 0]), column + np.array([0, 0, 1]))
        spacing = np.nan_to_num(np.hypot(*(indices[:, 1:] - indices[:, :1]).T), nan=1)
        return float(spacing[0]), float(spacing[1])


def enclose_indices(indices: Sequence[np.ndarray], extent: Window, halo: int) -> Window:
    """Return the part of `extent` within `halo` cells of the bounding box of the (row, column) `indices`."""
    lowest, highest = ([reduction.reduce(axis, None) for axis in indices] for reduction in (np.fmin, np.fmax))
    if np.isnan(lowest).any():
        return Window(0, 0, 0, 0)
    limits = (*(math.floor(index) for index in lowest), *(math.floor(index) + 2 for index in highest))
    return Window.from_limits(*limits).expand(halo).intersect(extent)
