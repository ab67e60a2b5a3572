"""The source type with the least expected regret, given the metadata as a prior and the elevations as evidence."""

import math
from dataclasses import dataclass

import numpy as np

from finedem.core.source_types import RADAR_SOURCE_TYPES, SOURCE_TYPES

ARC_SECOND_M = 30.87  # Along a meridian. It varies by 0.5% with latitude.
RADAR_SPACING_RANGE = (20, 130)  # In metres, for 1″ and 3″ products, reprojected or not.
SRTM3_MIN_SPACING = 45

CLEAN_PRIORS = {"generic": 0.3, "area": 0.35, "point": 0.2, "antialiased": 0.15}
NATIVE_GRID_PRIORS = {(1, True): ("srtm1", 20.0), (3, True): ("srtm3", 5.0), (1, False): ("copernicus", 150.0)}
DUPLICATE_PRIOR_GAIN = 100  # Denoising also removes the position errors of nearest-neighbour reprojection.

# The rise of the error ratio over cubic when the row's true type is processed as the column's type, in the order of
# SOURCE_TYPES. They are rounded from held-out rasters, with the choices that can lose to cubic weighted higher.
REGRETS = np.array(
    [
        [0.00, 0.20, 0.10, 0.25, 0.30, 0.15, 0.25],
        [0.03, 0.00, 0.13, 0.15, 0.90, 0.25, 0.80],
        [0.06, 0.80, 0.00, 0.90, 0.90, 0.40, 0.80],
        [0.09, 0.05, 0.14, 0.00, 0.60, 0.35, 0.50],
        [0.08, 0.20, 0.08, 0.20, 0.00, 0.05, 0.01],
        [0.02, 0.06, 0.05, 0.10, 0.40, 0.00, 0.30],
        [0.06, 0.15, 0.06, 0.15, 0.02, 0.05, 0.00],
    ]
)
# Replaces the first row where the classifier's `generic` can mean cells finer than the detail in them. On such input
# only `point`, which sharpens least, is never worse than cubic.
OVERSAMPLED_REGRETS = np.array([0.15, 0.20, 0.00, 0.25, 0.30, 0.15, 0.25])


@dataclass(frozen=True)
class Metadata:
    spacing: float | None  # North-south, in metres.
    has_whole_metres: bool
    has_duplicates: bool = False
    is_other_crs: bool = False  # The CRS is known, and is not that of the radar products: WGS 84 geographic.
    is_coarsely_rounded: bool = False  # Relative to the terrain's curvature.

    @property
    def has_radar_spacing(self) -> bool:
        return self.spacing is not None and RADAR_SPACING_RANGE[0] <= self.spacing <= RADAR_SPACING_RANGE[1]

    @property
    def has_srtm3_spacing(self) -> bool:
        return self.has_radar_spacing and (self.spacing or 0) >= SRTM3_MIN_SPACING

    @property
    def arc_seconds(self) -> int:
        """1 or 3 on the native grid of a radar product, otherwise 0."""
        spacing = 0 if self.spacing is None or self.is_other_crs else self.spacing
        return next((count for count in (1, 3) if math.isclose(spacing, count * ARC_SECOND_M, rel_tol=0.006)), 0)

    def describe(self) -> str:
        values = "whole metres" if self.has_whole_metres else "fractional elevations"
        if self.arc_seconds:
            return f"{values} on a {self.arc_seconds}″ grid"
        return f"{values}, unknown cell size" if self.spacing is None else f"{values}, {self.spacing:.4g} m cells"


def compute_priors(metadata: Metadata) -> np.ndarray:
    """Return the odds of each source type against all the clean ones together."""
    odds = dict.fromkeys(RADAR_SOURCE_TYPES, 1e-5)
    if metadata.spacing is None:
        odds |= {"srtm1": 0.05, "copernicus": 0.03}
    elif metadata.has_radar_spacing and not metadata.has_srtm3_spacing:
        odds |= {"srtm1": 0.5 if metadata.has_whole_metres else 0.2, "copernicus": 0.2}
    # SRTM 3″ is barely blurred: it resembles any noisy DEM, and after a smooth reprojection `generic` does as well.
    if metadata.has_duplicates:
        odds = {name: DUPLICATE_PRIOR_GAIN * value for name, value in odds.items()}
        odds |= {"srtm3": 0.2} if metadata.spacing is None or metadata.has_srtm3_spacing else {}
    if native_prior := NATIVE_GRID_PRIORS.get((metadata.arc_seconds, metadata.has_whole_metres)):
        odds[native_prior[0]] = native_prior[1]
    return np.array([(CLEAN_PRIORS | odds)[name] for name in SOURCE_TYPES])


def choose_source_type(metadata: Metadata, log_likelihoods: np.ndarray) -> str:
    posterior = compute_priors(metadata) * np.exp(log_likelihoods - log_likelihoods.max())
    may_be_oversampled = not (metadata.is_coarsely_rounded or metadata.has_srtm3_spacing)
    regrets = np.vstack([OVERSAMPLED_REGRETS, REGRETS[1:]]) if may_be_oversampled else REGRETS
    return SOURCE_TYPES[int((posterior @ regrets).argmin())]
