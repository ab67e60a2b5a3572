"""ZSSR (Shocher et al., 2018): a network that is trained on the grid that it upscales."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from finedem.core.bicubic import BACK_PROJECTION_ITERATIONS
from finedem.models.window_resampler import WindowResampler

LAYER_COUNT = 8
ORIENTATION_COUNT = 8


def apply_orientation(grid: Tensor, orientation: int) -> Tensor:
    """Apply one of the eight rotations and mirrors."""
    return (grid.mT if orientation >= 4 else grid).rot90(orientation % 4, (-2, -1))


def revert_orientation(grid: Tensor, orientation: int) -> Tensor:
    grid = grid.rot90(-(orientation % 4), (-2, -1))
    return grid.mT if orientation >= 4 else grid


def back_project(fine: Tensor, coarse: Tensor, resampler: WindowResampler) -> Tensor:
    for _ in range(BACK_PROJECTION_ITERATIONS):
        fine = fine + resampler.upsample_grid(coarse - resampler.downsample_grid(fine))
    return fine


class Zssr(nn.Module):
    """`network_count` independent networks, one per channel of (N, network_count, H, W), as grouped convolutions."""

    weight_variance = 0.1  # Divided by the fan-in.
    origin: Tensor | None = None  # The elevation that training mapped to 0, if that affects the output.

    def __init__(self, width: int = 128, network_count: int = 1) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise([1, *[width] * (LAYER_COUNT - 1), 1]):
            conv = nn.Conv2d(
                network_count * in_channels, network_count * out_channels, 3, 1, 1, groups=network_count, bias=False
            )
            nn.init.normal_(conv.weight, std=(self.weight_variance / (9 * in_channels)) ** 0.5)
            layers += [conv, nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)

    def compute_residual(self, upsampled: Tensor) -> Tensor:
        return self.layers(upsampled.contiguous(memory_format=torch.channels_last)).contiguous()

    def forward(self, coarse: Tensor, resampler: WindowResampler) -> Tensor:
        upsampled = resampler.upsample_grid(coarse)
        return upsampled + self.compute_residual(upsampled)

    @torch.no_grad()
    def predict_ensemble(self, coarse: Tensor, resampler: WindowResampler) -> Tensor:
        """Return the back-projected median of the back-projected predictions in eight orientations."""
        predictions = [
            revert_orientation(self(apply_orientation(coarse, orientation), resampler), orientation)
            for orientation in range(ORIENTATION_COUNT)
        ]
        ranked = back_project(torch.stack(predictions), coarse, resampler).sort(0).values
        return back_project(ranked[3:5].mean(0), coarse, resampler)  # torch.median would return the lower middle value.


class ProjectedZssr(Zssr):
    """The same layers, which read a detrended grid and are back-projected during training too.

    They then learn only what back-projection cannot supply, which takes fewer channels and steps.
    """

    weight_variance = 0.9

    def forward(self, coarse: Tensor, resampler: WindowResampler) -> Tensor:
        detail = resampler.invert_downsampling(coarse - resampler.compute_trend(coarse))
        with torch.autocast("cuda", torch.bfloat16, enabled=coarse.is_cuda):
            residual = self.compute_residual(detail).float()
        return residual + resampler.invert_downsampling(coarse - resampler.downsample_grid(residual))
