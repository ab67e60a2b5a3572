"""Labelled windows for the source type classifier: simulated from fine terrain, and cut from real radar products."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from finedem.core.source_types import RADAR_SOURCE_TYPES, SOURCE_TYPES
from finedem.training.augmentation import augment_patches, draw_choice, sample_flags, sample_log_uniform, sample_uniform
from finedem.training.dataset import PatchSampler
from finedem.training.packing import TrainingRaster, is_integer_valued
from finedem.training.radar import RADAR_MODELS, RadarModel, quantize_elevations, simulate_radar
from finedem.training.resampling import (
    DOWNSAMPLING_METHODS,
    apply_gaussian_blur,
    build_downsampling_kernel,
    downsample_patches,
    sample_patches_at,
)

WINDOW_SIZE = 56
REPROJECTION_MARGIN = 8  # In cells, on each side of a window.
CHUNK_SIZE = 16
SCALES = (2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 5, 6, 8)
CLASS_PROBABILITIES = (0.12, 0.24, 0.22, 0.12, 0.09, 0.09, 0.12)  # In the order of SOURCE_TYPES.
REAL_FRACTIONS = {"generic": 0.2, "srtm1": 0.45, "srtm3": 0.55, "copernicus": 0.15}
MAX_CLEAN_QUANTUM = 0.3  # Over the standard deviation of curvature. With a larger quantum, the label is `generic`.
# Where its noise is low, Copernicus differs from cell means of the terrain only by its trees and buildings.
SURFACE_MODEL = RadarModel((0.2, 0.45), (0.0, 1.0), (0.08, 0.5), (1.0, 6.0), 0.0, is_quantized=False)


class Examples(NamedTuple):
    windows: Tensor  # (count, 1, WINDOW_SIZE, WINDOW_SIZE)
    quanta: Tensor  # (count, 1, 1, 1); zero for floating point.
    labels: Tensor  # Indices into SOURCE_TYPES.


def label_raster(raster: TrainingRaster) -> str:
    """Return the source type of a corpus raster, in which only radar products have a 1″ or 3″ grid."""
    if 92 < (raster.cell_size or 0) < 93:
        return "srtm3"
    if 30.7 < (raster.cell_size or 0) < 31:
        return "srtm1" if is_integer_valued(raster.elevation) else "copernicus"
    return "generic"


def measure_curvature(windows: Tensor) -> Tensor:
    return windows.diff(n=2).std((2, 3), keepdim=True) + 1e-9


def vary_spectrum(windows: Tensor) -> Tensor:
    """Amplify or attenuate the landforms of some windows. Otherwise, rounded hills pass for a blurring kernel."""
    gain = (sample_log_uniform(0.6, 4, windows) - 1) * sample_flags(0.4, windows)
    return windows + gain * apply_gaussian_blur(windows, sample_uniform(0.7, 1.5, windows))


def reproject_windows(windows: Tensor, resampling: str) -> Tensor:
    """Resample onto a slightly rotated grid with other spacings, as from geographic coordinates to UTM."""
    angle = sample_uniform(-0.07, 0.07, windows)
    positions = torch.arange(WINDOW_SIZE) - WINDOW_SIZE / 2
    y = positions[:, None] * sample_uniform(0.65, 1.05, windows) + sample_uniform(0, 1, windows)
    x = positions * sample_uniform(0.9, 1.17, windows) + sample_uniform(0, 1, windows)
    center = windows.shape[-1] / 2 - 0.5
    rows, columns = center + y * angle.cos() + x * angle.sin(), center + x * angle.cos() - y * angle.sin()
    return sample_patches_at(windows, rows, columns, resampling)


class ExampleGenerator:
    def __init__(self, rasters: Sequence[TrainingRaster], rotation_count: int = 1) -> None:
        self.terrain = PatchSampler(rasters, downsampling_factors=(1, 2), rotation_count=rotation_count)
        labels = [label_raster(raster) for raster in rasters]
        self.products = {
            name: PatchSampler([raster for raster, label in zip(rasters, labels, strict=True) if label == name])
            for name in set(labels)
        }

    def downsample_terrain(self, method: str, size: int) -> Tensor:
        scale = draw_choice([scale for scale in SCALES if self.terrain.has_patches((size + 4) * scale)])
        fine = augment_patches(self.terrain.sample_patches(CHUNK_SIZE, (size + 4) * scale), scale)
        windows = downsample_patches(fine, build_downsampling_kernel(method, scale, fine.device)[None], scale)
        return vary_spectrum(windows)

    def simulate_windows(self, source_type: str, size: int, is_reprojected: bool) -> Tensor:
        if source_type in DOWNSAMPLING_METHODS:
            return self.downsample_terrain(source_type, size)
        if source_type in RADAR_SOURCE_TYPES:
            windows = self.downsample_terrain("area", size)
            model = replace(RADAR_MODELS[source_type], is_quantized=False)
            if source_type == "copernicus" and torch.rand(()) < 0.5:
                model = SURFACE_MODEL
            return simulate_radar(windows, measure_curvature(windows), model)
        windows = self.downsample_terrain(draw_choice(DOWNSAMPLING_METHODS), size)
        if is_reprojected:
            return windows
        noisy = windows + torch.randn_like(windows) * measure_curvature(windows) * sample_uniform(0.1, 0.4, windows)
        blurred = apply_gaussian_blur(windows, sample_uniform(0.55, 1.2, windows))
        return torch.where(sample_flags(0.4, windows), noisy, blurred)

    def generate_chunk(self) -> Examples:
        label = int(torch.multinomial(torch.tensor(CLASS_PROBABILITIES), 1))
        source_type = SOURCE_TYPES[label]
        is_radar = source_type in RADAR_SOURCE_TYPES
        is_real = source_type in self.products and torch.rand(()) < REAL_FRACTIONS[source_type]
        is_reprojected = source_type not in DOWNSAMPLING_METHODS and bool(torch.rand(()) < (0.4 if is_radar else 0.6))
        size = WINDOW_SIZE + 2 * REPROJECTION_MARGIN * is_reprojected
        if is_real:
            windows = self.products[source_type].sample_patches(CHUNK_SIZE, size)
        else:
            windows = self.simulate_windows(source_type, size, is_reprojected)
        curvature = measure_curvature(windows)

        if source_type in ("srtm1", "srtm3"):
            quanta = torch.ones_like(curvature) if is_real else curvature * sample_log_uniform(0.03, 0.8, windows)
            windows = windows if is_real else quantize_elevations(windows, quanta)
        else:
            quanta = curvature * sample_log_uniform(0.01, 0.6 if is_radar else 3, windows)
            quanta = quanta * sample_flags(0.1 if is_radar else 0.35, windows)
        if is_reprojected:
            resampling = draw_choice(("nearest", "bilinear", "cubic"))
            windows = reproject_windows(windows, resampling)
            if resampling != "nearest":  # gdalwarp rounds again unless the output type is floating point.
                quanta = quanta * sample_flags(0.6, windows)
        windows = torch.where(quanta > 0, quantize_elevations(windows, quanta), windows)

        is_coarsely_quantized = (quanta > MAX_CLEAN_QUANTUM * curvature).flatten() & (not is_radar)
        labels = torch.where(is_coarsely_quantized, SOURCE_TYPES.index("generic"), label)
        has_relief = (windows.diff(n=2) != 0).float().mean((1, 2, 3)) > 0.02
        return Examples(windows[has_relief], quanta[has_relief], labels[has_relief])

    def generate_examples(self, count: int) -> Examples:
        """Return at most `count` examples."""
        chunks = [self.generate_chunk() for _ in range(-(-count // CHUNK_SIZE))]
        return Examples(*map(torch.cat, zip(*chunks, strict=True)))
