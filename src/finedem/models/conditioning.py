"""Layers that depend on the source type, the scale and the subcell offset.

`source_one_hot` has one row per sample, or a single row for the whole batch. With a single row the conditioning is
applied to the weights, where ONNX Runtime folds it into constants; its NCHWc convolutions need constant weights.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from finedem.core.source_types import SOURCE_TYPES

SOURCE_COUNT = len(SOURCE_TYPES)
BASIS_WIDTH = 96


class SourceConv(nn.Module):
    """A bias-free convolution. Each source type can have its own input gains, and its own offsets to all weights."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3, *, has_gains: bool = False) -> None:
        super().__init__()
        self.padding = kernel_size // 2
        self.weight = nn.Conv2d(in_channels, out_channels, kernel_size).weight
        self.gains = nn.Parameter(torch.ones(SOURCE_COUNT, in_channels)) if has_gains else None
        self.weight_offsets: Tensor | None = None

    def add_weight_offsets(self) -> None:
        """Multiply the capacity by the number of source types, at no cost in inference."""
        self.weight_offsets = nn.Parameter(torch.zeros_like(self.weight).repeat(SOURCE_COUNT, 1, 1, 1))

    def compute_weight(self, source_one_hot: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if self.weight_offsets is not None:
            weight = weight + (source_one_hot @ self.weight_offsets.reshape(SOURCE_COUNT, -1)).view_as(weight)
        return weight if self.gains is None else weight * (source_one_hot @ self.gains)[..., None, None]

    def forward(self, x: Tensor, source_one_hot: Tensor) -> Tensor:
        if source_one_hot.shape[0] == 1:
            return F.conv2d(x, self.compute_weight(source_one_hot), padding=self.padding)
        if self.gains is not None:
            x = x * (source_one_hot @ self.gains).to(x.dtype)[..., None, None]
        if self.weight_offsets is None:
            return F.conv2d(x, self.weight, padding=self.padding)
        weights = self.weight.repeat(SOURCE_COUNT, 1, 1, 1) + self.weight_offsets
        if not x.is_cuda:  # One group per sample does the fewest operations, but cuDNN runs it slowly.
            sample_weights = (source_one_hot @ weights.reshape(SOURCE_COUNT, -1)).view(-1, *self.weight.shape[1:])
            y = F.conv2d(x.flatten(0, 1)[None], sample_weights, padding=self.padding, groups=len(x))
            return y[0].unflatten(0, (len(x), -1))
        return select_source_channels(F.conv2d(x, weights, padding=self.padding), source_one_hot)


def select_source_channels(x: Tensor, source_one_hot: Tensor) -> Tensor:
    """Map (N, SOURCE_COUNT * C, H, W) to each sample's own (N, C, H, W), in channels-last order."""
    candidates = x.permute(0, 2, 3, 1).unflatten(3, (SOURCE_COUNT, -1))
    index = source_one_hot.argmax(1).view(-1, 1, 1, 1, 1).expand_as(candidates[..., :1, :])
    return candidates.gather(3, index)[..., 0, :].permute(0, 3, 1, 2)


def compute_subcell_offsets(scale: Tensor | int, device: torch.device) -> Tensor:
    """Return the (scale², 2) fine cell centres relative to the coarse centre, in coarse cells, in row-major order."""
    positions = (torch.arange(scale, device=device) + 0.5) / scale - 0.5  # type: ignore[arg-type]
    rows, columns = positions[:, None] + 0 * positions, 0 * positions[:, None] + positions
    return torch.stack([rows.flatten(), columns.flatten()], 1)


class SubcellBasis(nn.Sequential):
    """An MLP that evaluates `rank` basis functions at the centre of each fine cell of a coarse cell."""

    def __init__(self, rank: int) -> None:
        super().__init__(
            nn.Linear(3 + SOURCE_COUNT, BASIS_WIDTH),
            nn.SiLU(),
            nn.Linear(BASIS_WIDTH, BASIS_WIDTH),
            nn.SiLU(),
            nn.Linear(BASIS_WIDTH, rank),
        )

    def evaluate_basis(self, scale: Tensor | int, source_one_hot: Tensor) -> Tensor:
        """Return (len(source_one_hot), scale², rank) values."""
        offsets = compute_subcell_offsets(scale, source_one_hot.device)
        zeros = 0 * offsets[:, :1] * source_one_hot[:, None, :1]
        return self(torch.cat([6 * offsets + zeros, 3 / scale + zeros, source_one_hot[:, None] + zeros], 2))


class ExportedConv(torch.autograd.Function):
    """A convolution whose output channel count depends on a graph constant. The exporter refuses that of F.conv2d."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, padding: int) -> Tensor:
        return F.conv2d(x, weight, padding=padding)

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, padding: int) -> Any:
        return graph.op("Conv", x, weight, pads_i=[padding] * 4)


def convolve_subcells(x: Tensor, weight: Tensor, padding: int = 0) -> Tensor:
    return ExportedConv.apply(x, weight, padding) if torch.jit.is_tracing() else F.conv2d(x, weight, padding=padding)


def apply_basis(basis: Tensor, coefficients: Tensor) -> Tensor:
    """Map (N or 1, K, rank) and (N, rank, H, W) to (N, K, H, W), in float32."""
    if basis.shape[0] == 1:
        return convolve_subcells(coefficients.float(), basis[0, :, :, None, None])
    return (basis @ coefficients.float().flatten(2)).unflatten(2, coefficients.shape[2:])
