"""DataArrays as rasters and back, by rioxarray's conventions."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray
from affine import Affine

from finedem.core.errors import InvalidInputError, require_extra
from finedem.core.grid import Grid
from finedem.core.raster import DEFAULT_NODATA, ArrayRaster, RasterInfo
from finedem.core.sentinels import SentinelMaskedRaster
from finedem.io.units import get_metres_per_unit

ROW_DIMENSION_NAMES = ("y", "lat", "latitude", "northing")
# These describe the stored values, which the result no longer has.
STORAGE_ATTRIBUTES = (
    *("_FillValue", "missing_value", "nodata", "nodatavals", "fill_value", "scale_factor", "add_offset"),
    *("valid_min", "valid_max", "valid_range", "actual_range", "transform", "res"),
)
SPACING_TOLERANCE = 0.01  # In cells, besides the rounding of the coordinates' own type.


def find_spatial_dimensions(dem: xarray.DataArray) -> tuple[Hashable, Hashable]:
    """Return the (row, column) dimension names. Any other dimension must have size 1, as `band` has."""
    from rioxarray.exceptions import MissingSpatialDimensionError

    try:
        dimensions = [dem.rio.y_dim, dem.rio.x_dim]
    except MissingSpatialDimensionError:
        dimensions = sorted(dem.dims[-2:], key=lambda name: str(name).lower() not in ROW_DIMENSION_NAMES)
    if len(dimensions) < 2 or any(size != 1 for name, size in dem.sizes.items() if name not in dimensions):
        raise InvalidInputError(f"dem must have one 2-D band, not dimensions {dict(dem.sizes)}: select one with .isel")
    return dimensions[0], dimensions[1]


def measure_axis(coordinate: xarray.DataArray, default_step: float) -> tuple[float, float]:
    """Return the position of the first cell's outer edge, and the step."""
    values = coordinate.values.astype(np.float64)
    step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else default_step
    tolerance = SPACING_TOLERANCE * abs(step) + 2 * np.spacing(abs(coordinate.values).max())
    if not (step and abs(values - values[0] - step * np.arange(len(values))).max() <= tolerance):
        raise InvalidInputError(f"the coordinate {coordinate.name} is not evenly spaced: use grid_points instead")
    return values[0] - step / 2, step


def read_data_array_grid(dem: xarray.DataArray, dimensions: tuple[Hashable, Hashable]) -> Grid | None:
    """Return the grid of the coordinates, since slicing leaves rioxarray's stored transform stale."""
    shape, crs = (dem.sizes[dimensions[0]], dem.sizes[dimensions[1]]), dem.rio.crs and dem.rio.crs.to_wkt()
    mapping = dem.coords.get(dem.rio.grid_mapping)
    stored_text = None if mapping is None else mapping.attrs.get("GeoTransform")
    stored = Affine.from_gdal(*map(float, stored_text.split())) if stored_text else None
    if not all(name in dem.coords for name in dimensions):
        return None if stored is None else Grid(shape, stored, crs)
    top, row_step = measure_axis(dem[dimensions[0]], stored.e if stored else -1)
    left, column_step = measure_axis(dem[dimensions[1]], stored.a if stored else 1)
    if not crs and str(dimensions[0]).lower() in ("lat", "latitude"):
        crs = "OGC:CRS84"  # Only so that cell sizes are in metres; the result gains no CRS.
    return Grid(shape, Affine(column_step, 0, left, 0, row_step, top), crs or None)


class LabelledDem:
    """A DataArray's true elevations as a 2-D array, NumPy or Dask, and the labels to put on a result."""

    def __init__(self, dem: xarray.DataArray, cell_size: tuple[float, float] | None = None) -> None:
        require_extra("xarray", "a DataArray")
        import rioxarray  # noqa: F401  Registers the `rio` accessor.

        self.dem, self.dimensions = dem, find_spatial_dimensions(dem)
        self.other_dimensions = [name for name in dem.dims if name not in self.dimensions]
        self.grid = read_data_array_grid(dem, self.dimensions)
        self.array = self.select_band(dem)
        if dem.rio.nodata is not None and not np.isnan(dem.rio.nodata):
            void = np.result_type(dem.dtype, np.float32).type(np.nan)
            self.array = np.where(self.array == dem.rio.nodata, void, self.array)
        scale, offset = float(dem.attrs.get("scale_factor", 1)), float(dem.attrs.get("add_offset", 0))
        if (scale, offset) != (1, 0):
            self.array = self.array.astype(np.float64) * scale + offset
        unit = str(dem.attrs.get("units", "")) or None
        self.info = RasterInfo(
            "the DataArray",
            self.grid,
            cell_size,
            unit,
            get_metres_per_unit(unit or "") or 1.0,
            tags={name: value for name, value in dem.attrs.items() if isinstance(value, str)},
        )

    @property
    def is_chunked(self) -> bool:
        return self.dem.chunks is not None

    def select_band(self, value: Any) -> Any:
        """Return a DataArray's data in (row, column) order, and anything else as it is."""
        if not isinstance(value, xarray.DataArray):
            return value
        other_dimensions = {name: 0 for name in value.dims if name not in self.dimensions}
        return value.isel(other_dimensions).transpose(*self.dimensions).data

    def load_raster(self) -> SentinelMaskedRaster:
        return SentinelMaskedRaster(ArrayRaster(np.asarray(self.array), self.info))

    def label_result(self, array: Any, scale: int = 1, tags: dict[str, str] | None = None) -> xarray.DataArray:
        """Return `array`, which is `scale` times finer, with the input's dimensions, CRS and attributes."""
        dem, grid = self.dem, self.grid and self.grid.refine(scale)
        coordinates = {
            name: coordinate.variable.copy()
            for name, coordinate in dem.coords.items()
            if scale == 1 or not set(coordinate.dims) & set(self.dimensions)
        }
        if grid and scale > 1 and all(name in dem.coords for name in self.dimensions):
            axes = ((grid.transform.f, grid.transform.e), (grid.transform.c, grid.transform.a))
            for name, size, (start, step) in zip(self.dimensions, grid.shape, axes, strict=True):
                attributes = {key: value for key, value in dem[name].attrs.items() if key not in STORAGE_ATTRIBUTES}
                coordinates[name] = xarray.Variable([name], start + step * (np.arange(size) + 0.5), attributes)
        attributes = {
            name: value
            for name, value in dem.attrs.items()
            if name not in STORAGE_ATTRIBUTES and not str(name).startswith("STATISTICS_")
        }
        array = array[(None,) * len(self.other_dimensions)]
        dimensions = (*self.other_dimensions, *self.dimensions)
        result = xarray.DataArray(array, coordinates, dimensions, dem.name, attributes | (tags or {}))
        result = result.transpose(*dem.dims).rio.set_spatial_dims(*self.dimensions[::-1])
        if grid and dem.rio.grid_mapping in dem.coords:
            result.rio.write_transform(grid.transform, dem.rio.grid_mapping, inplace=True)
        return result.rio.write_nodata(DEFAULT_NODATA, encoded=True, inplace=True)
