"""The source type with the least expected regret, given the metadata as a prior and the elevations as evidence."""

import math
from dataclasses import dataclass

import numpy as np

from finedem.core.source_types import SOURCE_TYPES

ARC_SECOND_M = 30.87  # Along a meridian. It varies by 0.5% with latitude.
RADAR_SPACING_RANGE = (20, 130)  # In metres, for 1″ and 3″ products, reprojected or not.
SRTM3_MIN_SPACING = 45

CLEAN_PRIORS = {"generic": 0.3, "area": 0.35, "point": 0.2, "antialiased": 0.15}

# The rise of the error ratio over cubic when the row's true type is processed as the column's type, in the order of
# SOURCE_TYPES. The choices that can lose to cubic are weighted several times higher than their mean cost.
REGRETS = np.array(
    [
        [0.00, 0.10, 0.06, 0.15, 0.30, 0.10, 0.25],
        [0.02, 0.00, 0.12, 0.06, 0.90, 0.12, 0.80],
        [0.02, 0.40, 0.00, 0.60, 0.80, 0.25, 0.70],
        [0.03, 0.04, 0.18, 0.00, 0.60, 0.15, 0.50],
        [0.08, 0.20, 0.08, 0.20, 0.00, 0.05, 0.01],
        [0.02, 0.06, 0.05, 0.10, 0.40, 0.00, 0.30],
        [0.06, 0.15, 0.06, 0.15, 0.02, 0.04, 0.00],
    ]
)


@dataclass(frozen=True)
class Metadata:
    spacing: float | None  # North-south, in metres.
    has_whole_metres: bool
    has_duplicates: bool = False
    is_other_crs: bool = False  # The CRS is known, and is not that of the radar products: WGS 84 geographic.

    @property
    def has_radar_spacing(self) -> bool:
        return self.spacing is not None and RADAR_SPACING_RANGE[0] <= self.spacing <= RADAR_SPACING_RANGE[1]

    @property
    def arc_seconds(self) -> int | None:
        """1 or 3 on the native grid of a radar product."""
        spacing = 0 if self.spacing is None or self.is_other_crs else self.spacing
        return next((count for count in (1, 3) if math.isclose(spacing, count * ARC_SECOND_M, rel_tol=0.006)), None)

    def describe(self) -> str:
        values = "whole metres" if self.has_whole_metres else "fractional elevations"
        if self.spacing is None:
            return f"{values}, unknown cell size"
        return (
            f"{values} on a {self.arc_seconds}″ grid" if self.arc_seconds else f"{values}, {self.spacing:.3g} m cells"
        )


def compute_priors(metadata: Metadata) -> np.ndarray:
    """Return the odds of each source type against all the clean ones together."""
    odds = dict.fromkeys(("srtm1", "srtm3", "copernicus"), 0.03 if metadata.spacing is None else 1e-4)
    srtm_type = "srtm1" if (metadata.spacing or 0) < SRTM3_MIN_SPACING else "srtm3"
    if metadata.has_radar_spacing:
        odds |= {srtm_type: 0.5 if metadata.has_whole_metres else 0.1, "copernicus": 0.1}
    if metadata.arc_seconds and metadata.has_whole_metres:
        odds[srtm_type] = 20.0
    elif metadata.arc_seconds == 1:
        odds["copernicus"] = 150.0
    return np.array([(CLEAN_PRIORS | odds)[name] for name in SOURCE_TYPES])


def choose_source_type(metadata: Metadata, log_likelihoods: np.ndarray) -> str:
    posterior = compute_priors(metadata) * np.exp(log_likelihoods - log_likelihoods.max())
    return SOURCE_TYPES[int((posterior @ REGRETS).argmin())]
