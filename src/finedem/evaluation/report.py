"""The HTML report: one file that needs no network."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from finedem.core.raster import METHOD_TAG, SOURCE_TYPE_TAG
from finedem.evaluation import tables
from finedem.evaluation.charts import draw_profile, draw_slope_errors, draw_spectrum
from finedem.evaluation.images import ERROR_COLORMAP, encode_image, shade_view
from finedem.evaluation.results import Comparison, Evaluation, MethodScore, WindowView

LINE_COLORS = ("#0072b2", "#009e73", "#cc79a7")  # From Okabe and Ito's palette, which suits colour-blind readers.
BASELINE_COLOR = "#e69f00"
ERROR_LIMIT_QUANTILE = 0.98
MAX_IMAGE_BYTES = 8_500_000


@dataclass(frozen=True)
class ViewImages:
    """Data URIs by surface name."""

    label: str
    aspect_ratio: float  # Width over height, on the ground.
    hillshades: dict[str, str]
    error_maps: dict[str, str]


def render_evaluation_report(evaluation: Evaluation) -> str:
    names = [os.path.basename(raster.name) for raster in evaluation.rasters]  # noqa: PTH119
    return render_report(
        evaluation.scores,
        evaluation.views,
        evaluation.unit,
        evaluation.baseline,
        title=f"Evaluation on {names[0] if len(names) == 1 else f'{len(names)} rasters'}",
        verdict=tables.describe_winner(evaluation),
        captions=tables.describe_setup(evaluation),
        notices=evaluation.notices,
        score_table=tables.build_score_table(evaluation),
        detail_tables={"By raster": tables.build_raster_table(evaluation)} if len(names) > 1 else {},
    )


def render_comparison_report(comparison: Comparison, views: Sequence[WindowView], tags: Mapping[str, str]) -> str:
    """`tags` are the result's."""
    captions = [f"Result: {comparison.result}. Reference: {comparison.reference}."]
    if METHOD_TAG in tags:
        captions.append(f"The result's method was {tags[METHOD_TAG]}, and its source type {tags.get(SOURCE_TYPE_TAG)}.")
    if comparison.coregistration:
        captions.append(tables.describe_correction(comparison.coregistration, comparison.unit))
    slope_table = tables.build_slope_table(comparison, comparison.unit)
    return render_report(
        [comparison.to_score()],
        views,
        comparison.unit,
        "reference",
        title=f"Comparison of {os.path.basename(comparison.result)}",  # noqa: PTH119
        verdict=tables.describe_comparison(comparison),
        captions=captions,
        notices=comparison.notices,
        score_table=tables.build_metric_table(comparison),
        detail_tables={"By slope": slope_table} if slope_table.rows else {},
    )


def render_report(
    scores: Sequence[MethodScore], views: Sequence[WindowView], unit: str, baseline: str, **content: Any
) -> str:
    names = [score.method for score in scores]
    contenders = [name for name in names if name != baseline]
    colors = {"reference": "#000000"} | dict(zip(contenders, LINE_COLORS, strict=False))
    colors.setdefault(baseline, BASELINE_COLOR)
    error_limit = choose_error_limit(views)
    charts = {"Error by slope": draw_slope_errors(scores, colors, unit)}
    if views:
        charts = {"Profile": draw_profile(views[0], colors, unit), **charts}
        charts["Power spectrum"] = draw_spectrum(views[0], colors, unit)
    environment = Environment(
        loader=PackageLoader("finedem.evaluation"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        content,
        left=baseline,
        right=contenders[0] if contenders else "reference",
        views=encode_views(views, names, error_limit),
        error_limit=f"{error_limit:g} {unit}",
        color_scale=encode_image(np.linspace(0, 1, 256)[None], ERROR_COLORMAP),
        charts={title: chart for title, chart in charts.items() if chart},
        colors=colors,
        hydrology_table=tables.build_hydrology_table(scores, unit),
        hydrology_caption=tables.describe_hydrology(scores[0]) if scores[0].hydrology else "",
    )


def compute_error_map(view: WindowView, name: str) -> np.ndarray:
    error = view.results[name] - view.reference
    return error if view.score_mask is None else np.where(view.score_mask, error, np.nan)


def choose_error_limit(views: Sequence[WindowView]) -> float:
    """Return the end of the colour scale that all error maps share, rounded to two digits."""
    samples = [abs(compute_error_map(view, name).ravel()[::7]) for view in views for name in view.results]
    errors = np.concatenate([[], *samples])
    errors = errors[errors > 0]
    return float(f"{np.quantile(errors, ERROR_LIMIT_QUANTILE):.2g}") if errors.size else 1.0


def encode_views(views: Sequence[WindowView], names: Sequence[str], error_limit: float) -> list[ViewImages]:
    """Return the first view, and as many more as MAX_IMAGE_BYTES allows."""
    encoded: list[ViewImages] = []
    byte_count = 0
    for view in views:
        images = encode_view(view, names, error_limit)
        byte_count += sum(map(len, (*images.hillshades.values(), *images.error_maps.values())))
        if encoded and byte_count > MAX_IMAGE_BYTES:
            break
        encoded.append(images)
    return encoded


def encode_view(view: WindowView, names: Sequence[str], error_limit: float) -> ViewImages:
    (height, width), (row_size, column_size) = view.reference.shape, view.cell_size or (1, 1)
    hillshades = shade_view(view)
    step = 2 if len(names) > 2 and width > 448 else 1  # Several maps share a row. Averaging would shrink the errors.
    errors = {name: compute_error_map(view, name)[::step, ::step] / error_limit for name in names}
    return ViewImages(
        view.label,
        min(max(width * column_size / (height * row_size), 0.25), 8),
        {name: encode_image(hillshades[name]) for name in ("reference", "input", *names) if name in hillshades},
        {name: encode_image((error + 1) / 2, ERROR_COLORMAP) for name, error in errors.items()},
    )
