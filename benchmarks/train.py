"""Run `finedem train` by defaults on each real pair, and print the errors on held-out blocks and the run times."""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from statistics import fmean

import finedem
from benchmarks.support import FINEDEM, Measurement, measure_command, print_markdown_table, read_manifest
from finedem.core.model_file import read_model_file

PAIR_METHODS = ("cubicspline", "blurred-cubic", "balanced", "new model")
FINE_RUNS = (("balanced", "balanced"), ("fast", "fast"), ("fast", "none"))  # (arch, init)
COST_HEADERS = ("Kept step", "Wall time", "CPU time", "Peak memory")


def run_training(data_path: Path, model_path: Path, *flags: object) -> tuple[dict, list[str]]:
    """Return the held-out scores by method, and the cells under COST_HEADERS."""
    measurement: Measurement = measure_command([FINEDEM, "train", data_path, model_path, "--overwrite", *flags])
    provenance = read_model_file(model_path).provenance
    times = (f"{seconds:.0f} s" for seconds in (measurement.wall_seconds, measurement.cpu_seconds))
    return provenance["held_out"], [str(provenance["steps"]), *times, f"{measurement.peak_megabytes:.0f} MB"]


def generate_pair_rows(directory: Path, entries: list[dict], output_directory: Path, flags: list) -> Iterator[list]:
    all_ratios = []
    for name in (entry["name"] for entry in entries):
        paths = directory / f"{name}.fine.tif", output_directory / f"{name}.safetensors"
        scores, costs = run_training(*paths, "--coarse", directory / f"{name}.coarse.tif", *flags)
        cubic = scores["cubic"]
        all_ratios.append([(scores[m]["ratio"], scores[m]["slope_error"] / cubic["slope_error"]) for m in PAIR_METHODS])
        yield [name, f"{cubic['error']:.2f} m", *("{:.3f} / {:.3f}".format(*pair) for pair in all_ratios[-1]), *costs]
    means = (map(fmean, zip(*column, strict=True)) for column in zip(*all_ratios, strict=True))
    yield ["mean", "", *("{:.3f} / {:.3f}".format(*pair) for pair in means), *[""] * len(COST_HEADERS)]


def generate_transfer_rows(directory: Path, entries: list[dict], output_directory: Path) -> Iterator[list]:
    """Score each model on the other pairs of its source type."""
    for trained, scored in permutations(entries, 2):
        if trained["source_type"] == scored["source_type"]:
            model_path, name = output_directory / f"{trained['name']}.safetensors", scored["name"]
            evaluation = finedem.evaluate_methods(
                directory / f"{name}.fine.tif",
                coarse=directory / f"{name}.coarse.tif",
                methods=["balanced", model_path],
                coregister=True,
            )
            cubic, *others = (evaluation.get_score(method).std for method in ("cubic", "balanced", model_path.name))
            yield [trained["name"], name, *(f"{std / cubic:.3f}" for std in others)]


def generate_fine_rows(path: Path, output_directory: Path, flags: list) -> Iterator[list]:
    for arch, init in FINE_RUNS:
        model_path = output_directory / "fine.safetensors"
        scores, costs = run_training(path, model_path, "--arch", arch, "--init", init, "--scale", 3, *flags)
        yield [arch, init, *(f"{scores[method]['ratio']:.3f}" for method in (arch, "new model")), *costs]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.train", description=__doc__)
    parser.add_argument("pairs_directory", type=Path)
    parser.add_argument("--names", nargs="+", help="the pairs to use (default: all)")
    parser.add_argument("--fine", action="store_true", help="train on the fine DEMs alone, without the coarse product")
    parser.add_argument("--output-directory", type=Path, help="keep the model files in it")
    arguments, flags = parser.parse_known_args()  # Other flags, such as --steps, go to finedem train.
    directory = arguments.pairs_directory
    entries = [entry for entry in read_manifest(directory) if entry["name"] in (arguments.names or [entry["name"]])]
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.output_directory or Path(temporary_directory)
        if arguments.fine:
            for entry in entries:
                rows = generate_fine_rows(directory / f"{entry['name']}.fine.tif", output_directory, flags)
                print_markdown_table(("--arch", "--init", "Shipped", "New model", *COST_HEADERS), rows)
            return
        rows = generate_pair_rows(directory, entries, output_directory, flags)
        print_markdown_table(("Pair", "Cubic's error", *PAIR_METHODS, *COST_HEADERS), rows)
        rows = generate_transfer_rows(directory, entries, output_directory)
        print_markdown_table(("Trained on", "Scored on", "balanced", "New model"), rows)


if __name__ == "__main__":
    main()
