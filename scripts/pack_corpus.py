"""Pack the `train` split of a terrain corpus for `python -m finedem.training`."""

import argparse
import json
from pathlib import Path

import numpy as np
import rasterio

from finedem.training.packing import (
    PACKED_SUFFIX,
    TrainingRaster,
    compute_local_roughness,
    is_integer_valued,
    pack_raster,
)

MAX_BUILDING_CELL_SIZE = 15  # In metres. A finer surface model shows single buildings and trees.


def read_training_raster(terrain_directory: Path, entry: dict) -> TrainingRaster:
    with rasterio.open(terrain_directory / entry["file"]) as dataset:
        elevation = dataset.read(1, masked=True).astype(np.float64).filled(np.nan)
    # Flat integer rasters are mostly quantization noise, and surface models mostly buildings.
    weight = 1.0
    if is_integer_valued(elevation):
        weight *= float(np.clip(np.median(compute_local_roughness(elevation)) / 4, 0.25, 1))
    if entry["kind"] == "dsm" and entry["res_m"] < MAX_BUILDING_CELL_SIZE:
        weight *= 0.4
    return TrainingRaster(elevation, weight, entry["res_m"])


def pack_corpus(terrain_directory: Path, packed_directory: Path, max_cell_size: float) -> None:
    packed_directory.mkdir(parents=True, exist_ok=True)
    for entry in map(json.loads, (terrain_directory / "manifest.jsonl").read_text().splitlines()):
        if entry["split"] == "train" and entry["res_m"] <= max_cell_size:
            output_path = packed_directory / Path(entry["file"]).with_suffix(PACKED_SUFFIX).name
            output_path.write_bytes(pack_raster(read_training_raster(terrain_directory, entry)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain_directory", type=Path, help="holds manifest.jsonl and the rasters that it lists")
    parser.add_argument("packed_directory", type=Path)
    parser.add_argument("--max-cell-size", type=float, default=np.inf, help="leave out coarser rasters, in metres")
    pack_corpus(**vars(parser.parse_args()))
