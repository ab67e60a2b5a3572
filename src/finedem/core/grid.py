"""Grid geometry: where a raster's cells are, and their size on the ground."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from affine import Affine

from finedem.core.window import Window

if TYPE_CHECKING:
    import pyproj
    from numpy.typing import ArrayLike

MAX_PROJECTION_DISTORTION = 0.02  # Below it, map units count as ground units, as they do in gdaldem.


@cache
def parse_crs(crs: str) -> pyproj.CRS:
    import pyproj

    return pyproj.CRS(crs)


def apply_transform(transform: Affine, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Transform arrays that broadcast against each other."""
    a, b, c, d, e, f = transform[:6]
    return a * x + b * y + c, d * x + e * y + f


@dataclass(frozen=True)
class Grid:
    """`transform` maps (column, row) to the coordinates of a cell's corner. `crs` is WKT, or None if unknown."""

    shape: tuple[int, int]
    transform: Affine
    crs: str | None = None

    @property
    def window(self) -> Window:
        return Window(0, 0, *self.shape)

    @property
    def resolution(self) -> tuple[float, float]:
        """The (row, column) spacing in CRS units."""
        return math.hypot(self.transform.b, self.transform.e), math.hypot(self.transform.a, self.transform.d)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The (left, bottom, right, top) envelope of all four corners."""
        height, width = self.shape
        x, y = zip(*(self.transform @ (column, row) for column in (0, width) for row in (0, height)), strict=True)
        return min(x), min(y), max(x), max(y)

    @property
    def is_geographic(self) -> bool:
        return self.crs is not None and parse_crs(self.crs).is_geographic

    def refine(self, scale: int) -> Grid:
        shape = (self.shape[0] * scale, self.shape[1] * scale)
        a, b, c, d, e, f = self.transform[:6]
        return replace(self, shape=shape, transform=Affine(a / scale, b / scale, c, d / scale, e / scale, f))

    def crop(self, window: Window) -> Grid:
        transform = self.transform @ Affine.translation(window.column, window.row)
        return replace(self, shape=window.shape, transform=transform)

    def compute_cell_sizes(self, rows: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the (row, column) spacing in ground metres at each of `rows`. Without a CRS, units are metres."""
        centers = np.asarray(rows, np.float64) + 0.5
        crs = parse_crs(self.crs) if self.crs else None
        unit_size = crs.axis_info[0].unit_conversion_factor if crs and crs.axis_info else 1.0  # Metres or radians.
        row_size, column_size = (np.full(centers.shape, size * unit_size) for size in self.resolution)
        if crs is None or crs.ellipsoid is None or not (crs.is_geographic or crs.is_projected):
            return row_size, column_size
        x, y = apply_transform(self.transform, np.array(self.shape[1] / 2), centers)
        if crs.is_geographic:
            major, minor = crs.ellipsoid.semi_major_metre, crs.ellipsoid.semi_minor_metre
            latitude = np.clip(y * unit_size, -math.pi / 2 + row_size / 4, math.pi / 2 - row_size / 4)
            denominator = np.hypot(major * np.cos(latitude), minor * np.sin(latitude))
            meridian_radius = (major * minor) ** 2 / denominator**3
            return row_size * meridian_radius, column_size * major**2 / denominator * np.cos(latitude)
        if not is_distorted(self):
            return row_size, column_size
        ground_sizes = measure_ground_spacing(self, x, y)
        return (
            np.where(ground_sizes[0] > 0, ground_sizes[0], row_size),
            np.where(ground_sizes[1] > 0, ground_sizes[1], column_size),
        )

    def compute_center_cell_size(self) -> tuple[float, float]:
        """Return the (row, column) spacing in ground metres at the grid's centre."""
        row_sizes, column_sizes = self.compute_cell_sizes([(self.shape[0] - 1) / 2])
        return float(row_sizes[0]), float(column_sizes[0])


def measure_ground_spacing(grid: Grid, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the geodesic length of one row step and one column step at (x, y) on a projected grid; NaN if unknown."""
    import pyproj

    crs = parse_crs(str(grid.crs))
    try:
        projection, geod = pyproj.Proj(crs), crs.get_geod()
    except pyproj.exceptions.ProjError:  # PROJ does not implement this projection method.
        return np.full((2, *x.shape), np.nan)
    assert geod is not None
    start = projection(x, y, inverse=True)
    steps = ((grid.transform.b, grid.transform.e), (grid.transform.a, grid.transform.d))
    return np.array([geod.inv(*start, *projection(x + dx, y + dy, inverse=True))[2] for dx, dy in steps])


@cache
def is_distorted(grid: Grid) -> bool:
    """Return whether map distances at a projected grid's centre differ from ground distances, as in Web Mercator."""
    x, y = apply_transform(grid.transform, np.array([grid.shape[1] / 2]), np.array([grid.shape[0] / 2]))
    map_sizes = np.array(grid.resolution) * parse_crs(str(grid.crs)).axis_info[0].unit_conversion_factor
    return bool((abs(measure_ground_spacing(grid, x, y)[:, 0] / map_sizes - 1) > MAX_PROJECTION_DISTORTION).any())
