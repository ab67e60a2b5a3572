"""Training examples for the filler: splines through the valid cells or survey points of terrain patches."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.core.point_spline import compute_point_variance
from finedem.core.spline import build_stiffness_matrix
from finedem.training.fill_masks import sample_footprints
from finedem.training.resampling import sample_patches_at

MAX_NOISE_TO_ERROR = 0.3  # The points' noise, over the RMSE of the spline through noise-free points.
MIN_ERROR_TO_RELIEF = 1e-5


class Examples(NamedTuple):
    """Tensors of shape (N, 1, size, size). Elevations are in units of the spline's RMSE."""

    surface: Tensor
    valid_mask: Tensor
    residual: Tensor
    loss_mask: Tensor


class DenseSplineSolver:
    """Solves many patches that share one mask, with one factorization. Patches are (N, 1, size, size)."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self.stiffness = torch.tensor(build_stiffness_matrix(size, size).toarray(), device=device)
        # The constant term makes the matrix invertible and leaves the mean elevation almost unpenalized.
        self.covariance = torch.cholesky_inverse(torch.linalg.cholesky(self.stiffness + 1e-8 / size**2)).contiguous()
        positions = torch.linspace(-1, 1, size, device=device, dtype=torch.float64)
        self.plane_basis = F.pad(torch.cartesian_prod(positions, positions), (0, 1), value=1)

    def fill_voids(self, patches: Tensor, void_mask: Tensor) -> Tensor:
        values = patches.flatten(1).T.double()
        valid, void = ((mask.flatten().nonzero()[:, 0]).to(patches.device) for mask in (~void_mask, void_mask))
        design = self.plane_basis[valid]
        plane = fit_coefficients(design, values[valid])
        values = values - self.plane_basis @ plane
        if len(void) < len(valid):  # Solve the smaller of the primal and dual systems.
            values[void], rows = 0, self.stiffness[void]
            values[void] = -solve_cholesky(rows[:, void], rows @ values)
        else:
            rows = self.covariance[valid]
            values = rows.T @ solve_cholesky(rows[:, valid], values[valid])
        return (values + self.plane_basis @ plane).T.reshape(patches.shape).float()

    def grid_points(self, positions: Tensor, values: Tensor) -> Tensor:
        """Return the spline through each column of `values`, which has a row for each (row, column) position."""
        corners = positions.floor().clamp(0, self.size - 2)
        y, x = (positions - corners).double().T
        first = (corners[:, 0] * self.size + corners[:, 1]).long()
        taps = [(first + i * self.size + j, (y if i else 1 - y) * (x if j else 1 - x)) for i in (0, 1) for j in (0, 1)]

        def interpolate_rows(matrix: Tensor) -> Tensor:
            return torch.stack([weight[:, None] * matrix[index] for index, weight in taps]).sum(0)

        design, rows, values = interpolate_rows(self.plane_basis), interpolate_rows(self.covariance), values.double()
        plane = fit_coefficients(design, values)
        gram = interpolate_rows(rows.T) + torch.diag(compute_point_variance(y, x))
        surfaces = rows.T @ solve_cholesky(gram, values - design @ plane) + self.plane_basis @ plane
        return surfaces.T.reshape(-1, 1, self.size, self.size).float()


def solve_cholesky(matrix: Tensor, right_side: Tensor) -> Tensor:
    return torch.cholesky_solve(right_side, torch.linalg.cholesky_ex(matrix).L)


def fit_coefficients(design: Tensor, values: Tensor) -> Tensor:
    return solve_cholesky(design.T @ design + 1e-9 * torch.eye(3, device=design.device), design.T @ values)


def sample_elevations(patches: Tensor, positions: Tensor) -> Tensor:
    """Return the patches' cubic interpolation at (row, column) `positions`, of shape (point count, N)."""
    rows, columns = (axis.expand(len(patches), 1, 1, -1).contiguous() for axis in positions.T)
    return sample_patches_at(patches, rows, columns)[:, 0, 0].T


def normalize_examples(patches: Tensor, surface: Tensor, valid_mask: Tensor, loss_mask: Tensor) -> Examples:
    """Crop some examples to a footprint, and exclude from the loss those that the spline already reproduces."""
    footprints = sample_footprints(len(patches), patches.shape[-1], patches.device)
    loss_mask = loss_mask & footprints
    residual = (patches - surface) * loss_mask
    error = (residual.square().sum((1, 2, 3), keepdim=True) / loss_mask.sum((1, 2, 3), keepdim=True)).sqrt()
    is_usable = error > MIN_ERROR_TO_RELIEF * patches.abs().amax((1, 2, 3), keepdim=True) + 1e-4
    surface, residual = (torch.where(is_usable, tensor / error, 0) for tensor in (surface, residual))
    return Examples(
        torch.where(footprints, surface, torch.nan), valid_mask.expand_as(patches), residual, loss_mask & is_usable
    )


def create_void_examples(solver: DenseSplineSolver, patches: Tensor, void_mask: Tensor) -> Examples:
    surface, void_mask = solver.fill_voids(patches, void_mask), void_mask.to(patches.device)
    return normalize_examples(patches, surface, ~void_mask, void_mask)


def create_point_examples(
    solver: DenseSplineSolver, patches: Tensor, cells: Tensor, offsets: Tensor, values: Tensor | None = None
) -> Examples:
    """`values` are the points' elevations. By default they are sampled, with noise if the points are off-centre."""
    is_noisy = values is None and bool(offsets.any())
    cells = cells.to(patches.device)
    positions = (cells + offsets.to(patches.device)).clamp(0, solver.size - 1)
    if values is None:
        values = sample_elevations(patches, positions) if is_noisy else patches[:, 0, cells[:, 0], cells[:, 1]].T
    if is_noisy:
        surface, noise = solver.grid_points(positions, torch.cat([values, torch.randn_like(values)], 1)).chunk(2)
        error = (surface - patches).square().mean((1, 2, 3), keepdim=True).sqrt()
        surface = surface + noise * error * MAX_NOISE_TO_ERROR * torch.rand_like(error)
    else:
        surface = solver.grid_points(positions, values)
    valid_mask = torch.zeros(solver.size, solver.size, dtype=torch.bool, device=patches.device)
    valid_mask[cells[:, 0], cells[:, 1]] = True
    return normalize_examples(patches, surface, valid_mask, torch.ones_like(valid_mask))
