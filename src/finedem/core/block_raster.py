"""A raster that is computed in fixed blocks, so that its values do not depend on the windows that are read."""

import threading
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from finedem.core.raster import Raster
from finedem.core.window import Window

BLOCK_SIZE = 512
MAX_CACHED_BLOCK_COUNT = 160


def generate_blocks(window: Window, raster_window: Window) -> Iterator[Window]:
    """Yield the blocks of `raster_window` that overlap `window`."""
    indices = window.intersect(raster_window).coarsen(BLOCK_SIZE)
    for row in range(indices.row, indices.row_stop):
        for column in range(indices.column, indices.column_stop):
            yield Window(row, column, 1, 1).refine(BLOCK_SIZE).intersect(raster_window)


def copy_overlap(source: np.ndarray, source_window: Window, target: np.ndarray, target_window: Window) -> None:
    overlap = source_window.intersect(target_window)
    target[overlap.relative_to(target_window).slices] = source[overlap.relative_to(source_window).slices]


@dataclass
class CacheEntry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    array: np.ndarray | None = None


class BlockRaster(Raster):
    """Keeps about three rows of blocks. Threads that need the same block wait for one computation."""

    def __init__(self) -> None:
        self._entries: dict[Window, CacheEntry] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_entries", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        BlockRaster.__init__(self)
        vars(self).update(state)

    @abstractmethod
    def compute_block(self, block: Window) -> np.ndarray: ...

    def read_block(self, block: Window) -> np.ndarray:
        with self._lock:
            entry = self._entries[block] = self._entries.pop(block, CacheEntry())
            if len(self._entries) > min(3 * self.shape[1] // BLOCK_SIZE + 12, MAX_CACHED_BLOCK_COUNT):
                del self._entries[next(iter(self._entries))]
        with entry.lock:
            if entry.array is None:
                entry.array = self.compute_block(block)
            return entry.array

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = np.empty(window.shape, self.dtype)
        for block in generate_blocks(window, self.window):
            copy_overlap(self.read_block(block), block, elevation, window)
        return elevation
