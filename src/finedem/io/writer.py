"""Writes a raster by windows, atomically."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import rasterio

from finedem.core.limits import check_output_shape
from finedem.core.raster import DEFAULT_NODATA, RasterInfo
from finedem.core.window import Window
from finedem.io.atomic import PathLike, write_atomically

BLOCK_SIZE = 256


@dataclass(frozen=True)
class OutputOptions:
    driver: str | None = None
    creation_options: Mapping[str, str] = field(default_factory=dict)
    nodata: float | None = None
    overwrite: bool = False


class RasterWriter:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def write_window(self, window: Window, array: np.ndarray) -> None:
        if self.dataset.nodata is not None:
            array = np.where(np.isnan(array), self.dataset.nodata, array)
        self.dataset.write(array.astype(self.dataset.dtypes[0], copy=False), 1, window=window.slices)


@contextmanager
def create_raster(
    path: PathLike,
    shape: tuple[int, int],
    info: RasterInfo,
    options: OutputOptions,
    *,
    dtype: str = "float32",
    input_paths: Iterable[PathLike] = (),
    thread_count: int = 1,
) -> Iterator[RasterWriter]:
    check_output_shape(shape)
    nodata = None if dtype == "uint8" else DEFAULT_NODATA if options.nodata is None else options.nodata
    profile = {"crs": info.grid.crs, "transform": info.grid.transform} if info.grid else {}
    with (
        write_atomically(path, overwrite=options.overwrite, input_paths=input_paths) as temporary_path,
        rasterio.open(
            temporary_path, "w", "GTiff", shape[1], shape[0], 1, dtype=dtype, nodata=nodata, tiled=True, **profile
        ) as dataset,
    ):
        dataset.update_tags(**info.tags)
        yield RasterWriter(dataset)
