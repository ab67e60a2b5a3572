"""Reads every raster of a manifest, and compares the result, and plain rasterio's, with the true elevations."""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.support import print_markdown_table, read_manifest
from finedem.core.errors import FinedemError
from finedem.io.reader import open_raster
from finedem.io.units import get_metres_per_unit


def read_with_finedem(path: Path, entry: dict) -> np.ndarray:
    with open_raster(path, encoding=entry.get("encoding")) as raster:
        if "z_unit" in entry and not np.isclose(raster.info.metres_per_unit, get_metres_per_unit(entry["z_unit"])):
            raise ValueError(f"the unit is {raster.info.unit}, not {entry['z_unit']}")
        return raster.read_window(raster.window)


def read_with_rasterio(path: Path) -> np.ndarray:
    """Band 1 as a careful user reads it: masked, with NaN as void, and with scale and offset."""
    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as dataset:
        stored = dataset.read(1, masked=True).astype(np.float64).filled(np.nan)
        return stored * dataset.scales[0] + dataset.offsets[0]


def judge_read(read: Callable[[], np.ndarray], entry: dict) -> str:
    try:
        elevation = read()
    except (FinedemError, rasterio.RasterioIOError, IndexError):
        return "refused"
    limits, void_count = (np.nanmin(elevation), np.nanmax(elevation)), np.isnan(elevation).sum()
    if list(elevation.shape) != entry["shape"] or void_count != entry["voids"]:
        return "wrong"
    return "right" if np.allclose(limits, (entry["min"], entry["max"]), rtol=1e-6, atol=1e-6) else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="rasters and their manifest.jsonl")
    directory = parser.parse_args().directory
    rows = [
        (
            entry["file"],
            judge_read(partial(read_with_finedem, directory / entry["file"], entry), entry),
            judge_read(partial(read_with_rasterio, directory / entry["file"]), entry),
        )
        for entry in read_manifest(directory)
        if entry["type"] == "raster"
    ]
    print_markdown_table(("File", "finedem", "rasterio"), (row for row in rows if row[1:] != ("right", "right")))
    verdicts = ("right", "wrong", "refused")
    counts = {
        name: [sum(row[index] == verdict for row in rows) for verdict in verdicts]
        for index, name in enumerate(("finedem", "rasterio"), 1)
    }
    print_markdown_table(("Reader", *map(str.capitalize, verdicts)), ((name, *row) for name, row in counts.items()))
    sys.exit(counts["finedem"][0] < len(rows))


if __name__ == "__main__":
    main()
