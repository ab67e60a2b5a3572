"""Seeded noise that depends only on a cell's position, so that tiles agree."""

import numpy as np

from finedem.core.window import Window

BLOCK_SIZE = 64


def generate_noise(window: Window, channel_count: int, seed: int) -> np.ndarray:
    """Return standard normal float32 noise of shape (channel_count, height, width)."""
    blocks = window.coarsen(BLOCK_SIZE)

    def generate_block(row: int, column: int) -> np.ndarray:
        generator = np.random.default_rng([seed, row % 2**32, column % 2**32])  # A halo has negative indices.
        return generator.standard_normal((channel_count, BLOCK_SIZE, BLOCK_SIZE), np.float32)

    columns = range(blocks.column, blocks.column_stop)
    noise = np.block(
        [[generate_block(row, column) for column in columns] for row in range(blocks.row, blocks.row_stop)]
    )
    return noise[:, *window.relative_to(blocks.refine(BLOCK_SIZE)).slices]
