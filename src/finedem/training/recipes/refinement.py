"""The recipe of the internal + external method: a residual network learns to correct ZSSR's outputs."""

from dataclasses import replace

import torch
from torch import Tensor

from finedem.core.resampling import CUBIC_RADIUS
from finedem.models.window_model import WindowModel
from finedem.models.zssr import ORIENTATION_COUNT, apply_orientation
from finedem.training.dataset import PatchSampler
from finedem.training.internal_learning import ZSSR_PRESETS, train_zssr, upscale_zssr
from finedem.training.recipes.published_settings import PublishedSettings
from finedem.training.recipes.supervised import SupervisedRecipe, sample_index

TILE_SIZE = 100  # In coarse cells.
CUDA_NETWORK_COUNT = 128  # ZSSR networks that train as one grouped network.
CPU_STEPS_PER_TILE = 10


class RefinementRecipe(SupervisedRecipe):
    def __init__(self, model: WindowModel, sampler: PatchSampler, settings: PublishedSettings) -> None:
        super().__init__(model, sampler, settings)
        preset = ZSSR_PRESETS[settings.zssr_preset]
        self.zssr_settings = replace(preset, step_count=settings.zssr_steps or preset.step_count)
        has_tiles = sampler.has_patches((TILE_SIZE + 2 * CUBIC_RADIUS) * self.scale)
        self.tile_size = TILE_SIZE if has_tiles else model.window.window_size
        self.tiles: list[Tensor] = []  # The coarse grids, ZSSR's outputs and the fine grids.
        self.tile_count = self.batch_count = 0

    def add_tiles(self, count: int) -> None:
        """Train one ZSSR on each of `count` new coarse grids, which is all that it sees, and cache its output."""
        coarse, fine = self.sample_pairs(count, self.tile_size)
        grids = coarse.transpose(0, 1)
        zssr = train_zssr(grids, torch.ones_like(grids), self.scale, self.zssr_settings, seed=sample_index(2**31))
        tiles = [coarse, upscale_zssr(zssr, grids, self.scale).transpose(0, 1), fine]
        self.tiles = [torch.cat(pair) for pair in zip(self.tiles, tiles, strict=True)] if self.tiles else tiles
        self.tile_count += count

    def prepare_tiles(self) -> None:
        """Run stage 1. On a CPU it takes long, so it advances between steps, and any time limit still holds."""
        while missing_count := self.settings.tile_count - self.tile_count:
            if self.device.type != "cuda" and self.tile_count * CPU_STEPS_PER_TILE > self.batch_count:
                return
            self.add_tiles(min(missing_count, CUDA_NETWORK_COUNT) if self.device.type == "cuda" else 1)

    def sample_normalized(self) -> tuple[Tensor, Tensor]:
        self.prepare_tiles()
        self.batch_count += 1
        size, orientation = self.model.window.window_size, sample_index(ORIENTATION_COUNT)
        row, column = (sample_index(self.tile_size - size + 1) for _ in range(2))
        indices = torch.randint(self.tile_count, (self.settings.batch_size,), device=self.device)
        coarse, initial, fine = (
            apply_orientation(grid.narrow(2, row * k, size * k).narrow(3, column * k, size * k)[indices], orientation)
            for grid, k in zip(self.tiles, (1, self.scale, self.scale), strict=True)
        )
        normalization = self.model.normalize_window(coarse)
        return normalization.normalize_fine(initial), normalization.normalize_fine(fine)
