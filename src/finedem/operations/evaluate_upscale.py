"""The upscaling tasks of `evaluate`: a downsampled DEM, a real pair, and the papers' protocols."""

import os
import time
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.orientation import orient_north_up
from finedem.core.raster import ArrayRaster, Raster
from finedem.core.source_detection import detect_source
from finedem.core.source_types import SourceProfile
from finedem.core.window import Window
from finedem.evaluation.downsampling import DownsampledRaster, downsample_array
from finedem.evaluation.protocols import PROTOCOLS
from finedem.evaluation.results import Correction
from finedem.evaluation.task import Case, Task
from finedem.methods.base import Method, Predictor
from finedem.methods.baselines import BLURRED_CUBIC
from finedem.methods.registry import load_method
from finedem.operations.compare_alignment import align_rasters, coregister_reference, find_overlap
from finedem.operations.compare_views import RasterView
from finedem.operations.evaluate_options import DEFAULT_SCALE, EvaluateOptions
from finedem.operations.upscale_plan import UpscaleOptions, choose_source, plan_upscaling, select_method
from finedem.tiling import predict_window

BASELINE = "cubic"
DEFAULT_METHODS = ("balanced", "fast", "back-projection", "spline", "lanczos", "cubicspline", "bilinear")
PAIR_METHODS = ("cubicspline", BLURRED_CUBIC.name)  # On noisy input, smoothing alone wins much of the gain.
DOWNSAMPLING_DESCRIPTIONS = {
    "area": "cell means",
    "point": "point samples",
    "antialiased": "an antialiased bicubic kernel",
}


def load_methods(options: EvaluateOptions, has_coarse: bool) -> dict[str, Method]:
    """Return the methods by their label, after checking that each can run."""
    names = [*(options.methods or DEFAULT_METHODS), *PAIR_METHODS * has_coarse, BASELINE]
    if options.protocol and not options.methods:
        names.append(PROTOCOLS[options.protocol].baseline)
    loaded = {os.fspath(name): BLURRED_CUBIC if name == BLURRED_CUBIC.name else load_method(name) for name in names}
    file_counts = Counter(method.name for name, method in loaded.items() if name.lower() != method.name)
    methods = {name if file_counts[method.name] > 1 else method.name: method for name, method in loaded.items()}
    for name in options.method_options:
        if not any(name in method.parameter_names for method in methods.values()):
            raise InvalidInputError(f"none of the methods has the option {name!r}")
    for method in methods.values():
        select_method(UpscaleOptions(method))
    return methods


class CachedWindowRaster(Raster):
    """Holds one window in memory, so that a method's time excludes reading and downsampling."""

    def __init__(self, raster: Raster, area: Window) -> None:
        self.shape, self.dtype, self.info = raster.shape, raster.dtype, raster.info
        self.area = area.intersect(raster.window)
        self.cache = ArrayRaster(raster.read_window(self.area))

    def read_interior(self, window: Window) -> np.ndarray:
        return self.cache.read_window(window.relative_to(self.area))


class UpscaledRaster(Raster):
    def __init__(self, coarse: Raster, predictor: Predictor) -> None:
        self.coarse, self.predictor, scale = coarse, predictor, predictor.scale
        self.shape, self.dtype = coarse.window.refine(scale).shape, np.dtype(np.float32)
        grid, size = coarse.info.grid, coarse.info.array_cell_size
        self.info = replace(
            coarse.info, grid=grid and grid.refine(scale), array_cell_size=size and (size[0] / scale, size[1] / scale)
        )

    def read_interior(self, window: Window) -> np.ndarray:
        return predict_window(self.coarse, self.predictor, window)["elevation"]


class UpscaleTask(Task):
    """Scores windows of what `finedem upscale` would write for the whole coarse raster."""

    baseline = BASELINE
    window_count = 9
    scale: int
    reference: Raster  # North-up, on the fine grid.
    source: SourceProfile

    def __init__(self, methods: dict[str, Method], options: EvaluateOptions) -> None:
        self.methods, self.options, self.default_methods = methods, options, tuple(methods)
        self.scale, self.concurrency = options.scale or DEFAULT_SCALE, options.thread_count
        self.downsampling: str | None = None
        self.correction: Correction | None = None
        self.notices: list[str] = []
        self.source_types: dict[str, str] = {}
        self.preparation_seconds: dict[str, float] = {}
        self.origin = Window(0, 0, 0, 0)  # Of `reference`, in the coarse raster's fine grid.

    def check_method(self, name: str) -> None:
        """`load_methods` has checked them."""

    def prepare_predictor(self, name: str, coarse: Raster) -> Predictor:
        method, options = self.methods[name], self.options
        source = choose_source(coarse, method, "auto") if len(method.source_types) == 1 else self.source
        if method.source_types:
            self.source_types[name] = source.source_type if source.source_type in method.source_types else "generic"
        upscale_options = UpscaleOptions(
            threads=options.threads,
            seed=options.seed,
            preserve_drainage=options.preserve_drainage,
            method_options={
                key: value for key, value in options.method_options.items() if key in method.parameter_names
            },
        )
        return plan_upscaling(coarse, self.scale, method, upscale_options, source, None).predictor

    def warm_up(self) -> None:
        """Import modules and load weights, so that no method's time includes that."""
        raster = ArrayRaster(np.eye(8, dtype=np.float32))
        for name, method in self.methods.items():
            if not method.required_extra:  # The others train on their input.
                predict_window(raster, self.prepare_predictor(name, raster), Window(0, 0, 1, 1))

    def prepare_input(self, coarse: Raster) -> None:
        self.coarse, self.source = coarse, detect_source(coarse, self.options.source_type)
        if self.options.source_type == "auto":
            self.source = replace(self.source, reason=f"{self.source.reason} (as upscale would choose by default)")
        self.warm_up()
        self.predictors = {}
        for name in self.methods:
            start_time = time.perf_counter()
            self.predictors[name] = self.prepare_predictor(name, coarse)
            self.preparation_seconds[name] = time.perf_counter() - start_time
            self.notices += self.predictors[name].notices

    def build_case(self, raster: Raster, window: Window, generator: np.random.Generator) -> Case | None:
        reference = raster.read_window(window)
        if np.isnan(reference).all():
            return None
        window = Window(window.row + self.origin.row, window.column + self.origin.column, *window.shape)
        interior = window.coarsen(self.scale)
        halo = max(predictor.halo + predictor.alignment for predictor in self.predictors.values())
        coarse = CachedWindowRaster(self.coarse, interior.expand(halo))
        input_view = repeat_cells(coarse.read_window(interior), self.scale)
        return Case(
            reference,
            input_view[window.relative_to(interior.refine(self.scale)).slices],
            lambda name: predict_window(coarse, self.predictors[name], window)["elevation"],
        )


class DownsampledTask(UpscaleTask):
    def __init__(self, fine: Raster, methods: dict[str, Method], options: EvaluateOptions) -> None:
        super().__init__(methods, options)
        self.downsampling = options.downsampling or "area"
        self.description = (
            f"Downsampled ×{self.scale} by {DOWNSAMPLING_DESCRIPTIONS[self.downsampling]}, then upscaled."
        )
        fine = orient_north_up(fine)
        coarse = DownsampledRaster(fine, self.scale, self.downsampling)
        self.reference = RasterView(fine, coarse.window.refine(self.scale))
        self.prepare_input(coarse)


class PairTask(UpscaleTask):
    def __init__(self, fine: Raster, coarse: Raster, methods: dict[str, Method], options: EvaluateOptions) -> None:
        super().__init__(methods, options)
        is_georeferenced = bool(fine.info.grid and coarse.info.grid)
        if is_georeferenced:
            fine, coarse = orient_north_up(fine), orient_north_up(coarse)
            check_pair_order(fine, coarse)
        else:  # The arrays cover the same extent, so their shapes give the scale.
            self.scale = options.scale or max(fine.shape[0] // coarse.shape[0], 2)
            fine, coarse = RasterView(fine), RasterView(coarse)
            size = fine.info.cell_size
            fine.info = replace(fine.info, grid=None, array_cell_size=size)
            coarse.info = replace(
                coarse.info, grid=None, array_cell_size=size and (size[0] * self.scale, size[1] * self.scale)
            )
        self.description = f"Upscaled {coarse.info.name} ×{self.scale}, and scored it against {fine.info.name}."
        self.prepare_input(coarse)
        upscaled = UpscaledRaster(coarse, self.predictors[BASELINE])
        if is_georeferenced:
            self.origin = find_overlap(upscaled.info, fine.info)
        baseline, reference, notices = align_rasters(upscaled, fine)
        self.notices += [*self.source.notices, *notices]
        if options.coregister:
            reference, self.correction = coregister_reference(baseline, reference)
        # A datum offset is the same for every method, and would hide the differences between them.
        reference, offset = coregister_reference(baseline, reference, horizontal=False)
        shift = self.correction or replace(offset, vertical_offset=0.0)
        self.correction = replace(shift, vertical_offset=shift.vertical_offset + offset.vertical_offset)
        self.reference = RasterView(reference)
        self.reference.info = replace(baseline.info, name=fine.info.name)


class ProtocolTask(UpscaleTask):
    window_count = 24

    def __init__(self, fine: Raster, methods: dict[str, Method], options: EvaluateOptions) -> None:
        super().__init__(methods, options)
        self.protocol = protocol = PROTOCOLS[str(options.protocol)]
        self.scale, self.downsampling, self.reference = protocol.scale, protocol.downsampling, orient_north_up(fine)
        self.description = (
            f"Protocol {protocol.name}: void-free tiles of {protocol.tile_size} × {protocol.tile_size} cells, each "
            f"downsampled ×{self.scale} by {DOWNSAMPLING_DESCRIPTIONS[protocol.downsampling]}, then upscaled."
        )
        if options.source_type == "auto":
            self.source = SourceProfile(protocol.downsampling, "the protocol's downsampling")
        else:
            self.source = detect_source(fine, options.source_type)
        if any(method.required_extra for method in methods.values()):
            self.concurrency = 1  # Training uses every thread already.
        self.warm_up()

    def select_windows(self, raster: Raster, count: int | None, seed: int) -> tuple[list[Window], bool]:
        tiles = self.protocol.generate_tiles(raster.shape)
        shuffled = (tiles[index] for index in np.random.default_rng(seed).permutation(len(tiles)))
        valid_tiles = (tile for tile in shuffled if not np.isnan(raster.read_window(tile)).any())
        windows = list(islice(valid_tiles, count))
        if not windows:
            size = self.protocol.tile_size
            raise InvalidInputError(
                f"{raster.info.name} has no void-free tile of {size} × {size} cells for the protocol"
            )
        return windows, next(valid_tiles, None) is not None

    def build_case(self, raster: Raster, window: Window, generator: np.random.Generator) -> Case:
        reference = raster.read_window(window)
        coarse = ArrayRaster(downsample_array(reference, self.scale, self.protocol.downsampling))

        def predict(name: str) -> np.ndarray:
            return predict_window(coarse, self.prepare_predictor(name, coarse), Window(0, 0, *window.shape))[
                "elevation"
            ]

        return Case(reference, repeat_cells(coarse.array, self.scale), predict)


def repeat_cells(coarse: np.ndarray, scale: int) -> np.ndarray:
    return coarse.repeat(scale, 0).repeat(scale, 1)


def check_pair_order(fine: Raster, coarse: Raster) -> None:
    fine_size, coarse_size = (float(np.sqrt(np.prod(raster.info.cell_size or 1))) for raster in (fine, coarse))
    if coarse_size < 1.05 * fine_size:
        raise InvalidInputError(
            f"--coarse {coarse.info.name} has cells of {coarse_size:.3g} m, no coarser than the {fine_size:.3g} m of "
            f"{fine.info.name}: swap the two, or use finedem compare"
        )


def create_task(
    fine: Raster, coarse: Raster | None, methods: dict[str, Method], options: EvaluateOptions
) -> UpscaleTask:
    if coarse is not None:
        return PairTask(fine, coarse, methods, options)
    return (ProtocolTask if options.protocol else DownsampledTask)(fine, methods, options)
