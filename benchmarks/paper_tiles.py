"""The test tiles of the papers benchmark, and their terrain classes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.support import read_elevation, read_manifest
from finedem.core.raster import ArrayRaster
from finedem.core.window import Window
from finedem.evaluation.downsampling import downsample_array
from finedem.evaluation.hillshade import compute_horn_gradient
from finedem.evaluation.protocols import PROTOCOLS
from finedem.operations.upscale_array import upscale_raster

TILE_SIZE = PROTOCOLS["paper2"].tile_size  # Paper 1's tile is the top-left part of each.
IN_REGION_MIN_SIDE = 1000
MAX_CELL_SIZE = 60  # In metres. The published networks trained on no coarser raster.
TERRAIN_LIMITS = {"flat": 5, "hilly": 15, "mountainous": 90}  # Upper limits of the mean slope, in degrees.
RESOLUTION_LIMITS = {"1-4 m": 5, "15-30 m": 45, "90 m": np.inf}  # Upper limits of the cell size, in metres.


@dataclass(frozen=True)
class PaperTile:
    name: str
    split: str  # "val" is out of region. "train" is in region: withheld from a raster that the networks trained on.
    elevation: np.ndarray
    cell_size: tuple[float, float]

    @cached_property
    def terrain(self) -> str:
        slope = np.degrees(np.arctan(np.hypot(*compute_horn_gradient(self.elevation, self.cell_size)))).mean()
        return next(name for name, limit in TERRAIN_LIMITS.items() if slope < limit)

    @property
    def resolution(self) -> str:
        return next(name for name, limit in RESOLUTION_LIMITS.items() if self.cell_size[0] < limit)


def find_withheld_window(shape: tuple[int, int]) -> Window | None:
    """Return the central tile of a large training raster."""
    if min(shape) < IN_REGION_MIN_SIDE:
        return None
    return Window((shape[0] - TILE_SIZE) // 2, (shape[1] - TILE_SIZE) // 2, TILE_SIZE, TILE_SIZE)


def read_tiles(terrain_directory: Path, tiles_per_raster: int) -> list[PaperTile]:
    """Return evenly spaced void-free tiles of each `val` raster, and the withheld tiles of the `train` rasters."""
    from finedem.io.reader import read_grid

    tiles = []
    for entry in read_manifest(terrain_directory):
        path = terrain_directory / entry["file"]
        if entry["split"] == "val":
            candidates = PROTOCOLS["paper2"].extract_tiles(read_elevation(path))
        else:
            window = find_withheld_window(entry["shape"]) if entry["res_m"] <= MAX_CELL_SIZE else None
            candidates = [read_elevation(path)[window.slices]] if window else []
        candidates = [tile for tile in candidates if np.ptp(tile) > 0]  # Neither void nor open water.
        count = min(tiles_per_raster, len(candidates))
        for index in ((2 * position + 1) * len(candidates) // (2 * count) for position in range(count)):
            cell_size = read_grid(path).compute_center_cell_size()
            tiles.append(PaperTile(f"{path.stem}.{index}", entry["split"], np.float32(candidates[index]), cell_size))
    return tiles


def upscale_tile(paper: str, method: str, tile: PaperTile) -> tuple[np.ndarray, np.ndarray]:
    """Return the result and the reference under the paper's protocol."""
    protocol = PROTOCOLS[paper]
    reference = tile.elevation[: protocol.tile_size, : protocol.tile_size]
    coarse = ArrayRaster(downsample_array(reference, protocol.scale, protocol.downsampling))
    return upscale_raster(coarse, protocol.scale, method, protocol.downsampling, threads=1)["elevation"], reference
