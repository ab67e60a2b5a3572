"""The Raster interface: elevations that are read by window, whether from a file or from an array."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.window import Window

if TYPE_CHECKING:
    from finedem.core.grid import Grid

DEFAULT_NODATA = -32768.0
METHOD_TAG = "FINEDEM_METHOD"
SOURCE_TYPE_TAG = "FINEDEM_SOURCE_TYPE"


@dataclass(frozen=True)
class RasterInfo:
    """What is known of a raster besides its elevations."""

    name: str = "the array"
    grid: Grid | None = None  # None for an array, and for a file without georeferencing.
    array_cell_size: tuple[float, float] | None = None  # (row, column) spacing in metres, from the user.
    unit: str | None = None  # The elevations' unit, as the file spells it.
    metres_per_unit: float = 1.0
    is_point_registered: bool = False  # GeoTIFF's PixelIsPoint. `grid` already accounts for it.
    tags: Mapping[str, str] = field(default_factory=dict)
    notices: tuple[str, ...] = ()  # What the reader inferred, such as an undeclared nodata value.

    @property
    def cell_size(self) -> tuple[float, float] | None:
        """The (row, column) spacing in ground metres at the centre, or None if unknown."""
        return self.array_cell_size or (self.grid.compute_center_cell_size() if self.grid else None)


class Raster(ABC):
    """Implementations are thread-safe and picklable."""

    shape: tuple[int, int]
    dtype: np.dtype  # float32, or float64 where float32 cannot hold the stored values.
    info: RasterInfo

    @property
    def window(self) -> Window:
        return Window(0, 0, *self.shape)

    @abstractmethod
    def read_interior(self, window: Window) -> np.ndarray:
        """Return a new array for a non-empty `window` that lies inside the raster, with NaN in voids."""

    def read_window(self, window: Window) -> np.ndarray:
        """Return a new array of elevations, with NaN in voids and outside the raster."""
        interior = window.intersect(self.window)
        if interior == window and not window.is_empty:
            return self.read_interior(window)
        elevation = np.full(window.shape, np.nan, self.dtype)
        if not interior.is_empty:
            elevation[interior.relative_to(window).slices] = self.read_interior(interior)
        return elevation


def check_companion_shape(name: str, array: np.ndarray | None, shape: tuple[int, int]) -> None:
    """Check that an optional array beside a DEM, such as a mask, has the DEM's `shape`."""
    if array is not None and np.shape(array) != shape:
        raise InvalidInputError(f"{name} must have the shape of dem, {shape}, not {np.shape(array)}")


class ArrayRaster(Raster):
    """A 2-D array in which NaN, infinite and masked cells are voids. The array is never modified."""

    def __init__(self, array: np.ndarray, info: RasterInfo | None = None) -> None:
        self.array = array if np.ma.isMaskedArray(array) else np.asarray(array)
        if self.array.ndim != 2 or self.array.size == 0:
            raise InvalidInputError(f"dem must be a non-empty 2-D array, not one of shape {self.array.shape}")
        if self.array.dtype.kind not in "fiu":
            raise InvalidInputError(f"dem must hold integer or floating-point elevations, not {self.array.dtype}")
        self.shape = (self.array.shape[0], self.array.shape[1])
        self.dtype = np.dtype(np.float32 if np.can_cast(self.array.dtype, np.float32) else np.float64)
        self.info = info or RasterInfo()

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = np.ma.filled(self.array[window.slices].astype(self.dtype, order="C"), np.nan)
        elevation[np.isinf(elevation)] = np.nan
        return elevation
