"""Rectangles of cells."""

from __future__ import annotations

from typing import NamedTuple


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Window(NamedTuple):
    """A rectangle in a raster's row and column indices. It may extend outside the raster."""

    row: int
    column: int
    height: int
    width: int

    @classmethod
    def from_limits(cls, row: int, column: int, row_stop: int, column_stop: int) -> Window:
        return cls(row, column, max(row_stop - row, 0), max(column_stop - column, 0))

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def row_stop(self) -> int:
        return self.row + self.height

    @property
    def column_stop(self) -> int:
        return self.column + self.width

    @property
    def is_empty(self) -> bool:
        return self.height == 0 or self.width == 0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.row, self.row_stop), slice(self.column, self.column_stop)

    def expand(self, halo: int) -> Window:
        return Window(self.row - halo, self.column - halo, self.height + 2 * halo, self.width + 2 * halo)

    def intersect(self, other: Window) -> Window:
        return Window.from_limits(
            max(self.row, other.row),
            max(self.column, other.column),
            min(self.row_stop, other.row_stop),
            min(self.column_stop, other.column_stop),
        )

    def relative_to(self, origin: Window) -> Window:
        return Window(self.row - origin.row, self.column - origin.column, self.height, self.width)

    def refine(self, scale: int) -> Window:
        """Return the same area on a grid `scale` times finer."""
        return Window(self.row * scale, self.column * scale, self.height * scale, self.width * scale)

    def coarsen(self, scale: int) -> Window:
        """Return the smallest window that covers this one on a grid `scale` times coarser."""
        return Window.from_limits(
            self.row // scale, self.column // scale, -(-self.row_stop // scale), -(-self.column_stop // scale)
        )

    def align(self, alignment: int) -> Window:
        """Return the smallest covering window whose limits are multiples of `alignment`."""
        return self.coarsen(alignment).refine(alignment)

    def split(self) -> tuple[Window, Window]:
        """Return the two halves of the longer side."""
        if self.height >= self.width:
            first = self._replace(height=self.height // 2)
            return first, Window.from_limits(first.row_stop, self.column, self.row_stop, self.column_stop)
        first = self._replace(width=self.width // 2)
        return first, Window.from_limits(self.row, first.column_stop, self.row_stop, self.column_stop)
