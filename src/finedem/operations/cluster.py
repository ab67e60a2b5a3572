"""Runs write jobs on a dask.distributed cluster whose workers see the same file system."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from finedem.core.errors import FinedemError, InvalidInputError, require_extra
from finedem.core.progress import ProgressCallback
from finedem.core.window import Window
from finedem.io.atomic import lock_staging_directory
from finedem.methods.base import Bands
from finedem.operations.outputs import WriteJob, write_job

CONNECTION_TIMEOUT_SECONDS = 10
MAX_TILES_IN_FLIGHT = 64  # More workers than this outrun the one process that assembles a single file.


@contextmanager
def connect_client(address: str) -> Iterator[Any]:
    require_extra("xarray", "--scheduler")
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"cannot connect to a Dask scheduler at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, 6 * CONNECTION_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise FinedemError(f"the Dask scheduler at {address} has no workers") from error
        try:
            yield client
        except KilledWorker as error:
            raise FinedemError("workers died repeatedly on one task: give each 1 GB of memory per thread") from error


def write_part(compute_window: Any, window: Window, path: Path) -> None:
    np.savez(path, **compute_window(window))


def write_whole_job(compute_window: Any, job: WriteJob) -> tuple[str, ...]:
    # A worker may die between renaming a file and reporting it, so the retry must be able to replace that file.
    return write_job(replace(job, compute_window=compute_window, options=replace(job.options, overwrite=True)), 1)


def run_on_cluster(client: Any, jobs: Sequence[WriteJob], progress: ProgressCallback, description: str) -> list[str]:
    """Run jobs that share one `compute_window`: each on a worker or, if there is only one, by tiles on all workers."""
    from distributed import as_completed

    # A task, unlike scattered data, is recomputed if the worker that holds it dies.
    compute_window = client.submit(pickle.loads, pickle.dumps(jobs[0].compute_window), pure=False)
    jobs = [
        replace(job, compute_window=dict, paths={band: path.absolute() for band, path in job.paths.items()})  # type: ignore[arg-type]
        for job in jobs
    ]
    if len(jobs) > 1:
        futures = [
            client.submit(write_whole_job, compute_window, replace(job, input_paths=()), pure=False) for job in jobs
        ]
        notices: list[str] = []
        for index, future in enumerate(as_completed(futures, loop=client.loop)):
            notices += future.result()
            progress(description, index + 1, len(jobs))
        return notices

    output_path = next(iter(jobs[0].paths.values()))
    with lock_staging_directory(output_path.with_name(f"{output_path.name}.parts")) as directory:

        def fetch_part(window: Window) -> Bands:
            path = directory / f"{window.row}_{window.column}.npz"
            client.submit(write_part, compute_window, window, path, pure=False).result()
            with np.load(path) as part:
                bands = dict(part)
            path.unlink()
            return bands

        tile_count = min(2 * sum(client.nthreads().values()), MAX_TILES_IN_FLIGHT)
        return list(write_job(replace(jobs[0], compute_window=fetch_part), tile_count, progress, description))
