"""The dilated U-Net generators (GSUGAN, GIUGAN, VSUGAN) and their patch discriminator.

From "High Accuracy Interpolation of DEM Using Generative Adversarial Network".
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

NEGATIVE_SLOPE = 0.2
INPUT_CHANNELS = 2  # The samples, and a mask that is 1 in unknown cells.
ENCODER_KERNEL_SIZES = (7, 5, 5, 3, 3, 3, 3)
SIZE_MULTIPLE = 2 ** len(ENCODER_KERNEL_SIZES)
PAPER_CHANNELS = (64, 64, 128, 256, 256, 256, 256)
SYMMETRIC_DILATIONS, INCREASING_DILATIONS = (2, 4, 8, 8, 4, 2), (2, 4, 8, 16)


class GatedLayer(nn.Module):
    """`LeakyReLU(features) * sigmoid(gate)`. One convolution computes both, as the two halves of its channels."""

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d, is_gated: bool, is_linear: bool = False) -> None:
        super().__init__()
        self.conv, self.is_gated, self.is_linear = conv, is_gated, is_linear

    def forward(self, x: Tensor) -> Tensor:
        features, *gate = self.conv(x).chunk(2 if self.is_gated else 1, dim=1)
        if not self.is_linear:
            features = F.leaky_relu(features, NEGATIVE_SLOPE)
        return features * gate[0].sigmoid() if gate else features


class DilatedUNet(nn.Module):
    """Maps (N, 2, H, W) to (N, 1, H, W) in (-1, 1). H and W are multiples of 128."""

    def __init__(
        self,
        channels: Sequence[int] = PAPER_CHANNELS,
        dilations: Sequence[int] = SYMMETRIC_DILATIONS,
        is_gated: bool = True,
    ) -> None:
        super().__init__()
        self.is_gated = is_gated
        skip_channels = [INPUT_CHANNELS, *channels[:-1]]
        self.encoder = nn.ModuleList(
            self.build_layer(*sizes, stride=2)
            for sizes in zip(skip_channels, channels, ENCODER_KERNEL_SIZES, strict=True)
        )
        width = channels[-1]
        self.bottleneck = nn.Sequential(*(self.build_layer(width, width, 3, dilation=rate) for rate in dilations))
        self.upsamplers, self.decoder = nn.ModuleList(), nn.ModuleList()
        for level, skip_width in reversed(list(enumerate(skip_channels))):
            upsampled_width = 3 if level == 0 else skip_width
            conv = nn.ConvTranspose2d(width, upsampled_width * (1 + is_gated), 5, 2, padding=2, output_padding=1)
            self.upsamplers.append(GatedLayer(conv, is_gated))
            width = {0: 1, 1: skip_width}.get(level, 2 * skip_width)
            self.decoder.append(self.build_layer(upsampled_width + skip_width, width, 3))
        self.decoder[-1].is_linear = True  # type: ignore[assignment]

    def build_layer(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, dilation: int = 1
    ) -> GatedLayer:
        padding = dilation * (kernel_size // 2)
        conv = nn.Conv2d(in_channels, out_channels * (1 + self.is_gated), kernel_size, stride, padding, dilation)
        return GatedLayer(conv, self.is_gated)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for layer in self.encoder:
            skips.append(x)
            x = layer(x)
        x = self.bottleneck(x)
        for upsampler, layer in zip(self.upsamplers, self.decoder, strict=True):
            x = layer(torch.cat([upsampler(x), skips.pop()], 1))
        return x.float().tanh()


class PatchDiscriminator(nn.Sequential):
    """SN-PatchGAN. It reads elevations and the mask; every element of its output is a score."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        for in_channels, out_channels in pairwise([INPUT_CHANNELS, width, 2 * width, *[4 * width] * 4]):
            self.append(spectral_norm(nn.Conv2d(in_channels, out_channels, 5, 2, 2)))
            self.append(nn.LeakyReLU(NEGATIVE_SLOPE))
