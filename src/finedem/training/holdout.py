"""Spatial hold-out. Validation blocks select the weights, test blocks score them, and training sees neither."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from finedem.core.raster import ArrayRaster
from finedem.core.window import Window

BUFFER_WIDTH = 2  # Coarse cells around a held-out block that training does not see either.
MIN_BLOCK_SIZE, MAX_BLOCK_SIZE = 12, 64  # In coarse cells.
MIN_VALID_FRACTION = 0.25
STRIP_FRACTION = 0.25
SCATTERED_BLOCK_COUNT, SCATTERED_GROUP_SIZE = 100, 6
MAX_VALIDATION_BLOCK_COUNT, MAX_TEST_BLOCK_COUNT = 24, 96
MIN_GAIN = 0.005  # A smaller relative difference in error is a tie.


@dataclass(frozen=True, eq=False)
class Region:
    """A north-up coarse grid and the reference under it, in one unit, with NaN in voids."""

    coarse: ArrayRaster
    reference: np.ndarray

    @property
    def scale(self) -> int:
        return len(self.reference) // self.coarse.shape[0]

    def compute_valid_mask(self) -> np.ndarray:
        """Return where the coarse cell and the reference at its centre are both valid."""
        centers = self.reference[self.scale // 2 :: self.scale, self.scale // 2 :: self.scale]
        return np.isfinite(centers) & np.isfinite(self.coarse.array)


class Block(NamedTuple):
    region: Region
    window: Window  # In coarse cells.

    @property
    def reference(self) -> np.ndarray:
        return self.region.reference[self.window.refine(self.region.scale).slices]

    @property
    def has_terrain(self) -> bool:
        valid_values = self.reference[np.isfinite(self.reference)]
        return valid_values.size > MIN_VALID_FRACTION * self.reference.size and bool(np.ptp(valid_values) > 0)


@dataclass(frozen=True)
class Holdout:
    validation_blocks: list[Block]
    test_blocks: list[Block]
    excluded_blocks: list[Block]  # All that training must not see.

    def mask_reference(self, region: Region) -> np.ndarray:
        """Return the part of the reference that training may see, with NaN elsewhere."""
        reference = region.reference.copy()
        for block in self.excluded_blocks:
            if block.region is region:
                window = block.window.expand(BUFFER_WIDTH).intersect(region.coarse.window)
                reference[window.refine(region.scale).slices] = np.nan
        return reference


def divide_window(window: Window, row_count: int, column_count: int) -> list[Window]:
    rows = (window.row + window.height * index // row_count for index in range(row_count + 1))
    columns = (window.column + window.width * index // column_count for index in range(column_count + 1))
    limits = product(pairwise(rows), pairwise(columns))
    return [Window.from_limits(top, left, bottom, right) for (top, bottom), (left, right) in limits]


def list_blocks(region: Region, area: Window, size: int) -> list[Block]:
    windows = divide_window(area, *(max(round(extent / size), 1) for extent in area.shape))
    return [block for window in windows if (block := Block(region, window)).has_terrain]


def draw_blocks(
    candidates: Sequence[Block], group_size: int, generator: np.random.Generator
) -> tuple[list[Block], list[Block]]:
    """Draw one validation block and one test block from each group of consecutive candidates, so both are spread."""
    if len(candidates) < group_size:
        return [], []
    groups = np.array_split(np.arange(len(candidates)), len(candidates) // group_size)
    draws = generator.permutation([generator.choice(group, 2, replace=False) for group in groups])
    return (
        [candidates[index] for index in draws[:MAX_VALIDATION_BLOCK_COUNT, 0]],
        [candidates[index] for index in draws[:MAX_TEST_BLOCK_COUNT, 1]],
    )


def hold_out_scattered_blocks(regions: Sequence[Region], seed: int) -> Holdout:
    """Hold out up to a third of the area in small blocks, for a recipe that can mask its loss."""
    cell_count = sum(int(region.compute_valid_mask().sum()) for region in regions)
    size = int(np.clip((cell_count / SCATTERED_BLOCK_COUNT) ** 0.5, MIN_BLOCK_SIZE, MAX_BLOCK_SIZE))
    candidates = [block for region in regions for block in list_blocks(region, region.coarse.window, size)]
    validation_blocks, test_blocks = draw_blocks(candidates, SCATTERED_GROUP_SIZE, np.random.default_rng(seed))
    return Holdout(validation_blocks, test_blocks, validation_blocks + test_blocks)


def choose_strip(region: Region, generator: np.random.Generator) -> Window:
    """Return a strip across one end of the longer axis that holds STRIP_FRACTION of the valid, non-flat cells."""
    elevation, (height, width) = region.coarse.array, region.coarse.shape
    valid_mask = region.compute_valid_mask() & (np.diff(elevation, prepend=elevation[:, :1]) != 0)
    cumulative_counts = valid_mask.sum(1 if height >= width else 0).cumsum()
    low, high = np.searchsorted(cumulative_counts, np.array([STRIP_FRACTION, 1 - STRIP_FRACTION]) * valid_mask.sum())
    start, stop = (0, int(low) + 1) if generator.random() < 0.5 else (int(high), len(cumulative_counts))
    return Window.from_limits(start, 0, stop, width) if height >= width else Window.from_limits(0, start, height, stop)


def hold_out_strips(regions: Sequence[Region], seed: int) -> Holdout:
    """Hold out one strip of each region, which leaves room for a recipe that needs large void-free patches."""
    generator = np.random.default_rng(seed)
    strips = [Block(region, choose_strip(region, generator)) for region in regions]
    candidates = []
    for region, window in strips:
        size = int(np.clip(max(window.shape) // 6, MIN_BLOCK_SIZE, MAX_BLOCK_SIZE))
        candidates += list_blocks(region, window, size)
    return Holdout(*draw_blocks(candidates, 2, generator), strips)


def is_significant_gain(error_ratio: float, win_count: int, block_count: int) -> bool:
    """Return whether a model beats another: by MIN_GAIN over all test blocks, and in most of them."""
    return error_ratio <= 1 - MIN_GAIN and 2 * win_count > block_count
