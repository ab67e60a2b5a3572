"""The classical gridding methods: linear interpolation on a Delaunay triangulation, and inverse distance weighting."""

from collections.abc import Callable

import numpy as np

from finedem.core.cell_points import CellPoints
from finedem.core.limits import check_memory
from finedem.core.window import Window

IDW_NEIGHBOR_COUNT = 12
TIN_BYTES_PER_POINT = 900

type WindowInterpolator = Callable[[Window], np.ndarray]


def create_tin_interpolator(points: CellPoints) -> WindowInterpolator:
    """Cells outside the points' convex hull are NaN."""
    from scipy.interpolate import LinearNDInterpolator

    remedy = "choose a coarser --res or another --method"
    check_memory(len(points) * TIN_BYTES_PER_POINT, f"a triangulation of {len(points):,} points", remedy)
    interpolator = LinearNDInterpolator(points.scale_positions(points.rows, points.columns), points.values)
    interpolator(interpolator.points[:1])  # Computes the barycentric transforms once, before threads share them.
    return lambda window: interpolator(points.scale_positions(*np.ogrid[window.slices])).reshape(window.shape)


def create_idw_interpolator(points: CellPoints) -> WindowInterpolator:
    """Weights the nearest points by their inverse squared distances."""
    tree, neighbor_count = points.tree, min(IDW_NEIGHBOR_COUNT, len(points))

    def interpolate_window(window: Window) -> np.ndarray:
        distances, indices = tree.query(points.scale_positions(*np.ogrid[window.slices]), neighbor_count)
        weights = 1 / (distances**2 + 1e-20)
        return ((weights * points.values[indices]).sum(1) / weights.sum(1)).reshape(window.shape)

    return interpolate_window
