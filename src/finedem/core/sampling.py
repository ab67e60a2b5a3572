"""A seeded sample of a raster's windows, for decisions that must not read the whole raster."""

import numpy as np

from finedem.core.raster import Raster
from finedem.core.window import Window

CANDIDATES_PER_WINDOW = 6
SUFFICIENT_SCORE = 0.85
SCAN_SIZE = 2048


def score_window(elevation: np.ndarray) -> float:
    """Return about the fraction of cells that show terrain: valid, and in a row that is not constant."""
    valid_mask = ~np.isnan(elevation)
    has_relief = np.fmax.reduce(elevation, 1) > np.fmin.reduce(elevation, 1)
    return float(valid_mask.mean(1) @ np.where(has_relief, 1, 1e-3)) / len(elevation)


def list_candidates(area: Window, size: int, count: int, generator: np.random.Generator) -> list[Window]:
    """Return up to `count` disjoint windows of `area`, in random order."""
    height, width = min(size, area.height), min(size, area.width)
    row_count, column_count = area.height // height, area.width // width
    indices = generator.choice(row_count * column_count, min(count, row_count * column_count), replace=False)
    top, left = area.row + area.height % height // 2, area.column + area.width % width // 2
    positions = (divmod(index, column_count) for index in indices.tolist())
    return [Window(top + row * height, left + column * width, height, width) for row, column in positions]


def scan_for_terrain(raster: Raster, size: int, count: int) -> list[Window]:
    """Return the fullest windows of the first block that has a valid cell."""
    height, width = (min(size, extent) for extent in raster.shape)
    for row in range(0, raster.shape[0], SCAN_SIZE):
        for column in range(0, raster.shape[1], SCAN_SIZE):
            block = Window(row, column, SCAN_SIZE, SCAN_SIZE).intersect(raster.window)
            rows, columns = np.nonzero(~np.isnan(raster.read_window(block)))
            if len(rows):
                keys, cell_counts = np.unique(rows // height * SCAN_SIZE + columns // width, return_counts=True)
                positions = (divmod(key, SCAN_SIZE) for key in keys[np.argsort(-cell_counts)[:count]].tolist())
                last_row, last_column = raster.shape[0] - height, raster.shape[1] - width
                return [
                    Window(min(row + i * height, last_row), min(column + j * width, last_column), height, width)
                    for i, j in positions
                ]
    return []


def sample_windows(raster: Raster, size: int, count: int, seed: int = 0) -> list[Window]:
    """Return up to `count` windows of at most `size` cells a side, preferring terrain to voids and flat water.

    Every window has a valid cell, so the list is empty only if the whole raster is void.
    """
    scores: dict[Window, float] = {}
    sufficient_count = 0
    for window in list_candidates(raster.window, size, CANDIDATES_PER_WINDOW * count, np.random.default_rng(seed)):
        if score := score_window(raster.read_window(window)):
            scores[window] = score
        sufficient_count += score >= SUFFICIENT_SCORE
        if sufficient_count == count:
            break
    return sorted(scores, key=scores.__getitem__, reverse=True)[:count] or scan_for_terrain(raster, size, count)
