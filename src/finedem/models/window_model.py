"""Wraps a published network with its per-window normalization, so that it maps elevations to elevations."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from finedem.models.base import Architecture, GraphSignature
from finedem.models.window_resampler import WindowResampler

MIN_AMPLITUDE = 1e-20  # For a constant window.
RANGE_MARGIN = 0.1  # Widens the samples' range each way, so that tanh can reach unsampled peaks.


@dataclass(frozen=True)
class WindowConfig:
    scale: int
    source_type: str
    window_size: int  # In coarse cells, as is `overlap`.
    overlap: int
    is_detrended: bool  # Otherwise a window is scaled by its range, as in the papers.


class Normalization(NamedTuple):
    """`elevation = offset + amplitude * normalized`."""

    coarse: Tensor  # Normalized.
    offset: Tensor  # On the fine grid.
    amplitude: Tensor

    def normalize_fine(self, fine: Tensor) -> Tensor:
        return (fine - self.offset) / self.amplitude


class WindowModel(Architecture):
    """A network that reads the coarse grid as it is (EDSR). Subclasses build the other networks' inputs."""

    peak_value = 4.0  # Of a detrended window. Its RMS is then about 0.5.

    def __init__(self, network: nn.Module, window: WindowConfig) -> None:
        super().__init__()
        self.network, self.window = network, window
        self.resampler = WindowResampler(window.window_size, window.scale)
        self.halo, self.scales, self.source_types = window.window_size, (window.scale,), (window.source_type,)

    def describe_graphs(self) -> dict[str, GraphSignature]:
        size = self.window.window_size
        inputs = {"coarse": torch.zeros(2, 1, size, size), "mask": torch.ones(2, 1, size, size)}
        return {"main": GraphSignature(inputs, ("fine",), has_fixed_size=True)}

    def normalize_window(self, coarse: Tensor, mask: Tensor | None = None) -> Normalization:
        """`coarse` is finite. `mask` is 0 deep inside voids, where the filler values must not set the amplitude."""
        mask = torch.ones_like(coarse) if mask is None else mask
        if self.window.is_detrended:
            trend = self.resampler.compute_trend(coarse)
            detail = (coarse - trend) * mask
            amplitude = (detail.abs().amax((2, 3), keepdim=True) / self.peak_value).clamp(min=MIN_AMPLITUDE)
            return Normalization(detail / amplitude, self.resampler.upsample_grid(trend), amplitude)
        low = coarse.where(mask > 0, torch.inf).amin((2, 3), keepdim=True)
        high = coarse.where(mask > 0, -torch.inf).amax((2, 3), keepdim=True)
        offset, amplitude = low, (high - low).clamp(min=MIN_AMPLITUDE)  # Paper 2 maps the range to [0, 1].
        if self.window.source_type == "point":  # Paper 1 maps it into [-1, 1].
            offset, amplitude = (low + high) / 2, amplitude * (0.5 + RANGE_MARGIN)
        return Normalization((coarse.maximum(low).minimum(high) - offset) / amplitude, offset, amplitude)

    def build_input(self, normalization: Normalization) -> Tensor:
        return normalization.coarse

    def predict_normalized(self, network_input: Tensor) -> Tensor:
        return self.network(network_input)

    def forward(self, coarse: Tensor, mask: Tensor) -> Tensor:
        normalization = self.normalize_window(coarse, mask)
        prediction = self.predict_normalized(self.build_input(normalization))
        return normalization.offset + normalization.amplitude * prediction


class UpsampledWindowModel(WindowModel):
    """A network that reads a bicubic upsampling (SRCNN, VDSR)."""

    def build_input(self, normalization: Normalization) -> Tensor:
        return self.resampler.upsample_grid(normalization.coarse)


class RefinementWindowModel(WindowModel):
    """A network that reads ZSSR's output `initial` (the second stage of the internal + external method)."""

    def describe_graphs(self) -> dict[str, GraphSignature]:
        signature = super().describe_graphs()["main"]
        initial = self.resampler.upsample_grid(signature.inputs["coarse"])
        return {"main": replace(signature, inputs={**signature.inputs, "initial": initial})}

    def forward(self, coarse: Tensor, mask: Tensor, initial: Tensor) -> Tensor:  # type: ignore[override]
        normalization = self.normalize_window(coarse, mask)
        fine_mask = F.interpolate(mask, scale_factor=self.window.scale) if self.window.is_detrended else 1
        prediction = self.network(normalization.normalize_fine(initial) * fine_mask)
        return normalization.offset + normalization.amplitude * prediction


class SparseWindowModel(WindowModel):
    """A GAN's generator, which reads the samples at their positions in the fine grid, and 0 elsewhere."""

    peak_value = 2 / 3  # Leaves tanh room for unsampled peaks.
    sample_mask: Tensor

    def __init__(self, network: nn.Module, window: WindowConfig, image_size: int, has_mask_channel: bool) -> None:
        super().__init__(network, window)
        self.image_size, self.has_mask_channel = image_size, has_mask_channel
        # Detrended samples have an RMS of about 0.1. Without a gain, the mask would dominate the features.
        self.input_gain = 8.0 if window.is_detrended else 1.0
        # At an even scale, no fine cell lies on the sample, so the nearest one holds it and nothing is pasted back.
        subcell_mask = torch.zeros(window.scale, window.scale)
        subcell_mask[window.scale // 2, window.scale // 2] = 1
        self.register_buffer("sample_mask", subcell_mask.view(1, -1, 1, 1), persistent=False)

    def scatter_samples(self, coarse: Tensor) -> Tensor:
        return F.pixel_shuffle(coarse * self.sample_mask, self.window.scale)

    def pad_image(self, fine: Tensor) -> Tensor:
        padding = self.image_size - self.window.window_size * self.window.scale
        return F.pad(fine, (0, padding, 0, padding))

    def build_input(self, normalization: Normalization) -> Tensor:
        """Return the samples and a mask that is 1 in unknown cells, padded to the network's image size."""
        coarse = normalization.coarse
        samples, known_mask = (self.pad_image(self.scatter_samples(grid)) for grid in (coarse, torch.ones_like(coarse)))
        return torch.cat([samples * self.input_gain, 1 - known_mask], 1)

    def crop_image(self, image: Tensor) -> Tensor:
        size = self.window.window_size * self.window.scale
        return image[..., :size, :size]

    def generate_raw(self, network_input: Tensor) -> Tensor:
        return self.crop_image(self.network(network_input if self.has_mask_channel else network_input[:, :1]))

    def paste_samples(self, raw: Tensor, network_input: Tensor) -> Tensor:
        """Return the composite: the known samples over the generator's output."""
        samples, unknown_mask = self.crop_image(network_input).chunk(2, dim=1)
        return raw * unknown_mask + samples / self.input_gain if self.window.scale % 2 else raw

    def predict_normalized(self, network_input: Tensor) -> Tensor:
        return self.paste_samples(self.generate_raw(network_input), network_input)
