"""Training rasters in device memory, and random patch sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.core.errors import InvalidInputError
from finedem.training.augmentation import rotate_raster
from finedem.training.packing import TrainingRaster

HIGH_RESOLUTION_LIMIT = 15  # In metres.
HIGH_RESOLUTION_FRACTION = 0.6  # Of the sampled patches, if there are rasters on both sides of the limit.
ORIGIN_STRIDE = 4
MIN_VARIANT_SIZE = 110
SMALL_RASTER_CELL_COUNT = 9600  # A raster with fewer patch origins than this is sampled less than its weight says.


@dataclass(frozen=True)
class Variant:
    elevation: Tensor
    weight: float
    is_high_resolution: bool


def generate_variants(
    raster: TrainingRaster, factors: Sequence[int], rotation_count: int, device: torch.device
) -> Iterator[Variant]:
    """Yield `raster` downsampled by each of `factors`, each also at `rotation_count` random angles."""
    if not np.isfinite(raster.elevation).any():
        return
    centered = raster.elevation - np.nanmean(raster.elevation, dtype=np.float64)
    original = torch.from_numpy(centered.astype(np.float32)).to(device)
    is_high_resolution = (raster.cell_size or 0) < HIGH_RESOLUTION_LIMIT
    for factor in factors:
        if factor == 1 or min(original.shape) // factor >= MIN_VARIANT_SIZE:
            elevation = F.avg_pool2d(original[None], factor)[0]
            weight = float(elevation.isfinite().sum()) ** 0.6 * raster.weight * factor**0.3
            yield Variant(elevation, weight, is_high_resolution)
            for _ in range(rotation_count):
                yield Variant(rotate_raster(elevation), weight / rotation_count, is_high_resolution)


class PatchSampler:
    """Samples void-free square patches from 2-D arrays in which NaN marks voids."""

    def __init__(
        self,
        rasters: Sequence[TrainingRaster | np.ndarray],
        device: torch.device | str = "cpu",
        *,
        downsampling_factors: Sequence[int] = (1,),
        rotation_count: int = 0,
    ) -> None:
        self.device = torch.device(device)
        self.variants = [
            variant
            for raster in rasters
            for variant in generate_variants(
                raster if isinstance(raster, TrainingRaster) else TrainingRaster(raster),
                downsampling_factors,
                rotation_count,
                self.device,
            )
        ]
        if not self.variants:
            raise InvalidInputError("the training rasters have no valid cell")
        self.cells = torch.cat([variant.elevation.flatten() for variant in self.variants])
        parts = self.cells.split([variant.elevation.numel() for variant in self.variants])
        self.variants = [  # As views of `cells`, which halves the memory.
            Variant(part.view_as(variant.elevation), variant.weight, variant.is_high_resolution)
            for variant, part in zip(self.variants, parts, strict=True)
        ]
        self.origin_cache: dict[int, tuple[Tensor, Tensor, Tensor] | None] = {}

    def find_origins(self, size: int) -> tuple[Tensor, Tensor, Tensor] | None:
        """Return the flat index, row stride and cumulative probability of each void-free origin, if there is any."""
        if size in self.origin_cache:
            return self.origin_cache[size]
        indices, properties, offset = [], [], 0
        span = -(-(size - 1) // ORIGIN_STRIDE) + 1  # Covers a patch at any jitter.
        for variant in self.variants:
            height, width = variant.elevation.shape
            if min(height, width) >= span * ORIGIN_STRIDE:
                has_void = F.max_pool2d(variant.elevation.isnan().float()[None], ORIGIN_STRIDE)
                has_void = F.max_pool2d(F.max_pool2d(has_void, (span, 1), 1), (1, span), 1)[0]
                origins = (has_void == 0).nonzero() * ORIGIN_STRIDE
                if count := len(origins):
                    indices.append(offset + origins[:, 0] * width + origins[:, 1])
                    weight = variant.weight * count / (count + SMALL_RASTER_CELL_COUNT / ORIGIN_STRIDE**2)
                    properties.append((count, width, weight, variant.is_high_resolution))
            offset += height * width
        self.origin_cache[size] = None
        if indices:
            counts, widths, weights, flags = torch.tensor(properties, dtype=torch.float64, device=self.device).T
            for mask, fraction in ((flags == 1, HIGH_RESOLUTION_FRACTION), (flags == 0, 1 - HIGH_RESOLUTION_FRACTION)):
                weights[mask] *= fraction / weights[mask].sum()
            cdf = (weights / counts).repeat_interleave(counts.long()).cumsum(0)
            self.origin_cache[size] = torch.cat(indices), widths.long().repeat_interleave(counts.long()), cdf / cdf[-1]
        return self.origin_cache[size]

    def has_patches(self, size: int) -> bool:
        return self.find_origins(size) is not None

    def sample_patches(self, patch_count: int, size: int) -> Tensor:
        """Return (patch_count, 1, size, size) patches in random orientations, with the centre elevation subtracted."""
        if (origins := self.find_origins(size)) is None:
            side = size + 2 * ORIGIN_STRIDE
            raise InvalidInputError(f"training needs a void-free square of {side}×{side} cells, and no raster has one")
        indices, strides, cdf = origins
        selected = torch.searchsorted(cdf, torch.rand(patch_count, device=self.device, dtype=torch.float64))
        jitter = torch.randint(ORIGIN_STRIDE, (2, patch_count, 1), device=self.device)
        flip_rows, flip_columns, transpose = torch.rand(3, patch_count, 1, device=self.device) < 0.5
        positions = torch.arange(size, device=self.device)
        rows = torch.where(flip_rows, positions.flip(0), positions) + jitter[0]
        rows = rows * strides[selected, None] + indices[selected, None]
        columns = torch.where(flip_columns, positions.flip(0), positions) + jitter[1]
        rows, columns = torch.where(transpose, columns, rows), torch.where(transpose, rows, columns)
        patches = self.cells[rows[:, :, None] + columns[:, None, :]][:, None]
        return patches - patches[..., size // 2, size // 2, None, None]
