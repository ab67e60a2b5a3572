"""Presents an upscaled raster on the output grid: flipped back, or resampled where the cells do not coincide."""

import math
from dataclasses import dataclass

import numpy as np

from finedem.core.grid_mapping import GridMapping, enclose_indices
from finedem.core.orientation import Flips
from finedem.core.raster import Raster
from finedem.core.resampling import CUBIC_RADIUS, sample_cubic
from finedem.core.voids import RADIUS_PER_RING, extrapolate_voids
from finedem.core.water import find_flat_cells
from finedem.core.window import Window
from finedem.methods.base import Bands
from finedem.operations.upscale_plan import UpscalePlan

HALO = CUBIC_RADIUS + CUBIC_RADIUS * RADIUS_PER_RING
MAX_FINE_CELL_COUNT = 2**22  # A window that needs more is split, to bound memory.
STRIP_CELL_COUNT = 2**15  # Sampling this many cells at a time keeps the temporaries in cache.
TIE_BREAK = 1e-4  # A position on a cell border then has the same nearest cell in every tile.


@dataclass(frozen=True)
class ElevationView:
    raster: Raster

    def compute_window(self, window: Window) -> Bands:
        return {"elevation": self.raster.read_window(window).astype(np.float32, copy=False)}


@dataclass(frozen=True)
class FlippedView:
    plan: UpscalePlan
    flips: Flips

    def compute_window(self, window: Window) -> Bands:
        shape = self.plan.raster.window.refine(self.plan.predictor.scale).shape
        bands = self.plan.compute_window(self.flips.flip_window(window, shape))
        return {name: self.flips.flip_array(band) for name, band in bands.items()}


def find_nearest_cells(rows: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    """Return flat indices."""
    return (rows + (0.5 + TIE_BREAK)).astype(np.intp) * width + (columns + (0.5 + TIE_BREAK)).astype(np.intp)


def resample_elevation(band: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Sample `band` by cubic convolution. Where the nearest cell is void or on level ground, take that cell."""
    extended = np.ascontiguousarray(extrapolate_voids(band))
    nearest_mask = np.isnan(band) | find_flat_cells(band, 3)  # Cubic convolution would ring beside a shore.
    result = np.empty((len(rows), columns.shape[1]), np.float32)
    strip_height = max(STRIP_CELL_COUNT // result.shape[1], 1)
    for start in range(0, len(result), strip_height):
        strip = slice(start, start + strip_height)
        strip_rows, strip_columns = rows[strip], columns[strip] if len(columns) > 1 else columns
        result[strip] = sample_cubic(extended, strip_rows, strip_columns)
        if nearest_mask[int(strip_rows.min()) : int(strip_rows.max()) + 2].any():
            nearest = find_nearest_cells(strip_rows, strip_columns, band.shape[1])
            np.copyto(result[strip], band.take(nearest), where=nearest_mask.take(nearest))
    return result


def shift_indices(indices: np.ndarray, start: int, size: int) -> None:
    """Make `indices` relative to a padded window, in place. Those beyond the raster move into its void halo."""
    indices -= start
    np.fmax(indices, 1, out=indices)
    np.fmin(indices, size - 3, out=indices)


@dataclass(frozen=True)
class ResampledView:
    plan: UpscalePlan
    mapping: GridMapping  # From the output grid to the plan's fine grid.

    def compute_window(self, window: Window) -> Bands:
        indices = self.mapping.map_window(window)
        source = enclose_indices(indices, self.mapping.source.window, 0)
        if source.is_empty:
            return {name: np.full(window.shape, np.nan, np.float32) for name in self.plan.predictor.band_names}
        if math.prod(source.shape) > MAX_FINE_CELL_COUNT:
            del indices
            first, second = map(self.compute_window, window.split())
            axis = int(window.height < window.width)
            return {name: np.concatenate([first[name], second[name]], axis) for name in first}
        padded = source.expand(HALO)
        is_unmapped = np.isnan(indices[0])
        shift_indices(indices[0], padded.row, padded.height)
        shift_indices(indices[1], padded.column, padded.width)
        bands = self.plan.compute_window(padded)
        bands["elevation"] = resample_elevation(np.ascontiguousarray(bands["elevation"]), *indices)
        if "sigma" in bands:  # Cubic convolution would undershoot beside a cell of large uncertainty.
            bands["sigma"] = bands["sigma"].take(find_nearest_cells(indices[0], indices[1], padded.width))
        for band in bands.values():
            np.copyto(band, np.nan, where=is_unmapped)
        return bands
