"""The filler network: predicts the residual of a thin-plate spline through valid cells or survey points.

The inputs are derivatives of the spline divided by its local roughness, and the output is multiplied by that
roughness. So f(a * surface + offset) = a * f(surface) for a > 0, and the residual is zero on any plane.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from finedem.models.base import Architecture, GraphSignature

FEATURE_COUNT = 8
ROUGHNESS_STRIDE = 8
CURVATURE_GROWTH = 2.5  # The typical factor by which second differences grow when the cell size doubles.
GRADIENT_LIMIT = 4.0  # The gradient, in units of roughness, at which its feature saturates.


def compute_derivatives(surface: Tensor) -> tuple[Tensor, Tensor]:
    """Return two first and three second differences. They are zero at the edges and next to NaN.

    Slices rather than a convolution: cuDNN's TF32 convolutions would round the elevations.
    """
    center = surface[..., 1:-1, 1:-1]
    north, south = center - surface[..., :-2, 1:-1], surface[..., 2:, 1:-1] - center
    west, east = center - surface[..., 1:-1, :-2], surface[..., 1:-1, 2:] - center
    row_differences = surface[..., 2:, :] - surface[..., :-2, :]
    twist = 0.5 * (row_differences[..., 2:] - row_differences[..., :-2])
    derivatives = torch.cat([north + south, west + east, south - north, east - west, twist], 1)
    derivatives = F.pad(torch.where(derivatives.isnan(), 0.0, derivatives), (1, 1, 1, 1))
    return 0.5 * derivatives[:, :2], derivatives[:, 2:]


def blur_cells(x: Tensor, size: int) -> Tensor:
    return F.avg_pool2d(F.pad(x, (size // 2,) * 4, "replicate"), size, 1)


def upsample_bilinear(x: Tensor, scale: int) -> Tensor:
    return x if scale == 1 else F.interpolate(x, scale_factor=scale, mode="bilinear")


def compute_features(surface: Tensor, valid_mask: Tensor) -> tuple[list[Tensor], Tensor]:
    """Return the normalized features at strides 1, 2, 4 and 8, and the roughness at stride 1."""
    signed_mask = torch.where(surface.isnan(), 0.0, 2 * valid_mask - 1)
    levels, energies = [], []
    for level in range(4):
        if level:
            surface, signed_mask = F.avg_pool2d(surface, 2), F.avg_pool2d(signed_mask, 2)
        gradient, curvature = compute_derivatives(surface)
        gradient, curvature = gradient / 2**level, curvature / CURVATURE_GROWTH**level
        levels.append((gradient, curvature, signed_mask))
        if level < 3:
            energies.append(F.avg_pool2d((curvature * curvature).sum(1, keepdim=True), ROUGHNESS_STRIDE >> level))
    energy = blur_cells(energies[0] + energies[1] + energies[2], 3)
    roughness = ((blur_cells(energy, 3) + 0.5 * blur_cells(energy, 7)) / 6 + 1e-24).sqrt()
    level_roughness = [upsample_bilinear(roughness, ROUGHNESS_STRIDE >> level) for level in range(4)]
    features = []
    for (gradient, curvature, signed_mask), scale in zip(levels, level_roughness, strict=True):
        gradient, curvature = gradient / (GRADIENT_LIMIT * scale), curvature / scale
        saturation = 1 / (1 + (gradient * gradient).sum(1, keepdim=True)).sqrt()
        laplacian = (curvature[:, :1] + curvature[:, 1:2]) * signed_mask
        features.append(torch.cat([2 * saturation * gradient, saturation, curvature, signed_mask, laplacian], 1))
    return features, level_roughness[0]


class FillerBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        nn.init.zeros_(self.conv2.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(F.relu(self.conv1(x)))


class FillerLevel(nn.Module):
    """One U-Net level. It adds the features of its own stride, and predicts a residual at twice its resolution."""

    def __init__(self, levels: list[list[int]]) -> None:
        super().__init__()
        (channels, block_count), lower_levels = levels[0], levels[1:]
        self.stem = nn.Conv2d(FEATURE_COUNT, channels, 3, padding=1, bias=False)
        self.blocks = nn.ModuleList(FillerBlock(channels) for _ in range(block_count))
        self.head = nn.Conv2d(channels, 4, 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)
        self.lower_level = FillerLevel(lower_levels) if lower_levels else None
        if lower_levels:
            self.downsample = nn.Conv2d(channels, lower_levels[0][0], 2, 2, bias=False)
            self.upsample = nn.Conv2d(lower_levels[0][0], 4 * channels, 1, bias=False)

    def forward(self, x: Tensor, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        x, lower_residual = x + self.stem(features[0]), None
        for index, block in enumerate(self.blocks):
            if self.lower_level is not None and index == len(self.blocks) // 2:
                lower_output, lower_residual = self.lower_level(self.downsample(x), features[1:])
                x = x + F.pixel_shuffle(self.upsample(lower_output), 2)
            x = block(x)
        residual = F.pixel_shuffle(self.head(x).float().contiguous(), 2)
        return x, residual if lower_residual is None else residual + 1.5 * upsample_bilinear(lower_residual, 2)


class Filler(Architecture):
    """A U-Net at strides 2, 4 and 8. `levels` holds the [channel count, block count] of each."""

    alignment = ROUGHNESS_STRIDE
    halo = 40  # The effective receptive radius: farther cells have almost no influence.

    def __init__(self, levels: list[list[int]]) -> None:
        super().__init__()
        self.stem = nn.Conv2d(FEATURE_COUNT, levels[0][0], 4, 2, 1, bias=False)
        self.backbone = FillerLevel(levels)

    def forward(self, surface: Tensor, valid_mask: Tensor) -> Tensor:
        """Return the residual to add to `surface`, in which NaN marks cells outside the raster or its footprint.

        Both inputs are (N, 1, H, W), where H and W are multiples of `alignment` and at least 24.
        """
        with torch.autocast(surface.device.type, enabled=False):
            features, roughness = compute_features(surface, valid_mask)
        if self.training:
            features = [feature.contiguous(memory_format=torch.channels_last) for feature in features]
        return self.backbone(self.stem(features[0]), features[1:])[1] * roughness

    def describe_graphs(self) -> dict[str, GraphSignature]:
        inputs = {"surface": torch.zeros(1, 1, 64, 64), "valid_mask": torch.ones(1, 1, 64, 64)}
        return {"main": GraphSignature(inputs, ("residual",))}
