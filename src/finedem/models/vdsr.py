"""VDSR (Kim et al., 2016). It is also the second stage of the internal + external method."""

from itertools import pairwise

from torch import Tensor, nn

LAYER_COUNT = 20


class Vdsr(nn.Module):
    """Adds a residual to a fine grid: a bicubic upsampling, or ZSSR's output."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise([1, *[width] * (LAYER_COUNT - 1), 1]):
            conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            assert conv.bias is not None
            nn.init.zeros_(conv.bias)
            layers += [conv, nn.ReLU()]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, initial: Tensor) -> Tensor:
        return initial + self.layers(initial)
