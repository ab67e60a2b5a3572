"""Opens a raster file as a Raster of true elevations."""

import math
import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.limits import check_raster_shape
from finedem.core.raster import Raster
from finedem.core.sentinels import describe_sentinels, mask_sentinels
from finedem.core.window import Window
from finedem.io.atomic import PathLike
from finedem.io.band import ENCODINGS, ReadOptions, StoredBand
from finedem.io.formats import open_band
from finedem.io.metadata import complete_info
from finedem.io.paths import find_raster_paths, is_gdal_name

__all__ = ["FileRaster", "find_raster_paths", "open_raster", "read_grid"]

MAX_SCANNED_CELL_COUNT = 2**20  # A raster up to this size is read on opening, so its notices and errors come first.
MAX_FLOAT32_OFFSET_STEPS = 2**20  # With an offset of more scale steps, float32 would round the steps.


class FileRaster(Raster):
    """One band of a file. `info.notices` grows when a read finds undeclared nodata."""

    def __init__(self, path: PathLike, options: ReadOptions) -> None:
        if options.encoding not in (None, *ENCODINGS):
            raise InvalidInputError(f"--encoding must be {' or '.join(ENCODINGS)}, not {options.encoding!r}")
        name = os.fspath(path)
        band = open_band(path, name, options)
        check_raster_shape(band.shape, f"{name} has", "check its header, or cut it with gdal_translate -projwin")
        if not (math.isfinite(band.scale) and math.isfinite(band.offset) and band.scale != 0):
            raise InvalidInputError(f"{name} has scale {band.scale} and offset {band.offset}: correct its metadata")
        self.path = name if is_gdal_name(path) else str(Path(path).absolute())
        self.options = options
        self.shape = band.shape
        is_offset_large = abs(band.offset / band.scale) > MAX_FLOAT32_OFFSET_STEPS
        self.dtype = np.dtype(np.float64) if is_offset_large else band.dtype
        self.info = complete_info(band.info, options.src_crs)
        self.opening_notices = self.info.notices
        self.members = [(Path(path), self.window)]
        self.undeclared_nodata: set[float] = set()
        self.band: StoredBand | None = band
        self.lock = threading.Lock()

    def get_band(self) -> StoredBand:
        with self.lock:
            if self.band is None:
                band = open_band(self.path, self.info.name, self.options)
                if band.shape != self.shape:
                    raise InvalidInputError(f"{self.info.name} changed while it was being read: run the command again")
                self.band = band
            return self.band

    def read_interior(self, window: Window) -> np.ndarray:
        band, src_nodata = self.get_band(), self.options.src_nodata
        nodata = band.nodata if src_nodata is None else src_nodata

        def read_stored(window: Window) -> np.ndarray:
            stored = band.read_window(window)
            if nodata is not None:
                stored[stored == stored.dtype.type(nodata)] = np.nan
            return stored

        with np.errstate(over="ignore", invalid="ignore"):
            stored = read_stored(window)
            if src_nodata is not None and math.isnan(src_nodata):
                stored[np.isinf(stored)] = np.nan
            elif found := mask_sentinels(stored, window, read_stored):
                self.report_undeclared_nodata(found)
        if (band.scale, band.offset) == (1, 0):
            return stored
        return (stored * np.float64(band.scale) + band.offset).astype(self.dtype, copy=False)

    def report_undeclared_nodata(self, values: set[float]) -> None:
        with self.lock:
            self.undeclared_nodata |= values
            notice = f"{describe_sentinels(self.info.name, self.undeclared_nodata)} (--src-nodata nan keeps them)"
            self.info = replace(self.info, notices=(*self.opening_notices, notice))

    def close(self) -> None:
        """Release the file. A later read opens it again."""
        with self.lock:
            band, self.band = self.band, None
        if band is not None:
            band.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"band": None, "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.Lock())


def open_raster(
    path: PathLike,
    *,
    bidx: int = 1,
    src_nodata: float | None = None,
    encoding: str | None = None,
    variable: str | None = None,
    src_crs: str | None = None,
) -> FileRaster:
    """Open band `bidx` of `path`, in its stored orientation, with scale and offset applied and NaN in voids.

    `src_nodata` replaces the declared nodata value, and NaN also turns off the search for undeclared ones. `encoding`
    decodes a colour image. `variable` selects a variable, table or archive member. `src_crs` replaces the CRS.
    """
    raster = FileRaster(path, ReadOptions(bidx, src_nodata, encoding, variable, src_crs))
    if math.prod(raster.shape) <= MAX_SCANNED_CELL_COUNT:
        raster.read_window(raster.window)
    return raster


def read_grid(path: PathLike) -> Grid:
    """Return the grid of any raster, colour images included, without reading its values."""
    name = os.fspath(path)
    band = open_band(path, name, ReadOptions(is_template=True))
    band.close()
    if (grid := complete_info(band.info, None).grid) is None:
        raise InvalidInputError(f"{name} has no geotransform, so it cannot define a grid")
    return grid
