"""Opens a raster file as a Raster of true elevations."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import rasterio

from finedem.core.errors import InputNotFoundError, InvalidInputError
from finedem.core.grid import Grid
from finedem.core.raster import Raster, RasterInfo
from finedem.core.window import Window
from finedem.io.atomic import PathLike


class FileRaster(Raster):
    def __init__(self, path: PathLike, bidx: int, src_nodata: float | None) -> None:
        self.path, self.bidx, self.src_nodata = str(path), bidx, src_nodata
        self.local = threading.local()
        if not Path(path).exists():
            raise InputNotFoundError(f"{path} does not exist")
        try:
            dataset = self.get_dataset()
        except rasterio.RasterioIOError as error:
            raise InvalidInputError(f"cannot read {path}: {error}") from error
        self.shape = dataset.shape
        self.dtype = np.dtype(np.float32 if np.can_cast(dataset.dtypes[bidx - 1], np.float32) else np.float64)
        grid = Grid(dataset.shape, dataset.transform, dataset.crs.to_wkt() if dataset.crs else None)
        tags = dataset.tags()
        is_point = tags.get("AREA_OR_POINT") == "Point"
        self.info = RasterInfo(str(path), grid, unit=dataset.units[bidx - 1], is_point_registered=is_point, tags=tags)

    def get_dataset(self) -> Any:
        if not hasattr(self.local, "dataset"):
            self.local.dataset = rasterio.open(self.path)
        return self.local.dataset

    def read_interior(self, window: Window) -> np.ndarray:
        dataset = self.get_dataset()
        stored = dataset.read(self.bidx, window=window.slices, masked=True, out_dtype=self.dtype).filled(np.nan)
        stored[np.isinf(stored) | (stored == self.src_nodata)] = np.nan
        return stored * dataset.scales[self.bidx - 1] + dataset.offsets[self.bidx - 1]

    def __reduce__(self) -> tuple:
        return FileRaster, (self.path, self.bidx, self.src_nodata)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.local = threading.local()


def open_raster(
    path: PathLike, *, bidx: int = 1, src_nodata: float | None = None, encoding: str | None = None
) -> FileRaster:
    return FileRaster(path, bidx, src_nodata)


def read_grid(path: PathLike) -> Grid:
    with open_raster(path) as raster:
        assert raster.info.grid
        return raster.info.grid


def find_raster_paths(paths: Iterable[PathLike]) -> list[Path]:
    return [file for path in map(Path, paths) for file in (sorted(path.glob("*.tif")) if path.is_dir() else [path])]
