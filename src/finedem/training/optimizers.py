"""Optimizers and learning rate schedules. Every update can be captured in a CUDA graph."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

type Schedule = Callable[[float], float]
"""Maps training progress, from 0 to 1, to a factor of the learning rate."""

WARMUP_FRACTION, DECAY_FRACTION = 0.02, 0.8
MUON_MOMENTUM = 0.95


def compute_constant_factor(progress: float) -> float:
    return 1.0


def compute_trapezoid_factor(progress: float) -> float:
    """Warm up linearly, hold, then decay linearly to zero."""
    return min(progress / WARMUP_FRACTION, 1.0) * min((1 - progress) / DECAY_FRACTION, 1.0)


def orthogonalize_matrices(x: Tensor) -> Tensor:
    """Approximate the polar factor of each matrix with five Newton-Schulz iterations."""
    is_tall = x.shape[1] > x.shape[2]
    x = (x.mT if is_tall else x).to(torch.bfloat16 if x.is_cuda else torch.float32)
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if is_tall else x).float()


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum (Jordan et al., 2024). Unlike torch's, it takes convolution kernels.

    Kernels of equal shape are updated as one batch.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        groups = defaultdict(list)
        for parameter in parameters:
            groups[parameter.shape].append(parameter)
        super().__init__([{"params": group} for group in groups.values()], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = group["params"]
            gradient = torch.stack([torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]).flatten(2)
            if "momentum" not in (state := self.state[parameters[0]]):
                state["momentum"] = torch.zeros_like(gradient)
            momentum = state["momentum"].lerp_(gradient, 1 - MUON_MOMENTUM)
            update = orthogonalize_matrices(gradient.lerp(momentum, MUON_MOMENTUM)).unflatten(
                2, parameters[0].shape[1:]
            )
            update = (update + group["weight_decay"] * torch.stack(parameters)) * group["lr"]
            torch._foreach_sub_(parameters, list(update))


def create_adam(parameters: Iterable[Tensor], lr: float, betas: tuple[float, float] = (0.9, 0.98)) -> torch.optim.Adam:
    parameters = list(parameters)
    return torch.optim.Adam(parameters, lr, betas, fused=True, capturable=parameters[0].is_cuda)


class ScheduledOptimizer:
    """Minimizes one loss with one or more torch optimizers, under one schedule.

    Learning rates become device tensors, so on CUDA each optimizer must be fused or otherwise accept one.
    """

    def __init__(
        self,
        *optimizers: torch.optim.Optimizer,
        schedule: Schedule = compute_trapezoid_factor,
        max_gradient_norm: float | None = 1.0,
        clip_per_parameter: bool = False,
    ) -> None:
        self.optimizers, self.schedule = optimizers, schedule
        self.max_gradient_norm, self.clip_per_parameter = max_gradient_norm, clip_per_parameter
        self.parameters = [parameter for group in self.list_groups() for parameter in group["params"]]
        self.base_rates = torch.tensor([group["lr"] for group in self.list_groups()], device=self.parameters[0].device)
        self.rates = self.base_rates.clone()
        self.bind_rates()

    def list_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def bind_rates(self) -> None:
        for group, rate in zip(self.list_groups(), self.rates, strict=True):
            group["lr"] = rate

    def set_progress(self, progress: float) -> None:
        torch.mul(self.base_rates, self.schedule(progress), out=self.rates)

    def minimize(self, loss: Tensor, retain_graph: bool = False) -> None:
        """Take one step. Only this optimizer's parameters receive gradients."""
        loss.backward(inputs=self.parameters, retain_graph=retain_graph)
        if self.max_gradient_norm is not None:
            for group in [[p] for p in self.parameters] if self.clip_per_parameter else [self.parameters]:
                nn.utils.clip_grad_norm_(group, self.max_gradient_norm)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self.optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            # The groups' options stay as constructed: `capturable` differs between devices.
            optimizer.load_state_dict(state | {"param_groups": optimizer.state_dict()["param_groups"]})
        self.bind_rates()


def create_muon_optimizer(
    parameters: Iterable[Tensor],
    muon_parameters: Iterable[Tensor],
    muon_lr: float,
    adam_lr: float,
    weight_decay: float = 0.0,
) -> ScheduledOptimizer:
    """Return Muon for `muon_parameters`, which should be the hidden kernels, and Adam for the other `parameters`."""
    muon_parameters = list(muon_parameters)
    muon_ids = set(map(id, muon_parameters))
    adam = create_adam([parameter for parameter in parameters if id(parameter) not in muon_ids], adam_lr)
    return ScheduledOptimizer(Muon(muon_parameters, muon_lr, weight_decay), adam)
