"""The random error of radar products, which an uncertainty estimate must include to be read as total error."""

import math

import numpy as np

from finedem.core.errors import InvalidInputError

SOURCE_ERROR_HALO = 8


def check_source_error(source_error: float | None) -> None:
    if source_error is not None and not (math.isfinite(source_error) and source_error >= 0):
        raise InvalidInputError(f"--source-error must be zero or a positive number of metres, not {source_error}")


def add_source_error(
    sigma: np.ndarray,
    elevation: np.ndarray,
    halo: int,
    source_type: str,
    metres_per_unit: float = 1.0,
    source_error: float | None = None,
) -> np.ndarray:
    """Return the fine `sigma` of a tile combined with the source's own error. `elevation` is coarse, with `halo`."""
    if source_error is not None:
        return np.hypot(sigma, np.float32(source_error / metres_per_unit))
    return sigma
