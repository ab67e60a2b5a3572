"""Trains the shipped weights of the published systems, concurrently, with their quick recipes.

The GANs train with L1 alone for the first half of the time, then with the adversarial loss too.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.paper_tiles import find_withheld_window
from finedem.core.model_file import ModelFile, serialize_model_file
from finedem.methods.published import GAN_NAMES
from finedem.models.devices import describe_device, resolve_device
from finedem.training.dataset import PatchSampler
from finedem.training.loop import TrainingOptions, train_recipes
from finedem.training.packing import read_packed_corpus
from finedem.training.recipe import Recipe
from finedem.training.recipes.refinement import RefinementRecipe
from finedem.training.recipes.registry import create_recipe

RECIPE_OPTIONS = {"preset": "quick", "tile_count": 256}
ADVERSARIAL_RATE = 0.002


def build_sampler(packed_directory: Path, device: torch.device) -> PatchSampler:
    """Return a sampler of the corpus without the tiles that the benchmark scores in region."""
    rasters = read_packed_corpus(packed_directory)
    for raster in rasters:
        if window := find_withheld_window(raster.elevation.shape):
            raster.elevation[window.slices] = np.nan
    return PatchSampler(rasters, device, downsampling_factors=(1, 2, 3), rotation_count=2)


def train_phase(recipes: dict[str, Recipe], duration_s: float, previous: dict[str, ModelFile]) -> dict[str, ModelFile]:
    """Train `recipes`, and export them with their L1 curves appended to those of `previous`."""
    for recipe in recipes.values():
        if isinstance(recipe, RefinementRecipe):
            recipe.prepare_tiles()
    warm_up = TrainingOptions(step_count=1)  # At a learning rate of 0. It keeps cuDNN's tuning out of the schedule.
    train_recipes(recipes, warm_up)
    state = train_recipes(recipes, replace(warm_up, step_count=None, duration_s=duration_s, seed=1 + bool(previous)))
    model_files = {}
    for name, recipe in recipes.items():
        earlier = previous[name].provenance if previous else {"steps": 0, "seconds": 0, "l1_curve": []}
        curve = [(earlier["steps"] + record["step"], round(record["l1"], 5)) for record in state.history[name]]
        model_files[name] = recipe.export(
            {
                "data": "the terrain corpus's train split",
                "steps": earlier["steps"] + state.step_count,
                "pretraining_steps": earlier["steps"],
                "seconds": earlier["seconds"] + round(state.duration_s),
                "hardware": describe_device(recipe.device),
                "l1_curve": earlier["l1_curve"] + curve,
            }
        )
    return model_files


def write_model_files(model_files: dict[str, ModelFile], output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, model_file in model_files.items():
        (output_directory / f"{name}.safetensors").write_bytes(serialize_model_file(model_file))


def train_systems(names: list[str], sampler: PatchSampler, duration_s: float, output_directory: Path) -> None:
    torch.manual_seed(0)
    options = RECIPE_OPTIONS | {"adversarial_weight": 0}
    recipes = {name: create_recipe(name, sampler, options=options) for name in names}
    gan_names = [name for name in names if name in GAN_NAMES]
    model_files = train_phase(recipes, duration_s / 2 if gan_names else duration_s, {})
    write_model_files({name: model_files[name] for name in names if name not in gan_names}, output_directory)
    if gan_names:
        write_model_files({name: model_files[name] for name in gan_names}, output_directory / "pretrained")
        options = RECIPE_OPTIONS | {"learning_rate": ADVERSARIAL_RATE}
        recipes = {name: create_recipe(name, sampler, None, model_files[name], options) for name in gan_names}
        write_model_files(train_phase(recipes, duration_s / 2, model_files), output_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packed_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("finedem").setLevel(logging.INFO)
    sampler = build_sampler(arguments.packed_directory, resolve_device(arguments.device))
    train_systems(arguments.names, sampler, arguments.seconds, arguments.output_directory)


if __name__ == "__main__":
    main()
