"""Train the source type classifier on the `train` split of a terrain corpus, and write its parameters."""

import argparse
import logging
from pathlib import Path

import torch
from safetensors.numpy import save_file

from benchmarks.support import read_manifest
from finedem.training.source_classifier import train_classifier
from finedem.training.source_examples import ExampleGenerator, Examples
from scripts.pack_corpus import read_training_raster

# Rasters of the `train` split on which the priors and regrets of core.source_decision are set.
HELD_OUT_NAMES = {
    *("bukhansan", "cheviot", "deathvalley", "gabilan", "kamloops", "maungawhau", "oberammergau", "okutama"),
    *("ozarks", "riceridge", "skrzyczne", "tatra", "tirol-mal", "usk-east", "washington-slide"),
}


def generate_examples(terrain_directory: Path, count: int) -> Examples:
    """Read the rasters themselves, because the packed corpus has no SRTM 3″."""
    entries = [e for e in read_manifest(terrain_directory, "train") if Path(e["file"]).stem not in HELD_OUT_NAMES]
    torch.manual_seed(0)
    generator = ExampleGenerator([read_training_raster(terrain_directory, entry) for entry in entries])
    return generator.generate_examples(count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--examples", type=int, default=40_000)
    parser.add_argument("--steps", type=int, default=9000)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    examples = generate_examples(arguments.terrain_directory, arguments.examples)
    save_file(train_classifier(examples, arguments.steps), arguments.output_path)
