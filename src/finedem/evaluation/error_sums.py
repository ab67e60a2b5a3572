"""The per-cell work of the metrics: additive sums. It dominates the run time of `compare`.

Arrays are processed in flat float32 blocks that fit the CPU cache, so that every operation is contiguous.
"""

import math
import zlib
from dataclasses import dataclass, field
from typing import Self

import numpy as np

SLOPE_CLASS_LIMITS = (0, 2, 5, 15, 30, 45, 90)  # In degrees.
ASPECT_MIN_CLASS = 1  # Aspect is unstable on level ground, so it is scored from this slope class up.
BLOCK_CELL_COUNT = 49_152
MAX_ORDER_STATISTIC_COUNT = 2**23
# Minimax coefficients of atan(x) / x in x², highest first, on [0, 1] (Abramowitz and Stegun, 4.4.49).
ARCTANGENT_COEFFICIENTS = (
    0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393, -0.1420889944, 0.1999355085, -0.3333314528,
)  # fmt: skip


@dataclass
class ErrorSums:
    """Sums of `result - reference`. The derivative sums cover the cells whose 3×3 neighbourhood is valid in both."""

    cell_count: int = 0
    error: float = 0.0
    absolute_error: float = 0.0
    squared_error: float = 0.0
    max_absolute_error: float = 0.0
    max_reference: float = -math.inf
    interior_cell_count: int = 0
    roughness_difference: float = 0.0
    squared_slope_error: float = 0.0  # In radians².
    aspect_error: float = 0.0  # In radians.
    squared_curvature_error: float = 0.0
    # One row per slope class: the cell count, and the sums of the error and of its square.
    slope_classes: np.ndarray = field(default_factory=lambda: np.zeros((len(SLOPE_CLASS_LIMITS) - 1, 3)))
    order_statistics: list[np.ndarray] = field(default_factory=list)  # Evenly spaced, for the quantile metrics.

    def add(self, other: Self) -> None:
        for name, value in vars(other).items():
            own_value = getattr(self, name)
            setattr(self, name, max(own_value, value) if name.startswith("max_") else own_value + value)


def choose_quantile_stride(cell_count: int) -> int:
    """Return n such that keeping every n-th sorted error bounds memory. At 1, quantiles are exact."""
    return max(math.ceil(cell_count / MAX_ORDER_STATISTIC_COUNT), 1)


def add_elevation_errors(sums: ErrorSums, result: np.ndarray, reference: np.ndarray, quantile_stride: int = 1) -> None:
    """Add the cells that are valid in both 2-D arrays."""
    block_height = max(BLOCK_CELL_COUNT // result.shape[1], 1)
    for start in range(0, len(result), block_height):
        references = reference[start : start + block_height]
        errors = (result[start : start + block_height] - references).astype(np.float32, copy=False)
        if not (valid_mask := np.isfinite(errors)).all():
            errors, references = errors[valid_mask], references[valid_mask]
        if errors.size == 0:
            continue
        errors = errors.ravel()
        magnitudes = abs(errors)
        sums.cell_count += errors.size
        sums.error += float(errors.sum())
        sums.absolute_error += float(magnitudes.sum())
        sums.squared_error += float(np.square(errors).sum())
        sums.max_absolute_error = max(sums.max_absolute_error, float(magnitudes.max()))
        sums.max_reference = max(sums.max_reference, float(references.max()))
        if quantile_stride > 1:
            phase = zlib.crc32(errors[:64].data) % quantile_stride  # A fixed one would bias the tails.
            errors.sort()
            errors = errors[phase::quantile_stride].copy()
        sums.order_statistics.append(errors)


def add_derivative_errors(
    sums: ErrorSums,
    result: np.ndarray,
    reference: np.ndarray,
    cell_sizes: np.ndarray | None,
    score_mask: np.ndarray | None = None,
) -> None:
    """Add the cells of `score_mask` whose 3×3 neighbourhood lies inside both arrays, and is valid in both.

    `cell_sizes` holds each row's (row, column) spacing in the elevations' unit, in the shape (2, height).
    """
    height, width = result.shape
    block_height = max(BLOCK_CELL_COUNT // width, 8)
    for start in range(0, height - 2 if width > 2 else 0, block_height):
        rows = slice(start, start + block_height + 2)
        block = Block(result[rows], reference[rows], None if score_mask is None else score_mask[rows])
        if block.interior_mask.any():
            block.add_errors(sums, None if cell_sizes is None else cell_sizes[:, rows])


class Block:
    """Some rows of both arrays, flattened. Per-cell arrays cover the *centres*: the cells with eight neighbours."""

    def __init__(self, result: np.ndarray, reference: np.ndarray, score_mask: np.ndarray | None) -> None:
        self.width = width = result.shape[1]
        self.result, self.reference = result.ravel(), reference.ravel()
        centers = slice(width + 1, -width - 1)
        error = (self.result - self.reference).astype(np.float32, copy=False)
        valid_mask = np.isfinite(error)
        row_mask = valid_mask[:-2] & valid_mask[1:-1] & valid_mask[2:]
        self.interior_mask = row_mask[: -2 * width] & row_mask[width:-width] & row_mask[2 * width :]
        self.interior_mask[width - 2 :: width] = self.interior_mask[width - 1 :: width] = False  # Rows wrap here.
        if score_mask is not None:
            self.interior_mask &= score_mask.ravel()[centers]
        if not valid_mask.all():  # Finite placeholders, so that a weight of 0 removes them from the sums.
            self.result, self.reference, error = (
                np.where(valid_mask, values, 0) for values in (self.result, self.reference, error)
            )
        self.error = error[centers]

    def add_errors(self, sums: ErrorSums, row_sizes: np.ndarray | None) -> None:
        weights = self.interior_mask.astype(np.float32)
        result, reference = Derivatives(self.result, self.width), Derivatives(self.reference, self.width)
        sums.interior_cell_count += int(np.count_nonzero(self.interior_mask))
        sums.roughness_difference += float((result.roughness - reference.roughness) @ weights)
        if row_sizes is None:
            return
        row_factor, column_factor = (self.broadcast_rows(1 / (8 * sizes)) for sizes in row_sizes)
        curvature_error = (result.row_curvature - reference.row_curvature) * (64 * row_factor**2)
        curvature_error += (result.column_curvature - reference.column_curvature) * (64 * column_factor**2)
        sums.squared_curvature_error += float((curvature_error * weights) @ curvature_error)

        p, q = result.horn_column * column_factor, result.horn_row * row_factor
        reference_p, reference_q = reference.horn_column * column_factor, reference.horn_row * row_factor
        gradient, reference_gradient = np.sqrt(p * p + q * q), np.sqrt(reference_p**2 + reference_q**2)
        # The tangent subtraction formula needs one arctangent in place of two.
        slope_error = compute_angle(abs(gradient - reference_gradient), 1 + gradient * reference_gradient)
        sums.squared_slope_error += float((slope_error * weights) @ slope_error)

        # A level result has no aspect: it scores 90°, the mean error of a random one.
        cross_product = abs(p * reference_q - q * reference_p) + (gradient == 0)
        aspect_error = compute_angle(cross_product, p * reference_p + q * reference_q)
        squared_error, remaining_mask = self.error * self.error, self.interior_mask
        for index, limit in enumerate(SLOPE_CLASS_LIMITS[1:]):
            steeper_mask = remaining_mask & (reference_gradient >= math.tan(math.radians(limit)))
            class_mask = remaining_mask ^ steeper_mask
            if class_count := np.count_nonzero(class_mask):
                weights = class_mask.astype(np.float32)
                sums.slope_classes[index] += (class_count, self.error @ weights, squared_error @ weights)
                if index >= ASPECT_MIN_CLASS:
                    sums.aspect_error += float(aspect_error @ weights)
            remaining_mask = steeper_mask

    def broadcast_rows(self, row_values: np.ndarray) -> np.ndarray | np.float32:
        """Return one value per centre cell, or a scalar if the rows agree."""
        if row_values.min() == row_values.max():
            return np.float32(row_values[0])
        return np.repeat(row_values[1:-1].astype(np.float32), self.width)[1:-1]


class Derivatives:
    """3×3 stencils of a flat array, from first differences only, so that float32 loses nothing to high elevations."""

    def __init__(self, elevation: np.ndarray, width: int) -> None:
        across = (elevation[1:] - elevation[:-1]).astype(np.float32, copy=False)
        down = (elevation[width:] - elevation[:-width]).astype(np.float32, copy=False)
        above, middle, below = slice(-2 * width), slice(width, -width), slice(2 * width, None)
        across_span, across_bend = across[1:] + across[:-1], across[1:] - across[:-1]
        down_span, down_bend = down[width:] + down[:-width], down[width:] - down[:-width]
        self.column_curvature, self.row_curvature = across_bend[middle], down_bend[1:-1]
        self.horn_column = across_span[above] + across_span[below] + 2 * across_span[middle]
        span_sum = down_span[:-2] + down_span[1:-1] + down_span[2:]
        self.horn_row = span_sum + down_span[1:-1]
        # Three values' squared deviations sum to span²/2 + bend²/6. Add those within rows and between the row means.
        within_rows = 3 * across_span**2 + across_bend**2
        bend_sum = down_bend[:-2] + down_bend[1:-1] + down_bend[2:]
        total = within_rows[above] + within_rows[middle] + within_rows[below] + span_sum**2 + bend_sum**2 * (1 / 3)
        self.roughness = np.sqrt(total * (1 / 48))


def compute_angle(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return `arctan2(y, x)` for y ≥ 0 to float32 precision. NumPy's own is not vectorized on AVX2."""
    magnitude = abs(x)
    ratio = np.minimum(y, magnitude) / (np.maximum(y, magnitude) + 1e-30)
    square = ratio * ratio
    angle = ARCTANGENT_COEFFICIENTS[0] * square
    for coefficient in ARCTANGENT_COEFFICIENTS[1:]:
        angle += coefficient
        angle *= square
    angle += 1
    angle *= ratio
    for mask, reflection in ((y > magnitude, math.pi / 2), (x < 0, math.pi)):
        if mask.any():
            angle = abs(mask * np.float32(reflection) - angle)
    return angle
