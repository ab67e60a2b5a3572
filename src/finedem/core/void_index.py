"""Finds a raster's voids block by block, and which of them are exterior or lie in water.

A void is a 4-connected set of NaN cells. Its *boundary* is the valid cells that share an edge with it.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from finedem.core.block_raster import BLOCK_SIZE, copy_overlap, generate_blocks
from finedem.core.raster import Raster
from finedem.core.spline import fit_plane
from finedem.core.window import Window

PLANE_SAMPLE_COUNT = 64  # Per block.
# A void lies partly in water if this much of its boundary is at the boundary's minimum elevation.
MIN_WATER_FRACTION, MIN_WATER_CELL_COUNT = 0.25, 20
MIN_FLAT_CELL_COUNT = 4

VOID_DTYPE = np.dtype(
    [("cell_count", "i8"), ("boundary_count", "i8"), ("minimum_count", "i8"), ("minimum", "f8"), ("is_exterior", "?")]
)


@dataclass(frozen=True)
class BlockScan:
    """Only the voids that touch the block's edge or water are listed, so that speckle takes little memory."""

    void_count: int
    void_cell_count: int
    infinite_cell_count: int
    plane_samples: np.ndarray  # Rows of (row, column, elevation).
    labels: np.ndarray  # Of the listed voids, ascending.
    voids: np.ndarray  # Their statistics within the block, as VOID_DTYPE.
    edges: tuple[np.ndarray, ...]  # Along the top, bottom, left and right: an index into `voids`, or -1.
    compressed_mask: bytes


def is_flat(voids: np.ndarray) -> np.ndarray:
    return (voids["minimum_count"] == voids["boundary_count"]) & (voids["boundary_count"] >= MIN_FLAT_CELL_COUNT)


def is_in_water(voids: np.ndarray) -> np.ndarray:
    threshold = np.maximum(MIN_WATER_FRACTION * voids["boundary_count"], MIN_WATER_CELL_COUNT)
    return is_flat(voids) | (voids["minimum_count"] >= threshold)


def merge_minima(voids: np.ndarray, indices: np.ndarray, minima: np.ndarray, counts: np.ndarray | int = 1) -> None:
    lowest = np.full(len(voids), np.inf)
    np.minimum.at(lowest, indices, minima)
    voids["minimum"] = lowest
    voids["minimum_count"] = np.bincount(indices, (minima == lowest[indices]) * counts, len(voids))


def sample_valid_cells(elevation: np.ndarray, block: Window) -> np.ndarray:
    cells = np.linspace(0, elevation.size - 1, PLANE_SAMPLE_COUNT).astype(np.intp)
    cells = np.append(cells, np.random.default_rng(0).integers(elevation.size, size=PLANE_SAMPLE_COUNT))
    if not np.isfinite(elevation.flat[cells]).mean() > 0.5:
        cells = np.flatnonzero(np.isfinite(elevation))
        cells = np.random.default_rng(0).choice(cells, min(len(cells), PLANE_SAMPLE_COUNT), replace=False)
    rows, columns = np.divmod(cells[np.isfinite(elevation.flat[cells])], block.width)
    return np.column_stack([rows + block.row, columns + block.column, elevation[rows, columns]])


def scan_block(raster: Raster, block: Window, footprints: list[Window] | None = None) -> BlockScan:
    """A void is exterior if it touches the raster's edge or, in a mosaic, a cell outside all of its `footprints`."""
    window = block.expand(1)
    elevation = raster.read_window(window)
    void_mask, outside_mask = np.isnan(elevation[1:-1, 1:-1]), np.ones(window.shape, bool)
    for footprint in footprints or [raster.window]:
        outside_mask[footprint.intersect(window).relative_to(window).slices] = False
    label_image, void_count = ndimage.label(void_mask) if void_mask.any() else (np.zeros(block.shape, np.int32), 0)
    cells = np.flatnonzero(void_mask)
    labels, cells = label_image.take(cells), cells + 2 * (cells // block.width) + window.width + 1
    neighbors = cells + np.array([[-window.width], [-1], [1], [window.width]])
    values = elevation.take(neighbors)
    is_boundary = np.isfinite(values)
    boundary_labels = np.broadcast_to(labels, values.shape)[is_boundary]
    voids = np.zeros(void_count + 1, VOID_DTYPE)
    voids["cell_count"] = np.bincount(labels, minlength=len(voids))
    voids["boundary_count"] = np.bincount(boundary_labels, minlength=len(voids))
    voids["is_exterior"][labels[outside_mask.take(neighbors).any(0)]] = True
    merge_minima(voids, boundary_labels, values[is_boundary].astype(np.float64))
    edges = (label_image[0], label_image[-1], label_image[:, 0], label_image[:, -1])
    is_listed = is_in_water(voids) | voids["is_exterior"]
    is_listed[np.concatenate(edges)] = True
    is_listed[0] = False
    indices = np.where(is_listed, is_listed.cumsum() - 1, -1).astype(np.min_scalar_type(-len(voids)))
    return BlockScan(
        void_count,
        len(cells),
        int(np.count_nonzero(np.isinf(elevation[1:-1, 1:-1]))),
        sample_valid_cells(elevation[1:-1, 1:-1], block),
        np.flatnonzero(is_listed),
        voids[is_listed],
        tuple(indices[edge] for edge in edges),
        zlib.compress(np.packbits(void_mask), 1) if is_listed.any() else b"",
    )


def merge_voids(scans: Mapping[Window, BlockScan]) -> tuple[np.ndarray, dict[Window, np.ndarray]]:
    """Join the listed voids across blocks. Return the whole voids, and each block's indices into them."""
    starts = np.cumsum([0] + [len(scan.voids) for scan in scans.values()])
    by_origin = {block[:2]: (scan, start) for (block, scan), start in zip(scans.items(), starts, strict=False)}
    pairs = [np.empty((2, 0), np.intp)]
    for (row, column), (scan, start) in by_origin.items():
        for side, origin in ((1, (row + BLOCK_SIZE, column)), (3, (row, column + BLOCK_SIZE))):
            if origin in by_origin:
                neighbor, neighbor_start = by_origin[origin]
                edges = np.array([scan.edges[side], neighbor.edges[side - 1]], np.intp)
                is_new = np.diff(edges, prepend=-1).any(0)
                pairs.append(edges[:, is_new & (edges >= 0).all(0)] + [[start], [neighbor_start]])
    first, second = np.concatenate(pairs, 1)
    graph = sp.coo_array((np.ones(len(first)), (first, second)), shape=(starts[-1] + 1,) * 2)
    indices = connected_components(graph, directed=False)[1][:-1]
    parts, voids = np.concatenate([scan.voids for scan in scans.values()]), np.zeros(len(set(indices)), VOID_DTYPE)
    for name in ("cell_count", "boundary_count", "is_exterior"):
        voids[name] = np.bincount(indices, parts[name], len(voids))
    merge_minima(voids, indices, parts["minimum"], parts["minimum_count"])
    return voids, dict(zip(scans, np.split(indices, starts[1:-1]), strict=True))


class VoidIndex:
    """What filling needs to know of whole voids. With `has_exterior` false, no void is exterior."""

    def __init__(self, scans: Mapping[Window, BlockScan], window: Window, has_exterior: bool) -> None:
        self.window = window
        samples = np.concatenate([scan.plane_samples for scan in scans.values()])
        self.has_valid_cells = len(samples) > 0
        self.slopes = fit_plane(*samples.T)[1:] if self.has_valid_cells else np.zeros(2)
        voids, block_indices = merge_voids(scans)
        voids["is_exterior"] &= has_exterior
        is_exterior, unlisted_count = voids["is_exterior"], sum(s.void_count - len(s.voids) for s in scans.values())
        self.exterior_cell_count = int(voids["cell_count"][is_exterior].sum())
        self.interior_cell_count = sum(scan.void_cell_count for scan in scans.values()) - self.exterior_cell_count
        self.infinite_cell_count = sum(scan.infinite_cell_count for scan in scans.values())
        self.interior_void_count = unlisted_count + int((~is_exterior).sum())
        self.blocks: dict[Window, tuple[np.ndarray, np.dtype, bytes]] = {}
        for block, scan in scans.items():
            block_voids = voids[block_indices[block]]
            is_special = block_voids["is_exterior"] | is_in_water(block_voids)
            if is_special.any():
                self.store_block(block, scan, scan.labels[is_special], block_voids[is_special])

    def store_block(self, block: Window, scan: BlockScan, labels: np.ndarray, voids: np.ndarray) -> None:
        """Keep a compressed image of 1 + the index into `voids`, which is 0 in all other cells."""
        bits = np.frombuffer(zlib.decompress(scan.compressed_mask), np.uint8)
        void_mask = np.unpackbits(bits, count=block.height * block.width).reshape(block.shape)
        table = np.zeros(scan.void_count + 1, np.min_scalar_type(len(labels)))
        table[labels] = np.arange(len(labels)) + 1
        self.blocks[block] = voids, table.dtype, zlib.compress(table.take(ndimage.label(void_mask)[0]), 1)

    def generate_images(self, window: Window) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
        for block in generate_blocks(window, self.window):
            if block in self.blocks:
                voids, dtype, data = self.blocks[block]
                yield block, voids, np.frombuffer(zlib.decompress(data), dtype).reshape(block.shape)

    def read_exterior_mask(self, window: Window) -> np.ndarray:
        exterior_mask = np.zeros(window.shape, bool)
        for block, voids, image in self.generate_images(window) if self.exterior_cell_count else ():
            copy_overlap(np.append(False, voids["is_exterior"])[image], block, exterior_mask, window)
        return exterior_mask

    def apply_water_levels(self, elevation: np.ndarray, window: Window) -> None:
        """In place, set voids with a constant boundary to its level, and raise finite cells of other water voids."""
        for block, voids, image in self.generate_images(window):
            if not voids["is_exterior"].all():
                overlap = block.intersect(window)
                image, target = image[overlap.relative_to(block).slices], elevation[overlap.relative_to(window).slices]
                cells = np.nonzero(image)
                indices, values = image[cells] - 1, target[cells]
                levels = voids["minimum"][indices]
                is_leveled = ~voids["is_exterior"][indices] & (is_flat(voids)[indices] | (values < levels))
                target[cells] = np.where(is_leveled, levels, values)
