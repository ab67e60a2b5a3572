"""Many tiles as one Raster."""

import math
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid, parse_crs
from finedem.core.limits import check_raster_shape
from finedem.core.orientation import orient_north_up
from finedem.core.raster import Raster, RasterInfo
from finedem.core.window import Window
from finedem.io.atomic import PathLike
from finedem.io.band import ReadOptions
from finedem.io.gdal_runtime import configure_gdal
from finedem.io.paths import expand_directories
from finedem.io.reader import FileRaster, open_raster

MAX_OPEN_MEMBER_COUNT = 48
MAX_MISALIGNMENT = 0.05  # Cells. Text headers round the origin and the cell size.
REGRID_REMEDY = "process them separately, or put them on one grid with gdalwarp"


class MosaicRaster(Raster):
    """Tiles on one lattice, north-up. Where they overlap, the last valid value has precedence, as in gdalbuildvrt."""

    def __init__(self, files: list[FileRaster]) -> None:
        self.files = files
        self.tiles = [orient_north_up(file) for file in files]
        infos = [tile.info for tile in self.tiles]
        grid, windows = arrange_tiles(infos)
        reference = next((info for info in infos if info.unit), infos[0])
        self.unit_factors = [compute_unit_factor(info, reference) for info in infos]
        self.members = [(file.members[0][0], window) for file, window in zip(files, windows, strict=True)]
        self.limits = np.array([(each.row, each.column, each.row_stop, each.column_stop) for each in windows]).T
        self.shape = grid.shape
        self.dtype = np.result_type(*{file.dtype for file in files})
        self.info = replace(
            reference,
            name=f"the mosaic of {len(files)} files",
            grid=grid,
            is_point_registered=all(info.is_point_registered for info in infos),
            tags=dict(set.intersection(*(set(info.tags.items()) for info in infos))),
            notices=merge_notices(files),
        )
        self.open_indices: dict[int, None] = {}  # In order of last use.
        self.lock = threading.Lock()

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = np.full(window.shape, np.nan, self.dtype)
        rows, columns, row_stops, column_stops = self.limits
        overlaps = (rows < window.row_stop) & (row_stops > window.row)
        overlaps &= (columns < window.column_stop) & (column_stops > window.column)
        for index in np.flatnonzero(overlaps).tolist():
            member_window = self.members[index][1]
            overlap = window.intersect(member_window)
            values = self.read_member(index, overlap.relative_to(member_window))
            np.copyto(elevation[overlap.relative_to(window).slices], values, where=~np.isnan(values))
        return elevation

    def read_member(self, index: int, window: Window) -> np.ndarray:
        notices = self.files[index].info.notices
        values = self.tiles[index].read_window(window)
        with self.lock:
            if self.files[index].info.notices != notices:
                self.info = replace(self.info, notices=merge_notices(self.files))
            self.open_indices.pop(index, None)
            self.open_indices[index] = None
            if len(self.open_indices) > MAX_OPEN_MEMBER_COUNT:
                oldest_index = next(iter(self.open_indices))
                del self.open_indices[oldest_index]
                self.files[oldest_index].close()
        return values if self.unit_factors[index] == 1 else values * self.unit_factors[index]

    def close(self) -> None:
        for file in self.files:
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"open_indices": {}, "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.Lock())


def open_mosaic(paths: PathLike | Iterable[PathLike], **read_options: Any) -> FileRaster | MosaicRaster:
    """Open files and directories as one raster, whose `members` lists each file's path and window in it."""
    member_paths = expand_directories(paths)
    if len(member_paths) == 1:
        return open_raster(member_paths[0], **read_options)
    files = []
    with configure_gdal():
        for path in member_paths:
            with FileRaster(path, ReadOptions(**read_options)) as file:
                files.append(file)
    return MosaicRaster(files)


def arrange_tiles(infos: list[RasterInfo]) -> tuple[Grid, list[Window]]:
    """Return the grid that covers all tiles, and the window of each in it."""
    grids = []
    for info in infos:
        if info.grid is None:
            raise InvalidInputError(f"{info.name} has no geotransform, so it cannot join a mosaic: process it alone")
        grids.append(info.grid)
    for crs, info in {grid.crs: info for grid, info in zip(grids, infos, strict=True)}.items():
        check_same_crs(crs, info.name, grids[0].crs, infos[0].name)
    grids = wrap_longitudes(grids)
    windows = [locate_tile(grid, info.name, grids[0], infos[0].name) for grid, info in zip(grids, infos, strict=True)]
    extent = Window.from_limits(
        min(window.row for window in windows),
        min(window.column for window in windows),
        max(window.row_stop for window in windows),
        max(window.column_stop for window in windows),
    )
    check_raster_shape(extent.shape, "the mosaic would have", "its tiles are far apart, so process them separately")
    return grids[0].crop(extent), [window.relative_to(extent) for window in windows]


def check_same_crs(crs: str | None, name: str, reference_crs: str | None, reference_name: str) -> None:
    if crs == reference_crs:
        return
    if crs is None or reference_crs is None:
        names = (name, reference_name) if crs is None else (reference_name, name)
        raise InvalidInputError(f"{names[0]} has no CRS and {names[1]} has one: pass --src-crs if they share it")
    parsed, reference = parse_crs(crs), parse_crs(reference_crs)
    if not parsed.equals(reference, ignore_axis_order=True) and (parsed.to_epsg() or 0) != reference.to_epsg():
        raise InvalidInputError(
            f"{name} and {reference_name} differ in CRS ({parsed.name}; {reference.name}): {REGRID_REMEDY}"
        )


def wrap_longitudes(grids: list[Grid]) -> list[Grid]:
    """Shift tiles by 360° where that joins them across the antimeridian."""
    wests, easts = np.array([grid.bounds[::2] for grid in grids]).T
    if easts.max() - wests.min() <= 180 or not grids[0].is_geographic:
        return grids
    order = np.argsort(wests)
    gaps = wests[order][1:] - np.maximum.accumulate(easts[order])[:-1]
    if gaps.max() <= max(360 - (easts.max() - wests.min()), 0) + grids[0].resolution[1]:
        return grids
    first_west = wests[order][gaps.argmax() + 1]
    return [
        replace(grid, transform=Affine.translation(360, 0) @ grid.transform) if west < first_west else grid
        for grid, west in zip(grids, wests, strict=True)
    ]


def locate_tile(grid: Grid, name: str, reference: Grid, reference_name: str) -> Window:
    a, b, column, d, e, row = (~reference.transform @ grid.transform)[:6]
    height, width = grid.shape
    if max(math.hypot(a - 1, d) * width, math.hypot(b, e - 1) * height) > MAX_MISALIGNMENT:
        sizes = "; ".join("{1:.8g} × {0:.8g}".format(*each.resolution) for each in (grid, reference))
        raise InvalidInputError(
            f"{name} and {reference_name} differ in cell size ({sizes}) or rotation: {REGRID_REMEDY}"
        )
    if (shift := max(abs(row - round(row)), abs(column - round(column)))) > MAX_MISALIGNMENT:
        raise InvalidInputError(
            f"{name} is shifted by {shift:.2f} of a cell against the grid of {reference_name}: {REGRID_REMEDY}"
        )
    return Window(round(row), round(column), height, width)


def compute_unit_factor(info: RasterInfo, reference: RasterInfo) -> float:
    factor = info.metres_per_unit / reference.metres_per_unit
    if info.unit is None and not math.isclose(factor, 1, rel_tol=1e-5):
        raise InvalidInputError(
            f"{reference.name} has elevations in {reference.unit}, and {info.name} declares no unit: "
            "set it with gdal_edit -units"
        )
    return factor if info.unit else 1.0


def merge_notices(files: list[FileRaster]) -> tuple[str, ...]:
    """Report each kind of notice once, however many members have it."""
    first_notices: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for file in files:
        for notice in file.info.notices:
            kind = notice.removeprefix(file.info.name)
            first_notices.setdefault(kind, notice)
            counts[kind] += 1
    return tuple(
        notice if counts[kind] == 1 else f"{notice}; likewise for {counts[kind] - 1} more of the files"
        for kind, notice in first_notices.items()
    )
