"""Reads a bounded, seeded sample of the training data into regions, in metres."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.orientation import orient_north_up
from finedem.core.raster import ArrayRaster, Raster
from finedem.core.source_detection import detect_source
from finedem.core.source_types import SourceProfile
from finedem.core.window import Window
from finedem.evaluation.downsampling import DownsampledRaster
from finedem.evaluation.results import Correction
from finedem.io.atomic import PathLike
from finedem.io.mosaic import open_mosaic
from finedem.io.reader import open_raster
from finedem.io.warp import WarpedRaster
from finedem.methods.gdal import GdalPredictor
from finedem.operations.compare_alignment import align_rasters, coregister_reference, find_overlap
from finedem.operations.compare_views import RasterView
from finedem.operations.evaluate_upscale import UpscaledRaster, check_pair_order
from finedem.operations.train_options import DEFAULT_SCALE, TrainOptions
from finedem.training.holdout import MIN_BLOCK_SIZE, Region

REGION_SIZE, MIN_COARSE_REGION_SIZE = 1024, 256  # The first is in fine cells.
MAX_CELL_COUNT = 2**25  # Fine cells in memory.
MAX_WARPED_CELL_COUNT = 2**28  # Cells of a pair's fine DEM that are resampled, which bounds the time of reading.
MAX_REGION_COUNT, MAX_READ_COUNT = 1024, 4096
MIN_MOSAIC_COVERAGE = 0.02  # Tiles that fill less of their bounding box are read separately.
MAX_RELIEF_RATIO, MIN_CORRELATION = 2.0, 0.5  # Between the two rasters of a pair.


@dataclass
class TrainingData:
    scale: int
    regions: list[Region] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    source: SourceProfile | None = None  # Of a pair's coarse product.
    correction: Correction | None = None  # The shift that was applied to a pair's reference.

    @property
    def cell_count(self) -> int:
        return sum(int(np.isfinite(region.reference).sum()) for region in self.regions)


def generate_region_windows(area: Window, scale: int, generator: np.random.Generator) -> Iterator[Window]:
    """Yield equal windows that cover the coarse `area`, in random order."""
    size = max(REGION_SIZE // scale, MIN_COARSE_REGION_SIZE)
    row_count, column_count = (math.ceil(extent / size) for extent in area.shape)
    height, width = math.ceil(area.height / row_count), math.ceil(area.width / column_count)
    for index in generator.choice(row_count * column_count, min(row_count * column_count, MAX_READ_COUNT), False):
        row, column = divmod(int(index), column_count)
        yield Window(area.row + row * height, area.column + column * width, height, width).intersect(area)


def read_metres(raster: Raster, window: Window) -> ArrayRaster:
    view = RasterView(raster, window, raster.info.metres_per_unit)
    return ArrayRaster(view.read_window(view.window), replace(view.info, unit="metre"))


def collect_regions(data: TrainingData, regions: Iterator[Region], max_cell_count: int, options: TrainOptions) -> None:
    """Keep the regions that have terrain, until they hold `max_cell_count` fine cells."""
    cell_count = 0
    for region in islice(regions, MAX_READ_COUNT):
        valid_values = region.coarse.array[region.compute_valid_mask()]
        if valid_values.size >= MIN_BLOCK_SIZE**2 and np.ptp(valid_values) > 0:
            if cell_count >= max_cell_count or len(data.regions) == MAX_REGION_COUNT:
                data.notices.append(f"the data is large, so a random sample of {data.cell_count:,} fine cells was used")
                return
            data.regions.append(region)
            cell_count += region.reference.size
        options.progress("Reading", cell_count, max_cell_count)


def open_fine_rasters(paths: Sequence[PathLike], options: TrainOptions, stack: ExitStack) -> list[Raster]:
    """Return one mosaic if the files are tiles of one grid, and otherwise each file."""
    try:
        mosaic = open_mosaic(paths, **options.read_options)
        stack.callback(mosaic.close)
        covered_count = sum(math.prod(window.shape) for _, window in mosaic.members)
        if covered_count >= MIN_MOSAIC_COVERAGE * math.prod(mosaic.shape):
            return [mosaic]
    except InvalidInputError:
        pass  # The grids differ. An unreadable file raises again below.
    rasters: list[Raster] = []
    for path in paths:
        with open_raster(path, **options.read_options) as raster:
            rasters.append(raster)
    return rasters


def is_overlapping(first: Grid | None, second: Grid | None) -> bool:
    if first is None or second is None or first.crs is None or first.crs != second.crs:
        return False
    (left, bottom, right, top), other = first.bounds, second.bounds
    return left < other[2] and other[0] < right and bottom < other[3] and other[1] < top


def erase_covered_cells(fine: ArrayRaster, regions: Sequence[Region]) -> None:
    """Void the ground that `regions` of other files have, so that no file trains on another's held-out blocks."""
    grid = fine.info.grid
    for coarse in (region.coarse for region in regions):
        if grid and coarse.info.name != fine.info.name and is_overlapping(grid, coarse.info.grid):
            fine.array[np.isfinite(WarpedRaster(coarse, grid, "nearest").read_window(grid.window))] = np.nan


def load_fine_data(paths: Sequence[PathLike], scale: int, downsampling: str, options: TrainOptions) -> TrainingData:
    """Return regions of the fine DEMs, each with its downsampled copy. The files take turns, in random order."""
    data, generator = TrainingData(scale), np.random.default_rng(options.seed)

    def generate_parts(raster: Raster) -> Iterator[tuple[Raster, Window]]:
        area = Window(0, 0, raster.shape[0] // scale, raster.shape[1] // scale)
        if not area.is_empty:
            yield from ((raster, window) for window in generate_region_windows(area, scale, generator))

    def read_region(raster: Raster, window: Window) -> Region:
        fine = read_metres(orient_north_up(raster), window.refine(scale))
        if len(rasters) > 1:
            raster.close()  # type: ignore[attr-defined]  # Thousands of files must not stay open.
        erase_covered_cells(fine, data.regions)
        coarse = DownsampledRaster(fine, scale, downsampling)
        return Region(ArrayRaster(coarse.read_window(coarse.window), coarse.info), fine.array)

    with ExitStack() as stack:
        rasters = open_fine_rasters(paths, options, stack)
        turns = zip_longest(*(generate_parts(rasters[index]) for index in generator.permutation(len(rasters))))
        collect_regions(data, (read_region(*part) for turn in turns for part in turn if part), MAX_CELL_COUNT, options)
        data.notices += [notice for raster in rasters for notice in raster.info.notices]
    return data


def choose_pair_scale(fine: Raster, coarse: Raster, scale: int | None) -> tuple[int, float]:
    """Return the scale, and the number of the fine DEM's cells in one output cell."""
    for raster in (fine, coarse):
        if raster.info.grid is None:
            raise InvalidInputError(f"{raster.info.name} has no geotransform, and a pair is matched by its coordinates")
    check_pair_order(fine, coarse)
    ratio = math.sqrt(math.prod(coarse.info.cell_size or ()) / math.prod(fine.info.cell_size or ()))
    scale = scale or min(max(round(ratio), 2), DEFAULT_SCALE)
    if scale > 1.5 * ratio:
        raise InvalidInputError(
            f"{fine.info.name} is only {ratio:.2g} times finer than {coarse.info.name}: too coarse for scale {scale}"
        )
    return scale, (ratio / scale) ** 2


def check_agreement(data: TrainingData, fine_name: str, coarse_name: str) -> None:
    """Refuse a pair that shows different terrain, or whose units differ without saying so."""
    start, samples = data.scale // 2, []
    for region in data.regions:
        mask = region.compute_valid_mask()
        samples.append([region.coarse.array[mask], region.reference[start :: data.scale, start :: data.scale][mask]])
    (coarse_variance, covariance), (_, fine_variance) = np.cov(np.concatenate(samples, 1))
    if covariance <= MIN_CORRELATION * math.sqrt(coarse_variance * fine_variance):
        raise InvalidInputError(
            f"{fine_name} and {coarse_name} do not show the same terrain: check their CRSs and signs"
        )
    if not 1 / MAX_RELIEF_RATIO < (ratio := math.sqrt(fine_variance / coarse_variance)) < MAX_RELIEF_RATIO:
        raise InvalidInputError(
            f"{fine_name} has {ratio:.3g} times the relief of {coarse_name}: set their units with gdal_edit -units"
        )


def load_pair_data(paths: Sequence[PathLike], coarse_path: PathLike, options: TrainOptions) -> TrainingData:
    """Return regions of the coarse product, with the fine DEM warped onto their subcells and co-registered."""
    with (
        open_mosaic(paths, **options.read_options) as fine,
        open_mosaic(coarse_path, **options.coarse_read_options) as stored_coarse,
    ):
        coarse = orient_north_up(stored_coarse)
        scale, density = choose_pair_scale(fine, coarse, options.scale)
        data = TrainingData(scale, source=detect_source(coarse, options.source_type))
        options.progress("Co-registering", 0, 1)
        cubic = UpscaledRaster(coarse, GdalPredictor("cubic", scale))
        overlap = find_overlap(cubic.info, fine.info)
        baseline, unshifted, _ = align_rasters(cubic, fine)
        reference, data.correction = coregister_reference(baseline, unshifted)
        # The offset stays in the reference: the table reports each method's own, and the recipe needs its sign.
        vertical_offset, metres_per_unit = data.correction.vertical_offset, baseline.info.metres_per_unit
        coarse = RasterView(coarse)
        coarse.info = replace(coarse.info, metres_per_unit=metres_per_unit)

        def read_region(window: Window) -> Region:
            elevation = reference.read_window(window.refine(scale).relative_to(overlap))
            return Region(read_metres(coarse, window), (elevation - vertical_offset) * metres_per_unit)

        windows = generate_region_windows(overlap.coarsen(scale), scale, np.random.default_rng(options.seed))
        max_cell_count = int(min(MAX_CELL_COUNT, MAX_WARPED_CELL_COUNT / density))
        collect_regions(data, map(read_region, windows), max_cell_count, options)
        if data.regions:
            check_agreement(data, fine.info.name, coarse.info.name)
        data.notices += [*fine.info.notices, *stored_coarse.info.notices]
    return data
