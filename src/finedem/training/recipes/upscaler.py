"""The recipe of `fast`, `balanced` and `best`."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile
from finedem.core.source_types import RADAR_SOURCE_TYPES, SOURCE_TYPES
from finedem.models.conditioning import apply_basis
from finedem.models.registry import build_model, load_model
from finedem.models.upscaler import Upscaler
from finedem.training.dataset import PatchSampler
from finedem.training.examples import Examples, compute_gradient_mae, sample_examples
from finedem.training.optimizers import create_muon_optimizer
from finedem.training.recipe import Batch, Recipe

SCALE_WEIGHTS = {2: 1, 3: 2, 4: 1}
SOURCE_WEIGHTS = dict(zip(SOURCE_TYPES, (0.27, 0.23, 0.11, 0.08, 0.13, 0.08, 0.1), strict=True))
MUON_LAYERS = ("conv1", "conv2", "downsample", "upsample")
SIGMA_QUANTILE, SIGMA_MULTIPLE = 0.9, 1.645  # That fraction of the errors should be within that many sigmas.
SIGMA_FLOOR = 0.003  # Relative to cubic's RMSE. It keeps the logarithms of the sigma loss finite.
MAX_EMPTY_CHUNK_COUNT = 50


@dataclass(frozen=True)
class UpscalerSettings:
    config: Mapping[str, Any]  # Of the network.
    muon_lr: float = 0.005
    adam_lr: float = 0.002
    weight_decay: float = 0.02
    patch_size: int = 40  # In coarse cells.
    batch_size: int | None = None  # By default 128 on CUDA and 16 on the CPU.
    scales: tuple[int, ...] = tuple(SCALE_WEIGHTS)
    source_weights: Mapping[str, float] = field(default_factory=SOURCE_WEIGHTS.copy)
    gradient_weight: float = 0.15  # The share of the gradient error in the loss. Radar types get twice that.
    max_ratio: float = 0.97  # Above this RMSE over cubic's, a patch without radar errors gets `excess_weight`.
    excess_weight: float = 2.0


PRESETS = {
    "fast": UpscalerSettings({"levels": [[16, 2]], "rank": 24, "has_source_weights": True}, weight_decay=0.01),
    "balanced": UpscalerSettings({"levels": [[32, 4], [64, 2]], "rank": 32}, adam_lr=0.0015),
    "best": UpscalerSettings({"levels": [[64, 4], [128, 2]], "rank": 32}, adam_lr=0.001, weight_decay=0.05),
}


def split_batch(batch: Batch) -> list[Examples]:
    """A batch is the concatenated fields of one Examples per scale."""
    return [Examples(*tensors) for tensors in itertools.batched(batch, len(Examples._fields))]


def compute_sigma_loss(sigma: Tensor, error: Tensor, valid_mask: Tensor) -> Tensor:
    """Return the pinball loss of the absolute error's quantile, on logarithms so that every cell counts equally."""
    excess = ((error.abs() + SIGMA_FLOOR) / (SIGMA_MULTIPLE * sigma + SIGMA_FLOOR)).log()
    return (torch.maximum(SIGMA_QUANTILE * excess, (SIGMA_QUANTILE - 1) * excess) * valid_mask).mean()


class UpscalerRecipe(Recipe):
    """Minimizes each patch's elevation and gradient errors relative to cubic's."""

    model: Upscaler
    is_radar: Tensor

    def __init__(self, model: Upscaler, sampler: PatchSampler, settings: UpscalerSettings) -> None:
        super().__init__()
        self.model, self.sampler, self.settings = model, sampler, settings
        self.register_buffer("is_radar", torch.tensor([float(name in RADAR_SOURCE_TYPES) for name in SOURCE_TYPES]))
        self.to(sampler.device)
        self.batch_size = settings.batch_size or (128 if sampler.device.type == "cuda" else 16)
        self.sigma_stride = min(max(self.batch_size // 8, 1), 4)  # The small sigma head needs only part of a batch.
        hidden_kernels = [
            parameter
            for name, parameter in model.named_parameters()
            if parameter.ndim == 4 and name.split(".")[-2] in MUON_LAYERS
        ]
        rates = (settings.muon_lr, settings.adam_lr, settings.weight_decay)
        self.optimizers = {"model": create_muon_optimizer(model.parameters(), hidden_kernels, *rates)}

    def describe_settings(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self.settings) | {"batch_size": self.batch_size}
        return {name: value for name, value in settings.items() if name != "config"}

    def generate_scale_batches(self, scale: int, count: int) -> Iterator[Batch]:
        chunk_size = count * (160 if self.device.type == "cuda" else 8)
        empty_chunk_count = 0
        while empty_chunk_count < MAX_EMPTY_CHUNK_COUNT:
            chunk = sample_examples(
                self.sampler, chunk_size, self.settings.patch_size, scale, self.settings.source_weights
            )
            empty_chunk_count = 0 if len(chunk.dem) >= count else empty_chunk_count + 1
            for start in range(0, len(chunk.dem) - count + 1, count):
                yield [tensor[start : start + count] for tensor in chunk]
        raise InvalidInputError("the training rasters are flat or planar: cubic interpolation has no error to correct")

    def generate_batches(self) -> Iterator[Batch]:
        weights = {scale: SCALE_WEIGHTS.get(scale, 1) for scale in self.settings.scales}
        generators = [
            self.generate_scale_batches(scale, max(round(self.batch_size * weight / sum(weights.values())), 1))
            for scale, weight in weights.items()
        ]
        for parts in zip(*generators, strict=True):
            yield [tensor for part in parts for tensor in part]

    def predict_errors(self, groups: list[Examples]) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return each group's errors, zero in voids, and the whole batch's features and backbone output."""
        model, source_one_hot = self.model, torch.cat([group.source_one_hot for group in groups])
        features = model.features(torch.cat([group.dem for group in groups]))
        features = features.contiguous(memory_format=torch.channels_last)
        noise = None
        if model.noise_channels:
            shape = (len(features), *groups[0].residual.shape[2:], model.noise_channels)
            noise = torch.randn(shape, device=features.device).permute(0, 3, 1, 2)
        with self.enable_autocast():
            hidden = model.encode_features(features, source_one_hot, noise)
            coefficients = model.head(hidden)
        errors = []
        for group, part in zip(groups, coefficients.split([len(group.dem) for group in groups]), strict=True):
            residual = apply_basis(model.basis.evaluate_basis(group.scale, group.source_one_hot), part)
            errors.append((residual - group.residual) * group.valid_mask)
        return errors, features, hidden

    def compute_sigma_loss(
        self, groups: list[Examples], errors: list[Tensor], features: Tensor, hidden: Tensor
    ) -> Tensor:
        """Only the sigma head receives gradients, so it cannot affect the elevations."""
        head, stride = self.model.sigma_head, self.sigma_stride
        assert head is not None
        counts, one_hots = [len(group.dem) for group in groups], [group.source_one_hot[::stride] for group in groups]
        features, hidden = (
            torch.cat([part[::stride] for part in x.detach().split(counts)]) for x in (features, hidden)
        )
        with self.enable_autocast():
            coefficients = head(features, hidden, torch.cat(one_hots)).split([len(one_hot) for one_hot in one_hots])
        losses = []
        for group, error, one_hot, part in zip(groups, errors, one_hots, coefficients, strict=True):
            sigma = head.decode_sigma(part, group.scale, one_hot)
            losses.append(compute_sigma_loss(sigma, error.detach()[::stride], group.valid_mask[::stride]))
        return torch.stack(losses).mean()

    def compute_losses(self, groups: list[Examples], errors: list[Tensor]) -> dict[str, Tensor]:
        """Return the mean RMSE over cubic's, and the loss of the elevations."""
        settings = self.settings
        ratio = (torch.cat([error.square().mean((1, 2, 3)) for error in errors]) + 1e-6).sqrt()
        gradient_mae = torch.cat(
            [compute_gradient_mae(e, group.scale) for group, e in zip(groups, errors, strict=True)]
        )
        gradient_ratio = gradient_mae / (torch.cat([group.cubic_gradient_mae for group in groups]) + 1e-3)
        is_radar = torch.cat([group.source_one_hot for group in groups]) @ self.is_radar
        loss = ratio.lerp(gradient_ratio, settings.gradient_weight * (1 + is_radar))
        loss = loss + settings.excess_weight * (1 - is_radar) * (ratio - settings.max_ratio).clamp(0, 0.3)
        return {"loss": loss.mean(), "rmse_ratio": ratio.mean()}

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        groups = split_batch(batch)
        errors, features, hidden = self.predict_errors(groups)
        losses = self.compute_losses(groups, errors)
        if self.model.sigma_head:
            losses["sigma"] = self.compute_sigma_loss(groups, errors, features, hidden)
        self.optimizers["model"].minimize(losses["loss"] + losses.get("sigma", 0))
        return losses


def prepare_model[Settings: UpscalerSettings](
    settings: Settings, scale: int | None, init: ModelFile | None, options: Mapping[str, Any]
) -> tuple[Upscaler, Settings]:
    """Apply `scale` and `options` to `settings`, and return the initial model with them."""
    names = [setting.name for setting in dataclasses.fields(settings)]
    if unknown_names := set(options) - set(names):
        raise InvalidInputError(f"unknown setting {min(unknown_names)!r}: use one of {', '.join(names)}")
    if scale is not None and scale not in Upscaler.scales:
        raise InvalidInputError(f"the upscaler trains at scale 2, 3 or 4, not {scale}; larger scales use 4")
    changes: dict[str, Any] = {"scales": (scale,)} if scale else {}
    settings = dataclasses.replace(settings, **changes | dict(options))
    model = load_model(init) if init else build_model("upscaler", settings.config)
    if not isinstance(model, Upscaler) or bool(model.noise_channels) != bool(settings.config.get("noise_channels")):
        raise InvalidInputError("the initial model is of another architecture than the one being trained")
    if init is None:
        model.scales = tuple(settings.scales)
        model.source_types = tuple(name for name in SOURCE_TYPES if settings.source_weights.get(name))
    return model, settings


def create_recipe(
    name: str, sampler: PatchSampler, scale: int | None, init: ModelFile | None, options: Mapping[str, Any]
) -> UpscalerRecipe:
    model, settings = prepare_model(PRESETS[name], scale, init, options)
    return UpscalerRecipe(model, sampler, settings)
