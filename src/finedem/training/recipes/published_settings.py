"""The hyperparameters of the published systems: each paper's own, and the quick ones of the shipped weights."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class PublishedSettings:
    batch_size: int
    learning_rate: float
    loss: str = "l1"  # A key of published.PIXEL_LOSSES.
    optimizer: str = "adam"  # Or "sgd" or "muon".
    beta1: float = 0.9  # Adam's, or SGD's momentum.
    schedule: str = "constant"  # A key of published.SCHEDULES. Muon always warms up and decays linearly.
    patch_size: int = 0  # In cells of the network's input. 0 means the whole window.
    # The arguments of `build_published_model`.
    width: int = 64
    max_width: int = 0
    is_detrended: bool = False
    overlap: int = 0
    image_size: int = 256
    # The GANs.
    pixel_weight: float = 1.0
    adversarial_weight: float = 0.0  # 0 trains the generator alone.
    discriminator_width: int = 64
    discriminator_rate: float = 1e-4
    # The first stage of the internal + external method.
    tile_count: int = 120
    zssr_preset: str = "quick"  # It must be the one that runs at inference, where the paper's is too slow.
    zssr_steps: int = 0  # 0 means the preset's.


UNET_NAMES = ("gsugan", "giugan", "vsugan")
UNET_SETTINGS = PublishedSettings(16, 1e-4, beta1=0.5, adversarial_weight=0.05)
VDSR_SETTINGS = PublishedSettings(64, 0.1, "half-squared-sum", "sgd", schedule="vdsr", patch_size=41)
PAPER_SETTINGS = {
    **dict.fromkeys(UNET_NAMES, UNET_SETTINGS),
    "cedgan": PublishedSettings(64, 2e-4, beta1=0.5, pixel_weight=0, adversarial_weight=1, discriminator_rate=2e-4),
    "edsr": PublishedSettings(16, 1e-4, schedule="edsr", patch_size=48),
    "srcnn": PublishedSettings(64, 1e-4, "mse", patch_size=33),
    "vdsr": VDSR_SETTINGS,
    "internal-external": replace(VDSR_SETTINGS, loss="half-absolute-sum"),
}

QUICK_OPTIONS: dict[str, dict[str, Any]] = {  # Sized for minutes on one CPU core.
    **{
        name: {
            "batch_size": 1,
            "width": 16,
            "max_width": 16,
            "image_size": 128,
            "discriminator_width": 8,
            "discriminator_rate": 1e-3,
        }
        for name in UNET_NAMES
    },
    "cedgan": {
        "batch_size": 32,
        "width": 32,
        "overlap": 5,
        "discriminator_width": 16,
        "pixel_weight": 1.0,
        "adversarial_weight": 0.003,
    },
    "edsr": {"batch_size": 8, "width": 24, "patch_size": 20},
    "srcnn": {"batch_size": 8},
    "vdsr": {"batch_size": 6, "width": 24},
    "internal-external": {"batch_size": 6, "width": 24, "tile_count": 40},
}
QUICK_SETTINGS = {
    name: replace(PAPER_SETTINGS[name], optimizer="muon", learning_rate=0.008, is_detrended=True, **options)
    for name, options in QUICK_OPTIONS.items()
}
PRESETS = {"paper": PAPER_SETTINGS, "quick": QUICK_SETTINGS}
