"""The systems of the two papers, and model files that were trained with their architectures."""

from functools import cache

import numpy as np

from finedem.backends.network import load_network
from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile, read_model_file
from finedem.core.raster import Raster
from finedem.methods.base import Invariant, Method, MethodOptions, Predictor
from finedem.methods.registry import WEIGHTS_DIRECTORY
from finedem.methods.windowed import WindowedPredictor

DESCRIPTIONS = {
    "gsugan": "gated U-Net GAN with symmetric dilations",
    "giugan": "gated U-Net GAN with increasing dilations",
    "vsugan": "plain U-Net GAN with symmetric dilations",
    "cedgan": "conditional encoder-decoder GAN",
    "edsr": "EDSR-baseline",
    "srcnn": "SRCNN, three layers on a bicubic upsampling",
    "vdsr": "VDSR, twenty residual layers on a bicubic upsampling",
    "internal-external": "ZSSR, then a residual network trained on ZSSR's outputs",
}
GAN_NAMES = ("gsugan", "giugan", "vsugan", "cedgan")


def read_window_layout(model_file: ModelFile) -> tuple[int, int, int]:
    """Return the scale, window size and overlap. A published model's halo is its window size."""
    overlap = model_file.config.get("overlap")
    if len(model_file.scales) != 1 or type(overlap) is not int or not 0 < overlap <= model_file.halo // 2:
        raise InvalidInputError(f"the model file's scales {model_file.scales} or overlap {overlap!r} are invalid")
    return model_file.scales[0], model_file.halo, overlap


class NetworkPredictor(WindowedPredictor):
    def __init__(self, model_file: ModelFile, device: str) -> None:
        super().__init__(*read_window_layout(model_file))
        self.model_file, self.device = model_file, device

    def predict_windows(self, coarse: np.ndarray, mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return load_network(self.model_file, device=self.device).run(coarse=coarse, mask=mask)["fine"]


class PublishedMethod(Method):
    features = frozenset({"cuda"})

    def __init__(self, name: str, model_file: ModelFile) -> None:
        self.name, self.model_file, self.description = name, model_file, DESCRIPTIONS[model_file.architecture]
        self.scales, self.source_types = tuple(model_file.scales), tuple(model_file.source_types)
        invariants = {Invariant.TILING, Invariant.UNITS}
        if model_file.config.get("is_detrended"):
            invariants.add(Invariant.PLANE)
        if model_file.architecture in GAN_NAMES:
            invariants.add(Invariant.SAMPLES)
        self.invariants = frozenset(invariants)

    def prepare_predictor(self, raster: Raster, options: MethodOptions) -> Predictor:
        return NetworkPredictor(self.model_file, options.device)

    def describe_unsupported_scale(self, scale: int) -> str:
        command = f"finedem train DATA OUT --arch {self.model_file.architecture} --scale {scale}"
        return f"{super().describe_unsupported_scale(scale)}: train it for that scale with {command}"


class ZssrMethod(Method):
    """Training amplifies rounding, so the result depends slightly on the elevations' unit."""

    name, description = "zssr", "trains a small network on the input alone"
    scales, source_types = tuple(range(2, 9)), ("antialiased",)
    invariants, features = frozenset({Invariant.TILING}), frozenset({"cuda"})
    parameter_names, required_extra = ("preset", "width", "steps"), "train"

    def prepare_predictor(self, raster: Raster, options: MethodOptions) -> Predictor:
        from finedem.methods.zssr import ZssrPredictor, fit_zssr

        return ZssrPredictor(fit_zssr(raster, options))


class InternalExternalMethod(PublishedMethod):
    parameter_names, required_extra = ZssrMethod.parameter_names, ZssrMethod.required_extra

    def __init__(self, name: str, model_file: ModelFile) -> None:
        super().__init__(name, model_file)
        self.invariants = ZssrMethod.invariants

    def prepare_predictor(self, raster: Raster, options: MethodOptions) -> Predictor:
        from finedem.methods.zssr import RefinedZssrPredictor, fit_zssr

        preset = self.model_file.provenance.get("recipe", {}).get("zssr_preset", "quick")
        zssr = fit_zssr(raster, options, default_preset=preset)
        return RefinedZssrPredictor(zssr, self.model_file, read_window_layout(self.model_file))


def wrap_model_file(name: str, model_file: ModelFile) -> Method:
    if model_file.architecture not in DESCRIPTIONS:
        raise InvalidInputError(f"{name} has architecture {model_file.architecture!r}, which does not upscale")
    method_class = InternalExternalMethod if model_file.architecture == "internal-external" else PublishedMethod
    return method_class(name, model_file)


@cache
def create_method(name: str) -> Method:
    if name == "zssr":
        return ZssrMethod()
    return wrap_model_file(name, read_model_file(WEIGHTS_DIRECTORY / f"{name}.safetensors"))
