"""The tiling, downsampling and averaging of the two published evaluations."""

from dataclasses import dataclass

import numpy as np

from finedem.core.window import Window


@dataclass(frozen=True)
class Protocol:
    """Each void-free tile is downsampled and upscaled on its own. Metrics are computed per tile, then averaged."""

    name: str
    tile_size: int  # In fine cells.
    downsampling: str  # Also the source type that the methods are told.
    baseline: str  # The paper's own.
    scale: int = 3

    def generate_tiles(self, shape: tuple[int, int]) -> list[Window]:
        """Return the non-overlapping tiles that fit in `shape`, from the top left."""
        size = self.tile_size
        rows, columns = (range(0, side - size + 1, size) for side in shape)
        return [Window(row, column, size, size) for row in rows for column in columns]

    def extract_tiles(self, elevation: np.ndarray) -> list[np.ndarray]:
        """Return the void-free tiles of an array."""
        tiles = (elevation[window.slices] for window in self.generate_tiles(elevation.shape))
        return [tile for tile in tiles if np.isfinite(tile).all()]


PROTOCOLS = {
    # "High Accuracy Interpolation of DEM Using Generative Adversarial Network" cuts tiles of 256 cells. Its 85 x 85
    # samples cover 255 of them, which are the cells scored.
    "paper1": Protocol("paper1", tile_size=255, downsampling="point", baseline="idw"),
    # "A DEM Super-Resolution Reconstruction Network Combining Internal and External Learning".
    "paper2": Protocol("paper2", tile_size=300, downsampling="antialiased", baseline="bicubic"),
}
