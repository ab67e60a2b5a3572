"""Applies the filler network to a spline: around each void, or to a whole tile of gridded points."""

from collections import defaultdict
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
MAX_WHOLE_VOID_SIZE = 72  # A larger void may not fit in a block's halo, and is processed by tiles.
CONTEXT_WIDTH = 10
TILE_SIZE = 256
MAX_BATCH_CELL_COUNT = 2**16


@cache
def read_shipped_model(name: str) -> ModelFile:
    return read_model_file(WEIGHTS_DIRECTORY / f"{name}.safetensors")


def subtract_offsets(surfaces: np.ndarray) -> np.ndarray:
    """Return float32 elevations near zero. The network's output does not depend on the offset."""
    offsets = np.fmin.reduce(surfaces, (-2, -1), keepdims=True)
    return (surfaces - offsets).astype(np.float32, copy=False)


def compute_area(windows: list[Window]) -> int:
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
        extent, indices_by_shape, residuals = Window(0, 0, *surface.shape), defaultdict(list), {}
        for index, window in enumerate(windows):
            indices_by_shape[window.shape].append(index)
        for shape, all_indices in indices_by_shape.items():
            batch_size = max(MAX_BATCH_CELL_COUNT // (shape[0] * shape[1]), 1)
            for start in range(0, len(all_indices), batch_size):
                indices = all_indices[start : start + batch_size]
                surfaces = np.full((len(indices), *shape), np.nan, surface.dtype)
                valid_masks = np.zeros(surfaces.shape, bool)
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

    def plan_tiles(self, labels: np.ndarray, voids: list[Void], block: Window) -> list[Window]:
        """Return the parts of `block`'s tiles that hold cells of `voids`."""
        if not voids:
            return []
        mask, parts = np.isin(labels[block.slices], [void.label for void in voids]), []
        for row in range(0, block.height, TILE_SIZE):
            for column in range(0, block.width, TILE_SIZE):
                if (tile_mask := mask[row : row + TILE_SIZE, column : column + TILE_SIZE]).any():
                    box = find_bounding_box(tile_mask)
                    parts.append(Window(block.row + row + box.row, block.column + column + box.column, *box.shape))
        return parts

    def predict_voids(self, surface: np.ndarray, labels: np.ndarray, voids: list[Void], block: Window) -> np.ndarray:
        """Each void gets its own window, unless tiles cost less. A void in several blocks is treated alike in each."""
        voids = [void for void in voids if max(void.window.shape) >= MIN_VOID_SIZE]
        large = [void for void in voids if max(void.window.shape) > MAX_WHOLE_VOID_SIZE]
        small = [void for void in voids if max(void.window.shape) <= MAX_WHOLE_VOID_SIZE]
        own_windows = {void: self.fit_window(void.window.expand(CONTEXT_WIDTH)) for void in small}
        inner = [void for void in small if void.window.intersect(block) == void.window]
        if compute_area([own_windows[void] for void in inner]) > compute_area([block.expand(2 * self.halo)]):
            large += inner
            own_windows = {
                void: window for void, window in own_windows.items() if void.window.intersect(block) != void.window
            }
        alignment, extent = self.model_file.alignment, Window(0, 0, *surface.shape)
        parts = self.plan_tiles(labels, large, block)
        tile_windows = [self.fit_window(part.expand(self.halo).intersect(extent).align(alignment)) for part in parts]
        predictions = self.predict_windows(surface, labels == 0, [*tile_windows, *own_windows.values()])
        residual, is_tiled = np.zeros(surface.shape, np.float32), np.zeros(labels.max() + 1 if parts else 0, bool)
        is_tiled[[void.label for void in large if void.label < len(is_tiled)]] = True
        for part, window, prediction in zip(parts, tile_windows, predictions, strict=False):
            residual[part.slices] = prediction[part.relative_to(window).slices] * is_tiled[labels[part.slices]]
        for (void, window), prediction in zip(own_windows.items(), predictions[len(parts) :], strict=True):
            box = void.window.slices
            np.copyto(
                residual[box], prediction[void.window.relative_to(window).slices], where=labels[box] == void.label
            )
        return residual[block.slices]


def load_filler(model: str | Path = "filler", ensemble: bool = False) -> Filler:
    """`model` is a path, or names a shipped model: `filler` for voids, or `gridder` for survey points."""
    model_file = read_model_file(model) if isinstance(model, Path) else read_shipped_model(model)
    if model_file.architecture != "filler":
        raise InvalidInputError(f"{model} has architecture {model_file.architecture}, and filling needs filler")
    return Filler(model_file, ensemble)
