"""Trains the shipped weights of the published systems with their quick recipes.

Each GAN trains with L1 alone, then with the adversarial loss too.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch

from benchmarks.paper_tiles import find_withheld_window
from finedem.core.model_file import ModelFile, serialize_model_file
from finedem.models.devices import describe_device, resolve_device
from finedem.training.dataset import PatchSampler
from finedem.training.loop import TrainingOptions, train_recipes
from finedem.training.packing import read_packed_corpus
from finedem.training.recipe import Recipe
from finedem.training.recipes.registry import create_recipe

# The steps of each phase: without the adversarial loss, then with it.
STEP_COUNTS = {
    **dict.fromkeys(("gsugan", "giugan", "vsugan"), (2000, 800)),
    "cedgan": (1500, 400),
    "edsr": (1500,),
    "srcnn": (1000,),
    "vdsr": (1500,),
    "internal-external": (3000,),
}
PHASE_OPTIONS = ({"preset": "quick", "adversarial_weight": 0}, {"preset": "quick", "learning_rate": 0.002})


def build_sampler(packed_directory: Path, device: torch.device) -> PatchSampler:
    """Return a sampler of the corpus without the tiles that the benchmark scores in region."""
    rasters = read_packed_corpus(packed_directory)
    for raster in rasters:
        if window := find_withheld_window(raster.elevation.shape):
            raster.elevation[window.slices] = np.nan
    return PatchSampler(rasters, device, downsampling_factors=(1, 2, 3))


def train_phase(
    recipes: dict[str, Recipe], options: TrainingOptions, previous: dict[str, ModelFile]
) -> dict[str, ModelFile]:
    """Train `recipes`, and export them with their L1 curves appended to those of `previous`."""
    state, model_files = train_recipes(recipes, options), {}
    for name, recipe in recipes.items():
        earlier = previous[name].provenance if previous else {"steps": 0, "l1_curve": []}
        curve = [(earlier["steps"] + record["step"], round(record["l1"], 5)) for record in state.history[name]]
        model_files[name] = recipe.export(
            {
                "data": "the terrain corpus's train split",
                "steps": earlier["steps"] + state.step_count,
                "pretraining_steps": earlier["steps"],
                "hardware": describe_device(recipe.device),
                "l1_curve": earlier["l1_curve"] + curve,
            }
        )
    return model_files


def train_system(name: str, sampler: PatchSampler) -> ModelFile:
    model_files: dict[str, ModelFile] = {}
    for seed, (step_count, recipe_options) in enumerate(zip(STEP_COUNTS[name], PHASE_OPTIONS, strict=False)):
        torch.manual_seed(seed)
        recipe = create_recipe(name, sampler, None, model_files.get(name), recipe_options)
        model_files = train_phase({name: recipe}, TrainingOptions(step_count, seed=seed), model_files)
    return model_files[name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packed_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--names", nargs="+", choices=STEP_COUNTS, default=STEP_COUNTS)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("finedem").setLevel(logging.INFO)
    sampler = build_sampler(arguments.packed_directory, resolve_device(arguments.device))
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        model_file = train_system(name, sampler)
        (arguments.output_directory / f"{name}.safetensors").write_bytes(serialize_model_file(model_file))


if __name__ == "__main__":
    main()
