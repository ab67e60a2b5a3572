"""Windows, halos and the thread pool: runs a predictor over a raster of any size."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.neighborhoods import crop_border
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import Raster
from finedem.core.window import Window, round_up
from finedem.methods.base import Bands, Predictor, Tile

TILE_MULTIPLE = 256  # The writer's block size: a tile then completes every block that it touches.
MAX_FINE_TILE_SIZE = 1536
MAX_UNSHIFTED_ELEVATION = 40_000
MAX_TILE_THREADS = 4  # With more threads than this, tiles are halved to bound the total memory.


def resolve_thread_count(threads: int | None) -> int:
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if threads < 1:
        raise InvalidInputError(f"threads must be at least 1, not {threads}")
    return threads


def generate_windows(shape: tuple[int, int], tile_size: int) -> list[Window]:
    height, width = shape
    return [
        Window(row, column, min(tile_size, height - row), min(tile_size, width - column))
        for row in range(0, height, tile_size)
        for column in range(0, width, tile_size)
    ]


def choose_tile_size(predictor: Predictor, shape: tuple[int, int], thread_count: int) -> int:
    """Return the side of an output tile: large enough to amortize the halo, small enough to occupy every thread."""
    if predictor.fine_tile_size:
        return predictor.fine_tile_size
    size = min(predictor.tile_size * predictor.scale, MAX_FINE_TILE_SIZE)
    if thread_count > MAX_TILE_THREADS or (thread_count > 1 and shape[0] * shape[1] < 2 * thread_count * size**2):
        size //= 2
    return round_up(size, TILE_MULTIPLE)


def map_windows[T](
    function: Callable[[Window], T],
    windows: Sequence[Window],
    thread_count: int | None = None,
    progress: ProgressCallback = ignore_progress,
    description: str = "",
) -> Iterator[tuple[Window, T]]:
    """Yield each window with its result, in order. Only a few results are held at a time."""
    thread_count = resolve_thread_count(thread_count)
    executor, remaining = ThreadPoolExecutor(thread_count), iter(windows)
    pending: deque[Future[T]] = deque()
    try:
        progress(description, 0, len(windows))
        for index, window in enumerate(windows):
            pending.extend(executor.submit(function, w) for w in islice(remaining, thread_count + 2 - len(pending)))
            yield window, pending.popleft().result()
            progress(description, index + 1, len(windows))
    except Exception:
        executor.shutdown(cancel_futures=True)  # Running tiles finish before the caller closes their input.
        raise
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def choose_offset(lowest: float, highest: float) -> float:
    """Return what to subtract from a tile, so that float32 resolves the relief of values such as planetary radii.

    It is zero for all elevations on Earth, in feet too: tiles then round alike, and agree bit for bit.
    """
    nearest_to_zero = float(np.trunc(np.clip(0, lowest, highest)))
    return nearest_to_zero if abs(nearest_to_zero) > MAX_UNSHIFTED_ELEVATION else 0.0


def predict_window(raster: Raster, predictor: Predictor, window: Window, water_mask: Raster | None = None) -> Bands:
    """Return the bands in `window` of the fine grid, with NaN in voids and outside the raster."""
    scale = predictor.scale
    interior = window.coarsen(scale).align(predictor.alignment)
    padded = interior.expand(predictor.halo)
    elevation = raster.read_window(padded)
    void_mask = np.isnan(crop_border(elevation, predictor.halo))
    if void_mask.all():
        return {name: np.full(window.shape, np.nan, np.float32) for name in predictor.band_names}
    lowest, highest = np.fmin.reduce(elevation, None), np.fmax.reduce(elevation, None)
    if lowest == highest and predictor.band_names == ("elevation",):
        bands = {"elevation": np.full(interior.refine(scale).shape, lowest, np.float32)}
    else:
        offset = choose_offset(lowest, highest)
        elevation -= offset
        mask = None if water_mask is None else np.nan_to_num(water_mask.read_window(padded)) != 0
        bands = predictor.predict_tile(
            Tile(elevation.astype(np.float32, copy=False), offset, padded, raster.shape, mask)
        )
        if offset:
            bands["elevation"] += offset
    if void_mask.any():
        fine_void_mask = void_mask.repeat(scale, 1).repeat(scale, 0)
        for band in bands.values():
            np.copyto(band, np.nan, where=fine_void_mask)
    return {name: band[window.relative_to(interior.refine(scale)).slices] for name, band in bands.items()}


def predict_raster(
    raster: Raster,
    predictor: Predictor,
    thread_count: int | None = None,
    tile_size: int | None = None,
    water_mask: Raster | None = None,
) -> Bands:
    """Return the whole fine grid in memory. `tile_size` is in fine cells."""
    shape, thread_count = raster.window.refine(predictor.scale).shape, resolve_thread_count(thread_count)
    bands = {name: np.empty(shape, np.float32) for name in predictor.band_names}

    def store_window(window: Window) -> None:
        for name, band in predict_window(raster, predictor, window, water_mask).items():
            bands[name][window.slices] = band

    windows = generate_windows(shape, tile_size or choose_tile_size(predictor, shape, thread_count))
    deque(map_windows(store_window, windows, thread_count), maxlen=0)
    return bands
