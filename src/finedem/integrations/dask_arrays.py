"""Lazy upscaling of Dask arrays: the same tile function, on blocks with a halo."""

import logging
from typing import Any

import dask.array
import numpy as np

from finedem.core.limits import check_output_shape, check_scale
from finedem.core.orientation import find_flips
from finedem.core.raster import ArrayRaster, Raster, RasterInfo
from finedem.core.sentinels import SentinelMaskedRaster
from finedem.core.window import Window, round_up
from finedem.methods.base import Predictor
from finedem.operations.upscale_array import plan_north_up
from finedem.operations.upscale_plan import UpscaleOptions, UpscalePlan
from finedem.tiling import MAX_FINE_TILE_SIZE, predict_window


class ChunkedRaster(Raster):
    """Computes only the windows that are read."""

    def __init__(self, array: Any, info: RasterInfo) -> None:
        self.array, self.shape, self.info = array, array.shape, info
        self.dtype = ArrayRaster(np.zeros((1, 1), array.dtype)).dtype

    def read_interior(self, window: Window) -> np.ndarray:
        return ArrayRaster(self.array[window.slices].compute()).read_window(Window(0, 0, *window.shape))


class BlockRaster(Raster):
    """A raster of `shape` of which only `block` is known, from the cell at `origin` on."""

    def __init__(self, block: np.ndarray, origin: Window, shape: tuple[int, int]) -> None:
        self.block, self.origin, self.shape = ArrayRaster(block), origin, shape
        self.dtype, self.info = self.block.dtype, self.block.info

    def read_interior(self, window: Window) -> np.ndarray:
        return self.block.read_window(window.relative_to(self.origin))


def split_axis(size: int, chunk_size: int, halo: int) -> tuple[int, ...]:
    """Return chunk sizes that start at multiples of `chunk_size`, none of them smaller than `halo`."""
    count = max((size - halo) // chunk_size, 0)
    return (chunk_size,) * count + (size - count * chunk_size,)


def predict_block(
    elevation: np.ndarray, water_mask: np.ndarray | None, predictor: Predictor, shape: tuple[int, int], block_info: Any
) -> np.ndarray:
    _, (row, row_stop), (column, column_stop) = block_info[None]["array-location"]
    window = Window.from_limits(row, column, row_stop, column_stop)
    origin = window.coarsen(predictor.scale).expand(predictor.halo).intersect(Window(0, 0, *shape))
    mask = None if water_mask is None else BlockRaster(water_mask, origin, shape)
    raster = SentinelMaskedRaster(BlockRaster(elevation, origin, shape), logging.INFO)  # It would warn for each block.
    bands = predict_window(raster, predictor, window, mask)
    return np.stack([bands[name] for name in predictor.band_names])


def upscale_lazily(
    array: Any, info: RasterInfo, scale: int, options: UpscaleOptions, water_mask: Any = None
) -> tuple[dict[str, Any], UpscalePlan]:
    """Return a Dask array for each band, and the plan that computes them."""
    check_scale(scale)
    check_output_shape((array.shape[0] * int(scale), array.shape[1] * int(scale)))
    water_mask = None if water_mask is None else dask.array.asarray(water_mask).astype(np.float32)
    mask_raster = None if water_mask is None else ChunkedRaster(water_mask, info)
    plan = plan_north_up(SentinelMaskedRaster(ChunkedRaster(array, info)), scale, options, mask_raster)
    predictor, flips = plan.predictor, find_flips(info.grid)
    flip = np.s_[:: -1 if flips.rows else 1, :: -1 if flips.columns else 1]
    preferred_size = (options.tile_size or min(predictor.tile_size * scale, MAX_FINE_TILE_SIZE)) // scale
    chunk_size = round_up(max(preferred_size, predictor.halo, 1), predictor.alignment)
    chunks = tuple(split_axis(size, chunk_size, max(predictor.halo, 1)) for size in array.shape)
    depths = {axis: predictor.halo * (len(sizes) > 1) for axis, sizes in enumerate(chunks)}
    blocks = [
        None if layer is None else dask.array.overlap.overlap(layer[flip].rechunk(chunks), depths, "none")
        for layer in (array, water_mask)
    ]
    stacked = dask.array.map_blocks(
        predict_block,
        *blocks,
        predictor=predictor,
        shape=array.shape,
        new_axis=0,
        chunks=((len(predictor.band_names),), *(tuple(size * int(scale) for size in sizes) for sizes in chunks)),
        meta=np.empty((0, 0, 0), np.float32),
    )
    return {name: stacked[index][flip] for index, name in enumerate(predictor.band_names)}, plan
