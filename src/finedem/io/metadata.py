"""Georeferencing, unit and tags of a GDAL dataset."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.raster import RasterInfo
from finedem.io.gdal_runtime import GDAL_ERRORS, configure_gdal
from finedem.io.units import get_metres_per_unit

MAX_GCP_RESIDUAL = 0.01  # Cells.
VERTICAL_UNIT_PATTERN = re.compile(r'VERT(?:_CS|CRS)\[.*?UNIT\["([^"]*)",\s*([0-9.eE+-]+)', re.DOTALL)
UNKNOWN_UNITS = ("", "unknown", "unspecified", "none", "1")


def describe_dataset(dataset: Any, name: str, bidx: int) -> RasterInfo:
    tags = dataset.tags()
    crs, transform, notices = dataset.crs, dataset.transform, []
    if transform.is_identity and (dataset.gcps[0] or dataset.rpcs):
        crs, transform = dataset.gcps[1], fit_control_points(dataset.gcps[0], name)
    elif transform.is_identity and dataset.tags(ns="GEOLOCATION"):
        raise InvalidInputError(f"{name} has curvilinear coordinates: put it on a regular grid with gdalwarp -geoloc")
    elif not crs and not transform.is_identity and is_in_degrees(tags):
        crs = CRS.from_epsg(4326)
        notices.append(f"{name} has longitudes and latitudes but no CRS: assuming WGS 84 (--src-crs overrides it)")
    grid = Grid(dataset.shape, transform, crs.to_wkt() if crs else None) if crs or not transform.is_identity else None
    unit = dataset.units[bidx - 1] or find_unit_tag(tags | dataset.tags(bidx))
    is_point_registered = tags.get("AREA_OR_POINT", "").lower() == "point"
    return RasterInfo(name, grid, unit=unit, is_point_registered=is_point_registered, tags=tags, notices=tuple(notices))


def is_in_degrees(tags: dict[str, str]) -> bool:
    """Return whether a netCDF file's only coordinate variables are a longitude and a latitude."""
    units = {value.lower() for key, value in tags.items() if key.endswith("#units")}
    return bool(units & {"degrees_east", "degree_east"} and units & {"degrees_north", "degree_north"})


def find_unit_tag(tags: dict[str, str]) -> str | None:
    units = (value for key, value in tags.items() if key.lower() in ("units", "unit", "z_units", "vertical_units"))
    return next(filter(get_metres_per_unit, units), None)


def fit_control_points(gcps: list[Any], name: str) -> Affine:
    """Return the geotransform that ground control points define exactly, as the tie points of some DEMs do."""
    indices = np.array([(gcp.col, gcp.row, 1) for gcp in gcps]).reshape(-1, 3)
    coordinates = np.array([(gcp.x, gcp.y) for gcp in gcps]).reshape(-1, 2)
    coefficients, _, rank, _ = np.linalg.lstsq(indices, coordinates)
    tolerance = MAX_GCP_RESIDUAL * abs(coefficients[:2]).max()
    if rank < 3 or abs(indices @ coefficients - coordinates).max() > tolerance:
        raise InvalidInputError(f"{name} is located by control points or RPCs, not by a grid: run gdalwarp on it first")
    return Affine(*coefficients.T.ravel().tolist())


def complete_info(info: RasterInfo, src_crs: str | None) -> RasterInfo:
    """Apply `src_crs`, validate the grid, and work out the size of the elevations' unit."""
    grid = info.grid
    if grid and (grid.transform.is_degenerate or not np.isfinite(grid.transform[:6]).all()):
        raise InvalidInputError(f"{info.name} has the invalid geotransform {grid.transform[:6]}: correct its cell size")
    with configure_gdal():
        if src_crs is not None:
            if grid is None:
                raise InvalidInputError(f"{info.name} has no geotransform, so --src-crs cannot locate it")
            notices = tuple(notice for notice in info.notices if "--src-crs" not in notice)
            info = replace(info, grid=replace(grid, crs=parse_src_crs(src_crs)), notices=notices)
        elif grid and grid.crs is None and resembles_degrees(grid):
            notice = f"{info.name} has no CRS, so its coordinates count as metres: for degrees pass --src-crs EPSG:4326"
            info = replace(info, notices=(*info.notices, notice))
        return resolve_unit(info)


def parse_src_crs(src_crs: str) -> str:
    try:
        return CRS.from_user_input(int(src_crs) if str(src_crs).isdigit() else src_crs).to_wkt()
    except (*GDAL_ERRORS, ValueError) as error:
        raise InvalidInputError(f"--src-crs {src_crs!r} is not a CRS: give an EPSG code, WKT or PROJ string") from error


def resembles_degrees(grid: Grid) -> bool:
    left, bottom, right, top = grid.bounds
    return max(grid.resolution) < 0.02 and left >= -181 and right <= 361 and bottom >= -91 and top <= 91


def resolve_unit(info: RasterInfo) -> RasterInfo:
    """The band's unit has precedence, then the vertical CRS's, then the horizontal CRS's, as in gdaldem."""
    unit = info.unit if info.unit and info.unit.strip().lower() not in UNKNOWN_UNITS else None
    wkt = info.grid.crs if info.grid else None
    if unit and (size := get_metres_per_unit(unit)):
        return replace(info, metres_per_unit=size)
    if wkt and (match := VERTICAL_UNIT_PATTERN.search(wkt)):
        return replace(info, unit=unit or match[1], metres_per_unit=get_metres_per_unit(match[1]) or float(match[2]))
    size, notice = 1.0, None
    if unit:
        notice = f"{info.name} has the elevation unit {unit!r}, which is not a known length: assuming metres"
    elif wkt and (crs := CRS.from_wkt(wkt)).is_projected and 0.3 < crs.linear_units_factor[1] < 0.31:
        size = crs.linear_units_factor[1]
        notice = f"{info.name} declares no elevation unit: assuming that of its CRS, {crs.linear_units}"
    return replace(info, unit=unit, metres_per_unit=size, notices=(*info.notices, notice) if notice else info.notices)
