"""Helpers of the raster I/O tests."""

import numpy as np
from rasterio.crs import CRS

from finedem.core.grid import Grid
from finedem.core.raster import RasterInfo
from finedem.io.reader import open_raster
from finedem.io.writer import OutputOptions, create_raster
from finedem.tiling import generate_windows
from tests.support import UTM_CRS, UTM_TRANSFORM


def read_raster(path, **options):
    """Return the elevations of `path`, and its info after reading them."""
    with open_raster(path, **options) as raster:
        return raster.read_window(raster.window), raster.info


def read_by_tiles(raster, tile_size):
    elevation = np.empty(raster.shape, raster.dtype)
    for window in generate_windows(raster.shape, tile_size):
        elevation[window.slices] = raster.read_window(window)
    return elevation


def build_info(shape, crs=UTM_CRS, transform=UTM_TRANSFORM, **fields):
    return RasterInfo(grid=Grid(shape, transform, crs and CRS.from_user_input(crs).to_wkt()), **fields)


def write_raster(path, elevation, info=None, options=None, tile_size=256, **keywords):
    """Write `elevation` through finedem's writer, and return its notices."""
    shape = elevation.shape
    with create_raster(path, shape, info or build_info(shape), options or OutputOptions(), **keywords) as writer:
        for window in generate_windows(shape, tile_size):
            writer.write_window(window, elevation[window.slices].copy())
    return writer.notices


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())
