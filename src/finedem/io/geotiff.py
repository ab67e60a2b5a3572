"""Writes a GeoTIFF by windows."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from finedem.core.raster import RasterInfo
from finedem.core.window import Window
from finedem.io.gdal_runtime import configure_gdal, limit_block_cache, open_dataset, raise_gdal_errors, silence_libtiff

# Tags about the input's storage or values, which would be false of the output. `bidx` and `ns` are rasterio's keywords.
STALE_TAG_PATTERN = re.compile(
    r"AREA_OR_POINT|STATISTICS_.*|TIFFTAG_(M..SAMPLEVALUE|.?RESOLUTION.*)|NETCDF_.*|(?!NC_GLOBAL).*#.*|OVR_.*|LAYOUT|"
    r"ZOOM_LEVEL|IDENTIFIER|Band_\d+|_FillValue|missing_value|NODATA_VALUES|scale_factor|add_offset|"
    r"(actual|valid)_(range|min|max)|bidx|ns|self",
    re.IGNORECASE,
)
NODATA_TOLERANCE = 16 * float(np.finfo(np.float32).eps)  # GDAL masks values within 4 epsilons of nodata, relatively.
# Without these, closing an unfinished file first writes all its remaining blocks, which delays Ctrl-C.
UNFILLED_OPTIONS = {"SPARSE_OK": "TRUE", "@WRITE_EMPTY_TILES_SYNCHRONOUSLY": "TRUE"}


class RasterWriter:
    """`notices` says what the output's format cannot keep."""

    def __init__(self, dataset: Any, resources: ExitStack) -> None:
        self.dataset, self.resources = dataset, resources
        self.dtype = np.dtype(dataset.dtypes[0])
        self.nodata = dataset.nodata
        self.block_shape = dataset.block_shapes[0]
        self.cached_row_count = 0
        self.notices: tuple[str, ...] = ()

    def write_window(self, window: Window, array: np.ndarray) -> None:
        """Write `array`, whose NaN cells become nodata. It may be modified."""
        if array.shape != window.shape:
            raise ValueError(f"array has shape {array.shape}, and window has shape {window.shape}")
        array = np.require(array, self.dtype, ("C", "W"))
        if self.nodata is not None:
            encode_voids(array, self.nodata)
        self.cache_partial_blocks(window)
        self.dataset.write(array[np.newaxis], window=window.slices)  # rasterio would copy a 2-D array.

    def cache_partial_blocks(self, window: Window) -> None:
        """A partial block that leaves the cache is compressed and stored twice, so keep one row of windows there."""
        block_height, block_width = self.block_shape
        height, width = self.dataset.shape
        offsets = [row % block_height for row in (window.row, window.row_stop) if row < height]
        offsets += [column % block_width for column in (window.column, window.column_stop) if column < width]
        row_count = window.height + 2 * block_height
        if any(offsets) and row_count > self.cached_row_count:
            self.cached_row_count = row_count
            self.resources.enter_context(limit_block_cache(row_count * width * self.dtype.itemsize))


def encode_voids(array: np.ndarray, nodata: float) -> None:
    """Set voids to `nodata`, and shift any elevation that a reader would take for it by two parts in a million."""
    margin = max(abs(nodata) * NODATA_TOLERANCE, float(np.finfo(np.float32).tiny))
    low, high = float(array.min()), float(array.max())  # NaN if there is a void.
    if np.isfinite((low, high)).all() and not low - margin < nodata < high + margin:
        return
    with np.errstate(over="ignore"):
        collides = (array > nodata - margin) & (array < nodata + margin)
    array[collides] = nodata + margin if nodata <= 0 else nodata - margin
    np.copyto(array, nodata, where=~np.isfinite(array))


@contextmanager
def create_geotiff(
    path: Path, shape: tuple[int, int], info: RasterInfo, profile: Mapping[str, Any]
) -> Iterator[RasterWriter]:
    """`profile` has dtype, nodata and creation options."""
    profile = dict(profile, driver="GTiff", height=shape[0], width=shape[1], count=1)
    if info.grid:
        profile |= {"crs": info.grid.crs, "transform": info.grid.transform}
    if profile.get("COMPRESS", "NONE").upper() == "NONE" and "SPARSE_OK" not in profile:
        profile |= UNFILLED_OPTIONS
    tags = {key: value for key, value in info.tags.items() if not STALE_TAG_PATTERN.fullmatch(key)}
    if info.is_point_registered and profile.get("crs"):  # Without a CRS, this key would make GDAL invent a local one.
        tags["AREA_OR_POINT"] = "Point"
    silence_libtiff()
    with configure_gdal(), ExitStack() as resources:
        resources.enter_context(limit_block_cache())
        dataset = open_dataset(path, "w", **profile)
        resources.callback(dataset.close)
        dataset.update_tags(**tags)
        if info.unit and profile["dtype"] != "uint8":
            dataset.units = (info.unit,)
        yield RasterWriter(dataset, resources)
        with raise_gdal_errors():
            dataset.close()
