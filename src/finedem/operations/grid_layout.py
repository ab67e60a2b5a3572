"""Chooses the output grid for a set of points, and the larger grid on which the surface is solved."""

import math
from dataclasses import dataclass, replace

import numpy as np
from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.limits import check_memory, check_output_shape
from finedem.core.point_source import PointSource
from finedem.core.point_spline import MIN_GRID_SIZE
from finedem.core.point_stream import PointStream
from finedem.core.sentinels import SENTINEL_VALUES
from finedem.core.window import Window
from finedem.operations.grid_survey import Survey, is_geographic, project_stream, resolve_crs, wrap_longitudes
from finedem.operations.target_grid import (
    METRES_SUFFIX,
    Bounds,
    Resolution,
    build_grid,
    check_bounds,
    keep_vertical_crs,
    measure_cell,
    normalize_crs,
    parse_resolution,
)

ROUND_MANTISSAS = (1, 2, 2.5, 5, 10)
MIN_DEFAULT_SIZE = 32  # Cells along the longer side, however few the points are.
MIN_DEGREE_GRID_SIZE = 4  # A bare --res that gives fewer cells on a geographic grid was meant in metres.
MIN_MARGIN, MAX_MARGIN, MARGIN_IN_SPACINGS = 32, 1024, 8
BYTES_PER_CELL, BYTES_PER_OCCUPIED_CELL = 11, 110
COLLINEAR_MESSAGE = "the points are collinear, so they define no surface: add points off their line"


@dataclass(frozen=True)
class LayoutOptions:
    res: Resolution | None = None
    like: Grid | None = None
    bounds: Bounds | None = None
    dst_crs: object = None

    def __post_init__(self) -> None:
        if self.like and any(option is not None for option in (self.res, self.bounds, self.dst_crs)):
            raise InvalidInputError("--like sets the cell size, bounds and CRS: remove --res, --bounds and --dst-crs")
        if self.bounds is not None:
            check_bounds(self.bounds)
        if self.dst_crs is not None:
            normalize_crs(self.dst_crs)
        # Refuse what can be refused before any point is read.
        if self.like:
            check_grid_size(self.like.shape)
        elif self.res is not None and not has_metres_suffix(self.res):
            size = parse_resolution(self.res, None, (0, 0))
            if self.bounds is not None:
                check_grid_size(build_grid(self.bounds, size, None).shape)


def has_metres_suffix(res: Resolution) -> bool:
    return any(METRES_SUFFIX.search(str(value)) for value in np.ravel(res))


def format_bounds(bounds: Bounds) -> str:
    return " ".join(f"{value:.10g}" for value in bounds)


def check_grid_size(shape: tuple[int, int], point_count: int = 0) -> None:
    check_output_shape(shape)
    cell_count = shape[0] * shape[1]
    byte_count = cell_count * BYTES_PER_CELL + min(point_count, cell_count) * BYTES_PER_OCCUPIED_CELL
    check_memory(
        byte_count, f"a grid of {shape[0]:,} × {shape[1]:,} cells", "choose a coarser --res or smaller --bounds"
    )


def check_first_points(source: PointSource, crs: object, options: LayoutOptions) -> None:
    """Refuse a cell size for which the first points alone exceed the limits, without reading a large file through."""
    if options.res is None or options.bounds is not None or options.dst_crs is not None:
        return
    wkt = resolve_crs([source], crs, [])
    chunk = next(source.read_chunks(), None)
    if (
        chunk is None
        or not (is_finite := np.isfinite(chunk.x + chunk.y + chunk.z) & ~np.isin(chunk.z, SENTINEL_VALUES)).any()
    ):
        return
    # Stray points may belong to a class that is not used.
    (left, right), (bottom, top) = np.quantile(chunk.select(is_finite)[:2], [0.05, 0.95], 1, method="nearest").T
    if left < right and bottom < top and not (is_geographic(wkt) and max(right - left, 2 * top, -2 * bottom) > 180):
        size = parse_resolution(options.res, wkt, ((left + right) / 2, (bottom + top) / 2))
        try:
            check_grid_size(build_grid((left, bottom, right, top), size, wkt).shape)
        except InvalidInputError as error:
            raise InvalidInputError(f"for the first points alone, {error}") from None


def round_cell_size(size: float) -> float:
    """Return the largest round number that is at most `size`, with 20% of tolerance."""
    exponent = math.floor(math.log10(1.2 * size))
    return max(value for mantissa in ROUND_MANTISSAS if (value := float(f"{mantissa}e{exponent}")) <= 1.2001 * size)


def choose_cell_size(stream: PointStream, crs: str | None, center: tuple[float, float]) -> tuple[float, float]:
    if steps := stream.find_lattice_steps():
        return steps
    left, bottom, right, top = stream.bounds
    width, height = measure_cell(crs, center, (2**-12, 2**-12)) if is_geographic(crs) else (1, 1)
    extent = max((right - left) * width / height, top - bottom)
    size = round_cell_size(min(stream.estimate_spacing(width / height), extent / MIN_DEFAULT_SIZE))
    return size * max(round(height / width), 1), size  # Toward the poles, cells stay about square on the ground.


def enclose_points(stream: PointStream, size: tuple[float, float], crs: str | None) -> Grid:
    """Return the grid whose first cell is centred on the points' top left, so that it moves with the points."""
    left, bottom, right, top = stream.bounds
    counts = ((top - bottom) / size[1], (right - left) / size[0])
    height, width = (math.floor(min(count, 2**62) + 0.5 + 1e-6) + 1 for count in counts)
    return Grid((height, width), Affine(size[0], 0, left - size[0] / 2, 0, -size[1], top + size[1] / 2), crs)


def check_degrees(stream: PointStream, res: Resolution, size: tuple[float, float], crs: str | None) -> None:
    left, bottom, right, top = stream.bounds
    resembles_degrees = crs is None and max(-left, right) <= 360 and max(-bottom, top) <= 90
    extent = max(right - left, top - bottom)
    if has_metres_suffix(res) or extent >= (MIN_DEGREE_GRID_SIZE - 1) * min(size):
        return
    if is_geographic(crs):
        raise InvalidInputError(
            f"--res {min(size):g} is in degrees, and the points span only {extent:.3g}: "
            f"for metres, write --res {min(size):g}m"
        )
    if resembles_degrees and extent < 2 * min(size):
        raise InvalidInputError(
            f"--res {min(size):g} is too coarse for points that span {extent:.3g}: choose a finer one, or, if they are "
            f"longitudes and latitudes in degrees, pass --crs EPSG:4326 --res {min(size):g}m"
        )


def resolve_output_crs(crs: str | None, options: LayoutOptions) -> str | None:
    if options.dst_crs is not None:
        if crs is None:
            raise InvalidInputError("--dst-crs needs the points' own CRS, and the input states none: pass --crs")
        return keep_vertical_crs(crs, normalize_crs(options.dst_crs), is_explicit=True)
    if options.like and options.like.crs:
        return keep_vertical_crs(crs, options.like.crs, is_explicit=False)
    return crs


def resolve_layout(survey: Survey, options: LayoutOptions) -> tuple[PointStream, Grid]:
    """Return the points in the output's CRS, and the output grid."""
    crs = resolve_output_crs(survey.crs, options)
    stream = project_stream(survey.stream, survey.crs, crs)
    bounds = options.like.bounds if options.like else options.bounds
    if crs and is_geographic(crs):
        stream = wrap_longitudes(stream, crs, None if bounds is None else (bounds[0] + bounds[2]) / 2)
    left, bottom, right, top = stream.bounds
    if left == right or bottom == top:
        raise InvalidInputError(COLLINEAR_MESSAGE)
    if bounds is not None and (bounds[0] > right or bounds[2] < left or bounds[1] > top or bounds[3] < bottom):
        raise InvalidInputError(
            f"{'--like' if options.like else '--bounds'} and the points do not overlap: the points' bounds are "
            f"{format_bounds(stream.bounds)}; check --crs and --columns"
        )
    if options.like:
        return stream, replace(options.like, crs=crs)
    extent = stream.bounds if bounds is None else bounds
    center = ((extent[0] + extent[2]) / 2, (extent[1] + extent[3]) / 2)
    if options.res is None:
        size = choose_cell_size(stream, crs, center)
    else:
        size = parse_resolution(options.res, crs, center)
        check_degrees(stream, options.res, size, crs)
    grid = enclose_points(stream, size, crs) if bounds is None else build_grid(bounds, size, crs)
    try:
        check_grid_size(grid.shape, stream.count)
    except InvalidInputError as error:  # The usual cause is a stray point, such as (0, 0).
        raise InvalidInputError(f"{error} (the points' bounds are {format_bounds(stream.bounds)})") from None
    return stream, grid


def locate_points(grid: Grid, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return fractional (row, column) indices. Subtracting the origin first keeps them exact under translation."""
    a, b, left, d, e, top = grid.transform[:6]
    columns, rows = ~Affine(a, b, 0, d, e, 0) @ (x - left, y - top)
    return rows - 0.5, columns - 0.5


def choose_solve_window(stream: PointStream, grid: Grid) -> Window:
    """Return the output's window, with a margin wherever points lie outside it: they shape the cells at its edge."""
    left, bottom, right, top = stream.bounds
    rows, columns = locate_points(grid, np.array([left, left, right, right]), np.array([bottom, top, bottom, top]))
    spacing = math.sqrt(np.ptp(rows) * np.ptp(columns) / stream.count)
    margin = int(np.clip(MARGIN_IN_SPACINGS * spacing, MIN_MARGIN, MAX_MARGIN))
    starts = (min(math.floor(indices.min() + 0.5), 0) for indices in (rows, columns))
    stops = (max(math.floor(i.max() + 0.5) + 1, size) for i, size in zip((rows, columns), grid.shape, strict=True))
    window = Window.from_limits(*starts, *stops).intersect(grid.window.expand(margin))
    return window._replace(height=max(window.height, MIN_GRID_SIZE), width=max(window.width, MIN_GRID_SIZE))
