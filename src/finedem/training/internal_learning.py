"""ZSSR's training: each network learns to undo a further downsampling of its own coarse grid."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.models.devices import resolve_device
from finedem.models.window_resampler import WindowResampler
from finedem.models.zssr import ORIENTATION_COUNT, ProjectedZssr, Zssr, apply_orientation

PAPER_RATE, MIN_RATE, RATE_DIVISOR = 1e-3, 9e-6, 10
QUICK_RATE = 2e-3  # It falls linearly to 0 over the second half of the steps.
RECORD_INTERVAL, CHECK_INTERVAL, MIN_STEPS_PER_RATE, FIT_RECORD_COUNT = 50, 60, 256, 5
SLOPE_FACTOR = 1.5
MAX_CROP_SIZE = 128
MIN_CROP_CELLS = 3  # Of the downsampled crop.
PROGRESS_DESCRIPTION = "Training ZSSR"


@dataclass(frozen=True)
class ZssrSettings:
    """The defaults are the paper's."""

    width: int = 128
    step_count: int = 3000  # An upper limit, unless `is_projected`.
    is_projected: bool = False  # Selects ProjectedZssr, and a fixed schedule instead of the stopping rule.


ZSSR_PRESETS = {"quick": ZssrSettings(width=16, step_count=400, is_projected=True), "paper": ZssrSettings()}


class PlateauSchedule:
    """Divides the learning rate by 10 when the reconstruction error stops falling; the third cut ends training."""

    def __init__(self) -> None:
        self.rate, self.last_cut_step = PAPER_RATE, 0
        self.records: list[tuple[int, float]] = []

    def update_rate(self, step: int) -> float:
        """Return the rate that follows `step`, or 0 once training has ended."""
        if step % CHECK_INTERVAL == 0 and step - self.last_cut_step > MIN_STEPS_PER_RATE:
            steps, errors = np.array(self.records[-FIT_RECORD_COUNT:]).T
            (slope, _), covariance = np.polyfit(steps, errors, 1, cov=True)
            if -SLOPE_FACTOR * slope <= np.sqrt(covariance[0, 0]):
                self.rate, self.last_cut_step = self.rate / RATE_DIVISOR, step
        return self.rate if self.rate >= MIN_RATE else 0


@cache
def get_resampler(size: int, scale: int, device: torch.device) -> WindowResampler:
    return WindowResampler(size, scale).to(device)


def compute_crop_size(grids: Tensor, scale: int) -> int:
    return min(MAX_CROP_SIZE, *grids.shape[-2:]) // scale * scale


def sample_target(example: Tensor, scale: int, generator: random.Random) -> Tensor:
    """Rescale, orient and crop `example`, which stacks elevations and their valid mask on its first axis."""
    factor = generator.uniform(0.5, 1)
    shape = [round(size * factor) for size in example.shape[-2:]]
    if generator.random() < 0.5 and min(shape) - 4 >= MIN_CROP_CELLS * scale:
        # The kernel is truncated within two cells of an edge, which would bend a slope.
        example = F.interpolate(example, shape, mode="bicubic", antialias=True)[..., 2:-2, 2:-2]
    size = compute_crop_size(example, scale)
    row, column = (generator.randint(0, length - size) for length in example.shape[-2:])
    crop = example[..., row : row + size, column : column + size]
    return apply_orientation(crop, generator.randrange(ORIENTATION_COUNT))


def compute_error(model: Zssr, example: Tensor, scale: int) -> Tensor:
    """Return `model(down(target)) - target` for each network, 0 in voids."""
    target, valid_weight = example.chunk(2)
    resampler = get_resampler(target.shape[-1] // scale, scale, target.device)
    return (model(resampler.downsample_grid(target), resampler) - target) * (valid_weight > 0.99)


def normalize_elevations(elevations: Tensor, is_projected: bool) -> tuple[Tensor, Tensor]:
    """Return each network's elevations scaled to [0, 1], or to a curvature of 1, and the elevation mapped to 0."""
    if is_projected:
        origin = elevations.mean((2, 3), keepdim=True)
        amplitude = elevations.diff(n=2).square().mean((0, 2, 3), keepdim=True).sqrt()
    else:
        origin = elevations.amin((0, 2, 3), keepdim=True)
        amplitude = elevations.amax((0, 2, 3), keepdim=True) - origin
    return ((elevations - origin) / amplitude.where(amplitude > 0, 1)).float(), origin


@torch.no_grad()
def apply_rates(optimizer: torch.optim.Optimizer, rates: list[float]) -> None:
    """Take an optimizer step in which each network has its own learning rate."""
    (group,) = optimizer.param_groups
    group["lr"] = max(rates)
    if min(rates) == max(rates):
        optimizer.step()
        return
    previous_weights = [weight.clone() for weight in group["params"]]
    optimizer.step()
    fractions = torch.tensor(rates, device=previous_weights[0].device) / max(rates)
    for weight, previous in zip(group["params"], previous_weights, strict=True):
        weight.lerp_(previous, 1 - fractions.repeat_interleave(len(weight) // len(rates)).view(-1, 1, 1, 1))


def train_zssr(
    elevations: Tensor,
    valid_masks: Tensor,
    scale: int,
    settings: ZssrSettings,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Zssr:
    """Train one network per channel. `elevations` are (N, network_count, H, W) and finite."""
    network_count, size = elevations.shape[1], compute_crop_size(elevations, scale)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = (ProjectedZssr if settings.is_projected else Zssr)(settings.width, network_count).to(elevations.device)
    normalized, origin = normalize_elevations(elevations, settings.is_projected)
    model.origin = None if settings.is_projected else origin
    examples, generator = list(torch.stack([normalized, valid_masks.float()], 1)), random.Random(seed)
    optimizer = torch.optim.Adam(model.parameters())
    schedules = [PlateauSchedule() for _ in range(network_count)]
    for step in range(settings.step_count):
        progress(PROGRESS_DESCRIPTION, step, settings.step_count)
        if settings.is_projected:
            rates = [QUICK_RATE * min(1, 2 * (1 - step / settings.step_count))]
        else:
            if step % RECORD_INTERVAL == 0:
                with torch.no_grad():
                    errors = torch.cat([compute_error(model, item[..., :size, :size], scale) for item in examples])
                for schedule, value in zip(schedules, errors.square().mean((0, 2, 3)).tolist(), strict=True):
                    schedule.records.append((step, value))
            rates = [schedule.update_rate(step) for schedule in schedules]
            if not any(rates):
                break
        optimizer.zero_grad()
        error = compute_error(model, sample_target(generator.choice(examples), scale, generator), scale)
        error.abs().mean((0, 2, 3)).sum().backward()
        apply_rates(optimizer, rates)
    progress(PROGRESS_DESCRIPTION, settings.step_count, settings.step_count)
    return model.requires_grad_(False)


def upscale_zssr(model: Zssr, coarse: Tensor, scale: int, offsets: Tensor | float = 0) -> Tensor:
    """Run the full inference on square grids of elevations minus `offsets`.

    The network has no biases, so it commutes with scaling, and only the normalization's origin is applied.
    """
    shift = 0 if model.origin is None else (offsets - model.origin).float()
    return model.predict_ensemble(coarse + shift, get_resampler(coarse.shape[-1], scale, coarse.device)) - shift


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


class FittedZssr:
    """One raster's network, with a NumPy interface."""

    model: Zssr

    def __init__(self, settings: ZssrSettings, scale: int, device: str = "cpu") -> None:
        self.settings, self.scale, self.device = settings, scale, device

    def fit_grids(
        self, elevations: np.ndarray, valid_masks: np.ndarray, seed: int, thread_count: int, progress: ProgressCallback
    ) -> None:
        """Train on (N, H, W) finite grids."""
        device = resolve_device(self.device)
        grids, masks = (torch.tensor(array[:, None], device=device) for array in (elevations, valid_masks))
        # The quick network gains little from threads, and their number would change its result.
        with limit_threads(1 if self.settings.is_projected else thread_count):
            self.model = train_zssr(grids.double(), masks, self.scale, self.settings, seed, progress)

    def upscale_windows(self, coarse: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        tensors = [torch.tensor(array, device=self.device) for array in (coarse, offsets)]
        with limit_threads(1):  # The caller runs tiles in parallel.
            return upscale_zssr(self.model, tensors[0], self.scale, tensors[1]).cpu().numpy()
