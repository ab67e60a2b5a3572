"""The classical baselines: inverse distance weighting, MATLAB's bicubic, back-projection and the cubic spline."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from finedem.core.bicubic import (
    BACK_PROJECTION_ITERATIONS,
    KERNEL_RADIUS,
    Kernel,
    apply_separable_matrices,
    build_resize_matrix,
    downsample_bicubic,
    upsample_bicubic,
)
from finedem.core.raster import Raster
from finedem.core.resampling import evaluate_keys_kernel
from finedem.core.voids import RADIUS_PER_RING, extrapolate_voids
from finedem.core.window import Window
from finedem.methods.base import Bands, Invariant, Method, MethodOptions, Predictor, Tile

IDW_RADIUS = 2  # In coarse cells per axis: paper 1's six fine cells at scale 3.
BLUR_SIGMA = 0.8  # In coarse cells.
PREFILTER_HALO = 16  # The prefilters' impulse responses fall below 1e-6 within it.


class IdwPredictor(Predictor):
    halo = IDW_RADIUS

    def __init__(self, options: MethodOptions) -> None:
        self.scale = options.scale
        subcell_offsets = (2 * np.arange(self.scale) + 1 - self.scale) / (2 * self.scale)
        distances = abs(np.arange(-IDW_RADIUS, IDW_RADIUS + 1)[:, None] - subcell_offsets)
        row_distances, column_distances = distances[:, None, :, None], distances[None, :, None, :]
        # The floor gives a sample all the weight at its own position.
        weights = 1 / np.maximum(row_distances**2 + column_distances**2, 2.0**-40)
        weights *= np.maximum(row_distances, column_distances) <= IDW_RADIUS
        self.weights = weights.reshape(-1, self.scale**2).astype(np.float32)

    def predict_tile(self, tile: Tile) -> Bands:
        valid_mask = np.isfinite(tile.elevation)
        with np.errstate(invalid="ignore"):  # No sample in range gives 0 / 0, a void.
            fine = self.sum_neighbours(np.nan_to_num(tile.elevation)) / self.sum_neighbours(valid_mask)
        height, width = (size - 2 * self.halo for size in valid_mask.shape)
        fine = fine.reshape(height, width, self.scale, self.scale).transpose(0, 2, 1, 3)
        return {"elevation": fine.reshape(height * self.scale, width * self.scale)}

    def sum_neighbours(self, values: np.ndarray) -> np.ndarray:
        neighbours = sliding_window_view(values.astype(np.float32, copy=False), (2 * IDW_RADIUS + 1,) * 2)
        return neighbours.reshape(-1, len(self.weights)) @ self.weights


class BicubicPredictor(Predictor):
    halo = KERNEL_RADIUS * (1 + RADIUS_PER_RING)

    def __init__(self, options: MethodOptions) -> None:
        self.scale = options.scale

    def predict_tile(self, tile: Tile) -> Bands:
        return {"elevation": interpolate_tile(mirror_edges(tile, KERNEL_RADIUS), self, evaluate_keys_kernel)}


class BlurredCubicPredictor(BicubicPredictor):
    halo = PREFILTER_HALO

    def predict_tile(self, tile: Tile) -> Bands:
        from scipy.ndimage import gaussian_filter

        # Convolutions commute, so the blur can run on the coarse grid.
        blurred = gaussian_filter(
            extrapolate_voids(tile.elevation, 2 * KERNEL_RADIUS), BLUR_SIGMA, radius=KERNEL_RADIUS
        )
        return {"elevation": interpolate_tile(blurred, self, evaluate_keys_kernel)}


class BackProjectionPredictor(Predictor):
    """Paper 2's iteration. It is linear, so it runs on the coarse grid and upsamples once, with the same result."""

    halo = PREFILTER_HALO

    def __init__(self, options: MethodOptions) -> None:
        self.scale = scale = options.scale
        # The round trip `down(up(x))` is a separable filter of 7 taps.
        impulse = np.eye(1, 15, 7)
        upsampled = upsample_bicubic(impulse, scale)
        if options.source.source_type == "antialiased":
            round_trip = downsample_bicubic(upsampled, scale)[0]
        elif options.source.source_type == "point":
            round_trip = build_resize_matrix(15 * scale, 15, antialias=False) @ upsampled[0]
        else:
            round_trip = upsampled[0].reshape(-1, scale).mean(axis=1)
        self.taps = round_trip[4:-4]

    def predict_tile(self, tile: Tile) -> Bands:
        coefficients = mirror_edges(tile, len(self.taps) // 2)
        residual = np.nan_to_num(coefficients - filter_separably(coefficients, self.taps))
        for _ in range(BACK_PROJECTION_ITERATIONS):
            coefficients += residual
            residual -= filter_separably(residual, self.taps)
        return {"elevation": interpolate_tile(coefficients, self, evaluate_keys_kernel)}


class SplinePredictor(Predictor):
    """SciPy's interpolating cubic B-spline, evaluated one axis at a time, which is faster than `ndimage.zoom`."""

    halo = PREFILTER_HALO

    def __init__(self, options: MethodOptions) -> None:
        self.scale = options.scale

    def predict_tile(self, tile: Tile) -> Bands:
        from scipy.ndimage import spline_filter

        elevation = extrapolate_voids(tile.elevation)
        # The recursive prefilter would spread NaN. Filtering only the correction, which is 0 on a plane, avoids that.
        residual = np.nan_to_num(elevation - filter_separably(elevation, np.array([1, 4, 1]) / 6))
        coefficients = elevation + spline_filter(residual, output=np.float32)
        return {"elevation": interpolate_tile(coefficients, self, evaluate_spline_kernel)}


def evaluate_spline_kernel(distance: np.ndarray) -> np.ndarray:
    return (np.maximum(2 - abs(distance), 0) ** 3 - 4 * np.maximum(1 - abs(distance), 0) ** 3) / 6


def filter_separably(array: np.ndarray, taps: np.ndarray) -> np.ndarray:
    from scipy.ndimage import correlate1d

    return correlate1d(correlate1d(array, taps, axis=0), taps, axis=1)


def mirror_edges(tile: Tile, ring_count: int) -> np.ndarray:
    """Extrapolate `ring_count` cells into voids, and mirror the tile at the raster's edges, as MATLAB does."""
    interior = tile.window.intersect(Window(0, 0, *tile.raster_shape)).relative_to(tile.window)
    height, width = tile.window.shape
    padding = ((interior.row, height - interior.row_stop), (interior.column, width - interior.column_stop))
    return np.pad(extrapolate_voids(tile.elevation[interior.slices], ring_count), padding, "symmetric")


def interpolate_tile(coefficients: np.ndarray, predictor: Predictor, kernel: Kernel) -> np.ndarray:
    """Return the fine cells inside the predictor's halo."""
    margin = predictor.halo * predictor.scale
    row_matrix, column_matrix = (
        build_resize_matrix(size, size * predictor.scale, kernel)[margin:-margin] for size in coefficients.shape
    )
    return apply_separable_matrices(coefficients, row_matrix, column_matrix)


@dataclass
class BaselineMethod(Method):
    name: str
    description: str
    create_predictor: Callable[[MethodOptions], Predictor]
    invariants: frozenset[Invariant] = Method.invariants
    source_types: tuple[str, ...] = ()

    def prepare_predictor(self, raster: Raster, options: MethodOptions) -> Predictor:
        return self.create_predictor(options)


METHODS = (
    BaselineMethod(
        "idw",
        "Inverse distance weighting (power 2) within two cells",
        IdwPredictor,
        Method.invariants | {Invariant.SAMPLES},
    ),
    BaselineMethod(
        "bicubic",
        "Bicubic interpolation with mirrored edges, as in MATLAB",
        BicubicPredictor,
        Method.invariants | {Invariant.SAMPLES},
    ),
    BaselineMethod(
        "back-projection",
        "Bicubic, corrected until downsampling it gives the input",
        BackProjectionPredictor,
        source_types=("generic", "area", "point", "antialiased"),
    ),
    BaselineMethod(
        "spline",
        "SciPy's interpolating cubic B-spline",
        SplinePredictor,
        Method.invariants | {Invariant.SAMPLES, Invariant.PLANE},
    ),
)

# Not in the registry: `evaluate` scores it on real pairs, to show what smoothing alone gains.
BLURRED_CUBIC = BaselineMethod("blurred-cubic", "Bicubic, then a Gaussian blur", BlurredCubicPredictor, frozenset())


def create_method(name: str) -> Method:
    return next(method for method in METHODS if method.name == name)
