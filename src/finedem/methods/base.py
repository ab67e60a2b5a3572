"""The interface that every upscaling method implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Self

import numpy as np

from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import Raster
from finedem.core.source_types import SourceProfile
from finedem.core.window import Window

type Bands = dict[str, np.ndarray]
"""Named float32 arrays of one shape: `elevation`, and `sigma` on request."""


class Invariant(StrEnum):
    """A property that a method guarantees, and that the property tests check."""

    TILING = auto()  # The result does not depend on the tile size.
    PLANE = auto()  # A tilted plane is reproduced, edges included.
    UNITS = auto()  # Scaling and offsetting the input scales and offsets the output.
    FLAT_WATER = auto()  # Flat water stays flat up to the shore.
    BOUNDED_OVERSHOOT = auto()  # At an isolated step, the overshoot is at most cubic's.
    CELL_MEANS = auto()  # With source type `area`, each coarse cell keeps its mean.
    SAMPLES = auto()  # With source type `point` and an odd scale, each sample is kept.


@dataclass(frozen=True)
class MethodOptions:
    scale: int
    source: SourceProfile = field(default_factory=SourceProfile)
    device: str = "cpu"
    thread_count: int = 1
    seed: int = 0
    ensemble: bool = False
    adapt: bool = False
    uncertainty: bool = False
    source_error: float | None = None  # In metres.
    parameters: Mapping[str, str] = field(default_factory=dict)  # From `--method-option NAME=VALUE`.
    progress: ProgressCallback = ignore_progress

    def without_progress(self) -> Self:
        """Return a copy that can be pickled."""
        return replace(self, progress=ignore_progress)


@dataclass(frozen=True)
class Tile:
    """One north-up tile of coarse cells, with the predictor's halo on every side."""

    elevation: np.ndarray  # float32, after subtracting `offset`. NaN in voids and outside the raster.
    offset: float
    window: Window  # Of `elevation`, halo included, in the raster's indices.
    raster_shape: tuple[int, int]
    water_mask: np.ndarray | None = None  # The user's mask, in the shape of `elevation`.


class Predictor(ABC):
    """A method prepared for one raster and scale. Implementations are thread-safe and picklable."""

    scale: int
    halo: int  # In coarse cells.
    alignment: int = 1  # The limits of `Tile.window` are multiples of it, and so is `halo`.
    tile_size: int = 256  # The preferred side in coarse cells; the shared code bounds it.
    fine_tile_size: int | None = None  # Overrides `tile_size`, in fine cells, where memory is not the host's.
    band_names: tuple[str, ...] = ("elevation",)
    notices: tuple[str, ...] = ()  # Lines for the user, such as the outcome of `--adapt`.

    @abstractmethod
    def predict_tile(self, tile: Tile) -> Bands:
        """Return the fine cells of the tile without its halo. The caller adds `tile.offset` and masks voids."""


class Method(ABC):
    name: str
    description: str
    scales: tuple[int, ...] | None = None  # None means any integer from 2.
    source_types: tuple[str, ...] = ()  # Empty if the method ignores the source type.
    invariants: frozenset[Invariant] = frozenset({Invariant.TILING, Invariant.UNITS})
    features: frozenset[str] = frozenset()  # Of "adapt", "cuda", "ensemble", "uncertainty" and "water_mask".
    parameter_names: tuple[str, ...] = ()  # The accepted keys of `MethodOptions.parameters`.
    required_extra: str | None = None
    gdal_resampling: str | None = None  # For GDAL's kernels, which warp straight onto any grid.

    @abstractmethod
    def prepare_predictor(self, raster: Raster, options: MethodOptions) -> Predictor:
        """Do the work that needs the whole north-up `raster`."""

    def describe_unsupported_scale(self, scale: int) -> str:
        return f"method {self.name} supports only scale {', '.join(map(str, self.scales or ()))}, not {scale}"
