"""What upscaling does once per raster: checks the options, chooses the source type and prepares the predictor."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict

from finedem.core.errors import InvalidInputError, require_extra
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import METHOD_TAG, SOURCE_TYPE_TAG, Raster
from finedem.core.sampling import sample_windows
from finedem.core.source_detection import detect_source
from finedem.core.source_error import check_source_error
from finedem.core.source_types import SourceProfile
from finedem.core.window import Window
from finedem.methods.base import Bands, Method, MethodOptions, Predictor
from finedem.methods.registry import DEFAULT_METHOD, load_method
from finedem.tiling import predict_window, resolve_thread_count


class UpscaleKeywords(TypedDict, total=False):
    """The keywords that `upscale_dem` and `upscale_file` share. Each means what its command-line flag means."""

    threads: int | None
    tile_size: int | None
    device: str
    seed: int
    ensemble: bool
    adapt: bool
    preserve_drainage: bool
    source_error: float | None
    method_options: Mapping[str, object]
    progress: ProgressCallback


@dataclass(frozen=True)
class UpscaleOptions:
    method: str | os.PathLike[str] | Method = DEFAULT_METHOD
    source_type: str = "auto"
    uncertainty: bool = False
    threads: int | None = None
    tile_size: int | None = None  # In output cells.
    device: str = "cpu"
    seed: int = 0
    ensemble: bool = False
    adapt: bool = False
    preserve_drainage: bool = False
    source_error: float | None = None
    method_options: Mapping[str, object] = field(default_factory=dict)
    progress: ProgressCallback = field(default=ignore_progress, repr=False)

    @property
    def thread_count(self) -> int:
        return resolve_thread_count(self.threads)


@dataclass(frozen=True)
class UpscalePlan:
    """Computes any window of a north-up raster's fine grid. It can be pickled."""

    raster: Raster
    predictor: Predictor
    method_name: str
    source: SourceProfile | None  # None if the method ignores the source type.
    water_mask: Raster | None = None
    gdal_resampling: str | None = None

    @property
    def notices(self) -> tuple[str, ...]:
        return (*(self.source.notices if self.source else ()), *self.predictor.notices)

    @property
    def tags(self) -> dict[str, str]:
        return {
            METHOD_TAG: self.method_name,
            SOURCE_TYPE_TAG: self.source.source_type if self.source else "none",
        }

    def compute_window(self, window: Window) -> Bands:
        return predict_window(self.raster, self.predictor, window, self.water_mask)


def select_method(options: UpscaleOptions, has_water_mask: bool = False) -> Method:
    """Return the method, after checking that it supports the options."""
    method = options.method if isinstance(options.method, Method) else load_method(options.method)
    if method.required_extra:
        require_extra(method.required_extra, f"method {method.name}")
    requests = {
        "adapt": options.adapt,
        "ensemble": options.ensemble,
        "uncertainty": options.uncertainty,
        "water_mask": has_water_mask,
        "cuda": options.device != "cpu",
    }
    for feature in (name for name, is_requested in requests.items() if is_requested and name not in method.features):
        flag = f"--device {options.device}" if feature == "cuda" else f"--{feature.replace('_', '-')}"
        raise InvalidInputError(f"method {method.name} does not support {flag}")
    if options.device != "cpu":
        require_extra("train", f"--device {options.device}")
        from finedem.models.devices import resolve_device

        resolve_device(options.device)
    for name in options.method_options.keys() - method.parameter_names:
        accepted = ", ".join(method.parameter_names) or "none"
        raise InvalidInputError(f"method {method.name} has no option {name!r}; it accepts {accepted}")
    if options.source_error is not None and not options.uncertainty:
        raise InvalidInputError("--source-error applies only with --uncertainty")
    check_source_error(options.source_error)
    if options.tile_size is not None and options.tile_size < 1:
        raise InvalidInputError(f"tile_size must be at least 1, not {options.tile_size}")
    if options.seed < 0:
        raise InvalidInputError(f"seed must be at least 0, not {options.seed}")
    return method


def check_valid_cells(raster: Raster) -> None:
    if not sample_windows(raster, 256, 1):
        raise InvalidInputError(f"{raster.info.name} has no valid cell: check its nodata value and --bidx")


def choose_source(raster: Raster, method: Method, source_type: str) -> SourceProfile:
    """Return the source profile. A method that knows one source type, or none, needs no detection."""
    if source_type != "auto" or len(method.source_types) > 1:
        source = detect_source(raster, source_type)
        if source_type != "auto" and method.source_types and source_type not in method.source_types:
            supported = ", ".join(method.source_types)
            raise InvalidInputError(f"method {method.name} supports source type {supported}, not {source_type}")
        if method.source_types and source.source_type not in method.source_types:
            fallback = "generic" if "generic" in method.source_types else method.source_types[0]
            reason = f"method {method.name} was not trained for {source.source_type}, which the input looks like"
            return replace(source, source_type=fallback, reason=reason)
        return source
    source = detect_source(raster, (*method.source_types, "generic")[0])
    return replace(source, reason=f"the only one that method {method.name} was trained for")


def plan_upscaling(
    raster: Raster,
    scale: int,
    method: Method,
    options: UpscaleOptions,
    source: SourceProfile,
    water_mask: Raster | None,
) -> UpscalePlan:
    if method.scales and scale not in method.scales:
        raise InvalidInputError(method.describe_unsupported_scale(scale))
    method_options = MethodOptions(
        int(scale),
        source,
        options.device,
        options.thread_count,
        options.seed,
        options.ensemble,
        options.adapt,
        options.uncertainty,
        options.source_error,
        {name: str(value) for name, value in options.method_options.items()},
        options.progress,
    )
    predictor = method.prepare_predictor(raster, method_options)
    if options.preserve_drainage:
        from finedem.methods.drainage import DrainagePredictor

        predictor = DrainagePredictor(predictor)
    profile = source if method.source_types else None
    return UpscalePlan(raster, predictor, method.name, profile, water_mask, method.gdal_resampling)
