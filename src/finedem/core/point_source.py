"""The PointSource interface: survey points that are read in chunks, whether from a file or from arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from finedem.core.errors import InvalidInputError

CHUNK_SIZE = 2**19


class PointChunk(NamedTuple):
    """Coordinates in float64. `classes` holds ASPRS class codes, where the source has them."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    classes: np.ndarray | None = None

    def select(self, mask: np.ndarray) -> "PointChunk":
        if mask.all():
            return self
        return PointChunk(
            self.x[mask], self.y[mask], self.z[mask], None if self.classes is None else self.classes[mask]
        )


class PointSource(ABC):
    name: str
    crs: str | None = None  # WKT.
    unit: str | None = None  # The elevations' unit.
    has_classes: bool = False
    is_longitude_latitude: bool = False  # The columns are named so, but no datum is stated.
    notices: tuple[str, ...] = ()

    @abstractmethod
    def read_chunks(self) -> Iterator[PointChunk]:
        """Yield every point, with NaN for a missing coordinate. Each call starts again from the first."""


class ArrayPointSource(PointSource):
    """Three arrays of one shape, in which NaN and masked elements are missing. They are never modified."""

    name = "the input"

    def __init__(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> None:
        arrays = [np.ma.asarray(array) for array in (x, y, z)]
        if len({array.shape for array in arrays}) > 1:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise InvalidInputError(f"x, y and z must have the same shape, not {shapes}")
        for name, array in zip("xyz", arrays, strict=True):
            if array.dtype.kind not in "fiu":
                raise InvalidInputError(f"{name} must hold integer or floating-point numbers, not {array.dtype}")
        self.arrays = [array.reshape(-1) for array in arrays]

    def read_chunks(self) -> Iterator[PointChunk]:
        for start in range(0, len(self.arrays[0]), CHUNK_SIZE):
            parts = (array[start : start + CHUNK_SIZE].astype(np.float64, copy=False) for array in self.arrays)
            yield PointChunk(*(part.filled(np.nan) for part in parts))
