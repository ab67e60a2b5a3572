"""The options of a raster output, and the driver, creation options and nodata value that follow from them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from rasterio.drivers import raster_driver_extensions

from finedem.core.errors import InvalidInputError
from finedem.core.raster import DEFAULT_NODATA
from finedem.io.atomic import PathLike
from finedem.io.gdal_runtime import configure_gdal

BLOCK_SIZE = 256
# Several drivers claim each of these extensions, or none does.
DRIVERS_BY_SUFFIX = {
    **dict.fromkeys(("", ".tif", ".tiff"), "GTiff"),
    **dict.fromkeys((".bil", ".flt"), "EHdr"),
    **{".asc": "AAIGrid", ".img": "HFA", ".nc": "netCDF", ".grd": "GSBG", ".xyz": "XYZ", ".dat": "ENVI"},
}
REFERENCE_DRIVERS = ("VRT", "MEM", "GTI", "GDALG")


@dataclass(frozen=True)
class OutputOptions:
    """None selects the default: the driver of the path's extension, and nodata -32768."""

    driver: str | None = None
    creation_options: Mapping[str, str] = field(default_factory=dict)
    nodata: float | None = None
    overwrite: bool = False


def resolve_driver(path: PathLike, driver: str | None) -> str:
    suffix = Path(path).suffix.lower()
    if re.search("[\ud800-\udfff]", str(Path(path).resolve())):
        raise InvalidInputError(f"the path {str(path)!a} is not UTF-8, which GDAL needs: choose another")
    if driver is None:
        if suffix in (".gz", ".zip", ".bz2", ".xz"):
            raise InvalidInputError(f"cannot write the archive {path}: name a .tif, which is compressed already")
        driver = DRIVERS_BY_SUFFIX.get(suffix) or raster_driver_extensions().get(suffix[1:], "GTiff")
    if driver == "GTiff":
        return driver
    with configure_gdal() as environment:
        drivers = {name.lower(): name for name in environment.drivers()} | {"geotiff": "GTiff"}
    if driver.lower() not in drivers:
        raise InvalidInputError(f"--driver {driver!r} is not a GDAL driver: use GTiff, COG, AAIGrid, HFA or netCDF")
    if driver.upper() in REFERENCE_DRIVERS:
        raise InvalidInputError(f"the {driver} driver stores no elevations: write a .tif, and run gdalbuildvrt on it")
    return drivers[driver.lower()]


def get_driver_suffix(driver: str | None) -> str:
    driver = resolve_driver("", driver)
    suffixes = [suffix for suffix, name in DRIVERS_BY_SUFFIX.items() if suffix and name == driver]
    suffixes += [f".{extension}" for extension, name in raster_driver_extensions().items() if name == driver]
    return ".tif" if driver == "COG" else (*suffixes, f".{driver.lower()}")[0]


def resolve_nodata(nodata: float | None, dtype: str) -> float | None:
    """Return the nodata value as `dtype` stores it. A uint8 mask has none."""
    if dtype == "uint8":
        return None
    if nodata is None:
        return DEFAULT_NODATA
    with np.errstate(over="ignore"):
        stored_nodata = float(np.dtype(dtype).type(nodata))
    if math.isinf(stored_nodata):
        raise InvalidInputError(f"--dst-nodata {nodata:g} is not a finite {dtype} value: use -32768, -9999 or nan")
    return stored_nodata


def get_creation_options(options: OutputOptions, dtype: str = "float32") -> dict[str, str]:
    """Return the user's creation options over the defaults. Naming COMPRESS drops every compression default."""
    chosen = {key.upper(): str(value) for key, value in options.creation_options.items()}
    # ZSTD with the integer predictor takes 0.3 of DEFLATE's best time, for files 1.2 times as large. libtiff has that
    # predictor for 64 bits only from version 4.4.
    if options.driver in (None, "GTiff"):
        defaults = {"TILED": "YES", "BIGTIFF": "IF_SAFER"}  # GDAL's tiles are BLOCK_SIZE wide.
        compression = {"COMPRESS": "ZSTD", "ZSTD_LEVEL": "1", "PREDICTOR": "3" if dtype == "float64" else "2"}
    elif options.driver == "COG":
        defaults = {"BIGTIFF": "IF_SAFER", "RESAMPLING": "NEAREST" if dtype == "uint8" else "AVERAGE"}
        compression = {"COMPRESS": "ZSTD", "LEVEL": "1", "PREDICTOR": "YES" if dtype == "float64" else "STANDARD"}
    else:
        # GDAL's default of 20 significant digits would double the size of a text grid, and add nothing.
        is_short = options.driver == "AAIGrid" and dtype == "float32" and "DECIMAL_PRECISION" not in chosen
        defaults, compression = {"SIGNIFICANT_DIGITS": "9"} if is_short else {}, {}
    return defaults | ({} if "COMPRESS" in chosen else compression) | chosen
