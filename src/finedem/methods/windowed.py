"""Runs a network on overlapping windows of a fixed size, and blends the results.

The windows lie on one lattice per raster and each is normalized alone, so the result does not depend on the tiles.
"""

from abc import abstractmethod
from itertools import batched, product

import numpy as np

from finedem.core.neighborhoods import reduce_squares
from finedem.core.voids import RADIUS_PER_RING, extrapolate_voids
from finedem.core.window import Window
from finedem.methods.base import Bands, Predictor, Tile

MASK_RADIUS = 2  # Cubic convolution reads this far into a void.
RING_COUNT = MASK_RADIUS + 3  # The trend of those cells reads three more.
MAX_BATCH_CELLS = 2**16  # In fine cells.


def fill_from_nearest(elevation: np.ndarray) -> np.ndarray:
    """Give each NaN the value of the nearest finite cell."""
    from scipy.ndimage import distance_transform_edt

    if not (void_mask := np.isnan(elevation)).any():
        return elevation
    return elevation[tuple(distance_transform_edt(void_mask, return_distances=False, return_indices=True))]


class WindowedPredictor(Predictor):
    tile_size = 512

    def __init__(self, scale: int, window_size: int, overlap: int) -> None:
        """`window_size` and `overlap` are in coarse cells."""
        self.scale, self.window_size, self.overlap = scale, window_size, overlap
        self.halo = window_size + RING_COUNT * RADIUS_PER_RING
        # Zero padding spoils a window's outer cells, so the ramp covers only the middle half of the overlap.
        distance = (np.arange(window_size * scale) + 0.5) / scale
        ramp = np.clip(2 * np.minimum(distance, distance[::-1]) / overlap - 0.5, 0, 1)
        self.blend_weights = np.outer(ramp, ramp).astype(np.float32)

    @abstractmethod
    def predict_windows(self, coarse: np.ndarray, mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Upscale finite (N, 1, size, size) windows of elevations minus `offsets`. `mask` is 0 deep inside voids."""

    def list_origins(self, start: int, stop: int, raster_size: int) -> range:
        """Return the origins, along one axis, of the raster's windows that intersect [start, stop)."""
        stride, margin = self.window_size - self.overlap, -(-self.overlap // 2)
        last_index = max(-(-(raster_size + 2 * margin - self.window_size) // stride), 0)
        first_index = max((start + margin - self.window_size) // stride + 1, 0)
        return range(first_index * stride - margin, min(stop, last_index * stride - margin + 1), stride)

    def predict_tile(self, tile: Tile) -> Bands:
        interior, size, scale = tile.window.expand(-self.halo), self.window_size, self.scale
        valid_mask = np.isfinite(tile.elevation)
        extended = extrapolate_voids(tile.elevation, RING_COUNT)
        mask = reduce_squares(np.pad(valid_mask, MASK_RADIUS), 2 * MASK_RADIUS + 1, np.logical_or)
        rows = self.list_origins(interior.row, interior.row_stop, tile.raster_shape[0])
        columns = self.list_origins(interior.column, interior.column_stop, tile.raster_shape[1])
        windows = [Window(row, column, size, size).relative_to(tile.window) for row, column in product(rows, columns)]
        interior = interior.relative_to(tile.window)
        windows = [window for window in windows if valid_mask[window.intersect(interior).slices].any()]

        fine_interior = interior.refine(scale)
        total, weight_sum = np.zeros((2, *fine_interior.shape))
        for batch in batched(windows, max(MAX_BATCH_CELLS // self.blend_weights.size, 1)):
            coarse = np.stack([fill_from_nearest(extended[window.slices]) for window in batch])[:, None]
            masks = np.stack([mask[window.slices] for window in batch], dtype=np.float32)[:, None]
            means = coarse.mean((2, 3), keepdims=True)
            fine = self.predict_windows(coarse - means, masks, means.astype(np.float64) + tile.offset) + means
            for window, (values,) in zip(batch, fine, strict=True):
                shared = window.refine(scale).intersect(fine_interior)
                source, target = (shared.relative_to(origin).slices for origin in (window.refine(scale), fine_interior))
                total[target] += values[source] * self.blend_weights[source]
                weight_sum[target] += self.blend_weights[source]
        with np.errstate(invalid="ignore"):  # Only voids have no window.
            return {"elevation": (total / weight_sum).astype(np.float32)}
