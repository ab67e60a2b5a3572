"""Times `upscale_file` on a local Dask cluster of one and of two single-thread worker processes."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from distributed import LocalCluster

import finedem
from benchmarks.support import print_markdown_table, read_elevation, time_function


def time_clusters(path: Path, output_path: Path) -> Iterator[tuple]:
    cell_count, durations = read_elevation(path).size * 9, []
    for worker_count in (1, 2):
        addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=worker_count, threads_per_worker=1, **addresses) as cluster:
            upscale = partial(finedem.upscale_file, path, output_path, 3, overwrite=True)
            durations.append(time_function(partial(upscale, scheduler=cluster.scheduler_address), 2))
        seconds = durations[-1]
        yield worker_count, f"{seconds:.1f}", f"{cell_count / seconds / 1e6:.1f}", f"{durations[0] / seconds:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dem", type=Path)
    with tempfile.TemporaryDirectory() as directory:
        rows = time_clusters(parser.parse_args().dem, Path(directory, "fine.tif"))
        print_markdown_table(("Workers", "Wall, s", "Million output cells/s", "Speed-up"), rows)


if __name__ == "__main__":
    main()
