"""Train models concurrently on a packed corpus, and write OUTPUT_DIRECTORY/NAME.safetensors for each."""

import argparse
import json
import logging
import sys
from pathlib import Path

import torch

from finedem.core.errors import FinedemError
from finedem.core.model_file import read_model_file, serialize_model_file
from finedem.models.devices import describe_device, resolve_device
from finedem.training.dataset import PatchSampler
from finedem.training.loop import TrainingOptions, train_recipes
from finedem.training.packing import read_packed_corpus
from finedem.training.recipes.registry import create_recipe

DOWNSAMPLING_FACTORS = (1, 2, 3, 5)


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m finedem.training", description=__doc__)
    parser.add_argument("packed_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("names", nargs="+", help="recipes; RECIPE.SUFFIX trains a variant under its own name")
    parser.add_argument("--steps", type=int, help="stop after this many steps")
    parser.add_argument("--seconds", type=float, help="stop after this much training time")
    parser.add_argument("--options", type=json.loads, default={}, help='JSON: {"NAME": {"SETTING": VALUE}}')
    parser.add_argument("--init-directory", type=Path, help="start from the model files in it")
    parser.add_argument("--checkpoint", type=Path, help="save checkpoints to this file, and resume from it")
    parser.add_argument("--rotations", type=int, default=4, help="rotated copies of each raster (default: 4)")
    parser.add_argument("--raster-limit", type=int, help="use only the first rasters")
    parser.add_argument("--log-interval", type=int, default=1000, help="in steps (default: 1000)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args(arguments)


def train_models(arguments: argparse.Namespace) -> None:
    device = resolve_device(arguments.device)
    torch.manual_seed(arguments.seed)
    rasters = read_packed_corpus(arguments.packed_directory, arguments.raster_limit)
    sampler = PatchSampler(
        rasters, device, downsampling_factors=DOWNSAMPLING_FACTORS, rotation_count=arguments.rotations
    )
    recipes = {}
    for name in arguments.names:
        init = read_model_file(arguments.init_directory / f"{name}.safetensors") if arguments.init_directory else None
        recipes[name] = create_recipe(name.partition(".")[0], sampler, None, init, arguments.options.get(name))
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    options = TrainingOptions(
        step_count=arguments.steps,
        duration_s=arguments.seconds,
        seed=arguments.seed,
        checkpoint_path=arguments.checkpoint,
        history_interval_steps=arguments.log_interval,
    )
    state = train_recipes(recipes, options)
    provenance = {
        "data": f"{len(rasters)} rasters of the terrain corpus's train split",
        "steps": state.step_count,
        "seconds": round(state.duration_s),
        "hardware": describe_device(device),
        "seed": arguments.seed,
    }
    for name, recipe in recipes.items():
        (arguments.output_directory / f"{name}.safetensors").write_bytes(
            serialize_model_file(recipe.export(provenance))
        )


def main(arguments: list[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("finedem").setLevel(logging.INFO)
    try:
        train_models(parse_arguments(arguments))
    except FinedemError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
