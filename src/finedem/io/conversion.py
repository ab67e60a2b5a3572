"""Copies a finished GeoTIFF to another format. Most drivers, COG among them, cannot be written by windows."""

import json
import subprocess
import sys
from pathlib import Path

import rasterio.shutil

from finedem.io.gdal_runtime import (
    GdalWriteError,
    limit_block_cache,
    open_dataset,
    raise_gdal_errors,
)

MAX_IN_PROCESS_CELL_COUNT = 2**20
CACHED_ROW_COUNT = 1024


def convert_raster(source_path: Path, path: Path, driver: str, options: dict[str, str], cell_count: int) -> None:
    """GDAL's copy cannot be interrupted, so a long one runs in a child process, which Ctrl-C kills."""
    if cell_count <= MAX_IN_PROCESS_CELL_COUNT:
        return copy_raster(str(source_path), str(path), driver, options)
    arguments = json.dumps([str(source_path), str(path), driver, options])
    process = subprocess.run([sys.executable, "-P", "-m", __name__, arguments], capture_output=True, text=True)
    if process.returncode:
        lines = process.stderr.strip().splitlines() or [f"the {driver} driver ended with status {process.returncode}"]
        raise GdalWriteError(lines[-1])


def copy_raster(source_path: str, path: str, driver: str, options: dict[str, str]) -> None:
    # A driver that writes by rows needs a whole row of the source's tiles in the cache.
    with (
        raise_gdal_errors(),
        open_dataset(source_path) as source,
        limit_block_cache(CACHED_ROW_COUNT * source.width * 4),
    ):
        rasterio.shutil.copy(source, path, driver, **options)


if __name__ == "__main__":
    try:
        copy_raster(*json.loads(sys.argv[1]))
    except GdalWriteError as error:
        sys.exit(str(error))
