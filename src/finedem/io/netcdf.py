"""What GDAL lacks for classic netCDF: GMT's old layout, and the detection of a truncated file."""

from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.raster import RasterInfo
from finedem.core.window import Window
from finedem.io.band import StoredBand

CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02")


def open_classic_netcdf(path: Path, name: str) -> Any:
    """Map the file into memory, which fails if a variable extends past its end."""
    from scipy.io import netcdf_file

    try:
        return netcdf_file(path, mmap=True)
    except (ValueError, TypeError, IndexError, KeyError) as error:
        raise InvalidInputError(f"{name} is a truncated or damaged netCDF file: copy or download it again") from error


def check_classic_netcdf(path: Path, name: str) -> None:
    with path.open("rb") as file:
        if file.read(4) in CLASSIC_SIGNATURES:
            open_classic_netcdf(path, name).close()


def is_gmt_grid(head: bytes) -> bool:
    return head.startswith(CLASSIC_SIGNATURES) and b"xysize" in head and b"x_range" in head


class GmtBand(StoredBand):
    """`z` is a flat vector that starts in the north-west, and ranges replace the coordinate variables."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        with open_classic_netcdf(path, name) as file:
            (west, _), (_, north), (x_size, y_size), (width, height) = (
                file.variables[key][:].tolist() for key in ("x_range", "y_range", "spacing", "dimension")
            )
            self.scale = float(getattr(file.variables["z"], "scale_factor", 1))
            self.offset = float(getattr(file.variables["z"], "add_offset", 0))
            is_point_registered = not getattr(file.variables["z"], "node_offset", 0)
            self.dtype = np.dtype(np.float32 if np.can_cast(file.variables["z"].data.dtype, "f4") else np.float64)
        self.shape = (height, width)
        shift = -0.5 if is_point_registered else 0.0
        transform = Affine(x_size, 0, west, 0, -y_size, north) @ Affine.translation(shift, shift)
        self.info = RasterInfo(name, Grid(self.shape, transform), is_point_registered=is_point_registered)

    def read_interior(self, window: Window) -> np.ndarray:
        with open_classic_netcdf(self.path, self.info.name) as file:
            return file.variables["z"].data.reshape(self.shape)[window.slices].astype(self.dtype)
