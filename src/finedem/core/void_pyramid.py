"""Fills voids of any size in bounded memory and linear time.

Each block is solved with a halo. Cells farther than MAX_DEPTH from a valid cell are first taken from a fill of the
raster at half the resolution, so a solve is confined to a band along the valid cells, and the error that a block's
limits cause decays within its halo.

In these rasters NaN marks a cell to fill, and infinity marks a cell that stays void and supports nothing.
"""

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from scipy import ndimage

from finedem.core.block_raster import BlockRaster
from finedem.core.neighborhoods import reduce_squares
from finedem.core.raster import Raster
from finedem.core.resampling import CUBIC_RADIUS, upsample_cubic
from finedem.core.spline import TENSION
from finedem.core.void_solver import solve_voids
from finedem.core.water import MIN_WATER_WIDTH, WATER_RADIUS, detect_water
from finedem.core.window import Window

MAX_DEPTH = 16
HALO = 80  # A multiple of the network's alignment, so that neighbouring blocks pool the same cells.
CONTEXT_WIDTH = 24  # Voids this close to a block's own voids are solved too: they are the network's context.


@dataclass(frozen=True)
class Void:
    label: int
    window: Window  # The bounding box.


class ResidualModel(Protocol):
    def predict_voids(self, surface: np.ndarray, labels: np.ndarray, voids: list[Void], block: Window) -> np.ndarray:
        """Return the residual in `block`. `labels` is 0 in valid cells; `voids` are those that overlap `block`."""


@dataclass(frozen=True)
class FillSettings:
    slopes: np.ndarray = field(default_factory=lambda: np.zeros(2))  # Of the raster's plane, per row and column.
    tension: float = TENSION
    model: ResidualModel | None = None
    has_water: bool = True
    quantum: float | None = None


def sum_quads(array: np.ndarray) -> np.ndarray:
    rows = array[::2] + array[1::2]
    return rows[:, ::2] + rows[:, 1::2]


class CoarsenedRaster(BlockRaster):
    """The means of 2 x 2 cells. Partly valid ones are off-centre, so they count only where nothing better is near."""

    def __init__(self, raster: Raster, slopes: np.ndarray) -> None:
        super().__init__()
        self.raster, self.slopes, self.info = raster, slopes, raster.info
        self.shape, self.dtype = raster.window.coarsen(2).shape, raster.dtype

    def compute_block(self, block: Window) -> np.ndarray:
        elevation = self.raster.read_window(block.expand(2).refine(2))
        valid_mask = np.isfinite(elevation)
        for row, column in np.ndindex(2, 2):  # Move each cell to the centre, along the raster's plane.
            elevation[row::2, column::2] -= self.slopes @ (row - 0.5, column - 0.5)
        counts, sums = sum_quads(valid_mask.view(np.uint8)), sum_quads(np.where(valid_mask, elevation, 0))
        is_near_complete = reduce_squares(counts == 4, 5, np.logical_or)
        counts, sums = counts[2:-2, 2:-2], sums[2:-2, 2:-2]
        return np.where(counts >= np.where(is_near_complete, 4, 1), sums / np.maximum(counts, 1), np.nan)


def find_bounding_box(mask: np.ndarray) -> Window:
    rows, columns = np.flatnonzero(mask.any(1)).tolist(), np.flatnonzero(mask.any(0)).tolist()
    return Window.from_limits(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)


def reduce_to_squares(mask: np.ndarray, halo: int) -> np.ndarray:
    """Return whether each aligned 4 x 4 square has a true cell, with `halo` false squares on each side."""
    words = np.pad(mask, [(4 * halo, 4 * halo + -size % 4) for size in mask.shape]).view(np.uint32)
    return (words[::4] | words[1::4] | words[2::4] | words[3::4]) != 0


def find_deep_cells(valid_mask: np.ndarray, void_mask: np.ndarray) -> np.ndarray | None:
    """Return the mask of void cells farther than MAX_DEPTH from any valid cell, or None if there is none."""
    if not valid_mask.any():
        return void_mask
    # The disc around such a cell holds whole squares, which confines the distance transform to a small window.
    halo = (int(MAX_DEPTH / 2**0.5) - 3) // 4
    is_near_valid = reduce_squares(reduce_to_squares(valid_mask, halo), 2 * halo + 1, np.logical_or)
    if not (candidates := reduce_to_squares(void_mask, 0) & ~is_near_valid).any():
        return None
    box = find_bounding_box(candidates).refine(4).expand(MAX_DEPTH).intersect(Window(0, 0, *void_mask.shape)).slices
    deep_mask = np.zeros(void_mask.shape, bool)
    deep_mask[box] = candidates.repeat(4, 0).repeat(4, 1)[box] & void_mask[box]
    if valid_mask[box].any():
        deep_mask[box] &= ndimage.distance_transform_edt(~valid_mask[box]) > MAX_DEPTH
    return deep_mask if deep_mask.any() else None


def label_voids(void_mask: np.ndarray, block: Window) -> tuple[np.ndarray, list[Void], np.ndarray]:
    """Return the 8-connected labels, the voids that overlap `block`, and the mask of those and their context."""
    labels, label_count = ndimage.label(void_mask, np.ones((3, 3)))
    cells = np.flatnonzero(void_mask)
    cell_labels, positions = labels.take(cells), np.array(np.divmod(cells, labels.shape[1]))
    starts, stops = np.full((2, label_count + 1), labels.size), np.zeros((2, label_count + 1), np.intp)
    for axis in (0, 1):
        np.minimum.at(starts[axis], cell_labels, positions[axis])
        np.maximum.at(stops[axis], cell_labels, positions[axis] + 1)

    def find_labels(window: Window) -> np.ndarray:
        overlap = window.intersect(Window(0, 0, *labels.shape)).slices
        return labels[overlap][void_mask[overlap]]

    own_labels = np.flatnonzero(np.bincount(find_labels(block)))
    limits = np.concatenate([starts, stops])[:, own_labels].T.tolist()
    voids = [Void(label, Window.from_limits(*box)) for label, box in zip(own_labels.tolist(), limits, strict=True)]
    is_needed = np.zeros(label_count + 1, bool)
    for window in [block, *(void.window for void in voids if void.window.intersect(block) != void.window)]:
        is_needed[find_labels(window.expand(CONTEXT_WIDTH))] = True
    needed_mask = np.zeros(labels.shape, bool)
    needed_mask.reshape(-1)[cells[is_needed[cell_labels]]] = True
    return labels, voids, needed_mask


def extend_water(elevation: np.ndarray, labels: np.ndarray, voids: list[Void], quantum: float | None) -> None:
    """In place, give each cell of `voids` whose nearest valid cell is water that cell's elevation."""
    extent = Window(0, 0, *labels.shape)
    for void in voids:
        if min(void.window.shape) >= MIN_WATER_WIDTH:
            box = void.window.expand(WATER_RADIUS).intersect(extent).slices
            known = np.where(labels[box] == 0, elevation[box], np.nan)
            water_mask, void_mask = detect_water(known, quantum), labels[box] == void.label
            if water_mask.any() and (void_mask & reduce_squares(np.pad(water_mask, 1), 3, np.logical_or)).any():
                distances, nearest = ndimage.distance_transform_edt(np.isnan(known), return_indices=True)
                sources = tuple(nearest[:, void_mask])
                is_water = water_mask[sources] & (distances[void_mask] <= MAX_DEPTH)
                elevation[box][void_mask] = np.where(is_water, known[sources], np.nan)


class SplineRaster(BlockRaster):
    """`raster` with every NaN cell filled, provided that it has a valid cell. Infinite cells become NaN."""

    def __init__(self, raster: Raster, settings: FillSettings) -> None:
        super().__init__()
        self.raster, self.settings = raster, settings
        self.shape, self.dtype, self.info = raster.shape, raster.dtype, raster.info
        self.coarse_level: SplineRaster | None = None
        if self.shape != (1, 1):
            coarse_settings = replace(settings, slopes=2 * settings.slopes)
            self.coarse_level = SplineRaster(CoarsenedRaster(raster, settings.slopes), coarse_settings)

    def copy_coarse_level(self, surface: np.ndarray, mask: np.ndarray, window: Window) -> None:
        """Set the cells in `mask` of `surface`, which covers `window`, to the upsampled fill of the next level."""
        if self.coarse_level is None:
            return
        box = find_bounding_box(mask)
        fine_window = Window(window.row + box.row, window.column + box.column, *box.shape)
        padded_window = fine_window.coarsen(2).expand(CUBIC_RADIUS)
        inner = padded_window.intersect(self.coarse_level.window)
        coarse, offsets = self.coarse_level.read_window(inner).astype(np.float64), inner.relative_to(padded_window)
        widths = (
            (offsets.row, padded_window.height - offsets.row_stop),
            (offsets.column, padded_window.width - offsets.column_stop),
        )
        fine = upsample_cubic(np.pad(coarse, widths, "reflect", reflect_type="odd"), 2)
        np.copyto(
            surface[box.slices], fine[fine_window.relative_to(fine_window.align(2)).slices], where=mask[box.slices]
        )

    def compute_block(self, block: Window) -> np.ndarray:
        window, settings = block.expand(HALO).intersect(self.window), self.settings
        surface, core = self.raster.read_window(window), block.relative_to(window)
        void_mask, valid_mask = np.isnan(surface), np.isfinite(surface)
        np.copyto(surface, np.nan, where=~(valid_mask | void_mask))
        if not void_mask[core.slices].any():
            return surface[core.slices].copy()
        labels, voids, void_mask = label_voids(void_mask, core)
        if settings.has_water:
            extend_water(surface, labels, voids, settings.quantum)
        model_mask = void_mask & np.isnan(surface)
        if (deep_mask := find_deep_cells(valid_mask, void_mask)) is not None:
            self.copy_coarse_level(surface, deep_mask, window)
            model_mask &= ~deep_mask
        surface[model_mask] = solution = solve_voids(surface, model_mask, settings.slopes, settings.tension)
        if np.isnan(solution).any():  # Cells that only exterior cells surround.
            self.copy_coarse_level(surface, model_mask & np.isnan(surface), window)
        result = surface[core.slices].copy()
        if settings.model is not None and model_mask[core.slices].any():
            labels *= model_mask
            residual = settings.model.predict_voids(surface, labels, voids, core)
            np.add(result, residual, out=result, where=model_mask[core.slices])
        return result
