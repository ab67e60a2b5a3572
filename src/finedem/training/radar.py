"""Simulates a radar DEM from the cell means of the terrain.

The ranges are wider than those measured against national terrain models: a network that can identify the simulation
trusts its input too much, and a larger one more so. Amplitudes are relative to the terrain's curvature.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.training.augmentation import sample_flags, sample_log_uniform, sample_uniform
from finedem.training.resampling import apply_gaussian_blur

GEOGRAPHIC_FRACTION = 0.8  # On a geographic grid, blur and noise span more columns than rows.
MAX_COLUMN_STRETCH = 1.6


@dataclass(frozen=True)
class RadarModel:
    """Each range is (low, high)."""

    blur_sigma: tuple[float, float]  # In rows.
    speckle_gain: tuple[float, float]  # Relative to the detail that the blur removes.
    noise_gain: tuple[float, float]
    canopy_gain: tuple[float, float]
    jitter_sigma: float  # The largest standard deviation of each cell's horizontal position error, in cells.
    is_quantized: bool


RADAR_MODELS = {
    "srtm1": RadarModel((0.85, 1.3), (0.7, 1.8), (0.15, 2.5), (0.1, 2.0), 0.08, is_quantized=True),
    "srtm3": RadarModel((0.15, 0.55), (0.0, 1.0), (0.07, 1.5), (0.1, 1.5), 0.04, is_quantized=True),
    "copernicus": RadarModel((0.4, 0.95), (0.4, 1.5), (0.15, 1.5), (0.4, 5.0), 0.015, is_quantized=False),
}


def normalize_patches(patches: Tensor) -> Tensor:
    return patches / (patches.std((2, 3), keepdim=True) + 1e-12)


def quantize_elevations(patches: Tensor, step: Tensor) -> Tensor:
    phase = torch.rand_like(step)
    return ((patches / step + phase).round() - phase) * step


def sample_colored_noise(patches: Tensor, exponent: Tensor | float, sigma: Tensor | float, stretch: Tensor) -> Tensor:
    """Return unit noise with a power-law amplitude spectrum, a Gaussian cutoff and a random preferred direction."""
    size, device = patches.shape[-1], patches.device
    rows, columns = torch.fft.fftfreq(size, device=device)[:, None], torch.fft.rfftfreq(size, device=device) * stretch
    angle, elongation = sample_uniform(0, math.pi, patches), 1 + 0.5 * sample_uniform(0, 1, patches) ** 3
    along, across = rows * angle.cos() + columns * angle.sin(), columns * angle.cos() - rows * angle.sin()
    frequency = torch.hypot(along * elongation, across / elongation)
    cutoff = (-2 * (math.pi * sigma * frequency) ** 2).exp() + sample_log_uniform(0.005, 0.2, patches)
    spectrum = (frequency + 0.03) ** -exponent * cutoff * (frequency > 0)
    return normalize_patches(torch.fft.irfft2(torch.fft.rfft2(torch.randn_like(patches)) * spectrum, (size, size)))


def sample_smooth_field(patches: Tensor, wavelength: int) -> Tensor:
    size = patches.shape[-1]
    grid = torch.randn(len(patches), 1, size // wavelength + 2, size // wavelength + 2, device=patches.device)
    return F.interpolate(grid, size, mode="bicubic")


def sample_noise_envelope(surface: Tensor) -> Tensor:
    """Return a heavy-tailed amplitude field that grows with the slope, and more on one aspect."""
    row_gradient, column_gradient = torch.gradient(surface, dim=(2, 3))
    slope = torch.hypot(row_gradient, column_gradient)
    mean_slope, aspect = slope.mean((2, 3), keepdim=True) + 1e-12, sample_uniform(0, 2 * math.pi, surface)
    facing_slope = (row_gradient * aspect.cos() + column_gradient * aspect.sin()) / mean_slope
    envelope = 1 + sample_uniform(0, 1.5, surface) * (slope / mean_slope) ** sample_uniform(1, 2, surface)
    exponent = sample_uniform(0, 0.4, surface) * facing_slope.clamp(-2, 2)
    for wavelength in (12, 4):
        exponent = exponent + sample_smooth_field(surface, wavelength) * sample_uniform(0, 0.6, surface)
    envelope = envelope.clamp(max=12) * exponent.exp()
    return envelope / envelope.mean((2, 3), keepdim=True)


def sample_canopy(terrain: Tensor, detail: Tensor, stretch: Tensor) -> Tensor:
    """Return unit-height stands of trees. They tend to follow the slope, and are taller in valleys."""
    slope = torch.hypot(*torch.gradient(terrain, dim=(2, 3)))
    slope = normalize_patches(slope - slope.mean((2, 3), keepdim=True))
    field = sample_colored_noise(terrain, sample_uniform(1.2, 2, terrain), 0.5, stretch)
    field = field + sample_uniform(-0.3, 1, terrain) * slope + sample_uniform(-1.5, 1, terrain)
    cover = (field * sample_log_uniform(1.5, 10, terrain)).sigmoid()
    height = 1 + sample_uniform(0, 0.35, terrain) * sample_colored_noise(terrain, 0.8, 0.4, stretch)
    canopy = cover * (height - sample_uniform(0, 0.2, terrain) * normalize_patches(detail)).clamp(min=0)
    return canopy - canopy.mean((2, 3), keepdim=True)  # Otherwise a network learns to lower bare ground too.


def sample_speckle(detail: Tensor) -> Tensor:
    """Return noise with the spectrum of `detail`: SRTM has about as much fine power as the terrain, uncorrelated."""
    size = detail.shape[-1]
    spectrum = torch.fft.rfft2(detail).abs() * torch.fft.rfft2(torch.randn_like(detail))
    return torch.fft.irfft2(spectrum, (size, size)) / size


def simulate_radar(terrain: Tensor, curvature: Tensor, model: RadarModel) -> Tensor:
    """Degrade square patches. `curvature` is the standard deviation of each one's second differences."""
    stretch = 1 + sample_uniform(0, MAX_COLUMN_STRETCH - 1, terrain) * sample_flags(GEOGRAPHIC_FRACTION, terrain)
    sigma = sample_uniform(*model.blur_sigma, terrain)
    detail = terrain - apply_gaussian_blur(terrain, sigma.clamp(min=0.4), (sigma * stretch).clamp(min=0.4))
    canopy_height = curvature * sample_log_uniform(*model.canopy_gain, terrain) * sample_flags(0.75, terrain)
    surface = terrain + sample_canopy(terrain, detail, stretch) * canopy_height
    # Another patch's relief stands for errors that look like terrain: filled voids, snow, changes since the survey.
    foreign_detail = normalize_patches(detail.roll(1, 0).flip(2)).clamp(-6, 6) * curvature
    surface = surface + foreign_detail * sample_uniform(-0.3, 0.3, terrain)
    surface = apply_gaussian_blur(surface, sigma, sigma * stretch)

    noise_std = curvature * sample_log_uniform(*model.noise_gain, terrain)
    noise_sigma = sample_uniform(0.3, 1.0, terrain)
    noise = sample_colored_noise(terrain, sample_uniform(0.6, 1.6, terrain), noise_sigma, stretch) * noise_std
    speckle_sigma = sample_uniform(0.2, 0.65, terrain)
    speckle = apply_gaussian_blur(sample_speckle(detail), speckle_sigma, speckle_sigma * stretch)
    noise = noise + speckle * sample_uniform(*model.speckle_gain, terrain) * sample_flags(0.9, terrain)
    result = surface + noise * sample_noise_envelope(surface)

    jitter_sigma, drift_sigma = sample_uniform(0, model.jitter_sigma, terrain), sample_uniform(0, 0.2, terrain)
    for gradient in torch.gradient(result, dim=(2, 3)):
        displacement = torch.randn_like(terrain) * jitter_sigma + sample_smooth_field(terrain, 8) * drift_sigma
        result = result + gradient * displacement
    return quantize_elevations(result, noise_std * sample_uniform(0.05, 0.5, terrain)) if model.is_quantized else result
