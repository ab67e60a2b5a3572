"""The choice of a raster's source type, from its tags, its grid and a sample of its elevations."""

import math

import numpy as np

from finedem.core.duplication import find_duplicated_axes
from finedem.core.errors import InvalidInputError
from finedem.core.quantization import METRES_PER_FOOT, detect_quantum
from finedem.core.raster import METHOD_TAG, SOURCE_TYPE_TAG, Raster, RasterInfo
from finedem.core.sampling import sample_windows
from finedem.core.source_classifier import estimate_log_likelihoods
from finedem.core.source_decision import ARC_SECOND_M, Metadata, choose_source_type
from finedem.core.source_types import RADAR_SOURCE_TYPES, SOURCE_TYPES, SourceProfile

MAX_WINDOW_SIZE, WINDOW_COUNT = 64, 16
COARSE_QUANTUM = 0.1  # Over the standard deviation of the second differences.
EVIDENCE = {
    "generic": "the elevations show no other type clearly",
    "area": "the elevations look like cell means",
    "point": "the elevations look like point samples",
    "antialiased": "the elevations look antialiased",
    "srtm1": "the elevations have radar blur and noise",
    "srtm3": "the elevations are consistent with SRTM 3″",
    "copernicus": "the elevations have radar blur and noise",
}


def detect_source(raster: Raster, source_type: str = "auto") -> SourceProfile:
    """Return the profile of `raster`. A `source_type` other than "auto" is validated and used as given."""
    if source_type != "auto" and source_type not in SOURCE_TYPES:
        raise InvalidInputError(f"source type must be auto, {', '.join(SOURCE_TYPES)}, not {source_type!r}")
    samples, info, notices = read_samples(raster), raster.info, []
    quantum = detect_quantum(samples)
    if duplicated_axes := " and ".join(find_duplicated_axes(samples, quantum)):
        notices.append(f"duplicated {duplicated_axes} show that {info.name} was already resampled: use the original")
    if METHOD_TAG in info.tags:
        notices.append(f"finedem already upscaled {info.name}: use the original")
    if source_type != "auto":
        reason = "as requested"
    elif METHOD_TAG in info.tags:
        source_type, reason = "generic", "the input was already upscaled"
    elif info.tags.get(SOURCE_TYPE_TAG) in SOURCE_TYPES:
        source_type, reason = info.tags[SOURCE_TYPE_TAG], f"from the {SOURCE_TYPE_TAG} tag"
    else:
        metadata = read_metadata(info, samples, quantum, bool(duplicated_axes))
        source_type, reason = estimate_source_type(samples, quantum, metadata)
        if source_type not in RADAR_SOURCE_TYPES and metadata.has_radar_spacing:
            notices.append(f"if {info.name} is a radar product, pass --source-type srtm1, srtm3 or copernicus")
    return SourceProfile(source_type, reason, quantum, tuple(notices))


def read_samples(raster: Raster) -> np.ndarray:
    """Return a (count, height, width) sample of windows, whose size lets them cover a small raster."""
    side = min(raster.shape)
    size = side // math.ceil(side / MAX_WINDOW_SIZE) if side > MAX_WINDOW_SIZE else MAX_WINDOW_SIZE
    windows = sample_windows(raster, size, WINDOW_COUNT)
    return np.stack([raster.read_window(window) for window in windows]) if windows else np.empty((0, 1, 1))


def measure_row_spacing(info: RasterInfo) -> float | None:
    """Return the north-south spacing in metres. The two commonest kinds of CRS skip pyproj's 70 ms import."""
    if info.grid and info.grid.crs and not info.array_cell_size:
        crs, resolution = info.grid.crs, info.grid.resolution[0]
        if crs.startswith('GEOGCS["WGS 84"') and 'UNIT["degree"' in crs:
            return resolution * 3600 * ARC_SECOND_M
        if crs.startswith("PROJCS") and '"Transverse_Mercator"' in crs and 'UNIT["metre"' in crs:
            return resolution
    return cell_size[0] if (cell_size := info.cell_size) else None


def read_metadata(info: RasterInfo, samples: np.ndarray, quantum: float | None, has_duplicates: bool) -> Metadata:
    # Files often leave feet undeclared, and an array has no unit.
    unit_sizes = (info.metres_per_unit, 1.0, METRES_PER_FOOT)
    has_whole_metres = any(math.isclose((quantum or 0) * size, 1, rel_tol=2e-3) for size in unit_sizes)
    crs = info.grid.crs if info.grid else None
    is_other_crs = crs is not None and ("PROJC" in crs or '"WGS 84' not in crs)
    curvatures = np.diff(samples, 2)
    curvatures = curvatures[np.isfinite(curvatures)]
    is_coarsely_rounded = bool(quantum and len(curvatures) and quantum > COARSE_QUANTUM * curvatures.std())
    return Metadata(measure_row_spacing(info), has_whole_metres, has_duplicates, is_other_crs, is_coarsely_rounded)


def estimate_source_type(samples: np.ndarray, quantum: float | None, metadata: Metadata) -> tuple[str, str]:
    """Return the source type and the reason for it."""
    log_likelihoods = estimate_log_likelihoods(samples, quantum)
    if log_likelihoods is None:
        return "generic", "too little relief to estimate the type"
    source_type = choose_source_type(metadata, log_likelihoods)
    is_fallback = source_type == "point" and SOURCE_TYPES[log_likelihoods.argmax()] != "point"
    evidence = "the elevations may be smoothed or resampled, and this type sharpens least" if is_fallback else None
    return source_type, f"{metadata.describe()}; {evidence or EVIDENCE[source_type]}"
