"""The filler network: predicts the residual of a thin-plate spline through valid cells or survey points.

The elevation path has no bias and its features are zero on any plane. The valid mask only gates it. So
f(a * surface + offset) = a * f(surface) for a > 0, and a plane's residual is zero.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from finedem.models.base import Architecture, GraphSignature
from finedem.models.layers import (
    FEATURE_COUNT,
    MAX_GRADIENT_TO_CURVATURE,
    ResidualBlock,
    build_conv,
    build_derivative_filters,
)

MASK_CHANNELS = 16
CURVATURE_RADIUS = 8


class FillerLevel(nn.Module):
    """One U-Net level, gated by mask features. Each level adds a residual at its own resolution."""

    def __init__(self, levels: list[list[int]], mask_in_channels: int) -> None:
        super().__init__()
        (channels, block_count), lower_levels = levels[0], levels[1:]
        self.mask_encoder = nn.Sequential(
            nn.Conv2d(mask_in_channels, MASK_CHANNELS, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(MASK_CHANNELS, MASK_CHANNELS, 3, padding=1),
            nn.SiLU(),
        )
        self.gates = nn.ModuleList(nn.Conv2d(MASK_CHANNELS, channels, 1) for _ in range(block_count))
        self.blocks = nn.ModuleList(ResidualBlock(channels) for _ in range(block_count))
        self.head = build_conv(channels, 1, zero_init=True)
        self.lower_level = FillerLevel(lower_levels, MASK_CHANNELS) if lower_levels else None
        if lower_levels:
            self.downsample = build_conv(channels, lower_levels[0][0], 2, stride=2)
            self.upsample = build_conv(lower_levels[0][0], 4 * channels, 1)

    def forward(self, x: Tensor, mask_features: Tensor) -> tuple[Tensor, Tensor]:
        mask_features, lower_residual = self.mask_encoder(mask_features), None
        for index, (block, gate) in enumerate(zip(self.blocks, self.gates, strict=True)):
            if self.lower_level is not None and index == len(self.blocks) // 2:
                lower_output, lower_residual = self.lower_level(self.downsample(x), F.avg_pool2d(mask_features, 2))
                x = x + F.pixel_shuffle(self.upsample(lower_output), 2)
            x = block(x, torch.sigmoid(gate(mask_features)))
        residual = self.head(x).float()
        if lower_residual is not None:
            residual = residual + 1.5 * F.interpolate(lower_residual, scale_factor=2, mode="bilinear")
        return x, residual


class Filler(Architecture):
    """`levels` holds the [channel count, block count] of each U-Net level, from stride 1."""

    halo = 40  # The effective receptive radius: farther cells have almost no influence.
    filters: Tensor

    def __init__(self, levels: list[list[int]]) -> None:
        super().__init__()
        self.alignment = 2 ** (len(levels) - 1)
        self.register_buffer("filters", build_derivative_filters(), persistent=False)
        self.stem, self.backbone = build_conv(2 * FEATURE_COUNT, levels[0][0]), FillerLevel(levels, 1)

    def compute_features(self, surface: Tensor) -> Tensor:
        """Return derivatives. The gradient is soft-clipped to the curvature nearby: within a void there is little."""
        responses = F.conv2d(surface, self.filters)
        responses = torch.where(responses.isnan(), 0.0, responses)
        gradient, curvature = responses[:, :2], responses[:, 2:]
        squared_limit = (curvature * curvature).sum(1, keepdim=True) * MAX_GRADIENT_TO_CURVATURE**2
        for rows, columns in ((CURVATURE_RADIUS, 0), (0, CURVATURE_RADIUS)):
            size = (2 * rows + 1, 2 * columns + 1)
            squared_limit = F.avg_pool2d(squared_limit, size, 1, (rows, columns), count_include_pad=False)
        squared_norm = (gradient * gradient).sum(1, keepdim=True)
        gradient = gradient * (squared_limit / (squared_limit + squared_norm + 1e-30)).sqrt()
        return F.pad(torch.cat([gradient, curvature], 1), (1, 1, 1, 1))

    def forward(self, surface: Tensor, valid_mask: Tensor) -> Tensor:
        """Return the residual to add to `surface`, in which NaN marks cells outside the raster or its footprint.

        Both inputs are (N, 1, H, W), where H and W are multiples of `alignment` and at least 24.
        """
        with torch.autocast(surface.device.type, enabled=False):
            features = self.compute_features(surface)
        x = torch.cat([features * valid_mask, features * (1 - valid_mask)], 1)
        if self.training:
            x = x.contiguous(memory_format=torch.channels_last)
        return self.backbone(self.stem(x), torch.where(surface.isnan(), 0.0, 2 * valid_mask - 1))[1]

    def describe_graphs(self) -> dict[str, GraphSignature]:
        inputs = {"surface": torch.zeros(1, 1, 64, 64), "valid_mask": torch.ones(1, 1, 64, 64)}
        return {"main": GraphSignature(inputs, ("residual",))}
