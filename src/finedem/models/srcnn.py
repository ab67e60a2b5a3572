"""SRCNN (Dong et al., 2016) in its 9-5-5 form."""

from torch import nn


class Srcnn(nn.Sequential):
    """Maps a bicubic upsampling to elevations, not to a residual."""

    def __init__(self, width: int = 64) -> None:
        super().__init__(
            nn.Conv2d(1, width, 9, padding=4),
            nn.ReLU(),
            nn.Conv2d(width, width // 2, 5, padding=2),
            nn.ReLU(),
            nn.Conv2d(width // 2, 1, 5, padding=2),
        )
