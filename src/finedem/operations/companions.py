"""Opens the files that accompany a DEM, a mask or a secondary DEM, on that DEM's grid."""

from contextlib import ExitStack
from pathlib import Path

from finedem.core.errors import InvalidInputError
from finedem.core.raster import Raster
from finedem.io.atomic import PathLike
from finedem.io.mosaic import compute_unit_factor, open_mosaic
from finedem.io.reader import open_raster


def align_companion(companion: Raster, raster: Raster, flag: str, resampling: str, factor: float = 1.0) -> Raster:
    """Return a mask or secondary DEM on the grid of `raster`, multiplied by `factor`."""
    from finedem.operations.compare_views import RasterView, resample_onto
    from finedem.operations.target_grid import check_overlap

    if companion.info.grid and raster.info.grid:
        check_overlap(raster.info.grid, companion.info.grid, flag)
        companion = resample_onto(companion, raster.info.grid, resampling)
    elif companion.shape != raster.shape:
        raise InvalidInputError(f"without georeferencing, {flag} must have the input's shape, {raster.shape}")
    return RasterView(companion, factor=factor)


def open_mask(path: PathLike, raster: Raster, stack: ExitStack, flag: str) -> Raster:
    from finedem.io.polygons import GEOJSON_SUFFIXES, GeoJsonMask

    if Path(path).suffix.lower() not in GEOJSON_SUFFIXES:
        return align_companion(stack.enter_context(open_raster(path)), raster, flag, "nearest")
    if raster.info.grid is None:
        raise InvalidInputError(f"{raster.info.name} has no georeferencing, so {flag} must be a raster of its shape")
    return GeoJsonMask(Path(path), raster.info.grid)


def open_secondary(path: PathLike, raster: Raster, stack: ExitStack) -> Raster:
    secondary = stack.enter_context(open_mosaic(path))
    factor = compute_unit_factor(secondary.info, raster.info)
    return align_companion(secondary, raster, "--secondary-dem", "cubic", factor)
