"""The choice of a raster's source type, from its tags, its grid and a sample of its elevations."""

import math

import numpy as np

from finedem.core.duplication import describe_duplication
from finedem.core.errors import InvalidInputError
from finedem.core.quantization import METRES_PER_FOOT, detect_quantum
from finedem.core.raster import METHOD_TAG, SOURCE_TYPE_TAG, Raster, RasterInfo
from finedem.core.sampling import sample_windows
from finedem.core.source_types import RADAR_SOURCE_TYPES, SOURCE_TYPES, SourceProfile

WINDOW_SIZE, WINDOW_COUNT = 64, 16
ARC_SECOND_M = 30.87  # Along a meridian; it varies by 0.5% with latitude.


def detect_source(raster: Raster, source_type: str = "auto") -> SourceProfile:
    """Return the profile of `raster`. A `source_type` other than "auto" is validated and used as given."""
    if source_type != "auto" and source_type not in SOURCE_TYPES:
        raise InvalidInputError(f"source type must be auto, {', '.join(SOURCE_TYPES)}, not {source_type!r}")
    samples = read_samples(raster)
    quantum, duplication = detect_quantum(samples), describe_duplication(samples)
    info, notices = raster.info, []
    if duplication:
        notices.append(f"{duplication} are duplicates, so {info.name} was already resampled: start from the original")
    if METHOD_TAG in info.tags:
        notices.append(f"finedem already upscaled {info.name}: start from the original")
    if source_type != "auto":
        reason = "as requested"
    elif METHOD_TAG in info.tags:
        source_type, reason = "generic", "the input was already upscaled"
    elif info.tags.get(SOURCE_TYPE_TAG) in SOURCE_TYPES:
        source_type, reason = info.tags[SOURCE_TYPE_TAG], f"from the {SOURCE_TYPE_TAG} tag"
    else:
        spacing = cell_size[0] if (cell_size := info.cell_size) else math.nan
        source_type, reason = apply_metadata_rule(info, spacing, quantum)
        if source_type == "generic" and 20 <= spacing <= 130:
            notices.append(f"if {info.name} is a radar product, pass --source-type {', '.join(RADAR_SOURCE_TYPES)}")
    return SourceProfile(source_type, reason, quantum, tuple(notices))


def read_samples(raster: Raster) -> np.ndarray:
    windows = sample_windows(raster, WINDOW_SIZE, WINDOW_COUNT)
    samples = np.full((len(windows), WINDOW_SIZE, WINDOW_SIZE), np.nan, raster.dtype)
    for sample, window in zip(samples, windows, strict=True):
        sample[: window.height, : window.width] = raster.read_window(window)
    return samples


def apply_metadata_rule(info: RasterInfo, spacing: float, quantum: float | None) -> tuple[str, str]:
    unit_sizes = (info.metres_per_unit, 1.0, METRES_PER_FOOT)
    if quantum and any(math.isclose(quantum * size, 1, rel_tol=2e-3) for size in unit_sizes):
        if 20 <= spacing <= 130:
            return "srtm1" if spacing < 45 else "srtm3", f"whole metres at a spacing of {spacing:.0f} m"
    elif any(math.isclose(spacing, count * ARC_SECOND_M, rel_tol=0.006) for count in (1, 3)):
        return "copernicus", f"floating-point elevations on a {spacing / ARC_SECOND_M:.0f}″ grid"
    return "generic", "no evidence of a radar product"
