"""The predictors that train ZSSR once per raster. They need finedem[train]."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from finedem.backends.network import load_network
from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile
from finedem.core.raster import Raster
from finedem.core.sampling import sample_windows
from finedem.core.voids import extrapolate_voids
from finedem.methods.base import MethodOptions
from finedem.methods.windowed import RING_COUNT, WindowedPredictor, fill_from_nearest
from finedem.models.published import OVERLAP, WINDOW_SIZE
from finedem.training.internal_learning import MIN_CROP_CELLS, ZSSR_PRESETS, FittedZssr, ZssrSettings

EXAMPLE_SIZE, EXAMPLE_COUNT = 256, 8
OPTION_FIELDS = {"width": ("width", 512), "steps": ("step_count", 100_000)}  # With each option's maximum.


def parse_settings(parameters: Mapping[str, str], default_preset: str) -> ZssrSettings:
    if (preset := parameters.get("preset", default_preset)) not in ZSSR_PRESETS:
        raise InvalidInputError(f"method option preset must be {' or '.join(ZSSR_PRESETS)}, not {preset!r}")
    settings = ZSSR_PRESETS[preset]
    for name, (field_name, maximum) in OPTION_FIELDS.items():
        if (text := parameters.get(name)) is not None:
            if not (text.isdecimal() and 1 <= int(text) <= maximum):
                raise InvalidInputError(f"method option {name} must be an integer from 1 to {maximum}, not {text!r}")
            settings = replace(settings, **{field_name: int(text)})  # type: ignore[arg-type]
    return settings


def fit_zssr(raster: Raster, options: MethodOptions, default_preset: str = "quick") -> FittedZssr:
    """Train on a seeded sample of the raster's windows, so the time does not grow with its size."""
    settings = parse_settings(options.parameters, default_preset)
    windows = sample_windows(raster, EXAMPLE_SIZE, EXAMPLE_COUNT, options.seed)
    elevations = np.stack([raster.read_window(window) for window in windows])
    filled = np.stack([fill_from_nearest(extrapolate_voids(elevation, RING_COUNT)) for elevation in elevations])
    if min(raster.shape) < MIN_CROP_CELLS * options.scale:
        settings = replace(settings, step_count=0)
    zssr = FittedZssr(settings, options.scale, options.device)
    zssr.fit_grids(filled, np.isfinite(elevations), options.seed, options.thread_count, options.progress)
    return zssr


class ZssrPredictor(WindowedPredictor):
    def __init__(self, zssr: FittedZssr, layout: tuple[int, int, int] | None = None) -> None:
        super().__init__(*layout or (zssr.scale, WINDOW_SIZE, OVERLAP))
        self.zssr = zssr
        if not zssr.settings.step_count:
            size = MIN_CROP_CELLS * zssr.scale
            self.notices = (f"ZSSR needs {size}×{size} cells to train on, so its output is back-projection alone",)

    def predict_windows(self, coarse: np.ndarray, mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return self.zssr.upscale_windows(coarse, offsets)


class RefinedZssrPredictor(ZssrPredictor):
    def __init__(self, zssr: FittedZssr, model_file: ModelFile, layout: tuple[int, int, int]) -> None:
        super().__init__(zssr, layout)
        self.model_file = model_file

    def predict_windows(self, coarse: np.ndarray, mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        initial = super().predict_windows(coarse, mask, offsets)
        network = load_network(self.model_file, device=self.zssr.device)
        return network.run(coarse=coarse, mask=mask, initial=initial)["fine"]
