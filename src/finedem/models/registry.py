"""Builds an architecture by name. Its module is imported on first use."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import torch

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile
from finedem.models.base import Architecture

# Each value is "module:callable" within finedem.models. The callable takes the config as keyword arguments.
ARCHITECTURES = {
    "upscaler": "upscaler:Upscaler",
    "filler": "filler:Filler",
    **dict.fromkeys(
        ("gsugan", "giugan", "vsugan", "cedgan", "edsr", "srcnn", "vdsr", "internal-external"),
        "published:build_published_model",
    ),
}


def build_model(architecture: str, config: Mapping[str, Any]) -> Architecture:
    if architecture not in ARCHITECTURES:
        raise InvalidInputError(f"unknown architecture {architecture!r}: use one of {', '.join(ARCHITECTURES)}")
    model = resolve_name(f"finedem.models.{ARCHITECTURES[architecture]}")(**config)
    model.architecture, model.config = architecture, dict(config)
    return model


def load_model(model_file: ModelFile) -> Architecture:
    """Return the float32 torch definition of `model_file`, on the CPU."""
    try:
        model = build_model(model_file.architecture, model_file.config)
        model.load_state_dict({name: torch.tensor(array) for name, array in model_file.weights.items()})
    except (RuntimeError, TypeError) as error:
        raise InvalidInputError(
            f"the model file's config and weights do not match architecture {model_file.architecture!r}"
        ) from error
    model.scales, model.source_types = model_file.scales, model_file.source_types
    return model
