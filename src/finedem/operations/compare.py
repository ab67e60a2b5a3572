"""Scores one raster against a reference, streaming both."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import Raster
from finedem.core.window import Window
from finedem.evaluation.error_sums import ErrorSums, add_derivative_errors, add_elevation_errors, choose_quantile_stride
from finedem.evaluation.hydrology import HydrologyMetrics, pool_hydrology, score_hydrology
from finedem.evaluation.metrics import summarize_errors
from finedem.evaluation.results import Comparison, WindowView
from finedem.evaluation.tables import format_comparison_csv
from finedem.operations.compare_alignment import (
    align_rasters,
    compute_row_cell_sizes,
    compute_window_cell_size,
    coregister_reference,
    get_unit_symbol,
    sample_common_windows,
)
from finedem.operations.compare_outputs import ResultFiles
from finedem.tiling import map_windows, resolve_thread_count

STRIP_HEIGHT = 512  # Rows read at a time: a multiple of the usual block sizes.
MAX_BAND_SHAPE = (4096, 12288)
MAX_THREAD_COUNT = 4  # The arithmetic is many short NumPy calls, which further threads would only contend for.
HYDROLOGY_WINDOW_SIZE = 1536
HYDROLOGY_WINDOW_COUNT = 4
REPORT_WINDOW_SIZE = 640
REPORT_WINDOW_COUNT = 3


@dataclass(frozen=True)
class CompareOptions:
    coregister: bool = False
    hydrology: bool = False
    seed: int = 0
    threads: int | None = None
    progress: ProgressCallback = field(default=ignore_progress, repr=False)

    @property
    def thread_count(self) -> int:
        return min(resolve_thread_count(self.threads), MAX_THREAD_COUNT)


def compare_rasters(
    stored_result: Raster, stored_reference: Raster, options: CompareOptions, files: ResultFiles
) -> Comparison:
    result, reference, notices = align_rasters(stored_result, stored_reference)
    correction = None
    if options.coregister:
        reference, correction = coregister_reference(result, reference)
    metrics = summarize_errors(sum_raster_errors(result, reference, options), result.info.metres_per_unit)
    if not result.info.cell_size:
        notices.append("slope, aspect and curvature need a cell size: georeference the input, or pass cell_size")

    report_windows, hydrology_windows = [], []
    if files.report is not None:
        hydrology_windows = report_windows = select_windows(
            result, reference, REPORT_WINDOW_SIZE, REPORT_WINDOW_COUNT, options.seed
        )
    if options.hydrology:
        hydrology_windows = select_windows(
            result, reference, HYDROLOGY_WINDOW_SIZE, HYDROLOGY_WINDOW_COUNT, options.seed
        )

    def score_window(window: Window) -> HydrologyMetrics:
        view = read_view(result, reference, window)
        return score_hydrology(view.results, view.reference, view.cell_size)["result"]

    scores = map_windows(
        score_window, hydrology_windows, min(options.thread_count, 2), options.progress, "Routing flow"
    )
    comparison = Comparison(
        **vars(metrics),
        result=result.info.name,
        reference=reference.info.name,
        unit=get_unit_symbol(result.info),
        coregistration=correction,
        hydrology=pool_hydrology([score for _, score in scores]),
        notices=tuple(dict.fromkeys((*stored_result.info.notices, *stored_reference.info.notices, *notices))),
    )
    if files.report is not None:
        from finedem.evaluation.report import render_comparison_report

        views = [read_view(result, reference, window) for window in report_windows]
        files.write_text(files.report, render_comparison_report(comparison, views, result.info.tags))
    if files.csv is not None:
        files.write_text(files.csv, format_comparison_csv(comparison))
    return comparison


def select_windows(result: Raster, reference: Raster, size: int, count: int, seed: int) -> list[Window]:
    """Return the whole raster if it is not much larger than one window, otherwise a sample."""
    if math.prod(result.shape) <= 2 * size**2 and max(result.shape) <= 2 * size:
        return [result.window]
    return sample_common_windows(result, reference, size, count, seed)


def describe_window(window: Window) -> str:
    return f"rows {window.row}–{window.row_stop - 1}, columns {window.column}–{window.column_stop - 1}"


def read_view(result: Raster, reference: Raster, window: Window) -> WindowView:
    results, cell_size = {"result": result.read_window(window)}, compute_window_cell_size(result.info, window)
    return WindowView(describe_window(window), reference.read_window(window), results, cell_size)


def sum_raster_errors(result: Raster, reference: Raster, options: CompareOptions) -> ErrorSums:
    bands, cell_count = generate_bands(result.shape), math.prod(result.shape)
    while True:
        stride, sums = choose_quantile_stride(cell_count), ErrorSums()
        sum_band = partial(sum_band_errors, result, reference, quantile_stride=stride)
        for _, band_sums in map_windows(sum_band, bands, options.thread_count, options.progress, "Comparing"):
            sums.add(band_sums)
        if sums.cell_count == 0:
            raise InvalidInputError(f"{result.info.name} and {reference.info.name} have no common valid cell")
        if stride == 1 or sums.cell_count > cell_count // 64:
            return sums
        cell_count = sums.cell_count  # Nearly all cells are void, so too few errors were kept for the quantiles.


def generate_bands(shape: tuple[int, int]) -> list[Window]:
    """Return wide windows, which suit striped and tiled files alike. They do not depend on the thread count."""
    height, width = shape
    band_height = min(max(height // 8 // STRIP_HEIGHT, 1) * STRIP_HEIGHT, MAX_BAND_SHAPE[0])
    return [
        Window(row, column, band_height, MAX_BAND_SHAPE[1]).intersect(Window(0, 0, height, width))
        for row in range(0, height, band_height)
        for column in range(0, width, MAX_BAND_SHAPE[1])
    ]


def sum_band_errors(result: Raster, reference: Raster, band: Window, quantile_stride: int) -> ErrorSums:
    """Sum the band's elevation errors, and the derivative errors of the 3×3 squares whose top left cell is in it."""
    sums, area = ErrorSums(), Window(band.row, band.column, band.height + 2, band.width + 2).intersect(result.window)
    row_sizes = compute_row_cell_sizes(result.info, area)
    sizes = None if row_sizes is None else np.stack(row_sizes) / result.info.metres_per_unit
    last_rows: list[np.ndarray] = []
    for start in range(0, area.height, STRIP_HEIGHT):
        strip = Window(area.row + start, area.column, STRIP_HEIGHT, area.width).intersect(area)
        arrays = [raster.read_window(strip) for raster in (result, reference)]
        owned = strip.intersect(band).relative_to(strip).slices
        add_elevation_errors(sums, arrays[0][owned], arrays[1][owned], quantile_stride)
        add_derivative_errors(
            sums, arrays[0], arrays[1], None if sizes is None else sizes[:, start : strip.row_stop - area.row]
        )
        if last_rows:  # The squares that span two strips.
            seam = [np.concatenate([rows, array[:2]]) for rows, array in zip(last_rows, arrays, strict=True)]
            add_derivative_errors(sums, seam[0], seam[1], None if sizes is None else sizes[:, start - 2 : start + 2])
        last_rows = [array[-2:].copy() for array in arrays]
    return sums
