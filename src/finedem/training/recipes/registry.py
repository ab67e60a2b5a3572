"""Creates a training recipe by name. This module is importable without torch."""

from __future__ import annotations

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from finedem.core.errors import InvalidInputError

if TYPE_CHECKING:
    from finedem.core.model_file import ModelFile
    from finedem.training.dataset import PatchSampler
    from finedem.training.recipe import Recipe

# Each value is a module of this package that defines `create_recipe(name, sampler, scale, init, options)`.
RECIPE_MODULES = {
    "fast": "upscaler",
    "balanced": "upscaler",
    "best": "upscaler",
    "realistic": "realistic",
    "filler": "filler",
    "gridder": "filler",
    **dict.fromkeys(
        ("gsugan", "giugan", "vsugan", "cedgan", "edsr", "srcnn", "vdsr", "internal-external"), "published"
    ),
}


def create_recipe(
    name: str,
    sampler: PatchSampler,
    scale: int | None = None,
    init: ModelFile | None = None,
    options: Mapping[str, Any] | None = None,
) -> Recipe:
    """Return a recipe on the sampler's device. `init` supplies the initial model; `options` override settings."""
    if name not in RECIPE_MODULES:
        raise InvalidInputError(f"unknown architecture {name!r}: use one of {', '.join(RECIPE_MODULES)}")
    factory = resolve_name(f"finedem.training.recipes.{RECIPE_MODULES[name]}:create_recipe")
    return factory(name, sampler, scale, init, options or {})
