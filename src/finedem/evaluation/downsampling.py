"""Simulates a coarse DEM from a fine one."""

from dataclasses import replace

import numpy as np

from finedem.core.bicubic import KERNEL_RADIUS, downsample_bicubic, resize_array
from finedem.core.errors import InvalidInputError
from finedem.core.raster import Raster
from finedem.core.window import Window

DOWNSAMPLING_METHODS = ("area", "point", "antialiased")  # Each is also the name of the matching source type.
MAX_FINE_CELL_COUNT = 2**23  # A window that needs more is split, to bound memory.


def check_downsampling(method: str) -> None:
    if method not in DOWNSAMPLING_METHODS:
        raise InvalidInputError(f"unknown downsampling {method!r}: use one of {', '.join(DOWNSAMPLING_METHODS)}")


def downsample_array(fine: np.ndarray, scale: int, method: str = "area") -> np.ndarray:
    """Return the coarse cells that `fine` covers completely. A cell is NaN if its kernel covers a NaN.

    `area` takes each cell's mean, `point` the elevation at its centre (interpolated with Keys' kernel at an even
    `scale`), and `antialiased` is MATLAB's bicubic downsampling.
    """
    check_downsampling(method)
    height, width = fine.shape[0] // scale, fine.shape[1] // scale
    cropped = fine[: height * scale, : width * scale].astype(np.float64)
    if method == "area":
        coarse = cropped.reshape(height, scale, -1).mean(axis=1).reshape(height, width, scale).mean(axis=2)
    elif method == "point":
        coarse = resize_array(cropped, (height, width), antialias=False)
    else:
        coarse = downsample_bicubic(cropped, scale)
    return coarse.astype(np.result_type(fine, np.float32))


class DownsampledRaster(Raster):
    """`downsample_array` of a whole raster, computed by window."""

    def __init__(self, fine: Raster, scale: int, method: str = "area") -> None:
        check_downsampling(method)
        self.fine, self.scale, self.method = fine, scale, method
        self.shape = (fine.shape[0] // scale, fine.shape[1] // scale)
        self.dtype = fine.dtype
        if self.window.is_empty:
            raise InvalidInputError(
                f"{fine.info.name} has {fine.shape[0]} x {fine.shape[1]} cells, too few to downsample by {scale}"
            )
        grid, cell_size = fine.info.grid, fine.info.array_cell_size
        if grid is not None:
            grid = replace(grid, shape=self.shape, transform=grid.transform @ grid.transform.scale(scale))
        if cell_size is not None:
            cell_size = (cell_size[0] * scale, cell_size[1] * scale)
        # The tags describe the fine raster, and could name a source type that no longer applies.
        self.info = replace(fine.info, grid=grid, array_cell_size=cell_size, tags={})

    def read_interior(self, window: Window) -> np.ndarray:
        if window.height * window.width * self.scale**2 > MAX_FINE_CELL_COUNT and max(window.shape) > 1:
            first, second = window.split()
            return np.concatenate([self.read_interior(first), self.read_interior(second)], int(first.row == second.row))
        padded = window.expand(0 if self.method == "area" else KERNEL_RADIUS).intersect(self.window)
        coarse = downsample_array(self.fine.read_window(padded.refine(self.scale)), self.scale, self.method)
        return np.ascontiguousarray(coarse[window.relative_to(padded).slices])
