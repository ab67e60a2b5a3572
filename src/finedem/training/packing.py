"""The packed corpus: rasters quantized and compressed to about 5 bits per cell, and read without rasterio."""

import io
import lzma
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from finedem.core.errors import InputNotFoundError

PACKED_SUFFIX = ".xz"
STEP_TO_ROUGHNESS = 0.3  # The quantization step over the first quartile of the mixed differences' local RMS.


@dataclass(frozen=True)
class TrainingRaster:
    elevation: np.ndarray  # NaN in voids.
    weight: float = 1.0  # Multiplies the probability of its patches.
    cell_size: float | None = None  # In metres.
    name: str = ""


def compute_mixed_differences(elevation: np.ndarray) -> np.ndarray:
    return np.diff(np.diff(elevation, axis=0, prepend=0), axis=1, prepend=0)


def compute_local_roughness(elevation: np.ndarray) -> np.ndarray:
    """Return the RMS of the mixed differences in 16×16 cells, for each valid cell."""
    from scipy import ndimage

    variance = ndimage.uniform_filter(np.nan_to_num(compute_mixed_differences(elevation)) ** 2, 16)
    return np.sqrt(variance.clip(0))[np.isfinite(elevation)]


def is_integer_valued(elevation: np.ndarray) -> bool:
    return np.array_equal(elevation, elevation.round(), equal_nan=True)


def pack_raster(raster: TrainingRaster) -> bytes:
    from scipy import ndimage

    valid_mask, roughness = np.isfinite(raster.elevation), compute_local_roughness(raster.elevation)
    step = max(STEP_TO_ROUGHNESS * np.percentile(roughness[roughness > 1e-4], 25), 1e-3)
    step = 1.0 if is_integer_valued(raster.elevation) else step
    nearest_valid = ndimage.distance_transform_edt(~valid_mask, return_distances=False, return_indices=True)
    differences = compute_mixed_differences((raster.elevation[tuple(nearest_valid)] / step).round().astype(np.int64))
    zigzag = (differences << 1) ^ (differences >> 63)
    byte_planes = np.stack([(zigzag >> shift).astype(np.uint8) for shift in (0, 8, 16)])
    buffer = io.BytesIO()
    properties = np.array([step, raster.weight, raster.cell_size], np.float64)
    np.savez(buffer, byte_planes=byte_planes, valid_mask=valid_mask, properties=properties)
    return lzma.compress(buffer.getvalue(), preset=1)


def unpack_raster(path: Path) -> TrainingRaster:
    """Read a file that holds the result of `pack_raster`. The mean elevation is subtracted."""
    arrays = np.load(io.BytesIO(lzma.decompress(path.read_bytes())))
    step, weight, cell_size = map(float, arrays["properties"])
    low_byte, middle_byte, high_byte = arrays["byte_planes"].astype(np.int32)
    zigzag = low_byte + (middle_byte << 8) + (high_byte << 16)
    quantized = ((zigzag >> 1) ^ -(zigzag & 1)).cumsum(0).cumsum(1)
    elevation = np.where(arrays["valid_mask"], (quantized - round(quantized.mean())) * step, np.nan)
    return TrainingRaster(elevation.astype(np.float32), weight, cell_size, path.stem)


def read_packed_corpus(directory: Path, raster_limit: int | None = None) -> list[TrainingRaster]:
    """Return the rasters of `directory` in name order, or only the first `raster_limit` of them."""
    paths = sorted(directory.glob(f"*{PACKED_SUFFIX}"))[:raster_limit]
    if not paths:
        raise InputNotFoundError(f"{directory} holds no packed corpus: create it with python -m scripts.pack_corpus")
    with ThreadPoolExecutor() as executor:
        return list(executor.map(unpack_raster, paths))
