"""Times every feature beside its fastest peer, one benchmark after another. docs/speed.md explains the tables."""

import argparse
import subprocess
import sys
from pathlib import Path


def list_benchmarks(data_directory: Path) -> dict[str, list[object]]:
    terrain = data_directory / "terrain"
    return {
        "upscale": [terrain / "ashio.tif"],
        "fill": [terrain, "--only", "time"],
        "grid": ["speed", terrain],
        "compare": [terrain],
        "files": [terrain / "ashio.tif"],
        "cluster": [terrain / "ashio.tif"],
        "papers_speed": [],
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory that holds terrain/")
    parser.add_argument("names", nargs="*", help="run only these benchmarks")
    arguments = parser.parse_args()
    benchmarks = list_benchmarks(arguments.data_directory)
    for name in arguments.names or benchmarks:
        print(f"## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *map(str, benchmarks[name])], check=True)


if __name__ == "__main__":
    main()
