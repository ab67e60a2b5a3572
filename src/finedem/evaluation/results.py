"""The typed results of `compare` and `evaluate`. Text, JSON, CSV and the report are all rendered from them."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from finedem.evaluation.hydrology import HydrologyMetrics
from finedem.evaluation.metrics import Metrics


@dataclass(frozen=True)
class Correction:
    """How far the result lay from the reference. It was removed before scoring."""

    vertical_offset: float  # In the elevations' unit.
    row_shift: float  # In cells, toward higher indices of the north-up grid.
    column_shift: float
    east_shift: float | None  # In metres; None without a cell size.
    north_shift: float | None


@dataclass(frozen=True)
class MethodScore(Metrics):
    method: str
    ratio: float | None = None  # RMSE over the baseline's; None if that is 0.
    seconds: float | None = None
    source_type: str | None = None  # None if the method ignores it.
    hydrology: HydrologyMetrics | None = None


@dataclass(frozen=True)
class WindowView:
    """One north-up window's arrays, kept for the report."""

    label: str
    reference: np.ndarray
    results: dict[str, np.ndarray]
    cell_size: tuple[float, float] | None  # The (row, column) spacing in metres.
    input_view: np.ndarray | None = None
    score_mask: np.ndarray | None = None
    scale: int | None = None  # How many times `input_view` repeats each coarse cell along an axis.


@dataclass(frozen=True)
class Comparison(Metrics):
    """The errors of one result, in `unit`."""

    result: str
    reference: str
    unit: str
    coregistration: Correction | None
    hydrology: HydrologyMetrics | None
    notices: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_score(self) -> MethodScore:
        metrics = {name: getattr(self, name) for name in Metrics.__dataclass_fields__}
        return MethodScore(**metrics, method="result", hydrology=self.hydrology)


@dataclass(frozen=True)
class RasterEvaluation:
    name: str
    scores: tuple[MethodScore, ...]  # In ascending order of RMSE.
    window_count: int
    is_sampled: bool  # False if the windows cover the raster.
    source_type: str | None = None
    source_reason: str | None = None
    coregistration: Correction | None = None


@dataclass(frozen=True)
class Evaluation:
    """Each method's errors, in `unit`. With several rasters, `scores` averages them."""

    task: str
    description: str
    baseline: str
    unit: str
    scale: int | None
    downsampling: str | None
    protocol: str | None
    seed: int
    scores: tuple[MethodScore, ...]  # Best first.
    rasters: tuple[RasterEvaluation, ...]
    notices: tuple[str, ...]
    views: tuple[WindowView, ...] = field(default=(), repr=False, compare=False)

    def get_score(self, method: str) -> MethodScore:
        return {score.method: score for score in self.scores}[method]

    def to_dict(self) -> dict[str, Any]:
        values = asdict(replace(self, views=()))
        del values["views"]
        return values
