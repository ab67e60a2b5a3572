"""Checks each `points` dataset against its manifest entry, then grids it.

python -m benchmarks.point_formats DATA/formats
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import finedem
from benchmarks.support import print_markdown_table, read_elevation, read_manifest
from finedem.io.points import open_points
from finedem.io.points_text import TableOptions
from finedem.io.units import get_metres_per_unit

# What a user adds after the message, for a dataset whose entry describes its columns only in words.
DESCRIBED_COLUMNS = {"ILVIS2_GL2009_0414_R1401_042504.TXT": "LONGITUDE_CENTROID,LATITUDE_CENTROID,ELEVATION_CENTROID"}


def find_mismatches(path: Path, entry: dict, columns: str | None) -> list[str]:
    source = open_points(path, TableOptions(columns))
    chunks = list(source.read_chunks())
    z = np.concatenate([chunk.z for chunk in chunks])
    ground_count = sum(np.count_nonzero(chunk.classes == 2) for chunk in chunks)
    actual = {"count": len(z), "min": z.min(), "max": z.max(), "ground": ground_count}
    mismatches = [f"{key} {value}" for key, value in actual.items() if abs(value - entry.get(key, value)) > 1e-5]
    if (
        source.crs
        and "z_unit" in entry
        and get_metres_per_unit(source.unit or "") != get_metres_per_unit(entry["z_unit"])
    ):
        mismatches.append(f"unit {source.unit}")
    return mismatches


def check_dataset(directory: Path, entry: dict, output_path: Path) -> list[str]:
    path, columns, refusal = directory / entry["file"], None, ""
    try:
        open_points(path)
    except finedem.FinedemError as error:
        columns = entry.get("columns") or DESCRIBED_COLUMNS.get(path.name)
        refusal = f" with --columns, after: {str(error).removeprefix(f'{path}: ')}"
    mismatches = find_mismatches(path, entry, columns)
    try:
        result = finedem.grid_file(path, output_path, columns=columns, overwrite=True)
        dem = read_elevation(output_path)
        outcome = f"{result.shape[1]}×{result.shape[0]} cells, {np.nanmin(dem):.1f} to {np.nanmax(dem):.1f}"
    except finedem.FinedemError as error:
        outcome = str(error)
    return [path.name, f"WRONG: {', '.join(mismatches)}" if mismatches else f"correct{refusal}", outcome]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="the formats directory, with its manifest.jsonl")
    directory = parser.parse_args().directory
    with tempfile.TemporaryDirectory() as scratch:
        entries = [entry for entry in read_manifest(directory) if entry["type"] == "points"]
        rows = [check_dataset(directory, entry, Path(scratch, "dem.tif")) for entry in entries]
    print_markdown_table(["Dataset", "Points read", "Grid"], rows)
    sys.exit(any(row[1].startswith("WRONG") for row in rows))


if __name__ == "__main__":
    main()
