"""Shaded relief."""

import math

import numpy as np

AZIMUTH = math.radians(315)
ALTITUDE = math.radians(45)
TARGET_GRADIENT = 0.5  # The 90th percentile of the exaggerated gradient.


def compute_horn_gradient(elevation: np.ndarray, cell_size: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Return the derivatives along rows and columns (Horn, 1981). The edges are extrapolated linearly."""
    padded = np.pad(elevation, 1, "reflect", reflect_type="odd")
    vertical, horizontal = padded[2:] - padded[:-2], padded[:, 2:] - padded[:, :-2]
    return (
        (vertical[:, :-2] + 2 * vertical[:, 1:-1] + vertical[:, 2:]) / (8 * cell_size[0]),
        (horizontal[:-2] + 2 * horizontal[1:-1] + horizontal[2:]) / (8 * cell_size[1]),
    )


def select_z_factor(elevation: np.ndarray, cell_size: tuple[float, float]) -> float:
    """Return a vertical exaggeration that gives good contrast. Use one factor for all hillshades that are compared."""
    gradient = np.hypot(*compute_horn_gradient(elevation, cell_size))
    gradient = gradient[gradient > 0]
    return TARGET_GRADIENT / float(np.quantile(gradient, 0.9)) if gradient.size else 1.0


def compute_hillshade(elevation: np.ndarray, cell_size: tuple[float, float], z_factor: float = 1.0) -> np.ndarray:
    """Return the illumination of a north-up array from the north-west, in [0, 1]; NaN in and beside voids."""
    southward, eastward = (z_factor * gradient for gradient in compute_horn_gradient(elevation, cell_size))
    toward_light = eastward * math.sin(AZIMUTH) - southward * math.cos(AZIMUTH)
    illumination = (math.sin(ALTITUDE) - math.cos(ALTITUDE) * toward_light) / np.sqrt(1 + southward**2 + eastward**2)
    return np.where(np.isnan(elevation), np.nan, illumination.clip(0, 1))
