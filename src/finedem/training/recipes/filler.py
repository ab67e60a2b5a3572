"""Trains the filler network: `filler` on voids, and `gridder` on survey points."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile
from finedem.models.registry import build_model, load_model
from finedem.training.augmentation import augment_patches, sample_flags, sample_log_uniform, sample_uniform
from finedem.training.dataset import PatchSampler
from finedem.training.fill_examples import DenseSplineSolver, Examples, create_point_examples, create_void_examples
from finedem.training.fill_masks import MIN_POINT_COUNT, sample_points, sample_void_mask, trace_contours
from finedem.training.optimizers import create_muon_optimizer
from finedem.training.recipe import Batch, Recipe, shuffle_batches
from finedem.training.resampling import apply_gaussian_blur

MUON_PARAMETER_SUFFIXES = ("conv1.weight", "conv2.weight", "downsample.weight", "upsample.weight")
NOISY_FRACTION, ROUNDED_FRACTION = 0.18, 0.6  # Of all patches, and of the noisy ones.
PATCHES_PER_CONTOUR_EXAMPLE = 512  # Contours depend on the terrain, so each example needs its own factorization.
CONTOUR_COPY_COUNT = 12


@dataclass(frozen=True)
class FillerSettings:
    levels: list[list[int]] = field(default_factory=lambda: [[16, 2], [32, 2], [48, 2], [64, 2]])
    patch_size: int = 80
    batch_size: int = 128
    patches_per_mask: int = 640  # They share one factorization.
    masks_per_shuffle: int = 64
    muon_lr: float = 0.006
    adam_lr: float = 0.001
    weight_decay: float = 0.03


SETTINGS = {"filler": FillerSettings(), "gridder": FillerSettings(patch_size=96, batch_size=96)}
CPU_SETTINGS = {"patch_size": 56, "batch_size": 8, "patches_per_mask": 16, "masks_per_shuffle": 24}


def add_sensor_noise(patches: Tensor) -> Tensor:
    """Add correlated noise to some patches and round some of those, as in radar DEMs."""
    roughness = patches.diff(n=2).std((2, 3), keepdim=True) + 1e-6
    noise = apply_gaussian_blur(torch.randn_like(patches), sample_uniform(0.4, 1.4, patches))
    amplitude = roughness * sample_log_uniform(0.15, 2, patches)
    noisy = patches + amplitude * noise / noise.std((2, 3), keepdim=True)
    quantum = amplitude * sample_log_uniform(0.3, 1.5, patches)
    noisy = torch.where(sample_flags(ROUNDED_FRACTION, patches), (noisy / quantum).round() * quantum, noisy)
    return torch.where(sample_flags(NOISY_FRACTION, patches), noisy, patches)


def reorient_batch(batch: Batch, orientation: int) -> Batch:
    """Apply one of the eight flips and transpositions, so that a mask is not always seen alike."""
    dims = [dim for dim in (2, 3) if orientation >> (dim - 2) & 1]
    return [(tensor.mT if orientation & 4 else tensor).flip(dims).contiguous() for tensor in batch]


class FillerRecipe(Recipe):
    def __init__(self, name: str, sampler: PatchSampler, settings: FillerSettings, init: ModelFile | None) -> None:
        super().__init__()
        self.name, self.sampler, self.settings = name, sampler, settings
        self.model = (load_model(init) if init else build_model("filler", {"levels": settings.levels})).to(
            sampler.device
        )
        hidden_kernels = [p for key, p in self.model.named_parameters() if key.endswith(MUON_PARAMETER_SUFFIXES)]
        rates = settings.muon_lr, settings.adam_lr, settings.weight_decay
        self.optimizers = {"model": create_muon_optimizer(self.model.parameters(), hidden_kernels, *rates)}

    def generate_examples(self, solver: DenseSplineSolver) -> Iterator[Examples]:
        size, patch_count = self.settings.patch_size, self.settings.patches_per_mask
        terrain = self.sampler.sample_patches(self.settings.masks_per_shuffle * patch_count, size)
        if self.name == "gridder":
            for patch in terrain[::PATCHES_PER_CONTOUR_EXAMPLE]:
                cells, offsets, levels = trace_contours(patch[0])
                if len(cells) >= MIN_POINT_COUNT:
                    examples = create_point_examples(solver, patch[None], cells, offsets, levels[:, None])
                    yield Examples(*(tensor.expand(CONTOUR_COPY_COUNT, -1, -1, -1) for tensor in examples))
        for patches in add_sensor_noise(augment_patches(terrain, 1)).split(patch_count):
            if self.name == "gridder":
                yield create_point_examples(solver, patches, *sample_points(size))
            else:
                yield create_void_examples(solver, patches, sample_void_mask(size))

    def generate_batches(self) -> Iterator[Batch]:
        solver = DenseSplineSolver(self.settings.patch_size, self.device)
        while True:
            chunks = [list(examples) for examples in self.generate_examples(solver)]
            for index, batch in enumerate(shuffle_batches(chunks, self.settings.batch_size)):
                yield reorient_batch(batch, index % 8)

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        """The loss is the mean over patches of the RMSE relative to the spline's."""
        surface, valid_mask, residual, loss_mask = batch
        with self.enable_autocast():
            prediction = self.model(surface, valid_mask.float())
        squared_error = ((prediction - residual).square() * loss_mask).sum((1, 2, 3))
        cell_counts = loss_mask.sum((1, 2, 3))
        ratios = (squared_error / cell_counts.clamp(min=1) + 1e-6).sqrt()
        # Where the spline is almost exact, as on water, the ratio can be huge: the logarithm bounds its gradient.
        loss = (ratios.clamp(max=1) + ratios.clamp(min=1).log()).sum() / (cell_counts > 0).sum().clamp(min=1)
        self.optimizers["model"].minimize(loss)
        return {"error_ratio": loss}

    def describe_settings(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self.settings), **self.model.config}


def create_recipe(
    name: str, sampler: PatchSampler, scale: int | None, init: ModelFile | None, options: Mapping[str, Any]
) -> Recipe:
    if unknown_names := set(options) - set(asdict(SETTINGS[name])):
        raise InvalidInputError(f"{name} has no setting {min(unknown_names)!r}")
    defaults: dict[str, Any] = CPU_SETTINGS if sampler.device.type == "cpu" else {}
    return FillerRecipe(name, sampler, replace(SETTINGS[name], **{**defaults, **options}), init)
