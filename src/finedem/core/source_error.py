"""The random error of radar products, which an uncertainty estimate must include to be read as total error."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from finedem.core.errors import InvalidInputError
from finedem.core.neighborhoods import crop_border
from finedem.core.raster import RasterInfo

SMOOTHING_WEIGHTS = np.array([1, 2, 3, 4, 3, 2, 1], np.float32)
SOURCE_ERROR_HALO = len(SMOOTHING_WEIGHTS) // 2 + 2  # One cell for the differences and one for the interpolation.


class RadarProduct(NamedTuple):
    spacing: float  # In metres; used where the cell size is unknown.
    level_error: float  # The standard error on level ground, in metres.


RADAR_PRODUCTS = {
    "srtm1": RadarProduct(30.0, 2.5),
    "srtm3": RadarProduct(90.0, 2.5),
    "copernicus": RadarProduct(30.0, 1.2),
}
SLOPE_ERROR = 13.7  # The standard error per unit of gradient, in metres. benchmarks/uncertainty.py fits it.
# For a radar type, most of the network's sigma is the noise that training simulated, which the source's error replaces.
NETWORK_SIGMA_WEIGHT = 0.3


def check_source_error(source_error: float | None) -> None:
    if source_error is not None and not (math.isfinite(source_error) and source_error >= 0):
        raise InvalidInputError(f"--source-error must be zero or a positive number of metres, not {source_error}")


def add_source_error(
    sigma: np.ndarray,
    elevation: np.ndarray,
    halo: int,
    source_type: str,
    info: RasterInfo,
    source_error: float | None = None,
) -> np.ndarray:
    """Combine a tile's fine `sigma` with the source's own error, which `source_error` (in metres) overrides.

    `elevation` is the coarse tile, with a `halo` of at least SOURCE_ERROR_HALO cells; `sigma` has none.
    """
    if source_type in RADAR_PRODUCTS:
        sigma = NETWORK_SIGMA_WEIGHT * sigma
    if source_error is not None:
        return np.hypot(sigma, np.float32(source_error / info.metres_per_unit))
    if source_type not in RADAR_PRODUCTS:
        return sigma
    error = estimate_radar_error(crop_border(elevation, halo - SOURCE_ERROR_HALO), source_type, info)
    return np.hypot(sigma, upsample_linear(error, len(sigma) // (len(elevation) - 2 * halo)))


def estimate_radar_error(
    elevation: np.ndarray, source_type: str, info: RasterInfo, slope_error: float = SLOPE_ERROR
) -> np.ndarray:
    """Return the standard error of coarse cells, in their unit. It loses SOURCE_ERROR_HALO - 1 cells a side."""
    product, metres_per_unit = RADAR_PRODUCTS[source_type], np.float32(info.metres_per_unit)
    gradient = compute_local_gradient(elevation * metres_per_unit, info.cell_size or (product.spacing, product.spacing))
    return np.hypot(np.float32(product.level_error), np.float32(slope_error) * gradient) / metres_per_unit


def compute_local_gradient(elevation: np.ndarray, cell_size: tuple[float, float]) -> np.ndarray:
    """Return the RMS gradient around each cell, ignoring voids."""
    row_gradient = (elevation[2:, 1:-1] - elevation[:-2, 1:-1]) / np.float32(2 * cell_size[0])
    column_gradient = (elevation[1:-1, 2:] - elevation[1:-1, :-2]) / np.float32(2 * cell_size[1])
    squares = row_gradient**2 + column_gradient**2
    sums = np.stack([np.nan_to_num(squares), np.isfinite(squares)])
    for axis in (1, 2):
        sums = sliding_window_view(sums, len(SMOOTHING_WEIGHTS), axis=axis) @ SMOOTHING_WEIGHTS
    return np.sqrt(sums[0] / np.maximum(sums[1], 1))


def upsample_linear(padded: np.ndarray, scale: int) -> np.ndarray:
    """Interpolate `padded`, which has one extra cell on each side, at the centres of cells `scale` times finer."""
    for _ in range(2):
        positions = (np.arange((len(padded) - 2) * scale) + 0.5) / scale + 0.5
        indices = positions.astype(np.intp)
        weights = (positions - indices).astype(np.float32)[:, None]
        padded = (padded[indices] * (1 - weights) + padded[indices + 1] * weights).T
    return padded
