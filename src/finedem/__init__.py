"""Upscale digital elevation models, fill voids and grid survey points."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from finedem.core.errors import FinedemError as FinedemError
    from finedem.integrations.arrays import fill_voids as fill_voids
    from finedem.integrations.arrays import upscale_dem as upscale_dem
    from finedem.integrations.scoring import compare_dems as compare_dems
    from finedem.integrations.scoring import evaluate_methods as evaluate_methods
    from finedem.operations.fill import fill_file as fill_file
    from finedem.operations.grid import grid_file as grid_file
    from finedem.operations.grid import grid_points as grid_points
    from finedem.operations.train import train_model as train_model
    from finedem.operations.upscale import upscale_file as upscale_file

# Imported on first use, so that the CLI starts quickly.
_EXPORT_MODULES = {
    "FinedemError": "core.errors",
    "compare_dems": "integrations.scoring",
    "evaluate_methods": "integrations.scoring",
    "fill_file": "operations.fill",
    "fill_voids": "integrations.arrays",
    "grid_file": "operations.grid",
    "grid_points": "operations.grid",
    "train_model": "operations.train",
    "upscale_dem": "integrations.arrays",
    "upscale_file": "operations.upscale",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("finedem")
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'finedem' has no attribute {name!r}")
    return getattr(import_module(f"finedem.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
