"""Random voids, survey points and raster footprints, for training the filler."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from finedem.training.augmentation import draw_choice

VOID_TYPE_WEIGHTS = {"ellipses": 8, "blobs": 7, "large": 4, "stripes": 1, "speckle": 1.5}
POINT_TYPE_WEIGHTS = {"centered": 10, "scattered": 7, "lattice": 0.5, "tracks": 1.5}
MIN_POINT_COUNT = 20


def draw_uniform(low: float = 0, high: float = 1) -> float:
    """Draw from torch's generator, which the training loop seeds and checkpoints."""
    return low + (high - low) * float(torch.rand(()))


def choose_type(weights: Mapping[str, float]) -> str:
    return list(weights)[int(torch.multinomial(torch.tensor(list(weights.values()), dtype=torch.float32), 1))]


def draw_log_uniform(low: float, high: float) -> float:
    return low * (high / low) ** draw_uniform()


def sample_noise_field(size: int, wavelength: float) -> Tensor:
    octaves = []
    for cell_size in (wavelength, wavelength / 3):
        shape = [max(2, round(size / cell_size * draw_uniform(0.7, 1.4))) + 1 for _ in range(2)]
        octaves.append(F.interpolate(torch.randn(1, 1, *shape), size, mode="bicubic")[0, 0])
    return octaves[0] + draw_uniform(0, 0.4) * octaves[1]


def rotate_positions(size: int, row: float, column: float, angle: float) -> tuple[Tensor, Tensor]:
    """Return each cell's coordinates in a frame that is centred on (row, column) and rotated by `angle`."""
    y, x = torch.arange(size)[:, None] - row, torch.arange(size) - column
    return math.cos(angle) * y + math.sin(angle) * x, math.cos(angle) * x - math.sin(angle) * y


def sample_shape(size: int, diameter: float) -> Tensor:
    """Return the mask of one ellipse, rectangle or irregular outline that lies inside the patch."""
    margin = min(diameter / 2 + 3, size / 2)
    center = (draw_uniform(margin, size - margin) - 0.5 for _ in range(2))
    y, x = rotate_positions(size, next(center), next(center), draw_choice([0, draw_uniform(0, math.pi)]))
    y = y * draw_choice([1, 1, draw_log_uniform(1, 2.5)])
    outline = choose_type({"ellipse": 2, "rectangle": 1, "irregular": 2})
    distance = torch.maximum(y.abs(), x.abs()) if outline == "rectangle" else torch.hypot(y, x)
    if outline == "irregular":
        distance = distance * (draw_uniform(0.05, 0.3) * sample_noise_field(size, diameter / 2 + 2)).exp()
    return distance < diameter / 2


def sample_point_density(size: int, mean_density: float) -> Tensor:
    variation = draw_choice([0, 0, draw_uniform()])
    return mean_density * (variation * sample_noise_field(size, draw_log_uniform(12, 48))).exp()


def sample_void_mask(size: int) -> Tensor:
    void_type = choose_type(VOID_TYPE_WEIGHTS)
    if void_type in ("ellipses", "large"):
        void_mask = sample_shape(size, draw_uniform(0.3, 0.55) * size if void_type == "large" else 24)
        for _ in range(draw_choice(range(4)) if void_type == "large" else 14):
            shape = sample_shape(size, draw_uniform(3, 32))
            if not (F.max_pool2d(shape[None].float(), 5, 1, 2)[0].bool() & void_mask).any():
                void_mask |= shape
    elif void_type == "blobs":
        field = sample_noise_field(size, draw_log_uniform(6, 40))
        void_mask = field > field.quantile(draw_uniform(0.65, 0.9))
        void_mask &= F.pad(torch.ones(size - 8, size - 8, dtype=torch.bool), (4,) * 4, value=draw_uniform() < 0.3)
    elif void_type == "stripes":
        spacing = draw_uniform(6, 36)
        phase = rotate_positions(size, 0, 0, draw_choice([0, draw_uniform(0, math.pi)]))[0]
        phase = phase + draw_choice([0, 3]) * sample_noise_field(size, 40)
        void_mask = phase % spacing < draw_uniform(1, 0.8 * spacing)
    elif draw_uniform() < 0.5:
        void_mask = torch.rand(size, size) < sample_point_density(size, draw_log_uniform(0.05, 0.5))
    else:
        void_mask = torch.rand(size, size) > sample_point_density(size, draw_log_uniform(0.01, 0.3))
    return void_mask if MIN_POINT_COUNT < void_mask.sum() < size**2 - MIN_POINT_COUNT else sample_void_mask(size)


def sample_points(size: int) -> tuple[Tensor, Tensor]:
    """Return the (row, column) indices of survey points' nearest cells, and the points' offsets from those."""
    point_type, offsets = choose_type(POINT_TYPE_WEIGHTS), torch.rand(size, size, 2) - 0.5
    if point_type == "tracks":
        point_mask = torch.zeros(size, size, dtype=torch.bool)
        for _ in range(draw_choice(range(1, 3))):
            spacing, phase = draw_uniform(5, 32), rotate_positions(size, 0, 0, draw_uniform(0, math.pi))[0]
            point_mask |= (phase + draw_uniform(0, 4) * sample_noise_field(size, 50)) % spacing < 1
        point_mask &= torch.rand(size, size) < draw_uniform(0.3, 1.3)
    elif point_type == "lattice":
        spacing, angle = draw_uniform(2, 8), draw_choice([0, draw_uniform(0, math.pi)])
        y, x = rotate_positions(size, draw_uniform(), draw_uniform(), angle)
        point_mask = (y % spacing < 1) & (x % spacing < 1)
    else:
        density = draw_log_uniform(0.025, 0.1) if draw_uniform() < 0.6 else draw_log_uniform(0.004, 0.7)
        point_mask = torch.rand(size, size) < sample_point_density(size, density).clamp(max=0.8)
        if draw_uniform() < 0.12:
            point_mask &= ~sample_shape(size, draw_uniform(0.1, 0.6) * size)
    if point_mask.sum() < MIN_POINT_COUNT:
        return sample_points(size)
    return point_mask.nonzero(), offsets[point_mask] * (point_type != "centered")


def trace_contours(elevation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the nearest cell, offset and elevation of contour vertices, with at most one vertex in each cell."""
    row_slope, column_slope = torch.gradient(elevation)
    squared_slope = row_slope**2 + column_slope**2 + 1e-20
    interval = draw_uniform(4, 16) * squared_slope.sqrt().mean()
    base = interval * draw_uniform()
    level = ((elevation - base) / interval).round() * interval + base
    offsets = torch.stack([row_slope, column_slope], 2) * ((level - elevation) / squared_slope)[..., None]
    point_mask = (offsets.abs().sum(2) < 0.5) & (squared_slope > 1e-12)
    point_mask &= torch.rand_like(elevation) < draw_uniform(0.4, 1.3)
    return point_mask.nonzero(), offsets[point_mask], level[point_mask]


def sample_footprints(count: int, size: int, device: torch.device) -> Tensor:
    """Return (count, 1, size, size) masks. Some lack a half-plane, as next to a raster's nodata border."""
    angle, distance, selector = torch.rand(3, count, 1, 1, 1, device=device)
    angle = torch.where(selector < 0.06, (4 * angle).floor() / 4, angle) * 2 * math.pi
    positions = torch.linspace(-1, 1, size, device=device)
    return (positions[:, None] * angle.cos() + positions * angle.sin() < 0.3 + 0.7 * distance) | (selector > 0.12)
