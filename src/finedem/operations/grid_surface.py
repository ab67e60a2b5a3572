"""Interpolates points onto a grid with a named method, and voids the cells that are far from every point."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from finedem.core.cell_points import COINCIDENCE_SUBDIVISION, MAX_UNMERGED_POINT_COUNT, CellPoints, merge_points
from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.point_gaps import find_distant_cells, measure_gap_radii
from finedem.core.point_stream import PointStream
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.window import Window
from finedem.methods.point_interpolators import create_idw_interpolator, create_tin_interpolator
from finedem.operations.grid_layout import COLLINEAR_MESSAGE, check_grid_size, choose_solve_window, locate_points
from finedem.operations.grid_spline import TILE_SIZE, grid_spline
from finedem.operations.target_grid import get_center, parse_resolution
from finedem.tiling import generate_windows, map_windows

GRID_METHODS = ("learned", "spline", "tin", "idw")
INTERPOLATORS = {"tin": create_tin_interpolator, "idw": create_idw_interpolator}
MIN_POINT_SPREAD = 0.05  # The standard deviation, in cells, across the points' main direction.
# Among n random points the widest gap has a radius of about sqrt(ln(n) / pi) spacings, or 1.5 times that at the hull.
MAX_DISTANCE_IN_GAP_RADII = 4.5
GAP_QUANTILE = 0.8
MIN_DEFAULT_MAX_DISTANCE = 5.0  # In cells.


@dataclass(frozen=True)
class SurfaceOptions:
    method: str = "learned"
    max_distance: float | str | None = None
    thread_count: int = 1
    progress: ProgressCallback = ignore_progress

    def __post_init__(self) -> None:
        if self.method not in GRID_METHODS:
            raise InvalidInputError(f"unknown gridding method {self.method!r}: use one of {', '.join(GRID_METHODS)}")


@dataclass(frozen=True)
class Surface:
    elevation: np.ndarray
    max_distance: float  # In the units of the grid's y axis.


def parse_max_distance(max_distance: float | str, grid: Grid) -> float:
    """Return the distance in the units of the grid's y axis."""
    if str(max_distance).lower() in ("inf", "infinity"):
        return math.inf
    try:
        return parse_resolution(max_distance, grid.crs, get_center(grid))[1]
    except InvalidInputError as error:
        raise InvalidInputError(str(error).replace("--res", "--max-distance")) from None


def check_spread(points: CellPoints, point_count: int) -> None:
    if len(points) < 3:
        raise InvalidInputError(
            f"too few points: the {point_count:,} points occupy {len(points)} cells in or near the output, and a "
            "surface needs 3: choose a finer --res or larger --bounds"
        )
    if np.linalg.eigvalsh(np.cov(points.rows, points.columns))[0] < MIN_POINT_SPREAD**2:
        raise InvalidInputError(f"{COLLINEAR_MESSAGE}, or choose a finer --res")


def call_interruptibly[T](function: Callable[[], T]) -> T:
    """Run one long native call in a worker thread, so that the main thread can still handle Ctrl-C."""
    [(_, result)] = map_windows(lambda _: function(), [Window(0, 0, 0, 0)], 1)
    return result


def interpolate_points(points: CellPoints, gap_radius: float, options: SurfaceOptions) -> np.ndarray:
    if options.method not in INTERPOLATORS:
        return grid_spline(points, gap_radius, options.method == "learned", options.thread_count, options.progress)
    interpolate_window = call_interruptibly(lambda: INTERPOLATORS[options.method](points))
    elevation = np.empty(points.shape, np.float32)
    windows = generate_windows(points.shape, TILE_SIZE)
    for window, tile in map_windows(interpolate_window, windows, options.thread_count, options.progress, "Gridding"):
        elevation[window.slices] = tile
    return elevation


def compute_surface(stream: PointStream, grid: Grid, options: SurfaceOptions) -> Surface:
    max_distance = None if options.max_distance is None else parse_max_distance(options.max_distance, grid)
    solve_window = choose_solve_window(stream, grid)
    check_grid_size(solve_window.shape, stream.count)
    solve_grid, (row_size, column_size) = grid.crop(solve_window), grid.resolution
    if grid.is_geographic:
        row_size, column_size = grid.compute_center_cell_size()
    is_merged = options.method not in INTERPOLATORS or stream.count > MAX_UNMERGED_POINT_COUNT
    chunks = ((*locate_points(solve_grid, chunk.x, chunk.y), chunk.z) for chunk in stream.read_chunks())
    points = merge_points(chunks, solve_grid.shape, row_size / column_size, 1 if is_merged else COINCIDENCE_SUBDIVISION)
    check_spread(points, stream.count)

    # Distances among the points are in column spacings.
    distance_unit, cell_size = grid.resolution[0] / points.aspect_ratio, math.sqrt(points.aspect_ratio)
    gap_radius, wide_gap_radius = np.quantile(
        call_interruptibly(lambda: measure_gap_radii(points)), [0.5, GAP_QUANTILE]
    )
    if max_distance is None:
        min_distance = MIN_DEFAULT_MAX_DISTANCE * max(points.aspect_ratio, 1)
        max_distance = float(max(MAX_DISTANCE_IN_GAP_RADII * wide_gap_radius, min_distance) * distance_unit)
    elevation = interpolate_points(points, gap_radius / cell_size, options)
    limit, windows = max_distance / distance_unit, generate_windows(points.shape, TILE_SIZE)
    for window, mask in map_windows(lambda w: find_distant_cells(points, w, limit), windows, options.thread_count):
        elevation[window.slices][mask] = np.nan
    return Surface(elevation[grid.window.relative_to(solve_window).slices], max_distance)
