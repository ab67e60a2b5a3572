"""A regular grid written as a table of x, y and z. Its rows may come in any order, and absent cells are voids."""

import os
import tempfile

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.limits import check_memory
from finedem.core.point_source import PointSource
from finedem.core.raster import RasterInfo
from finedem.core.window import Window
from finedem.io.band import StoredBand
from finedem.io.paths import COMPRESSION_MODULES, Location
from finedem.io.text_band import read_prj_file

TABLE_SUFFIXES = (".xyz", ".csv", ".tsv", ".txt", ".asc", ".dat", ".pts")
MAX_LATTICE_ERROR = 0.05  # Cells. Text rounds the coordinates.
MIN_OCCUPANCY = 0.05  # Scattered points with rounded coordinates also lie on a lattice, but a nearly empty one.
MAX_AXIS_LENGTH = 10**6
TABLE_REMEDY = "save it as three columns named x, y and z, or run finedem grid on it"


def is_table(location: Location) -> bool:
    path = location.path.with_suffix("") if location.path.suffix.lower() in COMPRESSION_MODULES else location.path
    return path.suffix.lower() in TABLE_SUFFIXES and not path.with_suffix(".hdr").exists()


class XyzBand(StoredBand):
    """The table has no header that gives its extent, so opening reads all of it."""

    def __init__(self, location: Location, name: str) -> None:
        from finedem.io.points_text import TableOptions, TextPointSource

        try:
            source = TextPointSource(location.path, TableOptions())
            self.values, transform, absent_count = rasterize_lattice(source)
        except InvalidInputError as error:
            message = str(error).replace(str(location.path), name)
            if "--" in message or "LAZ" in message:  # The remedy names an option or a format of `finedem grid`.
                message = f"{message.rpartition(': ')[0]}: {TABLE_REMEDY}"
            raise InvalidInputError(message) from error
        if absent_count and not ends_with_newline(location):
            raise InvalidInputError(
                f"{name} lacks cells and ends in mid-line, as if truncated: copy it again, or end its last line"
            )
        self.shape, self.dtype = self.values.shape, self.values.dtype
        crs, notices = read_prj_file(location), []
        if crs is None and source.is_longitude_latitude:
            crs = CRS.from_epsg(4326).to_wkt()
            notices.append("has longitudes and latitudes but no CRS: assuming WGS 84 (--src-crs overrides it)")
        if source.is_depth:
            notices.append("holds depths: negating them to give elevations")
        if absent_count:
            notices.append(f"has no row for {absent_count:,} of its cells: reading them as voids")
        grid = Grid(self.shape, transform, crs)
        self.info = RasterInfo(name, grid, unit=source.unit, notices=tuple(f"{name} {text}" for text in notices))

    def read_interior(self, window: Window) -> np.ndarray:
        return self.values[window.slices].copy()


def ends_with_newline(location: Location) -> bool:
    with location.open_stream() as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - 100, 0))
        return stream.read().rstrip(b" \t\x1a").endswith((b"\r", b"\n"))


def rasterize_lattice(source: PointSource) -> tuple[np.ndarray, Affine, int]:
    """Return the values, their geotransform and the number of cells without a point."""
    scattered_error = InvalidInputError(f"{source.name} holds scattered points, not a grid: run finedem grid on it")
    x_values, y_values, chunk_count, point_count = np.empty(0), np.empty(0), 0, 0
    with tempfile.TemporaryFile() as spool:  # The points take six times the memory of the grid.
        for chunk in source.read_chunks():
            points = np.stack([chunk.x, chunk.y, chunk.z])[:, np.isfinite(chunk.x + chunk.y)]
            x_values, y_values = np.union1d(x_values, points[0]), np.union1d(y_values, points[1])
            if x_values.size + y_values.size > MAX_AXIS_LENGTH:
                raise scattered_error
            np.save(spool, points)
            chunk_count, point_count = chunk_count + 1, point_count + points.shape[1]
        x_size, y_size = fit_spacing(x_values), fit_spacing(y_values)
        if x_size is None or y_size is None or not (x_size or y_size):
            raise scattered_error
        x_size, y_size = x_size or y_size, y_size or x_size
        shape = (round(np.ptp(y_values) / y_size) + 1, round(np.ptp(x_values) / x_size) + 1)
        if point_count < MIN_OCCUPANCY * shape[0] * shape[1]:
            raise scattered_error
        check_memory(5 * shape[0] * shape[1], source.name, "convert it to GeoTIFF with gdal_translate")
        values, is_present = np.full(shape, np.nan, np.float32), np.zeros(shape, bool)
        west, north = float(x_values[0]), float(y_values[-1])
        spool.seek(0)
        for _ in range(chunk_count):
            x, y, z = np.load(spool)
            cells = np.rint((north - y) / y_size).astype(int), np.rint((x - west) / x_size).astype(int)
            with np.errstate(over="ignore"):
                z = z.astype(np.float32)
            earlier = np.where(is_present[cells], values[cells], z)
            values[cells], is_present[cells] = z, True
            if not all(np.array_equal(each, z, equal_nan=True) for each in (earlier, values[cells])):
                raise InvalidInputError(f"{source.name} has several elevations at one position: run finedem grid on it")
    transform = Affine(x_size, 0, west - x_size / 2, 0, -y_size, north + y_size / 2)
    return values, transform, is_present.size - int(np.count_nonzero(is_present))


def fit_spacing(coordinates: np.ndarray) -> float | None:
    """Return the step of sorted coordinates: 0 if there is only one, and None if they are not on a lattice."""
    if coordinates.size < 2:
        return 0.0 if coordinates.size else None
    offsets, gaps = coordinates - coordinates[0], np.diff(coordinates)
    smallest_gap = gaps[gaps > 1e-3 * np.quantile(gaps, 0.9)].min()  # Far smaller ones are rounding errors.
    step_count = np.rint(gaps / gaps[(gaps >= smallest_gap) & (gaps < 1.5 * smallest_gap)].mean()).sum()
    steps = offsets * step_count / offsets[-1]
    return float(offsets[-1] / step_count) if abs(steps - np.rint(steps)).max() <= MAX_LATTICE_ERROR else None
