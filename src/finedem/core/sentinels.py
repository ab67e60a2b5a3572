"""Finds nodata values that a raster uses without declaring them.

A conventional nodata value can also be an elevation: -9999 m in a trench, 9999 ft on a mountain. A cell with such a
value is terrain if the nearest cells with other values come close to it, or lie both above and below it. The rule
reads a fixed neighbourhood, so its result depends neither on the window nor on the order of reads.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from finedem.core.raster import Raster
from finedem.core.window import Window

FRACTIONAL_VALUES = (-999.9, -999.99, -999.999, -9999.9, -9999.99, -9999.999)  # Also after rounding to float32.
SENTINEL_VALUES = (
    *(-999.0, -999.25, -10000.0, -100000.0, *FRACTIONAL_VALUES, *np.array(FRACTIONAL_VALUES, np.float32).tolist()),
    *(sign * value for sign in (-1, 1) for value in (9999.0, 99999.0, 999999.0, 1e6, 9999999.0, 99999999.0)),
    *(-32768.0, -32767.0, 32767.0, 65535.0, -(2.0**31), 1 - 2.0**31, 2.0**31 - 1, 2.0**32 - 1, -999999999.0),
    55537.0,  # -9999 stored as uint16.
)
MAX_STORED_MAGNITUDE = 2.0**32  # Above it every value is nodata, such as -3.4e38 or 1.70141e38 at any rounding.
SEARCH_RADIUS = 64
MIN_TERRAIN_TOLERANCE = 900.0
RELATIVE_TERRAIN_TOLERANCE = 0.1


class SentinelMaskedRaster(Raster):
    """A user's array, in which undeclared nodata is void. Each new value that a read finds is logged and noted."""

    def __init__(self, raster: Raster, log_level: int = logging.WARNING) -> None:
        self.raster, self.shape, self.dtype, self.info = raster, raster.shape, raster.dtype, raster.info
        self.log_level = log_level
        self.undeclared_nodata: set[float] = set()

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = self.raster.read_interior(window)
        if found := mask_sentinels(elevation, window, self.raster.read_window) - self.undeclared_nodata:
            self.undeclared_nodata |= found
            notice = describe_sentinels(self.info.name, self.undeclared_nodata)
            self.info = replace(self.info, notices=(*self.raster.info.notices, notice))
            logging.getLogger("finedem").log(self.log_level, "%s", notice)
        return elevation


def describe_sentinels(name: str, values: set[float]) -> str:
    listing = ", ".join(f"{value:.{10 if value.is_integer() else 7}g}" for value in sorted(values)[:5])
    return f"{name} has undeclared nodata ({listing}): reading those cells as voids"


def mask_sentinels(stored: np.ndarray, window: Window, read_window: Callable[[Window], np.ndarray]) -> set[float]:
    """Set infinities and undeclared nodata to NaN in `stored`, which holds `window`. Return the nodata values found."""
    found: set[float] = set()
    low, high = np.fmin.reduce(stored, axis=None), np.fmax.reduce(stored, axis=None)
    if max(-low, high) > MAX_STORED_MAGNITUDE:
        is_extreme = abs(stored) > MAX_STORED_MAGNITUDE
        extremes = stored[is_extreme]
        found.update(float(f"{value:.6g}") for value in (extremes.min(), extremes.max()) if np.isfinite(value))
        stored[is_extreme] = np.nan
        low, high = np.fmin.reduce(stored, axis=None), np.fmax.reduce(stored, axis=None)
    padded_window = window.expand(SEARCH_RADIUS)
    padded = None
    for value in SENTINEL_VALUES:
        if not (low <= value <= high and (is_void := stored == value).any()):
            continue
        padded = read_window(padded_window) if padded is None else padded
        is_void &= ~find_terrain(padded, value)[window.relative_to(padded_window).slices]
        if is_void.any():
            stored[is_void] = np.nan
            found.add(value)
    return found


def find_terrain(stored: np.ndarray, value: float) -> np.ndarray:
    """Return the cells equal to `value` that are continuous with the terrain around them."""
    tolerance = max(MIN_TERRAIN_TOLERANCE, RELATIVE_TERRAIN_TOLERANCE * abs(value))
    is_undecided = stored == value
    is_terrain = np.zeros_like(is_undecided)
    is_above, is_below = stored > value, stored < value
    is_close = (stored >= value - tolerance) & (stored <= value + tolerance) & ~is_undecided
    if not (is_close.any() or (is_above.any() and is_below.any())):
        return is_terrain
    # Another nodata value, as in -32768 beside -32767, is no evidence of terrain.
    is_ordinary = ~np.isin(stored, np.array(SENTINEL_VALUES, stored.dtype)) & (abs(stored) <= MAX_STORED_MAGNITUDE)
    evidence = np.stack([is_close, is_above, is_below]) & is_ordinary
    for _ in range(SEARCH_RADIUS):
        is_close, is_above, is_below = evidence = dilate_masks(evidence)
        is_terrain |= is_undecided & (is_close | (is_above & is_below))
        is_undecided &= ~(is_above | is_below)
        if not is_undecided.any():
            break
    return is_terrain


def dilate_masks(masks: np.ndarray) -> np.ndarray:
    """Grow each mask of a stack by one cell in eight directions. Importing SciPy for it would take longer."""
    padded = np.pad(masks, ((0, 0), (1, 1), (1, 1)))
    grown = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return grown[..., :-2] | grown[..., 1:-1] | grown[..., 2:]
