"""Runs every method of a task on windows of the user's rasters, and scores the results."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from statistics import fmean

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.orientation import orient_north_up
from finedem.core.raster import Raster
from finedem.core.window import Window
from finedem.evaluation.error_sums import ErrorSums, choose_quantile_stride
from finedem.evaluation.hydrology import HydrologyMetrics, pool_hydrology, score_hydrology
from finedem.evaluation.metrics import Metrics, average_metrics, sum_errors, summarize_errors
from finedem.evaluation.results import Evaluation, MethodScore, RasterEvaluation, WindowView
from finedem.evaluation.tables import format_evaluation_csv
from finedem.evaluation.task import Task, TaskOptions
from finedem.operations import evaluate_upscale
from finedem.operations.compare import describe_window
from finedem.operations.compare_alignment import (
    compute_row_cell_sizes,
    compute_window_cell_size,
    get_unit_symbol,
)
from finedem.operations.compare_outputs import ResultFiles
from finedem.operations.compare_views import RasterView
from finedem.operations.evaluate_options import EvaluateOptions
from finedem.operations.evaluate_upscale import UpscaleTask
from finedem.tiling import map_windows

MAX_VIEW_COUNT = 3
MAX_VIEW_SURFACE_COUNT = 27  # Windows times methods. It bounds the report's size.
EXACT_ERROR = 1e-6  # In the elevations' unit. A baseline error below it gives no meaningful ratio.


@dataclass
class MethodTotals:
    """What one method has accumulated over windows."""

    sums: ErrorSums = field(default_factory=ErrorSums)
    tile_metrics: list[Metrics] = field(default_factory=list)  # Replaces `sums` under a protocol.
    hydrology: list[HydrologyMetrics] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(frozen=True)
class WindowScores:
    sums: dict[str, ErrorSums]
    seconds: dict[str, float]
    hydrology: dict[str, HydrologyMetrics]
    view: WindowView


class Evaluator:
    def __init__(self, options: EvaluateOptions, coarse: Raster | None, keep_views: bool) -> None:
        options.check_combination(coarse is not None)
        self.options, self.coarse = options, coarse
        self.task: Task
        if options.task == "upscale":
            self.upscale_methods = evaluate_upscale.load_methods(options, coarse is not None)
            self.names = list(self.upscale_methods)
        else:
            task_options = TaskOptions(options.thread_count, options.void_size, options.point_density)
            self.task = import_module(f"finedem.operations.evaluate_{options.task}").create_task(task_options)
            names = (*map(str, options.methods or self.task.default_methods), self.task.baseline)
            self.names = list(dict.fromkeys(names))
            for name in self.names:
                self.task.check_method(name)
        self.view_count = keep_views * min(max(MAX_VIEW_SURFACE_COUNT // len(self.names), 1), MAX_VIEW_COUNT)
        self.views: list[WindowView] = []
        self.notices: list[str] = []
        self.unit = "m"

    def evaluate_raster(self, raster: Raster, view_count: int, description: str) -> RasterEvaluation:
        options = self.options
        if options.task == "upscale":
            self.task = evaluate_upscale.create_task(raster, self.coarse, self.upscale_methods, options)
        task = self.task
        reference = task.reference if isinstance(task, UpscaleTask) else orient_north_up(raster)
        self.unit = get_unit_symbol(reference.info)
        count = None if options.all_windows else options.window_count or task.window_count
        windows, is_sampled = task.select_windows(reference, count, options.seed)
        view_windows = choose_view_windows(reference, windows, view_count)
        stride = choose_quantile_stride(sum(math.prod(window.shape) for window in windows) * -(-len(self.names) // 4))

        def score(window: Window) -> WindowScores | None:
            return self.score_window(reference, window, stride, options.hydrology or window in view_windows)

        totals, views, window_count = {name: MethodTotals() for name in self.names}, {}, 0
        for window, scores in map_windows(score, windows, task.concurrency, options.progress, description):
            if scores is not None:
                window_count += 1
                self.accumulate_scores(totals, scores, reference.info.metres_per_unit)
                if window in view_windows:
                    views[window] = scores.view
        if window_count == 0:
            raise InvalidInputError(f"{raster.info.name} has too few valid cells to evaluate --task {options.task}")
        self.views += [views[window] for window in view_windows if window in views]
        evaluation = RasterEvaluation(
            raster.info.name, self.summarize_totals(totals, reference), window_count, is_sampled
        )
        if not isinstance(task, UpscaleTask):
            return evaluation
        self.notices += task.notices
        source_type, reason = (task.source.source_type, task.source.reason) if task.source_types else (None, None)
        return replace(evaluation, source_type=source_type, source_reason=reason, coregistration=task.correction)

    def score_window(self, raster: Raster, window: Window, stride: int, with_hydrology: bool) -> WindowScores | None:
        case = self.task.build_case(raster, window, np.random.default_rng([self.options.seed, *window]))
        if case is None:
            return None
        results, seconds = {}, {}
        for name in self.names:
            start_time = time.perf_counter()
            results[name] = case.predict(name)
            seconds[name] = time.perf_counter() - start_time
        # Every method is scored on the same cells.
        valid_mask = np.logical_and.reduce([np.isfinite(array) for array in (case.reference, *results.values())])
        if not (valid_mask if case.score_mask is None else valid_mask & case.score_mask).any():
            return None
        info, reference = raster.info, np.where(valid_mask, case.reference, np.nan)
        row_sizes, cell_size = compute_row_cell_sizes(info, window), compute_window_cell_size(info, window)
        sums = {
            name: sum_errors(result, reference, row_sizes, info.metres_per_unit, case.score_mask, stride)
            for name, result in results.items()
        }
        label = f"{info.name}, {describe_window(window)}"
        view = WindowView(label, case.reference, results, cell_size, case.input_view, case.score_mask, self.task.scale)
        return WindowScores(
            sums, seconds, score_hydrology(results, reference, cell_size) if with_hydrology else {}, view
        )

    def accumulate_scores(self, totals: dict[str, MethodTotals], scores: WindowScores, metres_per_unit: float) -> None:
        for name, total in totals.items():
            total.seconds += scores.seconds[name]
            if self.options.protocol:
                total.tile_metrics.append(summarize_errors(scores.sums[name], metres_per_unit))
            else:
                total.sums.add(scores.sums[name])
            if scores.hydrology:
                total.hydrology.append(scores.hydrology[name])

    def summarize_totals(self, totals: dict[str, MethodTotals], reference: Raster) -> tuple[MethodScore, ...]:
        scores, task = [], self.task
        for name, total in totals.items():
            if total.tile_metrics:
                metrics = average_metrics(total.tile_metrics)
            else:
                metrics = summarize_errors(total.sums, reference.info.metres_per_unit)
            seconds, source_type = total.seconds, None
            if isinstance(task, UpscaleTask):
                seconds, source_type = seconds + task.preparation_seconds.get(name, 0), task.source_types.get(name)
            hydrology = pool_hydrology(total.hydrology)
            scores.append(
                MethodScore(**vars(metrics), method=name, seconds=seconds, source_type=source_type, hydrology=hydrology)
            )
        return rank_scores(assign_ratios(scores, task.baseline))

    def average_rasters(self, rasters: Sequence[RasterEvaluation]) -> tuple[MethodScore, ...]:
        """Average the rasters' ratios, so that rugged ones do not dominate. A protocol averages over tiles instead."""
        weights = [raster.window_count if self.options.protocol else 1 for raster in rasters]
        averages = []
        for name in self.names:
            scores = [score for raster in rasters for score in raster.scores if score.method == name]
            ratios = [score.ratio for score in scores if score.ratio is not None]
            source_types = {score.source_type for score in scores}
            averages.append(
                MethodScore(
                    **vars(average_metrics(scores, weights)),
                    method=name,
                    ratio=fmean(ratios) if ratios else None,
                    seconds=sum(score.seconds or 0 for score in scores),
                    source_type=source_types.pop() if len(source_types) == 1 else None,
                    hydrology=pool_hydrology([score.hydrology for score in scores if score.hydrology]),
                )
            )
        return rank_scores(assign_ratios(averages, self.task.baseline) if self.options.protocol else averages)


def assign_ratios(scores: list[MethodScore], baseline: str) -> list[MethodScore]:
    error = next(score.rmse for score in scores if score.method == baseline)
    return [replace(score, ratio=score.rmse / error if error > EXACT_ERROR else None) for score in scores]


def rank_scores(scores: list[MethodScore]) -> tuple[MethodScore, ...]:
    return tuple(sorted(scores, key=lambda score: (score.ratio or 0, score.rmse)))


def choose_view_windows(raster: Raster, windows: list[Window], count: int) -> list[Window]:
    """Return the windows with the most valid cells, among at most 16 that are evenly spaced in `windows`."""
    candidates = windows[:: -(-len(windows) // 16) or 1] if count else []
    return sorted(candidates, key=lambda window: round(np.isnan(raster.read_window(window)).mean(), 1))[:count]


def evaluate_rasters(
    rasters: Sequence[Raster], coarse: Raster | None, options: EvaluateOptions, keep_views: bool = False
) -> Evaluation:
    """With `keep_views`, the result holds the arrays of a few windows, and their hydrology, for a report."""
    evaluator = Evaluator(options, coarse, keep_views)
    is_mixed = len({raster.info.metres_per_unit for raster in rasters}) > 1 and coarse is None
    if is_mixed:
        evaluator.notices.append("the rasters' units differ, so all errors are in metres")
    evaluations, errors = [], []
    for index, raster in enumerate(rasters):
        view_count = -(-(evaluator.view_count - len(evaluator.views)) // (len(rasters) - index))
        description = f"Evaluating raster {index + 1} of {len(rasters)}" if len(rasters) > 1 else "Evaluating"
        try:
            converted = RasterView(raster, factor=raster.info.metres_per_unit) if is_mixed else raster
            evaluations.append(evaluator.evaluate_raster(converted, view_count, description))
        except InvalidInputError as error:
            errors.append(error)
            evaluator.notices.append(f"skipped {raster.info.name}: {error}")
        finally:
            getattr(raster, "close", lambda: None)()  # A directory may hold more files than a process may open.
    if not evaluations:
        raise errors[0]
    task = evaluator.task
    reader_notices = [notice for raster in (*rasters, coarse) if raster for notice in raster.info.notices]
    return Evaluation(
        task=options.task,
        description=task.description,
        baseline=task.baseline,
        unit=evaluator.unit,
        scale=task.scale,
        downsampling=task.downsampling if isinstance(task, UpscaleTask) else None,
        protocol=options.protocol,
        seed=options.seed,
        scores=evaluations[0].scores if len(evaluations) == 1 else evaluator.average_rasters(evaluations),
        rasters=tuple(evaluations),
        notices=tuple(dict.fromkeys((*reader_notices, *evaluator.notices))),
        views=tuple(evaluator.views),
    )


def write_evaluation(evaluation: Evaluation, files: ResultFiles) -> None:
    if files.report is not None:
        from finedem.evaluation.report import render_evaluation_report

        files.write_text(files.report, render_evaluation_report(evaluation))
    if files.csv is not None:
        files.write_text(files.csv, format_evaluation_csv(evaluation))
