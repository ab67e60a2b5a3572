"""The public functions that score DEMs. Each input is a path, a NumPy array, a masked array or a DataArray."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import ArrayRaster, Raster, RasterInfo
from finedem.core.sentinels import SentinelMaskedRaster
from finedem.evaluation.results import Comparison, Evaluation
from finedem.integrations.arrays import CellSize, is_data_array, parse_cell_size
from finedem.io.atomic import PathLike
from finedem.io.paths import expand_directories
from finedem.io.reader import open_raster
from finedem.operations.compare import CompareOptions, compare_rasters
from finedem.operations.compare_outputs import ResultFiles


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


@contextmanager
def open_dem(dem: Any, name: str, cell_size: CellSize, read_options: Mapping[str, Any] | None) -> Iterator[Raster]:
    """`name` labels an array in messages. `cell_size` applies to an input that is not georeferenced."""
    size = parse_cell_size(cell_size)
    with ExitStack() as stack:
        raster: Raster
        if is_path(dem):
            raster = stack.enter_context(open_raster(dem, **read_options or {}))
            raster.close()  # It reopens when read; a directory may hold more files than a process may open.
        elif is_data_array(dem):
            from finedem.integrations.data_arrays import LabelledDem

            raster = LabelledDem(dem, size).load_raster()
        else:
            raster = SentinelMaskedRaster(ArrayRaster(dem, RasterInfo()))
        name = raster.info.name if is_path(dem) else name
        raster.info = replace(raster.info, name=name, array_cell_size=size or raster.info.array_cell_size)
        yield raster


def compare_dems(
    result: Any,
    reference: Any,
    *,
    coregister: bool = False,
    hydrology: bool = False,
    cell_size: CellSize = None,
    report: PathLike | None = None,
    csv: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    threads: int | None = None,
    read_options: Mapping[str, Any] | None = None,
    reference_read_options: Mapping[str, Any] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Comparison:
    """Return the errors of `result` against `reference`, on the result's grid and in its unit, ignoring voids.

    Plain arrays must have equal shapes, and need `cell_size` in metres for slope, aspect and curvature. The read
    options of a file are `bidx`, `src_nodata`, `encoding`, `variable` and `src_crs`. Each other keyword means what its
    `finedem compare` flag means.
    """
    files = ResultFiles(report, csv, overwrite, list(filter(is_path, (result, reference))))
    options = CompareOptions(coregister, hydrology, seed, threads, progress)
    with (
        open_dem(result, "the result", cell_size, read_options) as result_raster,
        open_dem(reference, "the reference", cell_size, reference_read_options) as reference_raster,
    ):
        return compare_rasters(result_raster, reference_raster, options, files)


def evaluate_methods(
    fine: Any,
    scale: int | None = None,
    methods: PathLike | Sequence[PathLike] | None = None,
    *,
    coarse: Any = None,
    cell_size: CellSize = None,
    report: PathLike | None = None,
    csv: PathLike | None = None,
    overwrite: bool = False,
    read_options: Mapping[str, Any] | None = None,
    coarse_read_options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Evaluation:
    """Simulate an input from `fine`, run each method on it, and return their errors, best first.

    `fine` is one DEM, a directory, or a list of either. `cell_size` is that of `fine`, in metres. With `coarse`, that
    real DEM is upscaled instead. `keywords` are the other fields of `EvaluateOptions`, such as `task`, `downsampling`,
    `source_type`, `protocol`, `hydrology`, `window_count` and `seed`.
    """
    from finedem.operations.evaluate import evaluate_rasters, write_evaluation
    from finedem.operations.evaluate_options import EvaluateOptions

    names = [methods] if isinstance(methods, str | os.PathLike) else list(methods or ())
    options = EvaluateOptions(methods=names, scale=scale, **keywords)
    is_collection = isinstance(fine, list | tuple) and all(
        is_path(item) or getattr(item, "ndim", 0) > 1 for item in fine
    )
    items = list(fine) if is_collection else [fine]
    if all(map(is_path, items)):
        items = expand_directories(items)
    files = ResultFiles(report, csv, overwrite, list(filter(is_path, (*items, coarse, *names))))
    with ExitStack() as stack:
        labels = [f"array {index}" for index in range(len(items))] if len(items) > 1 else ["the array"]
        rasters = [
            stack.enter_context(open_dem(item, label, cell_size, read_options))
            for item, label in zip(items, labels, strict=True)
        ]
        if coarse is not None:
            coarse = stack.enter_context(open_dem(coarse, "the coarse array", None, coarse_read_options))
        evaluation = evaluate_rasters(rasters, coarse, options, keep_views=report is not None)
    write_evaluation(evaluation, files)
    return evaluation
