"""Moving-window reductions that run on NumPy arrays and on torch tensors alike."""

import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

type Array = Any
"""A NumPy array or a torch tensor. Code that takes one runs on the CPU and on a GPU."""


def get_namespace(array: Array) -> Any:
    """Return the module, numpy or torch, that `array` belongs to."""
    return sys.modules[type(array).__module__.partition(".")[0]]


def crop_border(array: Array, width: int) -> Array:
    """Remove `width` cells from each side of the last two axes."""
    return array[..., width : array.shape[-2] - width, width : array.shape[-1] - width]


def reduce_squares(array: Array, size: int, combine: Callable[[Array, Array], Array]) -> Array:
    """Reduce every `size` x `size` square with `combine`. Each axis shrinks by `size` - 1."""
    height, width = array.shape[0] - size + 1, array.shape[1] - size + 1
    rows = reduce(combine, (array[shift : shift + height] for shift in range(size)))
    return reduce(combine, (rows[:, shift : shift + width] for shift in range(size)))
