"""Fills the voids of an array."""

import os
from collections import deque

import numpy as np

from finedem.core.block_raster import BLOCK_SIZE
from finedem.core.orientation import find_flips, flip_raster
from finedem.core.raster import ArrayRaster, Raster, RasterInfo, check_companion_shape
from finedem.core.sentinels import SentinelMaskedRaster
from finedem.core.window import Window
from finedem.operations.fill_plan import FilledRaster, FillOptions, plan_filling
from finedem.tiling import generate_windows, map_windows


def wrap_companion(name: str, array: np.ndarray | None, shape: tuple[int, int]) -> Raster | None:
    if array is None:
        return None
    array = np.asanyarray(array)
    check_companion_shape(name, array, shape)
    raster = ArrayRaster(array.view(np.uint8) if array.dtype == bool else array, RasterInfo(name))
    return raster if name == "mask" else SentinelMaskedRaster(raster)


def fill_in_memory(
    raster: Raster, options: FillOptions, mask: np.ndarray | None = None, secondary_dem: np.ndarray | None = None
) -> tuple[np.ndarray, FilledRaster]:
    """Return the filled elevations in the orientation of `raster`, and the lazy raster that has the counts and tags."""
    flips, companions = find_flips(raster.info.grid), {"mask": mask, "secondary_dem": secondary_dem}
    wrapped = (wrap_companion(name, array, raster.shape) for name, array in companions.items())
    mask_raster, secondary = (companion and flip_raster(companion, flips) for companion in wrapped)
    filled = plan_filling(flip_raster(raster, flips), options, mask_raster, secondary)
    elevation = np.empty(raster.shape, raster.dtype)

    def store_block(block: Window) -> None:
        elevation[block.slices] = filled.read_window(block)

    blocks = generate_windows(raster.shape, BLOCK_SIZE)
    deque(map_windows(store_block, blocks, options.threads, options.progress, "Filling"), maxlen=0)
    return flips.flip_array(elevation), filled


def fill_array(
    dem: np.ndarray,
    *,
    method: str | os.PathLike[str] = "learned",
    mask: np.ndarray | None = None,
    secondary_dem: np.ndarray | None = None,
    fill_exterior: bool = False,
    ensemble: bool = False,
    threads: int | None = None,
    info: RasterInfo | None = None,
) -> np.ndarray:
    """Return a copy of `dem` with its voids filled, and NaN in the exterior voids unless `fill_exterior` is set.

    NaN, infinite and masked cells are voids. `mask` is true in further cells to replace; it and `secondary_dem` have
    the shape of `dem`. The result is float32, or float64 where float32 cannot hold the input's values.
    """
    options = FillOptions(method, fill_exterior, ensemble, threads)
    return fill_in_memory(SentinelMaskedRaster(ArrayRaster(dem, info)), options, mask, secondary_dem)[0]
