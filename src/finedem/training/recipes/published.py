"""Creates the recipe of a published system."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from math import inf
from typing import Any

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile
from finedem.models.registry import build_model, load_model
from finedem.models.window_model import WindowModel
from finedem.training.dataset import PatchSampler
from finedem.training.internal_learning import ZSSR_PRESETS
from finedem.training.recipe import Recipe
from finedem.training.recipes.adversarial import CedganRecipe, UNetGanRecipe
from finedem.training.recipes.published_settings import PRESETS, UNET_NAMES, PublishedSettings
from finedem.training.recipes.refinement import RefinementRecipe
from finedem.training.recipes.supervised import PIXEL_LOSSES, SCHEDULES, SupervisedRecipe

PAPER_SCALE = 3
RECIPE_CLASSES: dict[str, Any] = {
    **dict.fromkeys(UNET_NAMES, UNetGanRecipe),
    **dict.fromkeys(("edsr", "srcnn", "vdsr"), SupervisedRecipe),
    "cedgan": CedganRecipe,
    "internal-external": RefinementRecipe,
}
MODEL_OPTIONS = ("width", "max_width", "is_detrended", "overlap", "image_size")
CHOICES: dict[str, Collection[str]] = {
    "preset": PRESETS,
    "loss": PIXEL_LOSSES,
    "optimizer": ("adam", "sgd", "muon"),
    "schedule": SCHEDULES,
    "zssr_preset": ZSSR_PRESETS,
}
LIMITS = {  # The minimum and the exclusive maximum, where they are not 0 and infinity.
    "batch_size": (1, inf),
    "beta1": (0, 1),
    "width": (2, inf),
    "discriminator_width": (2, inf),
    "tile_count": (1, inf),
}


def check_option(name: str, value: Any, default: Any) -> None:
    minimum, maximum = LIMITS.get(name, (0, inf))
    if name in CHOICES:
        is_valid, expected = value in tuple(CHOICES[name]), f"one of {', '.join(CHOICES[name])}"
    elif isinstance(default, bool):
        is_valid, expected = isinstance(value, bool), "true or false"
    else:
        is_valid = type(value) in (int, type(default)) and minimum <= value < maximum
        expected = f"{'an integer' if type(default) is int else 'a number'} in [{minimum}, {maximum})"
    if not is_valid:
        raise InvalidInputError(f"recipe option {name} must be {expected}, not {value!r}")


def resolve_settings(name: str, init: ModelFile | None, options: Mapping[str, Any]) -> PublishedSettings:
    """Apply `options` to a preset. A detrended `init`, such as the shipped weights, continues with the quick one."""
    defaults = {"preset": "quick" if init and init.config.get("is_detrended") else "paper"}
    defaults |= asdict(PublishedSettings(1, 1.0))
    for key, value in options.items():
        if key not in defaults:
            raise InvalidInputError(f"architecture {name} has no option {key!r}; it accepts {', '.join(defaults)}")
        check_option(key, value, defaults[key])
    overrides = dict(options)
    preset = PRESETS[overrides.pop("preset", defaults["preset"])][name]
    inherited = {key: value for key, value in init.config.items() if key in MODEL_OPTIONS} if init else {}
    for key, value in inherited.items():
        if overrides.setdefault(key, value) != value:
            raise InvalidInputError(f"recipe option {key} cannot differ from the initial model's {value}")
    return replace(preset, **overrides)


def create_recipe(
    name: str, sampler: PatchSampler, scale: int | None, init: ModelFile | None, options: Mapping[str, Any]
) -> Recipe:
    if init and (init.architecture != name or (scale and scale not in init.scales)):
        raise InvalidInputError(
            f"the initial model is {init.architecture} at scale {', '.join(map(str, init.scales))}, "
            f"and cannot continue as {name} at scale {scale or PAPER_SCALE}"
        )
    settings = resolve_settings(name, init, options)
    config = {"name": name, "scale": scale or PAPER_SCALE} | {key: getattr(settings, key) for key in MODEL_OPTIONS}
    model = load_model(init) if init else build_model(name, config)
    assert isinstance(model, WindowModel)
    model.config["overlap"] = model.window.overlap  # Inference reads it without torch.
    return RECIPE_CLASSES[name](model, sampler, settings)
