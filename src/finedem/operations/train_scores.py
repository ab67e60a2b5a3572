"""Scores methods on held-out blocks, and judges the new model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile
from finedem.evaluation.error_sums import ErrorSums
from finedem.evaluation.metrics import summarize_errors
from finedem.training.holdout import MIN_GAIN, is_significant_gain

NEW_MODEL_NAME = "new model"
MIN_BASELINE_ERROR = 1e-3  # In metres. A smaller error is mostly float32's rounding.
QUANTILE_STRIDE = 64  # No quantile is reported, so few order statistics are kept.


@dataclass(frozen=True)
class HeldOutScore:
    """Errors in metres, pooled over the blocks."""

    method: str
    error: float  # The RMSE; for a pair the standard deviation, so that a datum offset does not count.
    ratio: float  # `error` over the baseline's.
    bias: float
    slope_error: float | None  # The RMSE in degrees. None without a cell size.
    block_errors: tuple[float, ...] = field(repr=False)


class BlockScorer(ABC):
    """Runs methods on one set of blocks, through the code that the user's command will run."""

    baseline_name: str
    removes_bias = False

    @abstractmethod
    def sum_block_errors(self, method: str | ModelFile) -> list[ErrorSums]:
        """Return the errors in each block, of a method by name or of a model."""

    @abstractmethod
    def list_competitors(self) -> dict[str, str | ModelFile]:
        """Return what the user could run instead of the new model, besides the baseline, by label."""

    def summarize_method(self, label: str, method: str | ModelFile, baseline_error: float | None) -> HeldOutScore:
        block_sums, total = [sums for sums in self.sum_block_errors(method) if sums.cell_count], ErrorSums()
        for sums in block_sums:
            total.add(sums)
        if not total.cell_count:  # A diverged model has no finite output.
            return HeldOutScore(label, math.inf, math.inf, math.nan, None, ())
        metrics = summarize_errors(total)
        error, offset = (metrics.std, metrics.bias) if self.removes_bias else (metrics.rmse, 0.0)
        block_errors = tuple(
            math.sqrt(max((sums.squared_error - 2 * offset * sums.error) / sums.cell_count + offset**2, 0))
            for sums in block_sums
        )
        ratio = 1.0 if baseline_error is None else error / baseline_error
        return HeldOutScore(label, error, ratio, metrics.bias, metrics.slope_rmse, block_errors)

    def score_method(self, label: str, method: str | ModelFile) -> HeldOutScore:
        return self.summarize_method(label, method, self.baseline_score.error)

    @cached_property
    def baseline_score(self) -> HeldOutScore:
        score = self.summarize_method(self.baseline_name, self.baseline_name, None)
        if not MIN_BASELINE_ERROR < score.error < math.inf:
            raise InvalidInputError(
                f"the held-out blocks are planar or mostly void, so {self.baseline_name} has no error to correct there"
            )
        return score


def judge_model(new: HeldOutScore, others: Sequence[HeldOutScore]) -> tuple[bool, str]:
    """Return whether `new` beats all `others`, overall and in most blocks, and a sentence that says so."""
    best = min(others, key=lambda score: score.error)
    gain = 1 - new.error / best.error
    win_count = sum(own < other for own, other in zip(new.block_errors, best.block_errors, strict=False))
    block_count = len(best.block_errors)
    comparison = (
        f"its error is {abs(gain):.1%} {'lower' if gain > 0 else 'higher'}, "
        f"and it wins {win_count} of {block_count} test blocks"
    )
    if is_significant_gain(1 - gain, win_count, block_count):
        return True, f"The new model is better than {best.method}: {comparison}."
    relation = "worse than" if gain <= -MIN_GAIN else "no better than"
    return False, f"The new model is {relation} {best.method}: {comparison}. Keep using {best.method}."
