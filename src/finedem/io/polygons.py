"""GeoJSON geometries as a mask on a raster's grid."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import features, warp
from rasterio._err import CPLE_BaseError

from finedem.core.errors import InputNotFoundError, InvalidInputError
from finedem.core.grid import Grid
from finedem.core.grid_mapping import get_horizontal_crs
from finedem.core.raster import Raster, RasterInfo
from finedem.core.window import Window

GEOJSON_SUFFIXES = (".geojson", ".json")


def list_geometries(item: dict[str, Any] | None) -> list[dict[str, Any]]:
    if item is None:
        return []
    if item["type"] == "Feature":
        return list_geometries(item["geometry"])
    if item["type"] in ("FeatureCollection", "GeometryCollection"):
        parts = item["features" if item["type"] == "FeatureCollection" else "geometries"]
        return [geometry for part in parts for geometry in list_geometries(part)]
    if item["coordinates"] and not features.is_valid_geom(item):
        raise ValueError(f"a {item['type']} is invalid")
    return [item] if item["coordinates"] else []


def read_geometries(path: Path, crs: str | None) -> list[dict[str, Any]]:
    """Return the geometries in `crs`.

    Without a `crs` member, coordinates are longitude and latitude (RFC 7946) if they can be, and otherwise in `crs`.
    """
    if not path.is_file():
        raise InputNotFoundError(f"{path} does not exist")
    try:
        document = json.loads(path.read_bytes())
        geometries = list_geometries(document)
        if not geometries:
            raise ValueError("it has no geometry")
        is_geographic = (abs(np.array([features.bounds(each) for each in geometries])) <= (360, 90, 360, 90)).all()
        source_crs = document["crs"]["properties"]["name"] if document.get("crs") else is_geographic and "OGC:CRS84"
        return (
            warp.transform_geom(source_crs, get_horizontal_crs(crs), geometries) if source_crs and crs else geometries
        )
    except KeyError as error:
        raise InvalidInputError(f"{path} is not valid GeoJSON: member {error} is missing") from error
    except (CPLE_BaseError, TypeError, ValueError) as error:
        raise InvalidInputError(f"cannot use {path} as a GeoJSON mask: {error}") from error


class GeoJsonMask(Raster):
    """1 in each cell whose centre is in a polygon, or that a point or line touches, and 0 elsewhere."""

    def __init__(self, path: Path, grid: Grid) -> None:
        self.grid, self.shape, self.dtype = grid, grid.shape, np.dtype(np.float32)
        self.info, self.geometries = RasterInfo(str(path), grid), read_geometries(path, grid.crs)
        self.bounds = np.array([features.bounds(geometry) for geometry in self.geometries])

    def read_interior(self, window: Window) -> np.ndarray:
        grid = self.grid.crop(window)
        overlaps = (self.bounds[:, :2] <= grid.bounds[2:]).all(1) & (self.bounds[:, 2:] >= grid.bounds[:2]).all(1)
        if not overlaps.any():
            return np.zeros(window.shape, self.dtype)
        geometries = [self.geometries[index] for index in np.flatnonzero(overlaps)]
        return features.rasterize(geometries, window.shape, transform=grid.transform, dtype="float32")
