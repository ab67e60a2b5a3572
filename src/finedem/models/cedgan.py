"""CEDGAN, the conditional encoder-decoder GAN that the GSUGAN paper compares with."""

import torch
from torch import Tensor, nn

NEGATIVE_SLOPE = 0.2


def build_encoder_layer(in_channels: int, out_channels: int) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, 4, 2, 1)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.LeakyReLU(NEGATIVE_SLOPE))


def build_decoder_layer(in_channels: int, out_channels: int) -> nn.Sequential:
    conv = nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU())


class EncoderDecoder(nn.Module):
    """Maps a (N, 1, 32, 32) image of samples, 0 elsewhere, to elevations in (-1, 1). It has no skip connections."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            build_encoder_layer(1, width),
            build_encoder_layer(width, 2 * width),
            build_encoder_layer(2 * width, 4 * width),
            build_decoder_layer(4 * width, 2 * width),
            build_decoder_layer(2 * width, width),
            nn.ConvTranspose2d(width, 1, 4, 2, 1),
        )

    def forward(self, samples: Tensor) -> Tensor:
        return self.layers(samples).float().tanh()


class ConditionalDiscriminator(nn.Module):
    """Maps (N, 2, 32, 32) elevations and samples to one logit each. The loss applies the sigmoid."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(1, width // 2, 4, 2, 1) for _ in range(2))
        self.layers = nn.Sequential(
            nn.LeakyReLU(NEGATIVE_SLOPE),
            build_encoder_layer(width // 2 * 2, 2 * width),
            build_encoder_layer(2 * width, 4 * width),
            nn.Conv2d(4 * width, 1, 4),
        )

    def forward(self, x: Tensor) -> Tensor:
        features = [branch(image) for branch, image in zip(self.branches, x.chunk(2, dim=1), strict=True)]
        return self.layers(torch.cat(features, 1))
