"""Trains the upscaler on given coarse grids and their references, such as a real product and a national model."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import build_upscaler_constants
from finedem.core.neighborhoods import crop_border
from finedem.core.resampling import CUBIC_RADIUS, upsample_cubic
from finedem.core.voids import extrapolate_voids
from finedem.models.conditioning import apply_basis
from finedem.models.upscaler import Upscaler
from finedem.training.optimizers import create_muon_optimizer
from finedem.training.recipe import Batch, Recipe
from finedem.training.recipes.upscaler import MUON_LAYERS

CENTER_STRIDE = 4  # In coarse cells. Patch centres are listed on this lattice, and jittered.
LOSS_MARGIN = 2  # Coarse cells at a patch's edge, which have too little context to be supervised.


@dataclass(frozen=True)
class PairSettings:
    muon_lr: float = 0.004
    adam_lr: float = 0.002
    patch_size: int = 40  # In coarse cells.
    batch_size: int = 8
    gradient_weight: float = 0.3  # The share of the gradient error in the loss.
    is_flipped: bool = True
    is_transposed: bool = False  # Geographic cells are not square, and radar errors differ along the two axes.


class ResidualPair(NamedTuple):
    dem: Tensor  # Coarse, padded by two cells, and extrapolated into voids as in inference.
    residual: Tensor  # The reference minus cubic convolution. NaN where it is not supervised.


def build_residual_pair(coarse: np.ndarray, reference: np.ndarray, min_size: int) -> ResidualPair:
    """Return the pair, extended with voids to at least `min_size` coarse cells a side."""
    scale, offset = len(reference) // len(coarse), np.nanmean(coarse, dtype=np.float64)
    padding = np.array([(0, max(min_size - size, 0)) for size in coarse.shape])
    padded = np.pad((coarse - offset).astype(np.float32), padding + CUBIC_RADIUS, constant_values=np.nan)
    dem = extrapolate_voids(padded)
    residual = np.pad((reference - offset).astype(np.float32), padding * scale, constant_values=np.nan)
    residual -= upsample_cubic(dem, scale)
    residual[np.isnan(crop_border(padded, CUBIC_RADIUS)).repeat(scale, 0).repeat(scale, 1)] = np.nan
    return ResidualPair(torch.tensor(dem), torch.from_numpy(residual))


def predict_residual(model: Upscaler, dem: Tensor, scale: int, source_one_hot: Tensor) -> Tensor:
    """Map (N, 1, H + 4, W + 4) to the residual on the fine grid, (N, 1, H * scale, W * scale)."""
    hidden = model.encode_features(model.features(dem).contiguous(memory_format=torch.channels_last), source_one_hot)
    return F.pixel_shuffle(apply_basis(model.basis.evaluate_basis(scale, source_one_hot), model.head(hidden)), scale)


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def compute_masked_gradient_mae(error: Tensor, mask: Tensor) -> Tensor:
    vertical = compute_masked_mean(error.diff(dim=-2).abs(), mask[..., 1:, :] * mask[..., :-1, :])
    return vertical + compute_masked_mean(error.diff(dim=-1).abs(), mask[..., 1:] * mask[..., :-1])


class PairRecipe(Recipe):
    """Minimizes the elevation and gradient errors, pooled over cells, relative to cubic's.

    A network without biases cannot add a constant, such as a datum offset. So a mean error between zero and cubic's
    costs nothing: the network may move toward the reference's level, as in removing a canopy, but not away from it.
    """

    model: Upscaler
    source_one_hot: Tensor

    def __init__(
        self,
        model: Upscaler,
        pairs: Sequence[tuple[np.ndarray, np.ndarray]],
        source_type: str,
        settings: PairSettings,
        device: torch.device,
    ) -> None:
        """`pairs` are (coarse, reference) arrays of one scale, with NaN in voids."""
        super().__init__()
        self.model, self.settings = model, settings
        self.scale = len(pairs[0][1]) // len(pairs[0][0])
        source_one_hot = build_upscaler_constants(self.scale, source_type)["source_one_hot"]
        self.register_buffer("source_one_hot", torch.from_numpy(source_one_hot), persistent=False)
        self.to(device)
        self.pairs = [build_residual_pair(*pair, settings.patch_size) for pair in pairs if np.isfinite(pair[0]).any()]
        self.centers = self.list_centers()
        self.bias_limits, self.cubic_std, self.cubic_gradient_mae = self.measure_cubic()
        # The per-source offsets would only repeat the update of the shared weights, and sigma is not supervised.
        parameters = {
            name: parameter
            for name, parameter in model.named_parameters()
            if not name.startswith("sigma_head") and not name.endswith("weight_offsets")
        }
        kernels = [p for name, p in parameters.items() if p.ndim == 4 and name.split(".")[-2] in MUON_LAYERS]
        self.optimizers = {
            "model": create_muon_optimizer(parameters.values(), kernels, settings.muon_lr, settings.adam_lr)
        }

    def list_centers(self) -> Tensor:
        """Return the (pair index, row, column) of a lattice of supervised coarse cells."""
        step = CENTER_STRIDE * self.scale
        centers = [
            F.pad(pair.residual[::step, ::step].isfinite().nonzero() * CENTER_STRIDE, (1, 0), value=index)
            for index, pair in enumerate(self.pairs)
        ]
        if not sum(map(len, centers)):
            raise InvalidInputError("no valid cell is left for training beside the held-out blocks: use a larger area")
        return torch.cat(centers)

    def measure_cubic(self) -> tuple[tuple[float, float], float, float]:
        """Return the interval from zero to cubic's mean error, and its standard deviation and gradient error."""
        errors = -torch.cat([pair.residual[pair.residual.isfinite()] for pair in self.pairs])
        weighted_maes = (
            compute_masked_gradient_mae(residual.nan_to_num(), residual.isfinite().float()) * residual.isfinite().sum()
            for _, residual in self.pairs
        )
        bias, gradient_mae = float(errors.mean()), float(sum(weighted_maes)) / len(errors)
        return (min(bias, 0.0), max(bias, 0.0)), max(float(errors.std()), 1e-6), max(gradient_mae, 1e-6)

    @property
    def cell_count(self) -> int:
        """About the number of supervised coarse cells."""
        return len(self.centers) * CENTER_STRIDE**2

    def describe_settings(self) -> dict[str, Any]:
        return asdict(self.settings)

    def crop_patch(self, index: int, row: int, column: int) -> ResidualPair:
        (dem, residual), size, scale = self.pairs[index], self.settings.patch_size, self.scale
        padded_size = size + 2 * CUBIC_RADIUS
        top = min(max(row - size // 2, 0), dem.shape[0] - padded_size)
        left = min(max(column - size // 2, 0), dem.shape[1] - padded_size)
        patches = [
            dem[top : top + padded_size, left : left + padded_size],
            residual[top * scale : (top + size) * scale, left * scale : (left + size) * scale],
        ]
        *flips, is_transposed = (torch.rand(3) < 0.5).tolist()
        dims = [dim for dim in (0, 1) if flips[dim] and self.settings.is_flipped]
        is_transposed &= self.settings.is_transposed
        return ResidualPair(*((patch.T if is_transposed else patch).flip(dims) for patch in patches))

    def generate_batches(self) -> Iterator[Batch]:
        count = self.settings.batch_size
        while True:
            centers = self.centers[torch.randint(len(self.centers), (count,))]
            centers[:, 1:] += torch.randint(CENTER_STRIDE, (count, 2))
            patches = [self.crop_patch(*center) for center in centers.tolist()]
            dem, residual = (torch.stack(parts)[:, None].to(self.device) for parts in zip(*patches, strict=True))
            residual = crop_border(residual, LOSS_MARGIN * self.scale)
            yield [dem, residual.nan_to_num(), residual.isfinite().float()]

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        dem, residual, mask = batch
        prediction = predict_residual(self.model, dem, self.scale, self.source_one_hot)
        error = crop_border(prediction, LOSS_MARGIN * self.scale) - residual
        free_bias = compute_masked_mean(error, mask).clamp(*self.bias_limits)
        error_ratio = (compute_masked_mean(((error - free_bias) / self.cubic_std).square(), mask) + 1e-8).sqrt()
        gradient_ratio = compute_masked_gradient_mae(error, mask) / self.cubic_gradient_mae
        self.optimizers["model"].minimize(error_ratio.lerp(gradient_ratio, self.settings.gradient_weight))
        return {"error_ratio": error_ratio, "gradient_ratio": gradient_ratio}
