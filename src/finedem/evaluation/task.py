"""The interface through which `evaluate` scores a task: upscaling, void filling or gridding."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from finedem.core.raster import Raster
from finedem.core.sampling import sample_windows
from finedem.core.window import Window


@dataclass(frozen=True)
class TaskOptions:
    """The options of `--task fill` and `--task grid`. None selects the task's default."""

    thread_count: int = 1
    void_size: int | None = None  # The diameter of the simulated voids, in cells.
    point_density: float | None = None  # The number of simulated points per cell.


@dataclass(frozen=True)
class Case:
    """One window's test. The arrays have the window's shape, and NaN in voids."""

    reference: np.ndarray
    input_view: np.ndarray  # What the methods are given, drawn on the reference's grid for the report.
    predict: Callable[[str], np.ndarray]  # Runs the named method. Its duration is the reported time.
    score_mask: np.ndarray | None = None  # The cells to score; None for all. Cells that any method leaves void are not.


class Task(ABC):
    description: str  # How the input is simulated: one sentence for the table's caption.
    baseline: str  # The method that ratios refer to. It is always run.
    default_methods: tuple[str, ...]
    window_size: int = 512  # In cells. A window is smaller where the raster is.
    window_count: int = 4  # The default number of sampled windows.
    concurrency: int = 1  # How many cases may run at a time.
    scale: int | None = None  # For upscaling.

    def select_windows(self, raster: Raster, count: int | None, seed: int) -> tuple[list[Window], bool]:
        """Return windows that cover `raster` or, if it exceeds `count` windows, a sample; and whether they are one."""
        if count is not None and math.prod(raster.shape) > count * self.window_size**2:
            return sample_windows(raster, self.window_size, count, seed), True
        # Equal sizes, so that no window is a sliver.
        limits = (np.linspace(0, size, max(round(size / self.window_size), 1) + 1, dtype=int) for size in raster.shape)
        rows, columns = (list(pairwise(axis_limits.tolist())) for axis_limits in limits)
        return [Window.from_limits(top, left, bottom, right) for top, bottom in rows for left, right in columns], False

    @abstractmethod
    def check_method(self, name: str) -> None:
        """Raise InvalidInputError if `name` is not a method of this task."""

    @abstractmethod
    def build_case(self, raster: Raster, window: Window, generator: np.random.Generator) -> Case | None:
        """Simulate an input from `window` of the north-up `raster`. Return None if it has too few valid cells."""
