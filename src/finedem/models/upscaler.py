"""The upscaling network: predicts the residual of cubic convolution at the coarse resolution, for any scale."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from finedem.core.model_file import build_upscaler_constants
from finedem.core.source_types import SOURCE_TYPES
from finedem.models.base import Architecture, GraphSignature
from finedem.models.conditioning import SourceConv, SubcellBasis, apply_basis, convolve_subcells
from finedem.models.layers import FEATURE_COUNT, DerivativeFeatures, build_conv

INPUT_PADDING = 2
SIGMA_CHANNELS, SIGMA_RANK, SIGMA_WINDOW_SIZE = 24, 8, 7
TEXTURE_BLOCK_COUNT = 2

type Level = Sequence[int]
"""(channels, block_count), optionally followed by each block's hidden channels and its two kernel sizes."""


class SourceBlock(nn.Module):
    def __init__(self, channels: int, hidden_channels: int = 0, first_size: int = 3, second_size: int = 3) -> None:
        super().__init__()
        self.conv1 = SourceConv(channels, hidden_channels or channels, first_size)
        self.conv2 = SourceConv(hidden_channels or channels, channels, second_size, has_gains=True)
        nn.init.zeros_(self.conv2.weight)
        self.radius = self.conv1.padding + self.conv2.padding

    def forward(self, x: Tensor, source_one_hot: Tensor) -> Tensor:
        return x + self.conv2(F.relu(self.conv1(x, source_one_hot)), source_one_hot)


class UpscalerLevel(nn.Module):
    """One U-Net level. `levels` lists the levels from this resolution down."""

    def __init__(self, levels: Sequence[Level]) -> None:
        super().__init__()
        (channels, block_count, *block_shape), *lower_levels = levels
        blocks = [SourceBlock(channels, *block_shape) for _ in range(block_count)]
        self.blocks = nn.ModuleList(blocks)
        self.radius: int = sum(block.radius for block in blocks)
        self.lower_level = UpscalerLevel(lower_levels) if lower_levels else None
        if self.lower_level:
            self.downsample = build_conv(channels, lower_levels[0][0], 2, stride=2)
            self.upsample = build_conv(lower_levels[0][0], 4 * channels, 1)
            self.radius += 2 * self.lower_level.radius + 1

    def forward(self, x: Tensor, source_one_hot: Tensor) -> Tensor:
        for index, block in enumerate(self.blocks):
            if self.lower_level and index == len(self.blocks) // 2:
                x = x + F.pixel_shuffle(self.upsample(self.lower_level(self.downsample(x), source_one_hot)), 2)
            x = block(x, source_one_hot)
        return x


class TextureBranch(nn.Module):
    """Adds noise with a learned local amplitude. The amplitude is zero on a plane and scales with the elevations."""

    def __init__(self, channels: int, noise_channels: int) -> None:
        super().__init__()
        self.amplitude = SourceConv(channels, noise_channels, has_gains=True)
        self.projection = build_conv(noise_channels, channels, 1)
        self.level = UpscalerLevel([(channels, TEXTURE_BLOCK_COUNT)])
        self.radius = 1 + self.level.radius

    def forward(self, x: Tensor, noise: Tensor, source_one_hot: Tensor) -> Tensor:
        amplitude = self.amplitude(x, source_one_hot).abs()
        return self.level(x + self.projection(amplitude * noise.to(amplitude.dtype)), source_one_hot)


class SigmaHead(nn.Module):
    """Non-negative coefficients of the standard error, from the backbone's output and the surrounding roughness."""

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__()
        self.local = SourceConv(channels, SIGMA_CHANNELS, kernel_size, has_gains=True)
        self.roughness = nn.Conv2d(FEATURE_COUNT, SIGMA_CHANNELS, 3, bias=False)
        self.mixer = SourceConv(2 * SIGMA_CHANNELS, SIGMA_CHANNELS, 1, has_gains=True)
        self.output = SourceConv(SIGMA_CHANNELS, SIGMA_RANK, 1, has_gains=True)
        self.basis = SubcellBasis(SIGMA_RANK)
        self.radius = INPUT_PADDING + SIGMA_WINDOW_SIZE // 2

    def forward(self, features: Tensor, hidden: Tensor, source_one_hot: Tensor) -> Tensor:
        roughness = F.avg_pool2d(self.roughness(features).abs(), SIGMA_WINDOW_SIZE, 1, SIGMA_WINDOW_SIZE // 2)
        x = torch.cat([self.local(hidden, source_one_hot).abs(), roughness], 1)
        return self.output(F.relu(self.mixer(x, source_one_hot)), source_one_hot).abs()

    def decode_sigma(self, coefficients: Tensor, scale: Tensor | int, source_one_hot: Tensor) -> Tensor:
        return apply_basis(F.softplus(self.basis.evaluate_basis(scale, source_one_hot)), coefficients)


class Upscaler(Architecture):
    """Predicts `rank` coefficients per coarse cell; an MLP evaluates their basis functions at each fine cell.

    With `noise_channels` the network is generative, and has no sigma head.
    """

    scales: tuple[int, ...] = (2, 3, 4)
    source_types: tuple[str, ...] = SOURCE_TYPES

    def __init__(
        self,
        levels: Sequence[Level],
        rank: int,
        noise_channels: int = 0,
        head_size: int = 3,
        has_source_weights: bool = False,
    ) -> None:
        super().__init__()
        channels, self.noise_channels = levels[0][0], noise_channels
        self.features, self.stem = DerivativeFeatures(), SourceConv(FEATURE_COUNT, channels)
        self.stem.padding = 0
        self.backbone = UpscalerLevel(levels)
        self.texture = TextureBranch(channels, noise_channels) if noise_channels else None
        self.head, self.basis = build_conv(channels, rank, head_size, zero_init=True), SubcellBasis(rank)
        if has_source_weights:
            for layer in [layer for layer in self.modules() if isinstance(layer, SourceConv)]:
                layer.add_weight_offsets()
        self.sigma_head = None if noise_channels else SigmaHead(channels, head_size)
        self.halo = INPUT_PADDING + self.backbone.radius + head_size // 2 + (self.texture.radius if self.texture else 0)
        self.halo = max(self.halo, self.sigma_head.radius if self.sigma_head else 0)
        self.alignment = 2 ** (len(levels) - 1)

    def encode_features(self, features: Tensor, source_one_hot: Tensor, noise: Tensor | None = None) -> Tensor:
        hidden = self.backbone(self.stem(features, source_one_hot), source_one_hot)
        return self.texture(hidden, noise, source_one_hot) if self.texture else hidden

    def decode_residual(self, hidden: Tensor, scale: Tensor, source_one_hot: Tensor) -> Tensor:
        """Fold the basis into the head, so that one convolution yields the residuals."""
        basis = self.basis.evaluate_basis(scale[0], source_one_hot)[0]
        weight = (basis @ self.head.weight.flatten(1)).reshape(-1, self.head.in_channels, *self.head.kernel_size)
        return convolve_subcells(hidden, weight, self.head.kernel_size[0] // 2)

    def forward(self, dem: Tensor, scale: Tensor, source_one_hot: Tensor, noise: Tensor | None = None) -> Tensor:
        """Map `dem` (N, 1, H + 4, W + 4) to residuals (N, scale², H, W), given `build_upscaler_constants`."""
        hidden = self.encode_features(self.features(dem), source_one_hot, noise)
        return self.decode_residual(hidden, scale, source_one_hot)

    def forward_uncertainty(self, dem: Tensor, scale: Tensor, source_one_hot: Tensor) -> tuple[Tensor, Tensor]:
        assert self.sigma_head is not None
        features = self.features(dem)
        hidden = self.encode_features(features, source_one_hot)
        sigma = self.sigma_head.decode_sigma(
            self.sigma_head(features, hidden, source_one_hot), scale[0], source_one_hot
        )
        return self.decode_residual(hidden, scale, source_one_hot), sigma

    def describe_graphs(self) -> dict[str, GraphSignature]:
        size = 8 * self.alignment
        inputs = {"dem": torch.zeros(1, 1, size + 2 * INPUT_PADDING, size + 2 * INPUT_PADDING)}
        constants = {name: torch.from_numpy(array) for name, array in build_upscaler_constants(3, "generic").items()}
        if self.noise_channels:
            inputs["noise"] = torch.zeros(1, self.noise_channels, size, size)
        graphs = {"main": GraphSignature(inputs, ("residual",), constants)}
        if self.sigma_head:
            graphs["uncertainty"] = GraphSignature(inputs, ("residual", "sigma"), constants)
        return graphs
