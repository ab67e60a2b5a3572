"""Measures what `--preserve-drainage` does to depressions, streams and error at ×3, and what it costs.

Usage: python -m benchmarks.drainage DATA/terrain DATA/pairs
"""

import argparse
from pathlib import Path

from benchmarks.pairs import read_pairs
from benchmarks.support import print_markdown_table, read_manifest
from finedem import evaluate_methods


def measure_case(name: str, fine: object, method: str, **keywords: object) -> list[str]:
    scores = [
        evaluate_methods(fine, methods=method, hydrology=True, preserve_drainage=flag, **keywords).get_score(method)
        for flag in (False, True)
    ]
    results = [score.hydrology for score in scores]
    return [
        name,
        f"{results[0].reference_depressions.count:,}",
        " → ".join(f"{result.depressions.count:,}" for result in results),
        " → ".join(f"{result.stream_precision:.3f}" for result in results),
        " → ".join(f"{result.stream_recall:.3f}" for result in results),
        " → ".join(f"{score.rmse:.3f}" for score in scores),
        f"{scores[1].seconds / scores[0].seconds:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain_directory", type=Path)
    parser.add_argument("pairs_directory", type=Path)
    parser.add_argument("--method", default="balanced")
    arguments = parser.parse_args()
    paths = [arguments.terrain_directory / entry["file"] for entry in read_manifest(arguments.terrain_directory, "val")]
    cases = [(f"{len(paths)} held-out DEMs, downsampled", paths, {"window_count": 1})]
    for pair in read_pairs(arguments.pairs_directory):
        keywords = {"coarse": pair.coarse_path, "coregister": True}
        cases.append((f"{pair.name} (`{pair.source_type}`)", pair.fine_path, keywords))
    print_markdown_table(
        [
            "Input",
            "Reference's depressions",
            "Depressions",
            "Stream precision",
            "Stream recall",
            "RMSE (m)",
            "Time ratio",
        ],
        (measure_case(name, fine, arguments.method, threads=1, **keywords) for name, fine, keywords in cases),
    )


if __name__ == "__main__":
    main()
