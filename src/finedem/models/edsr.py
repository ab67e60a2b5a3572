"""EDSR-baseline (Lim et al., 2017) with one channel."""

from torch import Tensor, nn


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(self.conv1(x).relu())


class Edsr(nn.Module):
    """Maps the compact coarse grid (N, 1, H, W) to (N, 1, scale * H, scale * W)."""

    def __init__(self, scale: int = 3, width: int = 64, block_count: int = 16) -> None:
        super().__init__()
        self.head = nn.Conv2d(1, width, 3, padding=1)
        self.body = nn.Sequential(
            *(ResidualBlock(width) for _ in range(block_count)), nn.Conv2d(width, width, 3, padding=1)
        )
        self.tail = nn.Sequential(
            nn.Conv2d(width, width * scale**2, 3, padding=1), nn.PixelShuffle(scale), nn.Conv2d(width, 1, 3, padding=1)
        )

    def forward(self, coarse: Tensor) -> Tensor:
        features = self.head(coarse)
        return self.tail(features + self.body(features))
