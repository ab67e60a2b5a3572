"""Finds a method by name or by model file path. A method's module is imported on first use."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from finedem.core.errors import InvalidInputError
from finedem.methods.base import Method

DEFAULT_METHOD = "balanced"
WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")

# Each module defines `create_method(name)`.
MODULE_METHODS = {
    "upscaler": ("fast", "balanced", "best", "realistic"),
    "gdal": ("nearest", "bilinear", "cubic", "cubicspline", "lanczos"),
    "baselines": ("idw", "bicubic", "back-projection", "spline"),
    "published": ("gsugan", "giugan", "vsugan", "cedgan", "edsr", "srcnn", "vdsr", "zssr", "internal-external"),
}
METHOD_MODULES = {name: module for module, names in MODULE_METHODS.items() for name in names}


def load_method(name: str | os.PathLike[str]) -> Method:
    name = os.fspath(name)
    if name.lower() in METHOD_MODULES:
        return import_module(f"finedem.methods.{METHOD_MODULES[name.lower()]}").create_method(name.lower())
    if not name.endswith(".safetensors") and not Path(name).is_file():
        raise InvalidInputError(f"unknown method {name!r}: use a model file or one of {', '.join(METHOD_MODULES)}")
    from finedem.core.model_file import read_model_file

    model_file = read_model_file(Path(name))
    module = "upscaler" if model_file.architecture == "upscaler" else "published"
    return import_module(f"finedem.methods.{module}").wrap_model_file(Path(name).name, model_file)


def describe_methods() -> list[dict[str, Any]]:
    return [
        {
            "name": method.name,
            "description": method.description,
            "scales": method.scales,
            "source_types": method.source_types,
            "invariants": sorted(method.invariants),
            "features": sorted(method.features),
            "options": method.parameter_names,
            "required_extra": method.required_extra,
        }
        for method in map(load_method, METHOD_MODULES)
    ]
