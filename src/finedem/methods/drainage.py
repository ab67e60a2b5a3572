"""`--preserve-drainage`: breaches the pits that upscaling created, and leaves those that the input had."""

from dataclasses import replace
from heapq import heappop, heappush

import numpy as np

from finedem.core.hydrology import FlowGrid
from finedem.core.neighborhoods import crop_border, reduce_squares
from finedem.core.water import detect_water
from finedem.core.window import round_up
from finedem.methods.base import Bands, Predictor, Tile

BREACH_RADIUS = 8  # How far from its pit a breach may reach, in coarse cells.
FLAT_RADIUS = 4  # A level coarse cell drains if a level path of at most this many cells leads to a lower one.
CHANNEL_DROP_ULPS = 2  # A channel's fall per cell, in float32 steps: the least that gives it a direction.


class DrainagePredictor(Predictor):
    """Wraps any predictor. Each pit is breached independently of the others, so that tiles agree."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.scale, self.alignment, self.band_names = predictor.scale, predictor.alignment, predictor.band_names
        self.tile_size, self.fine_tile_size = min(predictor.tile_size, 320), predictor.fine_tile_size
        self.notices = predictor.notices
        # A cell depends on the pits within the radius, and each of those on the cells within the radius of it.
        required_margin = 2 * BREACH_RADIUS + 1 + max(FLAT_RADIUS + 1 - predictor.halo, 0)
        self.margin = round_up(required_margin, self.alignment)
        self.halo = predictor.halo + self.margin

    def predict_tile(self, tile: Tile) -> Bands:
        # A breach is a discrete choice, which rounding can change. Without the tile's offset, every tile rounds alike.
        coarse = tile.elevation + np.float32(tile.offset)
        bands = self.predictor.predict_tile(replace(tile, elevation=coarse, offset=0.0))
        water_mask = detect_water(coarse, None) if tile.water_mask is None else tile.water_mask
        void_mask, protected_mask = (
            crop_border(mask, self.predictor.halo).repeat(self.scale, 0).repeat(self.scale, 1)
            for mask in (np.isnan(coarse), find_sinks(coarse) | water_mask)
        )
        fine = np.where(void_mask, np.nan, bands["elevation"])
        bands["elevation"] = breach_pits(fine, protected_mask, BREACH_RADIUS * self.scale) - np.float32(tile.offset)
        return {name: crop_border(band, self.margin * self.scale) for name, band in bands.items()}


def find_sinks(elevation: np.ndarray) -> np.ndarray:
    """Return the cells from which no level or descending path leads to a lower cell or to an outlet."""
    grid = FlowGrid(elevation)
    is_sink = (grid.find_receivers() == np.arange(grid.cells.size)) & grid.inland_mask
    for _ in range(FLAT_RADIUS):
        indices = np.flatnonzero(is_sink)
        neighbours = indices[:, None] + grid.steps
        is_sink[indices] = (is_sink[neighbours] | (grid.cells[neighbours] > grid.cells[indices, None])).all(axis=1)
    return grid.crop_padding(is_sink)


def breach_pits(elevation: np.ndarray, protected_mask: np.ndarray, radius: int) -> np.ndarray:
    """Lower a channel from each pit over its spill point. No cell is raised, and no protected cell is lowered."""
    grid = FlowGrid(elevation)
    is_protected = np.pad(protected_mask, 1).ravel()
    lowest, highest = (
        np.pad(reduce_squares(grid.cells.reshape(grid.shape), 3, combine), 1).ravel()
        for combine in (np.minimum, np.maximum)
    )
    pits = np.flatnonzero((grid.cells == lowest) & (grid.cells < highest) & grid.inland_mask & ~is_protected)
    breached = grid.cells.copy()
    for pit in pits.tolist():
        if path := find_spill_path(grid, is_protected, pit, radius):
            levels = grid.cells[path]
            channel = levels[0] - np.arange(len(path), dtype=levels.dtype) * CHANNEL_DROP_ULPS * np.spacing(
                abs(levels[0])
            )
            if levels[-1] < levels[0]:  # The channel must not end below the cell that it drains to.
                channel = np.maximum(channel, levels[-1])
            if levels.max() > levels[0]:  # Otherwise the pit is a flat that already drains.
                breached[path] = np.minimum(breached[path], channel)
    return grid.crop_padding(breached)


def find_spill_path(grid: FlowGrid, is_protected: np.ndarray, pit: int, radius: int) -> list[int]:
    """Flood from `pit`, lowest cell first, and return the path to the first lower cell or outlet.

    The path is empty if the flood first reaches a protected cell, so that the depression is the input's, or `radius`.
    """
    cells, inland, protected = grid.cells.data, grid.inland_mask.data, is_protected.data  # These index faster.
    width, pit_level = grid.shape[1], cells[pit]
    pit_row, pit_column = divmod(pit, width)
    parents, heap = {pit: pit}, [(pit_level, 0, pit)]
    while True:
        level, step_count, index = heappop(heap)
        if level < pit_level:
            break
        if protected[index] or max(abs(index // width - pit_row), abs(index % width - pit_column)) >= radius:
            return []
        if not inland[index]:
            break
        for step in grid.steps:
            if (neighbour := index + step) not in parents:
                parents[neighbour] = index
                heappush(heap, (cells[neighbour], step_count + 1, neighbour))
    path = [index]
    while path[-1] != pit:
        path.append(parents[path[-1]])
    return path[::-1]
