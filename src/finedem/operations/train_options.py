"""The options of `train`, and the checks that need neither the data nor torch."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile, read_model_file
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.source_types import RADAR_SOURCE_TYPES, SOURCE_TYPES
from finedem.io.atomic import PathLike
from finedem.methods.registry import DEFAULT_METHOD, METHOD_MODULES, WEIGHTS_DIRECTORY
from finedem.training.recipes.registry import RECIPE_MODULES

DEFAULT_SCALE, MAX_UPSCALER_SCALE, MAX_PUBLISHED_SCALE = 3, 4, 16
DEFAULT_SECONDS = 240.0
FILLER_NAME = "filler"
# The recipes whose model file a command can run. `grid` has no such option.
ARCHITECTURE_NAMES = (*(name for name in RECIPE_MODULES if name in METHOD_MODULES), FILLER_NAME)
UPSCALER_NAMES = tuple(name for name in ARCHITECTURE_NAMES if RECIPE_MODULES[name] == "upscaler")
NO_INIT = "none"


@dataclass(frozen=True)
class TrainOptions:
    """Each field means what its command-line flag means."""

    coarse: PathLike | None = None
    arch: str | None = None
    init: PathLike | None = None
    scale: int | None = None
    source_type: str = "auto"
    seconds: float | None = None
    steps: int | None = None
    recipe_options: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    device: str = "cpu"
    threads: int | None = None
    resume: bool = False
    overwrite: bool = False
    read_options: Mapping[str, Any] = field(default_factory=dict)  # Of `open_raster`, such as `src_nodata`.
    coarse_read_options: Mapping[str, Any] = field(default_factory=dict)
    progress: ProgressCallback = field(default=ignore_progress, repr=False)


@dataclass(frozen=True)
class ModelChoice:
    name: str  # Of the recipe, and of the shipped model that the new one is compared with.
    init: ModelFile | None = None
    init_name: str | None = None  # A shipped model's name, or a file name.

    @property
    def is_published(self) -> bool:
        return RECIPE_MODULES[self.name] == "published"

    @property
    def user_models(self) -> dict[str, ModelFile]:
        """The initial model by its file name, unless it is a shipped one."""
        return {str(self.init_name): self.init} if self.init and self.init_name != self.name else {}


def check_options(options: TrainOptions) -> None:
    for name, minimum in (("steps", 1), ("seed", 0), ("scale", 2)):
        value = getattr(options, name)
        if value is not None and (type(value) is not int or not minimum <= value < 2**62):
            raise InvalidInputError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    if options.seconds is not None and not 0 < options.seconds < math.inf:
        raise InvalidInputError(f"seconds must be positive and finite, not {options.seconds}")
    if options.source_type not in ("auto", *SOURCE_TYPES):
        raise InvalidInputError(f"source type must be auto, {', '.join(SOURCE_TYPES)}, not {options.source_type!r}")
    if options.source_type in RADAR_SOURCE_TYPES and options.coarse is None:
        raise InvalidInputError(f"a model for {options.source_type} learns from the real product: pass it as --coarse")


def choose_model(options: TrainOptions) -> ModelChoice:
    """Resolve `arch` and `init`. Either implies the other's architecture; a pair starts from the shipped weights."""
    name = options.arch and options.arch.lower()
    if name is not None and name not in ARCHITECTURE_NAMES:
        raise InvalidInputError(f"arch must be one of {', '.join(ARCHITECTURE_NAMES)}, not {options.arch!r}")
    default_init = NO_INIT if options.coarse is None else name or DEFAULT_METHOD
    init_name = default_init if options.init is None else os.fspath(options.init)
    if init_name.lower() == NO_INIT:
        choice = ModelChoice(name or DEFAULT_METHOD)
    else:
        if init_name.lower() in ARCHITECTURE_NAMES:
            init_name = init_arch = init_name.lower()
            init = read_model_file(WEIGHTS_DIRECTORY / f"{init_name}.safetensors")
        elif os.path.lexists(init_name) or init_name.endswith(".safetensors"):
            init = read_model_file(init_name)
            init_arch = find_architecture_name(init)
        else:
            names = ", ".join(ARCHITECTURE_NAMES)
            raise InvalidInputError(f"init must be a model file, {NO_INIT}, or one of {names}, not {init_name!r}")
        if init_arch not in ARCHITECTURE_NAMES or name not in (None, init_arch):
            raise InvalidInputError(
                f"--init {init_name} has architecture {init_arch}, not {name or 'one that train knows'}"
            )
        choice = ModelChoice(init_arch, init, os.path.basename(init_name))  # noqa: PTH119
    check_choice(choice, options)
    return choice


def find_architecture_name(model_file: ModelFile) -> str:
    if model_file.architecture != "upscaler":
        return model_file.architecture
    if model_file.config.get("noise_channels"):
        return "realistic"
    return name if (name := model_file.provenance.get("arch")) in UPSCALER_NAMES else DEFAULT_METHOD


def check_choice(choice: ModelChoice, options: TrainOptions) -> None:
    if options.coarse is not None and choice.name not in UPSCALER_NAMES:
        raise InvalidInputError(f"--coarse trains {', '.join(UPSCALER_NAMES)}; {choice.name} simulates its own input")
    if choice.name == FILLER_NAME and (options.scale or options.source_type != "auto"):
        raise InvalidInputError("filler fills voids, and takes neither --scale nor --source-type")
    max_scale = MAX_PUBLISHED_SCALE if choice.is_published else MAX_UPSCALER_SCALE
    if (options.scale or 0) > max_scale:
        raise InvalidInputError(
            f"{choice.name} trains at a scale from 2 to {max_scale}, not {options.scale}: "
            + ("resample the upscaled DEM for finer cells" if choice.is_published else "the model serves any scale")
        )
