"""Depression filling and D8 flow routing, on SciPy's graph algorithms.

Water leaves through the outlets: the valid cells on the array's edge or beside a void.
"""

import math

import numpy as np

from finedem.core.neighborhoods import reduce_squares
from finedem.core.voids import DIRECTIONS


class FlowGrid:
    """Elevations padded with one void cell and flattened, so that a neighbour is at a constant index offset."""

    def __init__(self, elevation: np.ndarray, cell_size: tuple[float, float] = (1.0, 1.0)) -> None:
        padded = np.pad(elevation, 1, constant_values=np.nan)
        self.shape, self.cells = padded.shape, padded.ravel()
        self.steps: list[int] = (DIRECTIONS @ (padded.shape[1], 1)).tolist()
        self.step_lengths = [math.hypot(*direction) for direction in DIRECTIONS * cell_size]
        self.inland_mask = np.pad(reduce_squares(~np.isnan(padded), 3, np.logical_and), 1).ravel()

    def find_receivers(self) -> np.ndarray:
        """Return each cell's steepest lower neighbour, or the cell itself. Outlets and voids drain to index 0."""
        margin, size = self.shape[1] + 1, self.cells.size
        best_slopes, best_steps = np.zeros(size - 2 * margin, self.cells.dtype), np.zeros(size - 2 * margin, np.int32)
        for step, length in zip(self.steps, self.step_lengths, strict=True):
            slopes = (self.cells[margin:-margin] - self.cells[margin + step : size - margin + step]) / length
            best_steps += (slopes > best_slopes) * (step - best_steps)
            np.fmax(best_slopes, slopes, out=best_slopes)
        return (np.arange(size, dtype=np.int32) + np.pad(best_steps, margin)) * self.inland_mask

    def crop_padding(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.shape)[1:-1, 1:-1]


def fill_depressions(elevation: np.ndarray) -> np.ndarray:
    """Raise each closed depression to its spill level.

    The path with the lowest highest pass between two drainage basins follows the minimum spanning tree of the
    graph of their passes (Cordonnier, Bovy and Braun, 2019).
    """
    from scipy.sparse import csgraph, csr_array

    grid = FlowGrid(elevation)
    roots = grid.find_receivers()
    is_root = roots == np.arange(roots.size)
    while not np.array_equal(roots, next_roots := roots[roots]):
        roots = next_roots
    basins, basin_count = (np.cumsum(is_root) - 1)[roots], int(is_root.sum())  # Basin 0 drains to the outlets.
    if basin_count == 1:
        return elevation.copy()
    first_basins, second_basins, pass_levels = find_lowest_passes(grid, basins, basin_count)
    ranks = np.arange(1, pass_levels.size + 1, dtype=np.float64)  # SciPy needs positive weights.
    tree = csgraph.minimum_spanning_tree(csr_array((ranks, (first_basins, second_basins)), (basin_count,) * 2)).tocoo()
    parents = csgraph.breadth_first_order(tree, 0, directed=False)[1].clip(0)
    levels = np.full(basin_count, -np.inf, elevation.dtype)
    levels[np.where(parents[tree.row] == tree.col, tree.row, tree.col)] = pass_levels[tree.data.astype(np.intp) - 1]
    while parents.any():
        levels, parents = np.maximum(levels, levels[parents]), parents[parents]
    return np.maximum(elevation, grid.crop_padding(levels[basins]))


def find_lowest_passes(grid: FlowGrid, basins: np.ndarray, basin_count: int) -> tuple[np.ndarray, ...]:
    """Return each pair of adjacent basins, lower index first, and its lowest pass, in ascending order of the pass."""
    pair_keys, pass_levels = [], []
    for step in (step for step in grid.steps if step > 0):
        indices = np.flatnonzero(basins[:-step] != basins[step:])
        first, second = basins[indices], basins[indices + step]
        pair_keys.append(np.minimum(first, second) * basin_count + np.maximum(first, second))
        pass_levels.append(np.maximum(grid.cells[indices], grid.cells[indices + step]))
    unique_keys, pair_indices = np.unique(np.concatenate(pair_keys), return_inverse=True)
    lowest_levels = np.full(unique_keys.size, np.inf, grid.cells.dtype)
    np.minimum.at(lowest_levels, pair_indices, np.concatenate(pass_levels))
    order = np.argsort(lowest_levels)
    return *np.divmod(unique_keys[order], basin_count), lowest_levels[order]


def accumulate_flow(filled: np.ndarray, cell_size: tuple[float, float] = (1.0, 1.0)) -> np.ndarray:
    """Return how many cells drain through each cell, itself included. `filled` has no closed depression."""
    grid = FlowGrid(filled, cell_size)
    receivers = route_flats(grid, grid.find_receivers())
    counts = np.isfinite(grid.cells).astype(np.float64)
    while receivers.any():  # Each round doubles the length of the flow paths that are summed.
        counts += np.bincount(receivers, counts, counts.size)
        counts[0], receivers = 0, receivers[receivers]
    return grid.crop_padding(counts)


def route_flats(grid: FlowGrid, receivers: np.ndarray) -> np.ndarray:
    """Direct each cell that has no lower neighbour along the shortest level path to a cell that drains."""
    from scipy.sparse import csgraph, csr_array

    is_flat = (receivers == np.arange(receivers.size)) & grid.inland_mask
    flat_indices = np.flatnonzero(is_flat)
    neighbours = flat_indices[:, None] + grid.steps
    rows, directions = np.nonzero(grid.cells[neighbours] == grid.cells[flat_indices, None])
    upstream, downstream = flat_indices[rows], neighbours[rows, directions]
    graph = csr_array((np.array(grid.step_lengths)[directions], (downstream, upstream)), (receivers.size,) * 2)
    exits = np.unique(downstream[~is_flat[downstream]])
    predecessors = csgraph.dijkstra(graph, indices=exits, min_only=True, return_predecessors=True)[1]
    return np.where(is_flat, predecessors.clip(0), receivers).astype(np.intp)
