"""The spline through scattered points on a grid of any size: from coarse to fine, by overlapping tiles."""

from dataclasses import dataclass

import numpy as np

from finedem.core.cell_points import CellPoints
from finedem.core.point_spline import MIN_GRID_SIZE, build_stiffness_bands, relax_surface
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.resampling import CUBIC_RADIUS, upsample_cubic
from finedem.core.spline import TENSION, evaluate_plane, fit_plane
from finedem.core.window import Window
from finedem.tiling import generate_windows, map_windows

TILE_SIZE = 256
TILE_HALO = 24
BLEND_RADIUS = 12  # Neighbouring tiles are blended over twice this many cells.
FIXED_RING_COUNT = 2  # The outer cells of a tile keep the coarser level's elevation and slope.
NETWORK_TILE_SIZE = 512
MAX_GAP_RADIUS = 9.0  # In cells. Sparser points are gridded on a coarser level, and that surface is refined.
CENTER_RADIUS = 0.1  # In cells. The network's residual fades out as a point comes this near to its cell's centre.
MAX_OVERSHOOT = 0.15  # As a fraction of the points' elevation range.
MAX_PLANE_POINT_COUNT = 2**20


def compute_blend_weights(tile: Window, padded: Window, shape: tuple[int, int]) -> np.ndarray:
    """Return a tile's weight in each cell of `padded`. The weights of all tiles sum to 1."""

    def compute_step(indices: np.ndarray, boundary: int) -> np.ndarray:
        return 0.5 + 0.5 * np.sin(np.pi / 2 * np.clip((indices + 0.5 - boundary) / BLEND_RADIUS, -1, 1))

    rows, columns = (
        (compute_step(indices, span.start) if span.start else np.ones(indices.shape))
        - (compute_step(indices, span.stop) if span.stop < size else 0)
        for indices, span, size in zip(np.ogrid[padded.slices], tile.slices, shape, strict=True)
    )
    return rows * columns


def upsample_window(padded_coarse: np.ndarray, window: Window) -> np.ndarray:
    """Return `window` of the grid twice as fine as a surface that is padded by CUBIC_RADIUS."""
    coarse_window = window.coarsen(2)
    source = Window(*coarse_window[:2], *coarse_window.expand(CUBIC_RADIUS).shape)
    return upsample_cubic(padded_coarse[source.slices], 2)[window.relative_to(coarse_window.refine(2)).slices]


def limit_overshoot(elevation: np.ndarray, trend: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """Smoothly limit how far `elevation` leaves both the points' range and their plane, as it does beside a blunder."""
    excess = elevation - np.clip(elevation, np.minimum(trend, lowest), np.maximum(trend, highest))
    limit = MAX_OVERSHOOT * (highest - lowest)
    return elevation - excess + limit * np.tanh(excess / limit) if limit and excess.any() else elevation


@dataclass(frozen=True)
class SplineGridder:
    """Level k has cells 2**k times as large as the output's. Each level starts from the next coarser one.

    The base level is the finest on which the gaps are narrow enough for the network. The tension and the network
    apply there, so the surface does not depend on how much finer the output's cells are. Surfaces are held relative to
    the points' least-squares plane.
    """

    plane: np.ndarray
    base_level: int
    use_network: bool
    thread_count: int
    progress: ProgressCallback

    def evaluate_trend(self, rows: np.ndarray, columns: np.ndarray, level: int) -> np.ndarray:
        return evaluate_plane(self.plane, (rows + 0.5) * 2**level - 0.5, (columns + 0.5) * 2**level - 0.5)

    def evaluate_window_trend(self, window: Window, level: int = 0) -> np.ndarray:
        rows, columns = np.ogrid[window.slices]
        return self.evaluate_trend(rows, columns, level)

    def solve_level(self, points: CellPoints, level: int = 0) -> np.ndarray:
        height, width = (max(-(-size // 2), MIN_GRID_SIZE) for size in points.shape)
        if max(points.shape) > MIN_GRID_SIZE:
            coarse = self.solve_level(points.coarsen((height, width)), level + 1)
        else:
            coarse = np.zeros((height, width), np.float32)
        surface = self.refine_surface(np.pad(coarse, CUBIC_RADIUS, "reflect", reflect_type="odd"), points, level)
        if self.use_network and level == self.base_level:
            surface = self.add_network_residual(surface, points, level)
        return surface

    def refine_surface(self, padded_coarse: np.ndarray, points: CellPoints, level: int) -> np.ndarray:
        extent = Window(0, 0, *points.shape)
        tension = TENSION * 4.0 ** (level - self.base_level)

        def solve_tile(tile: Window) -> np.ndarray:
            padded = tile.expand(TILE_HALO).intersect(extent)
            surface = upsample_window(padded_coarse, padded)
            rows, columns, values = points.select(padded)
            if len(values):
                free_mask = np.zeros(padded.shape, bool)
                free_mask[tile.expand(TILE_HALO - FIXED_RING_COUNT).intersect(extent).relative_to(padded).slices] = True
                values = values - self.evaluate_trend(rows + padded.row, columns + padded.column, level)
                bands = build_stiffness_bands(padded.shape, points.aspect_ratio, tension)
                surface = relax_surface(surface, (rows, columns, values), bands, free_mask, level < self.base_level)
            return surface * compute_blend_weights(tile, padded, points.shape)

        surface = np.zeros(points.shape, np.float32)
        tiles = generate_windows(points.shape, TILE_SIZE)
        progress = ignore_progress if level else self.progress
        for tile, weighted in map_windows(solve_tile, tiles, self.thread_count, progress, "Solving the spline"):
            surface[tile.expand(TILE_HALO).intersect(extent).slices] += weighted
        return surface

    def add_network_residual(self, surface: np.ndarray, points: CellPoints, level: int) -> np.ndarray:
        from finedem.methods.filler import load_filler

        filler, valid_mask, extent = load_filler("gridder"), points.build_valid_mask(), Window(0, 0, *points.shape)

        def predict_tile(tile: Window) -> np.ndarray:
            padded = tile.expand(filler.halo).intersect(extent)
            if not valid_mask[padded.slices].any():
                return surface[tile.slices]
            elevation = surface[padded.slices] + self.evaluate_window_trend(padded, level)
            residual = filler.predict_residual(elevation, valid_mask[padded.slices])[tile.relative_to(padded).slices]
            # A point at a cell's centre is that cell's elevation.
            positions = np.array(points.select(tile)[:2])
            cells = np.floor(positions + 0.5).astype(np.intp)
            residual[*cells] *= np.minimum(np.hypot(*(positions - cells)) / CENTER_RADIUS, 1)
            return surface[tile.slices] + residual

        result = np.empty_like(surface)
        tiles = generate_windows(points.shape, NETWORK_TILE_SIZE)
        for tile, elevation in map_windows(predict_tile, tiles, self.thread_count, self.progress, "Adding detail"):
            result[tile.slices] = elevation
        return result


def grid_spline(
    points: CellPoints,
    gap_radius: float,
    use_network: bool = False,
    thread_count: int = 1,
    progress: ProgressCallback = ignore_progress,
) -> np.ndarray:
    """Return the spline, plus the network's residual if `use_network`, in every cell of the points' grid."""
    sample = slice(None, None, -(-len(points) // MAX_PLANE_POINT_COUNT))
    plane = fit_plane(points.rows[sample], points.columns[sample], points.values[sample])
    base_level = max(int(np.ceil(np.log2(gap_radius / MAX_GAP_RADIUS))), 0)
    gridder = SplineGridder(plane, base_level, use_network, thread_count, progress)
    surface = gridder.solve_level(points)
    lowest, highest = points.values.min(), points.values.max()
    for tile in generate_windows(points.shape, TILE_SIZE):
        trend = gridder.evaluate_window_trend(tile)
        surface[tile.slices] = limit_overshoot(surface[tile.slices] + trend, trend, lowest, highest)
    return surface
