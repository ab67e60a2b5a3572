"""Layers shared by the upscaler and the void filler.

No layer on the elevation path has a bias, and the input features are zero on any plane. Both networks therefore
satisfy f(a * dem + offset) = a * f(dem) for a > 0, and need no per-tile normalization.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEATURE_COUNT = 8
MAX_GRADIENT_TO_CURVATURE = 3.0


def build_derivative_filters() -> Tensor:
    """Return eight orthonormal 3×3 filters: two first derivatives, then six that are zero on any plane."""
    constant, linear, quadratic = torch.tensor([[1.0, 1, 1], [-1, 0, 1], [1, -2, 1]])
    factors = [(constant, linear), (linear, constant), (constant, quadratic), (quadratic, constant)]
    factors += [(linear, linear), (linear, quadratic), (quadratic, linear), (quadratic, quadratic)]
    return torch.stack([torch.outer(y, x) / torch.outer(y, x).norm() for y, x in factors])[:, None]


class DerivativeFeatures(nn.Module):
    """Unpadded derivative filters, which are zero wherever their 3×3 window holds a NaN.

    The gradient is soft-clipped to the curvature, so that it vanishes on a plane.
    """

    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", build_derivative_filters(), persistent=False)

    def forward(self, dem: Tensor) -> Tensor:
        responses = F.conv2d(dem, self.filters)
        responses = torch.where(responses.isnan(), 0.0, responses)
        gradient, curvature = responses[:, :2], responses[:, 2:]
        squared_limit = (curvature * curvature).sum(1, keepdim=True) * MAX_GRADIENT_TO_CURVATURE**2
        squared_norm = (gradient * gradient).sum(1, keepdim=True)
        return torch.cat([gradient * (squared_limit / (squared_limit + squared_norm + 1e-30)).sqrt(), curvature], 1)


def build_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, zero_init: bool = False
) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    if zero_init:
        nn.init.zeros_(layer.weight)
    return layer


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = build_conv(channels, channels), build_conv(channels, channels, zero_init=True)

    def forward(self, x: Tensor, gain: Tensor | None = None) -> Tensor:
        hidden = F.relu(self.conv1(x))
        return x + self.conv2(hidden if gain is None else hidden * gain)
