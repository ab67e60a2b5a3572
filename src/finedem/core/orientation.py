"""North-up views of rasters. A network is not equivariant to flips, so it must always see one orientation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from finedem.core.raster import Raster
from finedem.core.window import Window

if TYPE_CHECKING:
    from finedem.core.grid import Grid


@dataclass(frozen=True)
class Flips:
    """The axes to reverse. Applying the flips twice restores the original."""

    rows: bool = False
    columns: bool = False

    def flip_array(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array[:: -1 if self.rows else 1, :: -1 if self.columns else 1])

    def flip_window(self, window: Window, shape: tuple[int, int]) -> Window:
        row = shape[0] - window.row_stop if self.rows else window.row
        return Window(row, shape[1] - window.column_stop if self.columns else window.column, *window.shape)

    def flip_grid(self, grid: Grid) -> Grid:
        from affine import Affine

        (height, width), rows, columns = grid.shape, int(self.rows), int(self.columns)
        mirror = Affine(1 - 2 * columns, 0, width * columns, 0, 1 - 2 * rows, height * rows)
        return replace(grid, transform=grid.transform @ mirror)


def find_flips(grid: Grid | None) -> Flips:
    """Return the flips after which rows run south and columns run east."""
    return Flips(grid.transform.e > 0, grid.transform.a < 0) if grid else Flips()


class FlippedRaster(Raster):
    def __init__(self, raster: Raster, flips: Flips) -> None:
        self.raster, self.flips, self.shape, self.dtype = raster, flips, raster.shape, raster.dtype
        self.info = replace(raster.info, grid=raster.info.grid and flips.flip_grid(raster.info.grid))

    def read_interior(self, window: Window) -> np.ndarray:
        return self.flips.flip_array(self.raster.read_interior(self.flips.flip_window(window, self.shape)))


def flip_raster(raster: Raster, flips: Flips) -> Raster:
    return raster if flips == Flips() else FlippedRaster(raster, flips)


def orient_north_up(raster: Raster) -> Raster:
    return flip_raster(raster, find_flips(raster.info.grid))
