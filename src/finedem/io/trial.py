"""Writes a few cells with an output's settings and reads them back, to learn before the work what would be lost."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import parse_crs
from finedem.core.orientation import orient_north_up
from finedem.core.raster import ArrayRaster, Raster, RasterInfo
from finedem.io.gdal_runtime import collect_gdal_messages
from finedem.io.reader import open_raster

OPTION_WARNING_PATTERN = re.compile("not support creation option|unexpected value|value not recognised")
TEXT_DRIVERS = ("AAIGrid", "XYZ")  # They write every digit, though they are read back as float32.
PRECISION_LOSS = "float64 precision"
REMEDY = "write a .tif instead"


def run_trial(write: Callable[[Raster], None], path: Path, info: RasterInfo, driver: str, dtype: str) -> list[str]:
    """`write` writes its argument to `path`. Raise if elevations or their position are lost; return other losses."""
    values = np.arange(20).reshape(4, 5) % 2 if dtype == "uint8" else np.arange(20).reshape(4, 5) * 60.25 - 300.5
    if dtype != "uint8":
        values[1, 1] = np.nan
    expected = ArrayRaster(values, replace(info, grid=info.grid and replace(info.grid, shape=(4, 5))))
    with collect_gdal_messages() as messages:
        write(expected)
    if rejections := [text for text in messages.warnings if OPTION_WARNING_PATTERN.search(text)]:
        raise InvalidInputError(f"invalid --co: {rejections[0].rstrip('.')}; see gdalinfo --format {driver}")
    if driver in ("GTiff", "COG"):
        return []
    if path.is_dir():
        raise InvalidInputError(
            f"the {driver} driver writes a directory, which cannot be replaced atomically: {REMEDY}"
        )
    try:
        with open_raster(path) as written:
            if not matches_raster(written, expected):
                raise InvalidInputError("they differ when read back")
    except (InvalidInputError, FileNotFoundError) as error:
        raise InvalidInputError(
            f"the {driver} driver cannot keep {dtype} elevations, their voids and this grid in a {path.suffix} file: "
            f"{REMEDY}"
        ) from error
    losses = list_losses(written.info, info)
    if dtype == "float64" and written.dtype != dtype and driver not in TEXT_DRIVERS:
        losses.append(PRECISION_LOSS)
    notices = [describe_loss(driver, loss) for loss in losses]
    if any("DX and DY" in text for text in messages.warnings):
        notices.append("the cells are not square, so the header has dx and dy, which ArcGIS does not read")
    return notices


def describe_loss(driver: str, loss: str) -> str:
    return f"the {driver} driver does not keep {loss}: to keep it, {REMEDY}"


def matches_raster(written: Raster, expected: Raster) -> bool:
    if expected.info.grid:
        written, expected = orient_north_up(written), orient_north_up(expected)
        if written.info.grid is None or expected.info.grid is None:
            return False
        if not (~expected.info.grid.transform @ written.info.grid.transform).almost_equals(Affine.identity(), 0.01):
            return False
    values, expected_values = (raster.read_window(raster.window) for raster in (written, expected))
    # Without georeferencing, a driver may store the rows in either order.
    candidates = [values] if expected.info.grid else [values, values[::-1]]
    return written.shape == expected.shape and any(
        np.allclose(each, expected_values, atol=0.01, equal_nan=True) for each in candidates
    )


def list_losses(written: RasterInfo, expected: RasterInfo) -> list[str]:
    crs, expected_crs = (info.grid.crs if info.grid else None for info in (written, expected))
    losses = []
    if expected_crs and not crs:
        losses.append("the CRS")
    elif crs and expected_crs and len(parse_crs(crs).axis_info) < len(parse_crs(expected_crs).axis_info):
        losses.append("the vertical datum")
    if expected.unit and not np.isclose(written.metres_per_unit, expected.metres_per_unit, rtol=1e-5):
        losses.append(f"the elevation unit ({expected.unit})")
    return losses
