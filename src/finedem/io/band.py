"""The interface between a file format and the reader."""

from dataclasses import dataclass
from typing import Any

from finedem.core.errors import InvalidInputError
from finedem.core.raster import Raster

ENCODINGS = ("terrain-rgb", "terrarium")


def collect_read_options(
    bidx: int, src_nodata: float | None, encoding: str | None, variable: str | None, src_crs: str | None
) -> dict[str, Any]:
    """Return the keywords of `open_raster` and `open_mosaic`."""
    return {"bidx": bidx, "src_nodata": src_nodata, "encoding": encoding, "variable": variable, "src_crs": src_crs}


@dataclass(frozen=True)
class ReadOptions:
    bidx: int = 1
    src_nodata: float | None = None
    encoding: str | None = None
    variable: str | None = None
    src_crs: str | None = None
    is_template: bool = False  # Only the grid is needed, so the values need not be elevations.


class StoredBand(Raster):
    """Values as the file stores them, with NaN where a mask hides them. FileRaster applies the attributes below."""

    nodata: float | None = None
    scale: float = 1.0
    offset: float = 0.0

    def close(self) -> None:
        """Release handles and buffers. A later read acquires them again."""


def check_band_index(name: str, bidx: int, band_count: int) -> None:
    if not 1 <= bidx <= band_count:
        bands = "1 band" if band_count == 1 else f"{band_count} bands"
        raise InvalidInputError(f"--bidx is {bidx}, but {name} has {bands}, counted from 1")
