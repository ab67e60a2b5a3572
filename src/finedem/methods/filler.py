"""Applies the filler network to a spline: around each void, or to a whole tile of gridded points."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from finedem.backends.network import load_network
from finedem.core.block_raster import copy_overlap
from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile, read_model_file
from finedem.core.void_pyramid import Void, find_bounding_box
from finedem.core.window import Window
from finedem.methods.registry import WEIGHTS_DIRECTORY

MIN_WINDOW_SIZE = 24
MIN_VOID_SIZE = 3  # In cells across. Smaller voids keep the spline, whose error is then mostly the data's noise.
MAX_WHOLE_VOID_SIZE = 56  # A larger void may not fit in a block's halo, and is processed by tiles.
CONTEXT_WIDTH = 5  # More context around a void does not lower the error.
TILE_SIZE = 256
MAX_BATCH_CELL_COUNT = 2**16


@cache
def read_shipped_model(name: str) -> ModelFile:
    return read_model_file(WEIGHTS_DIRECTORY / f"{name}.safetensors")


def subtract_offsets(surfaces: np.ndarray) -> np.ndarray:
    """Return float32 elevations near zero. The network's output does not depend on the offset."""
    offsets = np.fmin.reduce(surfaces, (-2, -1), keepdims=True)
    return (surfaces - offsets).astype(np.float32, copy=False)


def compute_area(windows: Iterable[Window]) -> int:
    return sum(window.height * window.width for window in windows)


@dataclass(frozen=True)
class Filler:
    model_file: ModelFile
    ensemble: bool = False  # Average the eight flips and transpositions.

    @property
    def halo(self) -> int:
        return self.model_file.halo

    def fit_window(self, window: Window) -> Window:
        """Grow `window` on all sides to a shape that the network accepts."""
        alignment = self.model_file.alignment
        height, width = (max(size + -size % alignment, MIN_WINDOW_SIZE) for size in window.shape)
        return Window(
            window.row - (height - window.height) // 2, window.column - (width - window.width) // 2, height, width
        )

    def run_network(self, surfaces: np.ndarray, valid_masks: np.ndarray) -> np.ndarray:
        """Map (N, height, width) inputs to residuals."""
        network = load_network(self.model_file)
        inputs, residuals = np.stack([subtract_offsets(surfaces), valid_masks.astype(np.float32)])[:, :, None], []
        for orientation in range(8 if self.ensemble else 1):
            axes = tuple(axis for axis in (-1, -2) if orientation & -axis)
            oriented = np.flip(inputs, axes).mT if orientation & 4 else np.flip(inputs, axes)
            surface, valid_mask = np.ascontiguousarray(oriented)
            residual = network.run(surface=surface, valid_mask=valid_mask)["residual"][:, 0]
            residuals.append(np.flip(residual.mT if orientation & 4 else residual, axes))
        return np.mean(residuals, 0) if self.ensemble else residuals[0]

    def predict_windows(self, surface: np.ndarray, valid_mask: np.ndarray, windows: list[Window]) -> list[np.ndarray]:
        """Return the residual in each of the fitted `windows`, which may extend outside the arrays."""
        extent, indices_by_shape = Window(0, 0, *surface.shape), defaultdict(list)
        residuals: dict[int, np.ndarray] = {}
        for index, window in enumerate(windows):
            indices_by_shape[window.shape].append(index)
        for shape, all_indices in indices_by_shape.items():
            batch_size = max(MAX_BATCH_CELL_COUNT // (shape[0] * shape[1]), 1)
            for start in range(0, len(all_indices), batch_size):
                indices = all_indices[start : start + batch_size]
                surfaces = np.full((len(indices), *shape), np.nan, surface.dtype)
                valid_masks = np.zeros((len(indices), *shape), bool)
                for position, index in enumerate(indices):
                    copy_overlap(surface, extent, surfaces[position], windows[index])
                    copy_overlap(valid_mask, extent, valid_masks[position], windows[index])
                residuals.update(zip(indices, self.run_network(surfaces, valid_masks), strict=True))
        return [residuals[index] for index in range(len(windows))]

    def predict_residual(self, surface: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
        """Return the residual of every cell of `surface`, in which NaN marks cells outside the raster."""
        extent = Window(0, 0, *surface.shape)
        window = Window(0, 0, *self.fit_window(extent).shape)
        return self.predict_windows(surface, valid_mask, [window])[0][extent.slices]

    def predict_tiles(self, surface: np.ndarray, valid_mask: np.ndarray, mask: np.ndarray, block: Window) -> np.ndarray:
        """Return the residual in the cells of `block` that `mask` marks, and 0 in the other cells of `surface`."""
        extent, residual = Window(0, 0, *surface.shape), np.zeros(surface.shape, np.float32)
        for row in range(block.row, block.row_stop, TILE_SIZE):
            for column in range(block.column, block.column_stop, TILE_SIZE):
                tile = Window(row, column, TILE_SIZE, TILE_SIZE).intersect(block)
                if mask[tile.slices].any():
                    box = find_bounding_box(mask[tile.slices])
                    part = Window(row + box.row, column + box.column, *box.shape)
                    window = self.fit_window(part.expand(self.halo).intersect(extent).align(self.model_file.alignment))
                    [prediction] = self.predict_windows(surface, valid_mask, [window])
                    residual[part.slices] = prediction[part.relative_to(window).slices] * mask[part.slices]
        return residual

    def plan_windows(self, voids: list[Void], block: Window) -> dict[Void, Window]:
        """Give each small void its own window, unless tiles cost less.

        A small void that crosses the block's limits always gets one, so that it is predicted alike in each block.
        """
        small_voids = (void for void in voids if max(void.window.shape) <= MAX_WHOLE_VOID_SIZE)
        windows = {void: self.fit_window(void.window.expand(CONTEXT_WIDTH)) for void in small_voids}
        if compute_area(windows.values()) <= compute_area([block.expand(2 * self.halo)]):
            return windows
        return {void: window for void, window in windows.items() if void.window.intersect(block) != void.window}

    def predict_voids(self, surface: np.ndarray, labels: np.ndarray, voids: list[Void], block: Window) -> np.ndarray:
        voids, valid_mask = [void for void in voids if max(void.window.shape) >= MIN_VOID_SIZE], labels == 0
        windows, residual = self.plan_windows(voids, block), np.zeros(surface.shape, np.float32)
        if tiled_labels := [void.label for void in voids if void not in windows]:
            residual = self.predict_tiles(surface, valid_mask, np.isin(labels, tiled_labels), block)
        predictions = self.predict_windows(surface, valid_mask, list(windows.values()))
        for (void, window), prediction in zip(windows.items(), predictions, strict=True):
            box, values = void.window.slices, prediction[void.window.relative_to(window).slices]
            np.copyto(residual[box], values, where=labels[box] == void.label)
        return residual[block.slices]


def load_filler(model: str | Path = "filler", ensemble: bool = False) -> Filler:
    """`model` is a path, or names a shipped model: `filler` for voids, or `gridder` for survey points."""
    model_file = read_model_file(model) if isinstance(model, Path) else read_shipped_model(model)
    if model_file.architecture != "filler":
        raise InvalidInputError(f"{model} has architecture {model_file.architecture}, and filling needs filler")
    return Filler(model_file, ensemble)
