"""Renders results as tables, sentences and CSV."""

import csv
import io
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from finedem.evaluation.hydrology import STREAM_THRESHOLD, Depressions
from finedem.evaluation.metrics import Metrics
from finedem.evaluation.results import Comparison, Correction, Evaluation, MethodScore

MISSING = "-"
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")  # A spreadsheet evaluates text that starts with one of these.
TIE_MARGIN = 0.005  # A smaller relative difference in RMSE is reported as a tie.


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


def format_column(values: Sequence[float | None], decimal_count: int | None = None, sign: str = "-") -> list[str]:
    """Format with one number of decimals: by default, four significant digits of the largest value."""
    if decimal_count is None:
        largest = max((abs(value) for value in values if value is not None and math.isfinite(value)), default=0)
        decimal_count = min(max(3 - math.floor(math.log10(largest or 1)), 0), 6)
    return [MISSING if value is None else f"{value:{sign}z.{decimal_count}f}" for value in values]


def format_number(value: float | None, decimal_count: int | None = None, sign: str = "-") -> str:
    return format_column([value], decimal_count, sign)[0]


def build_table(columns: dict[str, list[str]]) -> Table:
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def build_score_table(evaluation: Evaluation) -> Table:
    scores, unit = evaluation.scores, evaluation.unit

    def format_field(name: str, decimal_count: int | None = None, sign: str = "-") -> list[str]:
        return format_column([getattr(score, name) for score in scores], decimal_count, sign)

    columns = {
        "Method": [score.method for score in scores],
        f"RMSE ({unit})": format_field("rmse"),
        f"Ratio to {evaluation.baseline}": format_field("ratio", 3),
        f"MAE ({unit})": format_field("mae"),
        f"LE90 ({unit})": format_field("le90"),
        "Slope RMSE (°)": format_field("slope_rmse", 3),
        f"DR ({unit})": format_field("dr", sign="+"),
    }
    if evaluation.protocol == "paper2":
        columns |= {f"MAD ({unit})": format_field("mad"), "PSNR (dB)": format_field("psnr", 2)}
    return build_table(columns | {"Time (s)": format_field("seconds", 2)})


def build_raster_table(evaluation: Evaluation) -> Table:
    """Return each raster's baseline error, and the ratio of the method that won overall."""
    method = next((score.method for score in evaluation.scores if score.method != evaluation.baseline), None)
    scores = [{score.method: score for score in raster.scores} for raster in evaluation.rasters]
    columns = {
        "Raster": [raster.name for raster in evaluation.rasters],
        "Source type": [raster.source_type or MISSING for raster in evaluation.rasters],
        f"{evaluation.baseline} RMSE ({evaluation.unit})": format_column([s[evaluation.baseline].rmse for s in scores]),
    }
    if method:
        columns[f"{method} ratio"] = format_column([by_method[method].ratio for by_method in scores], 3)
    return build_table(columns)


def build_metric_table(comparison: Comparison) -> Table:
    unit = comparison.unit
    rows = [
        ["RMSE", format_number(comparison.rmse), unit],
        ["MAE", format_number(comparison.mae), unit],
        ["Bias (result - reference)", format_number(comparison.bias, sign="+"), unit],
        ["Standard deviation", format_number(comparison.std), unit],
        ["MAD", format_number(comparison.mad), unit],
        ["NMAD", format_number(comparison.nmad), unit],
        ["LE90", format_number(comparison.le90), unit],
        ["Largest error", format_number(comparison.max_error), unit],
        ["PSNR", format_number(comparison.psnr, 2), "dB"],
        ["Slope RMSE", format_number(comparison.slope_rmse, 3), "°"],
        ["Aspect MAE", format_number(comparison.aspect_mae, 2), "°"],
        ["Curvature RMSE", format_number(comparison.curvature_rmse), "1/m"],
        ["Roughness difference (DR)", format_number(comparison.dr, sign="+"), unit],
        ["Cells", f"{comparison.cell_count:,}", ""],
    ]
    return Table(["Metric", "Value", "Unit"], rows)


def build_slope_table(metrics: Metrics, unit: str) -> Table:
    classes = metrics.slope_classes
    return build_table(
        {
            "Slope (°)": [f"{item.min_slope}-{item.max_slope}" for item in classes],
            "Cells": [f"{item.cell_count:,}" for item in classes],
            f"RMSE ({unit})": format_column([item.rmse for item in classes]),
            f"Bias ({unit})": format_column([item.bias for item in classes], sign="+"),
        }
    )


def build_hydrology_table(scores: Sequence[MethodScore], unit: str) -> Table:
    """Return a table that has no rows if hydrology was not computed."""
    names = [score.method for score in scores if score.hydrology]
    results = [score.hydrology for score in scores if score.hydrology]
    if not results:
        return Table([], [])
    depressions: list[Depressions] = [results[0].reference_depressions, *(item.depressions for item in results)]
    return build_table(
        {
            "Surface": ["reference", *names],
            "Depressions": [f"{item.count:,}" for item in depressions],
            f"Mean depth ({unit})": format_column([item.mean_depth for item in depressions]),
            f"Max depth ({unit})": format_column([item.max_depth for item in depressions]),
            "Stream precision": format_column([None, *(item.stream_precision for item in results)], 3),
            "Stream recall": format_column([None, *(item.stream_recall for item in results)], 3),
        }
    )


def describe_hydrology(score: MethodScore) -> str:
    assert score.hydrology is not None
    return (
        f"Hydrology covers {score.hydrology.cell_count:,} cells. A stream drains at least {STREAM_THRESHOLD} cells, "
        "and matches within one cell."
    )


def describe_correction(correction: Correction, unit: str) -> str:
    text = f"Removed before scoring: a vertical offset of {correction.vertical_offset:+z.3f} {unit}"
    if correction.row_shift or correction.column_shift:
        text += f" and a shift of {correction.column_shift:+z.3f} columns, {correction.row_shift:+z.3f} rows"
        if correction.east_shift is not None:
            text += f" ({correction.east_shift:+z.2f} m east, {correction.north_shift:+z.2f} m north)"
    return f"{text}, by which the result differed from the reference."


def describe_setup(evaluation: Evaluation) -> list[str]:
    """Return the sentences that a reader needs to interpret the table."""
    rasters, sentences = evaluation.rasters, [evaluation.description]
    window_count = sum(raster.window_count for raster in rasters)
    cells = f"Scored {evaluation.scores[0].cell_count:,} cells"
    if any(raster.is_sampled for raster in rasters):
        cells += f" in a sample of {window_count} window{'s' * (window_count > 1)} (seed {evaluation.seed})"
    if evaluation.protocol:
        cells += f"; each figure is the mean over {window_count} tile{'s' * (window_count > 1)}"
    elif len(rasters) > 1:
        cells += f"; each figure, the ratio included, is the mean over {len(rasters)} rasters"
    sentences.append(f"{cells}.")
    if len(rasters) == 1 and rasters[0].source_type:
        sentences.append(f"Source type {rasters[0].source_type}: {rasters[0].source_reason}.")
    elif counts := Counter(raster.source_type for raster in rasters if raster.source_type):
        sentences.append(f"Source types: {', '.join(f'{name} ({count})' for name, count in counts.most_common())}.")
    return sentences + [describe_correction(r.coregistration, evaluation.unit) for r in rasters if r.coregistration]


def describe_winner(evaluation: Evaluation) -> str:
    scores, baseline, unit = evaluation.scores, evaluation.get_score(evaluation.baseline), evaluation.unit
    winner, baseline_error = scores[0], f"{format_number(baseline.rmse)} {unit}"
    if winner.ratio is None:
        return f"No method wins: {baseline.method} already reproduces this terrain exactly."
    if len(scores) == 1:
        return f"The RMSE of {baseline.method} is {baseline_error}."
    if winner.ratio > 1 - TIE_MARGIN:
        return f"No method clearly beats {baseline.method} on this terrain, whose RMSE is {baseline_error}."
    if len(evaluation.rasters) > 1 and not evaluation.protocol:
        return f"{winner.method} wins: its RMSE is {1 - winner.ratio:.1%} lower than {baseline.method}'s, on average."
    errors = f"{format_number(winner.rmse)} {unit} against {baseline_error}"
    return f"{winner.method} wins: its RMSE is {1 - winner.ratio:.1%} lower than {baseline.method}'s ({errors})."


def describe_comparison(comparison: Comparison) -> str:
    rmse, le90, unit = format_number(comparison.rmse), format_number(comparison.le90), comparison.unit
    return f"The result differs from the reference by {rmse} {unit} RMSE; 90% of its cells are within {le90} {unit}."


def format_evaluation_csv(evaluation: Evaluation) -> str:
    """Return one row per raster and method. With several rasters, rows with an empty `raster` hold the means."""
    groups = [(raster.name, raster.scores) for raster in evaluation.rasters]
    if len(groups) > 1:
        groups.append(("", evaluation.scores))
    shared = {"unit": evaluation.unit, "baseline": evaluation.baseline}
    return format_csv(
        [
            {"raster": name, "method": score.method, "source_type": score.source_type, **shared}
            | {"ratio": score.ratio, "seconds": score.seconds}
            | flatten_score(score)
            for name, scores in groups
            for score in scores
        ]
    )


def format_comparison_csv(comparison: Comparison) -> str:
    row = {"result": comparison.result, "reference": comparison.reference, "unit": comparison.unit}
    correction = asdict(comparison.coregistration) if comparison.coregistration else {}
    return format_csv([row | flatten_score(comparison.to_score()) | correction])


def flatten_score(score: MethodScore) -> dict[str, Any]:
    values = {field.name: getattr(score, field.name) for field in fields(Metrics) if field.name != "slope_classes"}
    if hydrology := score.hydrology:
        values |= {f"depression_{name}": value for name, value in asdict(hydrology.depressions).items()}
        values |= {"stream_precision": hydrology.stream_precision, "stream_recall": hydrology.stream_recall}
    return values


def format_csv(rows: Sequence[dict[str, Any]]) -> str:
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: escape_formula(value) for name, value in row.items()} for row in rows)
    return stream.getvalue()


def escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_PREFIXES) else value
