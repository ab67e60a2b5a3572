"""The learned upscalers: cubic convolution plus a network's residual, within the constraints."""

import math
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

from finedem.backends.network import load_network
from finedem.core import constraints
from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile, build_upscaler_constants, read_model_file
from finedem.core.neighborhoods import Array, crop_border, get_namespace
from finedem.core.noise import generate_noise
from finedem.core.raster import Raster, RasterInfo
from finedem.core.resampling import CUBIC_RADIUS, interleave_subcells, resample_subcells
from finedem.core.source_error import SOURCE_ERROR_HALO, add_source_error
from finedem.core.source_types import RADAR_SOURCE_TYPES
from finedem.core.voids import RADIUS_PER_RING, extrapolate_voids
from finedem.core.water import WATER_RADIUS, detect_water
from finedem.core.window import round_up
from finedem.methods.base import Bands, Invariant, Method, MethodOptions, Predictor, Tile
from finedem.methods.registry import WEIGHTS_DIRECTORY

DESCRIPTIONS = {
    "fast": "our smallest network",
    "balanced": "our default network",
    "best": "our most accurate network",
    "realistic": "adds texture that is plausible, not measured",
}
MAX_NETWORK_SCALE, MAX_RADAR_NETWORK_SCALE = 4, 3
# Undoing a radar product's blur and noise takes larger residuals, and clipping them leaves one-cell bumps.
LIMIT_FACTOR, RADAR_LIMIT_FACTOR = 0.5, 2.5
MAX_NARROW_PARAMETER_COUNT = 500_000
CUDA_TILE_SIZE = 1536  # Coarse cells; large enough to hide the cost of launching kernels.


def choose_network_scale(scale: int, source_type: str, model_file: ModelFile) -> int:
    """At large scales a network draws the coarse grid into hillshades, so a smaller scale is resampled instead.

    A denoised surface is so smooth that the grid shows sooner. A user's model may know only some scales.
    """
    preferred_scale = min(scale, MAX_RADAR_NETWORK_SCALE if source_type in RADAR_SOURCE_TYPES else MAX_NETWORK_SCALE)
    if (scale, source_type) == (4, "srtm1"):  # From scale 3, the grid would show on plains.
        preferred_scale = 2
    if model_file.config.get("noise_channels"):  # Resampling by a ratio near 1 would smooth the texture unevenly.
        preferred_scale = 3 if scale == 5 else min(scale, MAX_NETWORK_SCALE)
    return min(model_file.scales, key=lambda trained_scale: abs(trained_scale - preferred_scale))


def is_pair_model(model_file: ModelFile) -> bool:
    """A model trained on a real pair also removes canopy and bias, so it must be free to leave the input's range."""
    return model_file.provenance.get("data") == "pair"


def orient_array(array: Array, axis_pairs: list[tuple[int, int]], flips: tuple[bool, ...]) -> Array:
    axes = tuple(axis for pair in axis_pairs for axis, is_flipped in zip(pair, flips, strict=True) if is_flipped)
    return get_namespace(array).flip(array, axes) if axes else array


@dataclass
class UpscalerPredictor(Predictor):
    model_file: ModelFile
    info: RasterInfo
    options: MethodOptions
    notices: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.scale, self.source_type = self.options.scale, self.options.source.source_type
        self.band_names = ("elevation", "sigma") if self.options.uncertainty else ("elevation",)
        self.network_scale = choose_network_scale(self.scale, self.source_type, self.model_file)
        is_resampled = self.network_scale != self.scale
        self.rounding_error = (self.options.source.quantum or 0) / 2
        self.is_bounded = not is_pair_model(self.model_file)
        is_measurable = self.source_type == "area" or (self.source_type == "point" and self.scale % 2 == 1)
        self.restores_cells = self.is_bounded and is_measurable
        self.margin = is_resampled * (1 + CUBIC_RADIUS * self.restores_cells)  # Cells that later steps consume.
        self.ring_count = CUBIC_RADIUS + is_resampled
        self.alignment = self.model_file.alignment
        self.network_halo = round_up(self.model_file.halo - CUBIC_RADIUS + self.margin, self.alignment) + CUBIC_RADIUS
        void_halo = self.network_halo + RADIUS_PER_RING * self.ring_count
        self.halo = round_up(max(void_halo, self.margin + WATER_RADIUS, SOURCE_ERROR_HALO), self.alignment)
        # A large tile amortizes a wide halo, unless its activations would take over 300 MB a thread.
        is_narrow = self.model_file.parameter_count < MAX_NARROW_PARAMETER_COUNT and not self.options.uncertainty
        self.tile_size = 512 if self.network_halo > 12 and is_narrow else 256
        if self.options.device != "cpu":
            self.fine_tile_size = CUDA_TILE_SIZE * min(self.scale, 3)

    def run_network(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Return the network's outputs as subcells."""
        graph = "uncertainty" if self.options.uncertainty else "main"
        constants = build_upscaler_constants(self.network_scale, self.source_type)
        outputs = load_network(self.model_file, graph, constants, self.options.device).run(**inputs)
        shape = (self.network_scale, self.network_scale)
        return {name: output.reshape(shape + tuple(output.shape[2:])) for name, output in outputs.items()}

    def run_ensemble(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Return the mean of the network's outputs over the eight orientations."""
        totals: dict[str, Array] = {}
        for is_transposed, *flips in product((False, True), repeat=3):
            oriented = {name: orient_array(x, [(2, 3)], tuple(flips)) for name, x in inputs.items()}
            oriented = {name: x.swapaxes(2, 3) if is_transposed else x for name, x in oriented.items()}
            for name, output in self.run_network(oriented).items():
                output = output.swapaxes(0, 1).swapaxes(2, 3) if is_transposed else output
                totals[name] = totals.get(name, 0) + orient_array(output, [(0, 1), (2, 3)], tuple(flips)) / 8
        return totals

    def crop_halo(self, array: Array, remaining: int) -> Array:
        return crop_border(array, self.halo - remaining)

    def predict_tile(self, tile: Tile) -> Bands:
        quantum = self.options.source.quantum
        arrays = {
            "elevation": tile.elevation,
            "extended": extrapolate_voids(tile.elevation, self.ring_count),
            "water_mask": detect_water(tile.elevation, quantum) if tile.water_mask is None else tile.water_mask,
        }
        if channel_count := self.model_file.config.get("noise_channels"):
            window = tile.window.expand(self.network_halo - CUBIC_RADIUS - self.halo)
            arrays["noise"] = generate_noise(window, channel_count, self.options.seed)[None]
        if self.options.device == "cpu":
            bands = self.compute_bands(**arrays)
        else:
            from finedem.backends.transfer import run_on_stream

            bands = run_on_stream(self.compute_bands, arrays, self.options.device)
        if "sigma" in bands:
            bands["sigma"] = add_source_error(
                bands["sigma"], tile.elevation, self.halo, self.source_type, self.info, self.options.source_error
            )
        return bands

    def compute_bands(self, elevation: Array, extended: Array, water_mask: Array, **inputs: Array) -> dict[str, Array]:
        """Run the network and the constraints, on arrays or on a device's tensors."""
        inputs["dem"] = self.crop_halo(extended, self.network_halo)[None, None]
        outputs = self.run_ensemble(inputs) if self.options.ensemble else self.run_network(inputs)
        outputs = {name: crop_border(x, self.network_halo - CUBIC_RADIUS - self.margin) for name, x in outputs.items()}
        neighborhood, residual = self.crop_halo(extended, self.margin + CUBIC_RADIUS), outputs["residual"]
        subcells = resample_subcells(neighborhood[None, None], self.network_scale)
        limit_factor = RADAR_LIMIT_FACTOR if self.source_type in RADAR_SOURCE_TYPES else LIMIT_FACTOR
        if self.is_bounded:
            constraints.limit_residual(residual, neighborhood, limit_factor, self.rounding_error)
        subcells += residual
        bands = {"elevation": interleave_subcells(self.constrain_subcells(subcells, elevation, extended, water_mask))}
        if self.options.uncertainty:
            sigma = outputs["sigma"]
            if self.network_scale != self.scale:
                sigma = abs(resample_subcells(crop_border(sigma, self.margin - 1), self.scale))
            bands["sigma"] = interleave_subcells(sigma)
        return bands

    def constrain_subcells(self, subcells: Array, elevation: Array, extended: Array, water_mask: Array) -> Array:
        """Bring the network's surface to the output's scale, within the constraints."""
        crop = partial(self.crop_halo, remaining=self.margin + constraints.BOUNDS_RADIUS)
        margin_factor = 0.5 if self.is_bounded else math.nan
        bounds = constraints.compute_bounds(crop(elevation), crop(extended), crop(water_mask), margin_factor)
        if self.rounding_error:
            bounds = constraints.allow_rounding_error(bounds, crop(elevation), crop(water_mask), self.rounding_error)
        constraints.clamp_subcells(subcells, *bounds)
        if self.network_scale != self.scale:
            subcells = resample_subcells(subcells, self.scale)
            if self.restores_cells:
                measured = self.crop_halo(elevation, CUBIC_RADIUS)
                subcells = constraints.correct_smoothly(subcells, measured, self.source_type)
            bounds = (crop_border(bounds[0], self.margin - 1), crop_border(bounds[1], self.margin - 1))
            if self.is_bounded:
                bounds = constraints.relax_bounds(bounds, self.crop_halo(water_mask, 1))
            else:
                bounds = (crop_border(bounds[0], 1), crop_border(bounds[1], 1))
            constraints.clamp_subcells(subcells, *bounds)
        if self.restores_cells and self.source_type == "area":
            constraints.restore_means(subcells, self.crop_halo(elevation, 0), bounds)
        elif self.restores_cells:
            constraints.restore_samples(subcells, self.crop_halo(elevation, 0))
        return subcells


class UpscalerMethod(Method):
    def __init__(self, name: str, model_file: ModelFile) -> None:
        self.name, self.model_file = name, model_file
        self.description = DESCRIPTIONS.get(name, "a network trained with finedem train")
        bounded_invariants = {Invariant.BOUNDED_OVERSHOOT, Invariant.CELL_MEANS, Invariant.SAMPLES}
        self.invariants = frozenset(Invariant) - (bounded_invariants if is_pair_model(model_file) else set())
        if not (model_file.scales and model_file.source_types):
            raise InvalidInputError(f"model file {name} is corrupt: it declares no scale or no source type")
        self.source_types = tuple(model_file.source_types)
        features = {"cuda", "water_mask"}
        if not model_file.config.get("noise_channels"):  # Averaging or fine-tuning would remove the texture.
            features |= {"adapt", "ensemble"}
        self.features = frozenset(features | ({"uncertainty"} & model_file.graphs.keys()))

    def prepare_predictor(self, raster: Raster, options: MethodOptions) -> Predictor:
        if not options.adapt:
            return UpscalerPredictor(self.model_file, raster.info, options.without_progress())
        from finedem.methods.adaptation import adapt_model

        model_file, outcome = adapt_model(self.model_file, raster, options)
        return UpscalerPredictor(model_file, raster.info, options.without_progress(), (outcome,))


@cache
def create_method(name: str) -> Method:
    return UpscalerMethod(name, read_model_file(WEIGHTS_DIRECTORY / f"{name}.safetensors"))


wrap_model_file = UpscalerMethod
