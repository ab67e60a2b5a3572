"""Grids survey points: `grid_points` for arrays, `grid_file` for LAS, LAZ and text tables."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.point_source import ArrayPointSource
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import RasterInfo
from finedem.io.atomic import PathLike
from finedem.io.points import find_point_paths, open_points
from finedem.io.points_text import TableOptions
from finedem.io.reader import read_grid
from finedem.io.writer import BLOCK_SIZE, OutputOptions, check_raster_output, create_raster
from finedem.operations.grid_layout import LayoutOptions, check_first_points, resolve_layout
from finedem.operations.grid_surface import SurfaceOptions, compute_surface
from finedem.operations.grid_survey import Classes, Survey, load_survey
from finedem.operations.target_grid import Bounds, Resolution
from finedem.tiling import generate_windows, resolve_thread_count

GRID_METHOD_TAG = "FINEDEM_GRID_METHOD"
MAX_UNCHECKED_BYTES = 10**7  # Smaller inputs are read through in a fraction of a second.


@dataclass(frozen=True)
class GriddedDem:
    """A DEM and its georeferencing. NumPy functions accept it in place of `elevation`."""

    elevation: np.ndarray  # float32, with NaN in voids.
    grid: Grid
    point_count: int
    max_distance: float  # In the CRS's units; degrees of latitude on a geographic grid.
    notices: tuple[str, ...]

    @property
    def transform(self) -> Affine:
        return self.grid.transform

    @property
    def crs(self) -> str | None:
        return self.grid.crs

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.elevation, dtype, copy=copy)


@dataclass(frozen=True)
class GridResult:
    output_path: Path
    method: str
    shape: tuple[int, int]
    res: tuple[float, float]  # The cell's width and height, in the CRS's units.
    bounds: Bounds
    point_count: int
    max_distance: float
    void_count: int
    notices: tuple[str, ...]


def resolve_like(like: PathLike | Grid | GriddedDem | None) -> Grid | None:
    if isinstance(like, str | os.PathLike):
        return read_grid(like)
    if isinstance(like, GriddedDem):
        return like.grid
    if like is not None and not isinstance(like, Grid):
        raise InvalidInputError(f"like must be a raster's path or a result of grid_points, not {type(like).__name__}")
    return like


def grid_survey(survey: Survey, layout: LayoutOptions, options: SurfaceOptions) -> GriddedDem:
    stream, grid = resolve_layout(survey, layout)
    surface = compute_surface(stream, grid, options)
    if np.isnan(surface.elevation).all():
        raise InvalidInputError("no cell of the output is near enough to the points: check --bounds and --max-distance")
    return GriddedDem(surface.elevation, grid, stream.count, surface.max_distance, tuple(survey.notices))


def grid_points(
    x: ArrayLike,
    y: ArrayLike | None = None,
    z: ArrayLike | None = None,
    res: Resolution | None = None,
    *,
    like: PathLike | Grid | GriddedDem | None = None,
    bounds: Bounds | None = None,
    crs: object = None,
    dst_crs: object = None,
    method: str = "learned",
    max_distance: float | str | None = None,
    src_nodata: float | None = None,
    threads: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> GriddedDem:
    """Interpolate scattered points onto a grid. Give `x`, `y` and `z`, or one array of shape (N, 3).

    `res` is the cell size in the CRS's units, or in metres as in "10m"; by default it is about the point spacing.
    `bounds` is (left, bottom, right, top). `crs` is the points' CRS, and `dst_crs` the output's if it differs. `method`
    is "learned", "spline", "tin" or "idw". Cells farther than `max_distance` from every point are NaN.
    """
    if y is None or z is None:
        if y is not None or z is not None or np.ndim(x) != 2 or np.shape(x)[1] != 3:
            raise InvalidInputError("give x, y and z, or one array of shape (N, 3) and the other arguments by name")
        x, y, z = np.ma.asarray(x).T
    options = SurfaceOptions(method, max_distance, resolve_thread_count(threads), progress)
    layout = LayoutOptions(res, resolve_like(like), bounds, dst_crs)
    survey = load_survey([ArrayPointSource(x, y, z)], crs, src_nodata=src_nodata, progress=progress)
    return grid_survey(survey, layout, options)


def grid_file(
    input_paths: PathLike | Iterable[PathLike],
    output_path: PathLike,
    res: Resolution | None = None,
    *,
    like: PathLike | None = None,
    bounds: Bounds | None = None,
    crs: object = None,
    dst_crs: object = None,
    method: str = "learned",
    max_distance: float | str | None = None,
    classes: Classes = None,
    columns: str | Sequence[str | int] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    z_positive: str | None = None,
    src_nodata: float | None = None,
    driver: str | None = None,
    creation_options: Mapping[str, str] | None = None,
    dst_nodata: float | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> GridResult:
    """Grid the points of one or more LAS, LAZ or text files, and write a raster. See `finedem grid --help`."""
    options = SurfaceOptions(method, max_distance, resolve_thread_count(threads), progress)
    table_options = TableOptions(columns, delimiter, decimal, z_positive)
    output_options = OutputOptions(driver, creation_options or {}, dst_nodata, overwrite)
    paths = find_point_paths(input_paths)
    protected_paths = [*paths, like] if isinstance(like, str | os.PathLike) else paths
    check_raster_output(output_path, output_options, protected_paths)
    layout = LayoutOptions(res, resolve_like(like), bounds, dst_crs)
    sources = [open_points(path, table_options) for path in paths]
    if sum(path.stat().st_size for path in paths) > MAX_UNCHECKED_BYTES:
        check_first_points(sources[0], crs, layout)
    survey = load_survey(sources, crs, classes, src_nodata, progress)
    dem = grid_survey(survey, layout, options)

    info = RasterInfo(os.fspath(output_path), dem.grid, unit=survey.unit, tags={GRID_METHOD_TAG: method})
    shape, void_count = dem.grid.shape, int(np.count_nonzero(np.isnan(dem.elevation)))
    with create_raster(
        output_path, shape, info, output_options, input_paths=protected_paths, thread_count=options.thread_count
    ) as writer:
        for window in generate_windows(shape, 4 * BLOCK_SIZE):
            writer.write_window(window, dem.elevation[window.slices])
    notices = [*dem.notices, *writer.notices]
    if dem.crs is None:
        notices.append("the points have no CRS, so the output has none; pass --crs to assign one")
    height, width = dem.grid.resolution
    return GridResult(
        output_path=Path(output_path),
        method=method,
        shape=shape,
        res=(width, height),
        bounds=dem.grid.bounds,
        point_count=dem.point_count,
        max_distance=dem.max_distance,
        void_count=void_count,
        notices=tuple(notices),
    )
