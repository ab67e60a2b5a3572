"""Lazy views that crop, scale, mask and warp a raster."""

import math
from dataclasses import replace

import numpy as np
from affine import Affine

from finedem.core.grid import Grid
from finedem.core.neighborhoods import crop_border
from finedem.core.raster import Raster
from finedem.core.resampling import CUBIC_RADIUS
from finedem.core.voids import extrapolate_voids
from finedem.core.window import Window
from finedem.io.warp import WarpedRaster
from finedem.operations.target_grid import find_fine_window

WARP_TOLERANCE = 0.001  # In cells.
MAX_RING_COUNT = 8


class RasterView(Raster):
    """A window of a raster, multiplied by `factor`. Where `mask_raster`, of the window's shape, is void, so is it."""

    def __init__(
        self, raster: Raster, area: Window | None = None, factor: float = 1.0, mask_raster: Raster | None = None
    ) -> None:
        self.raster, self.area, self.factor, self.mask_raster = raster, area or raster.window, factor, mask_raster
        self.shape, self.dtype = self.area.shape, raster.dtype
        grid = raster.info.grid and raster.info.grid.crop(self.area)
        self.info = replace(raster.info, grid=grid, metres_per_unit=raster.info.metres_per_unit / factor)

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = self.raster.read_window(
            Window(window.row + self.area.row, window.column + self.area.column, *window.shape)
        )
        if self.factor != 1:
            elevation *= self.factor
        if self.mask_raster is not None:
            elevation[np.isnan(self.mask_raster.read_window(window))] = np.nan
        return elevation


class ExtrapolatedRaster(RasterView):
    """A raster extended by `ring_count` cells into its voids and beyond its edges."""

    def __init__(self, raster: Raster, ring_count: int) -> None:
        super().__init__(raster, raster.window.expand(ring_count))
        self.ring_count = ring_count

    def read_interior(self, window: Window) -> np.ndarray:
        halo = 2 * self.ring_count
        return crop_border(extrapolate_voids(super().read_interior(window.expand(halo)), self.ring_count), halo)


class CubicWarp(RasterView):
    """GDAL's cubic warp, but with the full kernel at voids and edges, where a truncated one is biased on slopes."""

    def __init__(self, source: Raster, grid: Grid, factor: float = 1.0) -> None:
        nearest = WarpedRaster(source, grid, "nearest", WARP_TOLERANCE)
        extended = ExtrapolatedRaster(source, min(math.ceil(CUBIC_RADIUS * max(nearest.spacing)), MAX_RING_COUNT))
        super().__init__(WarpedRaster(extended, grid, "cubic", WARP_TOLERANCE), factor=factor, mask_raster=nearest)
        self.source, self.grid = source, grid

    def shift_cells(self, row_shift: float, column_shift: float) -> CubicWarp:
        """Return the terrain moved toward higher indices, still resampled only once."""
        transform = self.grid.transform @ Affine.translation(-column_shift, -row_shift)
        shifted = CubicWarp(self.source, replace(self.grid, transform=transform), self.factor)
        shifted.info = self.info
        return shifted


def resample_onto(raster: Raster, grid: Grid, resampling: str = "cubic") -> Raster:
    """Return `raster` on `grid`. Cells that coincide are not resampled."""
    assert raster.info.grid is not None
    window = find_fine_window(raster.info.grid, grid, 1)
    if window is not None and not window.intersect(raster.window).is_empty:
        return RasterView(raster, window)
    return CubicWarp(raster, grid) if resampling == "cubic" else WarpedRaster(raster, grid, resampling, WARP_TOLERANCE)
