"""Where a command's results go: one file, or one resumable file per input; and how they are streamed there."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from finedem.core.errors import FinedemError, InvalidInputError
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import RasterInfo
from finedem.core.window import Window
from finedem.io.atomic import PathLike, check_output, translate_os_errors
from finedem.io.output_options import get_driver_suffix
from finedem.io.paths import COMPRESSION_MODULES
from finedem.io.reader import open_raster
from finedem.io.related_files import InputFiles
from finedem.io.writer import OutputOptions, check_raster_output, create_raster
from finedem.methods.base import Bands
from finedem.tiling import generate_windows, map_windows

JOB_TAG = "FINEDEM_JOB"


@dataclass(frozen=True)
class Destination:
    paths: Mapping[str, Path]  # By band name.
    window: Window | None = None  # The input's position in the mosaic; None for the whole mosaic.
    tags: Mapping[str, str] = field(default_factory=dict)  # To add to the output, so that a later run can resume.
    is_finished: bool = False


def is_directory_output(path: PathLike) -> bool:
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).is_dir()


def compute_job_id(input_paths: Iterable[PathLike], settings: object) -> str:
    """Return a digest that changes with the settings and with any input, since a neighbour's halo affects a tile."""
    digest = hashlib.sha256(repr(settings).encode())
    for path in sorted(map(Path, input_paths)):
        stat = path.stat() if path.exists() else None
        digest.update(repr((path.name, stat and (stat.st_size, stat.st_mtime_ns))).encode())
    return digest.hexdigest()[:16]


def read_job_id(path: Path) -> str | None:
    with suppress(FinedemError), open_raster(path) as raster:
        return raster.info.tags.get(JOB_TAG)
    return None


def name_output(input_path: PathLike, driver: str | None) -> str:
    path = Path(input_path)
    if path.suffix.lower() == ".adf":  # An Arc/Info grid is named by its directory.
        path = path.absolute().parent
    stem = Path(path.stem).stem if path.suffix.lower() in COMPRESSION_MODULES.keys() | {".zip"} else path.stem
    return stem + get_driver_suffix(driver)


def check_output_is_no_tile(path: Path, members: Sequence[tuple[Path, Window]]) -> None:
    """In `finedem upscale tiles/*.tif`, with the output forgotten, the last tile takes its position."""
    last_path, last_window = members[-1]
    if len(members) < 2 or not path.is_file() or (path.parent, path.suffix) != (last_path.parent, last_path.suffix):
        return
    is_tile = False
    with suppress(FinedemError), open_raster(path) as raster:
        is_tile = raster.shape == last_window.shape and not any(key.startswith("FINEDEM_") for key in raster.info.tags)
    if is_tile:
        raise InvalidInputError(f"the output {path} looks like one more input tile: name the output last, or remove it")


def list_destinations(
    members: Sequence[tuple[Path, Window]],
    output_paths: Mapping[str, PathLike],
    options: OutputOptions,
    settings: object,
    other_input_paths: Sequence[PathLike] = (),
    shape: tuple[int, int] = (1, 1),
) -> list[Destination]:
    """Check every output before any work. `output_paths` names a file, or a directory, for each band.

    In a directory, a file that the same inputs and `settings` produced is finished, unless `options.overwrite` is set.
    `shape` is that of a single output file, for the check of its disk space.
    """
    input_paths = InputFiles([*(path for path, _ in members), *other_input_paths])
    if len({Path(path).resolve() for path in output_paths.values()}) < len(output_paths):
        raise InvalidInputError(f"each output needs its own path: {', '.join(map(str, output_paths.values()))}")
    if not is_directory_output(next(iter(output_paths.values()))):
        for path in output_paths.values():
            check_output_is_no_tile(Path(path), members)
            check_raster_output(path, options, input_paths, shape)
        return [Destination({band: Path(path) for band, path in output_paths.items()})]

    names = [name_output(path, options.driver) for path, _ in members]
    if (duplicate := Counter(names).most_common(1)[0])[1] > 1:
        raise InvalidInputError(f"{duplicate[1]} inputs would be written to {duplicate[0]}: rename them")
    for directory in output_paths.values():
        if not is_directory_output(directory):
            raise InvalidInputError(f"with one output per input, {directory} must be a directory: add a trailing /")
        with translate_os_errors(directory):
            Path(directory).mkdir(parents=True, exist_ok=True)
    destinations: list[Destination] = []
    job_id = compute_job_id(input_paths, (settings, options.driver, options.nodata))
    for name, (_, window) in zip(names, members, strict=True):
        paths = {band: Path(directory, name) for band, directory in output_paths.items()}
        stale_paths = [path for path in paths.values() if options.overwrite or read_job_id(path) != job_id]
        for path in stale_paths:
            check_output(path, overwrite=options.overwrite, input_paths=input_paths)
        if stale_paths and not destinations:  # One trial of the format serves all files.
            check_raster_output(stale_paths[0], options, input_paths)
        missing_paths = {band: path for band, path in paths.items() if path in stale_paths}
        destinations.append(Destination(missing_paths or paths, window, {JOB_TAG: job_id}, not missing_paths))
    return destinations


@dataclass(frozen=True)
class WriteJob:
    """Everything needed to write one destination. It can be pickled if `compute_window` can."""

    compute_window: Callable[[Window], Bands]
    window: Window  # The output's position in the indices that `compute_window` takes.
    paths: Mapping[str, Path]  # By band name; other bands are dropped.
    info: RasterInfo
    options: OutputOptions
    tile_size: int
    input_paths: Sequence[PathLike] = ()
    dtypes: Mapping[str, str] = field(default_factory=dict)  # By band name; float32 by default.

    def compute_tile(self, tile: Window) -> dict[str, np.ndarray]:
        """Return the bands of a window in the output's own indices."""
        return self.compute_window(Window(self.window.row + tile.row, self.window.column + tile.column, *tile.shape))


def write_job(
    job: WriteJob, thread_count: int, progress: ProgressCallback = ignore_progress, description: str = ""
) -> tuple[str, ...]:
    """Compute tiles on `thread_count` threads while this thread writes them. Return the writers' notices."""
    with ExitStack() as stack:
        writers = {
            band: stack.enter_context(
                create_raster(
                    path,
                    job.window.shape,
                    job.info,
                    job.options,
                    dtype=job.dtypes.get(band, "float32"),
                    input_paths=job.input_paths,
                    thread_count=thread_count,
                )
            )
            for band, path in job.paths.items()
        }
        tiles = generate_windows(job.window.shape, job.tile_size)
        for tile, bands in map_windows(job.compute_tile, tiles, thread_count, progress, description):
            for band, writer in writers.items():
                writer.write_window(tile, bands[band])
    return tuple(dict.fromkeys(notice for writer in writers.values() for notice in writer.notices))


def write_jobs(jobs: Sequence[WriteJob], thread_count: int, progress: ProgressCallback, description: str) -> list[str]:
    """Write one job after another, and return the writers' notices."""
    notices: list[str] = []
    for index, job in enumerate(jobs):
        suffix = f" (file {index + 1} of {len(jobs)})" if len(jobs) > 1 else ""
        notices += write_job(job, thread_count, progress, description + suffix)
    return notices
