"""A sequence of point chunks that can be read several times, with its count, extent and spacing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from finedem.core.cell_points import COINCIDENCE_SUBDIVISION, MAX_UNMERGED_POINT_COUNT, merge_points
from finedem.core.errors import InvalidInputError
from finedem.core.limits import MAX_POINT_COUNT
from finedem.core.point_source import PointChunk

MAX_CACHED_POINT_COUNT = 2**24  # 400 MB. More points are read from their source again on each pass.
MAX_LATTICE_SIZE = 2**16
LATTICE_TOLERANCE = 0.05  # In steps; covers coordinates that were rounded for printing.
MIN_LATTICE_OCCUPANCY = 0.1
DENSITY_GRID_SIZE = 2**12
MIN_POINTS_PER_BOX = 12


class PointStream:
    """Construction reads every point once. `read_source` must yield finite coordinates."""

    def __init__(self, read_source: Callable[[], Iterator[PointChunk]]) -> None:
        self.count = 0
        self.minimum, self.maximum = np.full(3, np.inf), np.full(3, -np.inf)  # Of x, y and z.
        cached_chunks: list[PointChunk] = []
        for chunk in read_source():
            if len(chunk.x) == 0:
                continue
            self.count += len(chunk.x)
            if self.count > MAX_POINT_COUNT:
                raise InvalidInputError(f"the input has more than {MAX_POINT_COUNT:,} points: grid it in parts")
            self.minimum = np.minimum(self.minimum, [array.min() for array in chunk[:3]])
            self.maximum = np.maximum(self.maximum, [array.max() for array in chunk[:3]])
            cached_chunks.append(chunk._replace(classes=None))
            if self.count > MAX_CACHED_POINT_COUNT:
                cached_chunks.clear()
        self.read_chunks = read_source if self.count > MAX_CACHED_POINT_COUNT else cached_chunks.__iter__

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        return float(self.minimum[0]), float(self.minimum[1]), float(self.maximum[0]), float(self.maximum[1])

    def transform(self, function: Callable[[PointChunk], PointChunk]) -> PointStream:
        return PointStream(lambda: map(function, self.read_chunks()))

    def find_lattice_steps(self) -> tuple[float, float] | None:
        """Return the (x, y) steps if the points lie on a regular lattice, as those exported from a raster do."""
        axes = [np.empty(0), np.empty(0)]
        for chunk in self.read_chunks():
            axes = [np.union1d(values, coordinates) for values, coordinates in zip(axes, chunk[:2], strict=True)]
            if max(map(len, axes)) > MAX_LATTICE_SIZE:
                return None
        if min(map(len, axes)) < 2:
            return None
        steps, node_count = [], 1.0
        for values in axes:
            differences = np.diff(values)
            multiples = np.rint(differences / np.median(differences))
            step = float((values[-1] - values[0]) / multiples.sum())
            if multiples.min() < 1 or abs(values[1:] - values[0] - step * multiples.cumsum()).max() > (
                LATTICE_TOLERANCE * step
            ):
                return None
            steps.append(float(f"{step:.10g}"))
            node_count *= multiples.sum() + 1
        return (steps[0], steps[1]) if self.count >= MIN_LATTICE_OCCUPANCY * node_count else None

    def estimate_spacing(self, x_scale: float = 1.0) -> float:
        """Return the square root of the surveyed area per point, in y's units. `x_scale` converts x to those units.

        The area is that of the occupied boxes, at the smallest box size that averages MIN_POINTS_PER_BOX. Unlike the
        bounding box, it leaves out the ground beside a corridor or between two sites.
        """
        left, bottom, right, top = self.bounds
        box_size = max((right - left) * x_scale, top - bottom) / (DENSITY_GRID_SIZE - 1)
        chunks = (
            ((top - chunk.y) / box_size, (chunk.x - left) * (x_scale / box_size), chunk.z)
            for chunk in self.read_chunks()
        )
        # Repeated rows do not make a survey denser. Among many points, they are too costly to find.
        is_small = self.count <= MAX_UNMERGED_POINT_COUNT
        points = merge_points(chunks, (DENSITY_GRID_SIZE,) * 2, subdivision=COINCIDENCE_SUBDIVISION if is_small else 1)
        point_count, boxes = len(points) if is_small else self.count, np.zeros(points.shape, bool)
        boxes[np.rint(points.rows).astype(int), np.rint(points.columns).astype(int)] = True
        while len(boxes) > 1 and point_count < MIN_POINTS_PER_BOX * np.count_nonzero(boxes):
            boxes, box_size = boxes[::2, ::2] | boxes[1::2, ::2] | boxes[::2, 1::2] | boxes[1::2, 1::2], 2 * box_size
        area = min(box_size**2 * np.count_nonzero(boxes), (right - left) * x_scale * (top - bottom))
        return math.sqrt(area / point_count)
