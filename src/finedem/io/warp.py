"""A raster as GDAL warps it onto another grid, computed by window."""

import math
from dataclasses import replace

import numpy as np
from rasterio.warp import Resampling, reproject

from finedem.core.grid import Grid
from finedem.core.grid_mapping import GridMapping, create_transformer, get_horizontal_crs
from finedem.core.raster import Raster
from finedem.core.window import Window
from finedem.methods.gdal import LOCAL_CRS

KERNEL_RADIUS = 4
MAX_SOURCE_CELL_COUNT = 2**23  # A window that needs more is split, to bound memory.


class WarpedRaster(Raster):
    """`tolerance` is GDAL's error threshold in cells. Results are independent of the window only at 0."""

    def __init__(self, raster: Raster, grid: Grid, resampling: str = "cubic", tolerance: float = 0) -> None:
        assert raster.info.grid is not None
        self.raster, self.resampling, self.tolerance = raster, resampling, tolerance
        self.shape, self.dtype, self.info = grid.shape, raster.dtype, replace(raster.info, grid=grid)
        self.mapping = GridMapping(grid, raster.info.grid)
        # GDAL would derive the kernel's width from each window's shape.
        self.spacing = tuple(max(spacing, 1) for spacing in self.mapping.compute_spacing())
        source_crs, target_crs = raster.info.grid.crs, grid.crs
        if source_crs and target_crs and (create_transformer(target_crs, source_crs) or grid.is_geographic):
            # Without the vertical CRSs, GDAL leaves the elevations as they are.
            self.source_crs, self.target_crs = get_horizontal_crs(source_crs), get_horizontal_crs(target_crs)
        else:
            self.source_crs = self.target_crs = LOCAL_CRS

    def read_interior(self, window: Window) -> np.ndarray:
        source_window = self.mapping.find_source_window(window, math.ceil(KERNEL_RADIUS * max(self.spacing)))
        warped = np.full(window.shape, np.nan, self.dtype)
        if math.prod(source_window.shape) > MAX_SOURCE_CELL_COUNT and max(window.shape) > 1:
            for half in window.split():
                warped[half.relative_to(window).slices] = self.read_interior(half)
        elif not source_window.is_empty:
            elevation = self.raster.read_window(source_window)
            reproject(
                elevation,
                warped,
                src_transform=self.mapping.source.crop(source_window).transform,
                dst_transform=self.mapping.target.crop(window).transform,
                src_crs=self.source_crs,
                dst_crs=self.target_crs,
                src_nodata=np.nan if np.isnan(elevation).any() else None,  # GDAL is much faster without nodata.
                dst_nodata=np.nan,
                resampling=Resampling[self.resampling],
                tolerance=self.tolerance,
                warp_mem_limit=512,
                YSCALE=1 / self.spacing[0],
                XSCALE=1 / self.spacing[1],
            )
        return warped
