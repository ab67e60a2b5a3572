"""The gaps between points: their typical width, and which cells lie too far inside one."""

import numpy as np

from finedem.core.cell_points import CellPoints
from finedem.core.window import Window

PROBE_POINT_COUNT = 1000
PROBE_DIRECTION_COUNT = 12
PROBE_STEP = 2**0.25
MIN_CLEARANCE = 0.8  # A probe is in its point's gap while no point is nearer than this fraction of its own.
MASK_BLOCK_SIZE = 4


def measure_gap_radii(points: CellPoints) -> np.ndarray:
    """Return the radius of the widest gap beside each of a sample of points, in column spacings.

    That is about the point spacing for scattered points, and half the line spacing for contours or ship tracks. The
    space between distant clusters borders few points, so it does not affect the central quantiles.
    """
    from scipy.spatial import ConvexHull

    tree = points.tree
    sample = np.random.default_rng(0).choice(len(points), min(len(points), PROBE_POINT_COUNT), replace=False)
    origins = tree.data[sample]
    equations = ConvexHull(origins, qhull_options="QJ").equations  # The outside is no gap.
    angles = np.linspace(0, 2 * np.pi, PROBE_DIRECTION_COUNT, endpoint=False)
    directions = np.c_[np.sin(angles), np.cos(angles)]
    point_indices, direction_indices = np.indices((len(origins), len(directions))).reshape(2, -1)
    radius = 0.5
    radii = np.full(len(origins), radius)
    while len(point_indices):
        radius *= PROBE_STEP
        probes = origins[point_indices] + radius * directions[direction_indices]
        is_clear = tree.query(probes)[0] >= MIN_CLEARANCE * radius
        is_clear[is_clear] = (probes[is_clear] @ equations[:, :2].T + equations[:, 2]).max(1) <= 0
        point_indices, direction_indices = point_indices[is_clear], direction_indices[is_clear]
        radii[point_indices] = radius
    return radii


def find_distant_cells(points: CellPoints, window: Window, max_distance: float) -> np.ndarray:
    """Return the mask of cells in `window` whose centres are over `max_distance` column spacings from every point."""
    # One query at the centre of a block decides all its cells, unless the limit passes through the block.
    blocks = window.coarsen(MASK_BLOCK_SIZE)
    half_size = (MASK_BLOCK_SIZE - 1) / 2
    rows, columns = (indices * MASK_BLOCK_SIZE + half_size for indices in np.ogrid[blocks.slices])
    margin = half_size * np.hypot(points.aspect_ratio, 1) + 1e-6
    distances = points.tree.query(points.scale_positions(rows, columns), distance_upper_bound=max_distance + margin)[0]
    distances = distances.reshape(blocks.shape).repeat(MASK_BLOCK_SIZE, 0).repeat(MASK_BLOCK_SIZE, 1)
    distances = distances[window.relative_to(blocks.refine(MASK_BLOCK_SIZE)).slices]
    rows, columns = np.nonzero(abs(distances - max_distance) <= margin) if np.isfinite(max_distance) else ([], [])
    if len(rows):
        positions = points.scale_positions(rows + window.row, columns + window.column)
        distances[rows, columns] = points.tree.query(positions)[0]
    return distances > max_distance
