"""Turns `scale`, `res`, `like`, `bounds` and `dst_crs` into an output grid."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid, apply_transform, parse_crs
from finedem.core.grid_mapping import GridMapping, create_transformer, get_horizontal_crs
from finedem.core.limits import check_output_shape, check_scale
from finedem.core.window import Window

type Resolution = float | str | Sequence[float | str]
type Bounds = tuple[float, float, float, float]

CELL_TOLERANCE = 1e-4  # Limits within this fraction of a cell coincide.
SCALE_SLACK = 0.25  # SRTM's 30.9 m cells reach 10 m from scale 3: scale 4 would take longer and add nothing.
MAX_REGIONAL_EXTENT = 2e6  # Metres. A larger raster's centre says little about the cell size elsewhere.
METRES_SUFFIX = re.compile(r"\s*(m|metres?|meters?)\s*$", re.IGNORECASE)


@dataclass(frozen=True)
class TargetOptions:
    scale: int | None = None
    res: Resolution | None = None
    like: Grid | None = None
    bounds: Bounds | None = None
    dst_crs: object = None

    def __post_init__(self) -> None:
        given = [f"--{name}" for name in ("scale", "res", "like") if getattr(self, name) is not None]
        if len(given) != 1:
            raise InvalidInputError(
                f"give one of --scale, --res and --like{', not ' * bool(given)}{' and '.join(given)}"
            )
        if self.like and (self.bounds is not None or self.dst_crs is not None):
            raise InvalidInputError("--like sets the bounds and the CRS: remove --bounds and --dst-crs")
        if self.scale is not None:
            check_scale(self.scale)
        if self.bounds is not None:
            check_bounds(self.bounds)


@dataclass(frozen=True)
class Target:
    """An output grid, and how it derives from the input's grid refined by `scale`."""

    grid: Grid
    scale: int
    fine_window: Window | None  # The output's position in the refined grid; None if it must be resampled from it.


def check_bounds(bounds: Bounds) -> None:
    if not (len(bounds) == 4 and all(map(math.isfinite, bounds)) and bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        raise InvalidInputError(f"--bounds must be LEFT BOTTOM RIGHT TOP with LEFT < RIGHT and BOTTOM < TOP: {bounds}")


def normalize_crs(user_input: object) -> str:
    """Return the WKT of anything that names a CRS."""
    import pyproj

    try:
        return pyproj.CRS.from_user_input(user_input).to_wkt()
    except pyproj.exceptions.CRSError as error:
        raise InvalidInputError(f"unknown CRS {user_input!r}: give a code such as EPSG:32632, or WKT") from error


def measure_cell(crs: str | None, center_xy: tuple[float, float], size: tuple[float, float]) -> tuple[float, float]:
    """Return the ground (width, height) in metres of a cell of `size` CRS units."""
    transform = Affine(size[0], 0, center_xy[0] - size[0] / 2, 0, -size[1], center_xy[1] + size[1] / 2)
    height, width = Grid((1, 1), transform, crs).compute_center_cell_size()
    return width, height


def parse_resolution(res: Resolution, crs: str | None, center_xy: tuple[float, float]) -> tuple[float, float]:
    """Return the cell (width, height) in CRS units. A value such as `10m` is in ground metres at `center_xy`."""
    values = [res] if np.ndim(res) == 0 else list(res)  # type: ignore[arg-type]
    if len(values) not in (1, 2):
        raise InvalidInputError(f"--res takes one cell size, or a width and a height, not {len(values)} values")
    sizes = []
    for axis, value in enumerate((values[0], values[-1])):
        number, is_in_metres = METRES_SUFFIX.subn("", str(value))
        try:
            size = float(number)
        except ValueError:
            size = math.nan
        if not 0 < size < math.inf:
            raise InvalidInputError(f"--res must be a positive number such as 10, 0.5 or 10m, not {value!r}")
        if is_in_metres and crs is not None:
            probe_size = 2.0**-12  # Small in degrees too, and exact in binary.
            size *= probe_size / measure_cell(crs, center_xy, (probe_size, probe_size))[axis]
        elif is_in_metres:
            raise InvalidInputError(f"--res {value} needs a CRS, and the input has none: give --res in its own units")
        sizes.append(size)
    return sizes[0], sizes[1]


def build_grid(bounds: Bounds, size: tuple[float, float], crs: str | None) -> Grid:
    """Return the north-up grid that starts at the top left of `bounds` and covers them."""
    check_bounds(bounds)
    left, bottom, right, top = bounds
    counts = ((top - bottom) / size[1], (right - left) / size[0])
    height, width = (max(math.ceil(min(count, 2**62) - CELL_TOLERANCE), 1) for count in counts)
    return Grid((height, width), Affine(size[0], 0, left, 0, -size[1], top), crs)


def keep_vertical_crs(source_crs: str | None, target_crs: str, is_explicit: bool) -> str:
    """Return `target_crs` with the source's vertical CRS, because elevations are never transformed."""
    import pyproj

    source, target = source_crs and parse_crs(source_crs), parse_crs(target_crs)
    horizontal = get_horizontal_crs(target_crs)
    if not source or len(source.axis_info) < 3:
        return target_crs if is_explicit else horizontal
    result: pyproj.CRS
    if source.is_compound:
        name = f"{parse_crs(horizontal).name} + {source.sub_crs_list[-1].name}"
        result = pyproj.crs.CompoundCRS(name, [horizontal, source.sub_crs_list[-1]])
    else:
        result = parse_crs(horizontal).to_3d()
    if is_explicit and len(target.axis_info) > 2 and not target.equals(result):
        raise InvalidInputError(
            f"--dst-crs {target.name} changes the vertical datum of {source.name}, which finedem does not transform: "
            "give a horizontal CRS"
        )
    return result.to_wkt()


def get_center(grid: Grid) -> tuple[float, float]:
    return grid.transform @ (grid.shape[1] / 2, grid.shape[0] / 2)


def transform_point(xy: tuple[float, float], source_crs: str | None, target_crs: str | None) -> tuple[float, float]:
    transformer = create_transformer(source_crs, target_crs)
    return transformer.transform(*xy) if transformer else xy


def transform_extent(source: Grid, crs: str | None) -> Bounds:
    transformer = create_transformer(source.crs, crs)
    if transformer is None:
        return source.bounds
    left, bottom, right, top = transformer.transform_bounds(*source.bounds)
    if not all(map(math.isfinite, (left, bottom, right, top))):
        raise InvalidInputError("the input's extent does not fit in --dst-crs: give --bounds, or another CRS")
    return left, bottom, right + 360 * (right < left), top  # A reversed range crosses the antimeridian.


def find_fine_window(source: Grid, grid: Grid, scale: int) -> Window | None:
    """Return the position of `grid` in `source` refined by `scale`, if their cells coincide."""
    if create_transformer(source.crs, grid.crs):
        return None
    to_fine = ~source.refine(scale).transform @ grid.transform
    window = Window(round(to_fine.f), round(to_fine.c), *grid.shape)
    corners = np.array([(0, 0), (grid.shape[1], 0), (0, grid.shape[0])]).T
    errors = np.array(apply_transform(to_fine, *corners)) - corners - [[window.column], [window.row]]
    return window if abs(errors).max() < CELL_TOLERANCE else None


def crop_to_bounds(fine: Grid, bounds: Bounds) -> Window:
    """Return the smallest window of whole cells that covers `bounds`."""
    columns, rows = apply_transform(~fine.transform, np.array(bounds[::2])[:, None], np.array(bounds[1::2]))
    starts = (math.floor(indices.min() + CELL_TOLERANCE) for indices in (rows, columns))
    return Window.from_limits(*starts, *(math.ceil(indices.max() - CELL_TOLERANCE) for indices in (rows, columns)))


def resolve_target(source: Grid, options: TargetOptions) -> Target:
    """Return the output grid for a north-up `source`. Apart from the extent, it does not depend on `bounds`."""
    crs = source.crs
    if options.dst_crs is not None:
        if source.crs is None:
            raise InvalidInputError("--dst-crs needs the input's CRS, and it has none: pass --src-crs")
        crs = keep_vertical_crs(source.crs, normalize_crs(options.dst_crs), is_explicit=True)
    elif options.like and options.like.crs:
        crs = keep_vertical_crs(source.crs, options.like.crs, is_explicit=False)

    if options.scale and not create_transformer(source.crs, crs):
        fine = replace(source.refine(options.scale), crs=crs)
        window = crop_to_bounds(fine, options.bounds) if options.bounds else fine.window
        target = Target(fine.crop(window), options.scale, window)
    else:
        target = resolve_resampled_target(source, crs, options)
    check_output_shape(target.grid.shape)
    if options.bounds or options.like:
        check_overlap(source, target.grid, "--like" if options.like else "--bounds, which are in the output CRS,")
    return target


def resolve_resampled_target(source: Grid, crs: str | None, options: TargetOptions) -> Target:
    bounds = options.like.bounds if options.like else options.bounds or transform_extent(source, crs)
    center = transform_point(get_center(source), source.crs, crs)
    is_regional = max(np.multiply(source.shape, source.compute_center_cell_size())) < MAX_REGIONAL_EXTENT
    if not (all(map(math.isfinite, center)) and (is_regional or source.crs is None)):
        center = ((bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2)
    source_center = transform_point(center, crs, source.crs)
    source_size = measure_cell(source.crs or crs, source_center, source.resolution[::-1])
    if options.like:
        grid = replace(options.like, crs=crs)
    elif options.res is not None:
        grid = build_grid(bounds, parse_resolution(options.res, crs, center), crs)
    else:  # Square cells of the same area as the input's, refined.
        width, height = parse_resolution(f"{math.sqrt(math.prod(source_size)) / int(options.scale or 1)}m", crs, center)
        grid = build_grid(bounds, (math.sqrt(width * height),) * 2, crs)

    size = measure_cell(crs, center, grid.resolution[::-1])
    if create_transformer(source.crs, crs):
        ratio = max(np.divide(source_size, size))
    else:
        ratio = max(np.divide(source.resolution, grid.resolution))
    if not ratio > 1 - CELL_TOLERANCE:
        hint = "a bare --res is in degrees on this grid; write metres as in --res 10m"
        raise InvalidInputError(
            f"the output's cells ({max(size):.4g} m) would be coarser than the input's ({max(source_size):.4g} m): "
            + (hint if options.res is not None and grid.is_geographic else "finedem only upscales; use gdalwarp")
        )
    scale = options.scale or max(math.ceil(ratio - SCALE_SLACK), 2)
    return Target(grid, scale, find_fine_window(source, grid, scale))


def check_overlap(source: Grid, grid: Grid, subject: str) -> None:
    # Either grid may be so much smaller that it falls between the other's sample points.
    mappings = (GridMapping(grid, source), GridMapping(source, grid))
    for mapping in mappings:
        rows, columns = (np.linspace(0, size - 1, 65) for size in mapping.target.shape)
        indices = mapping.map_points(rows[:, None], columns) + 0.5
        if ((indices >= 0) & (indices <= np.reshape(mapping.source.shape, (2, 1, 1)))).all(0).any():
            return
    extent = " ".join(f"{value:.10g}" for value in transform_extent(source, grid.crs))
    raise InvalidInputError(f"{subject} and the input do not overlap: the input's bounds are {extent}")
