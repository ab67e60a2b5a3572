"""Times each published system through the CLI and the API, beside gdalwarp and `balanced`."""

import argparse
import tempfile
from pathlib import Path

import finedem
from benchmarks.support import FINEDEM, measure_command, print_markdown_table, time_function
from finedem.methods.registry import MODULE_METHODS
from tests.support import read_sample_dem, write_dem

SCALE = 3
SIZES = (100, 340)
INTERNAL_METHODS = ("zssr", "internal-external")  # Timed once: training dominates, and does not depend on the size.


def time_method(method: str, directory: Path) -> list[str]:
    sizes = SIZES[:1] if method in INTERNAL_METHODS else SIZES
    cells = []
    for size in sizes:
        paths = [directory / f"{size}.tif", directory / "fine.tif"]
        if method == "gdalwarp cubic":
            command = ["gdalwarp", "-overwrite", "-r", "cubic", "-ts", size * SCALE, size * SCALE, *paths]
        else:
            command = [FINEDEM, "upscale", *paths, "--scale", SCALE, "--method", method, "--overwrite"]
        cells.append(f"{measure_command(command).wall_seconds:.1f}")
    if method not in ("gdalwarp cubic", *INTERNAL_METHODS):
        dem = read_sample_dem()[: SIZES[0], : SIZES[0]]
        cells.append(f"{time_function(lambda: finedem.upscale_dem(dem, SCALE, method), 2):.2f}")
    return [f"`{method}`", *cells, *[""] * (len(SIZES) + 1 - len(cells))]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for size in SIZES:
            write_dem(Path(directory, f"{size}.tif"), read_sample_dem()[:size, :size])
        headers = ["Method", *(f"CLI, {size}×{size} (s)" for size in SIZES), f"API, {SIZES[0]}×{SIZES[0]} (s)"]
        methods = ["gdalwarp cubic", "balanced", *MODULE_METHODS["published"]]
        print_markdown_table(headers, (time_method(method, Path(directory)) for method in methods))


if __name__ == "__main__":
    main()
