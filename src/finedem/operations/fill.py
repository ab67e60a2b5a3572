"""Fills the voids of raster files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from finedem.core.block_raster import BLOCK_SIZE
from finedem.core.orientation import Flips, find_flips, flip_raster
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import Raster
from finedem.core.window import Window
from finedem.io.atomic import PathLike
from finedem.io.band import collect_read_options
from finedem.io.mosaic import open_mosaic
from finedem.io.related_files import InputFiles
from finedem.io.writer import OutputOptions
from finedem.methods.base import Bands
from finedem.operations.companions import open_mask, open_secondary
from finedem.operations.fill_plan import FilledRaster, FillOptions, plan_filling
from finedem.operations.outputs import WriteJob, list_destinations, write_jobs
from finedem.tiling import resolve_thread_count


@dataclass(frozen=True)
class FillResult:
    """The counts are of the whole mosaic, and 0 if an earlier run had finished every file."""

    output_paths: tuple[Path, ...]  # The elevation files that this run wrote.
    skipped_paths: tuple[Path, ...]  # Those that an earlier run had finished.
    method: str
    void_count: int = 0
    filled_cell_count: int = 0
    exterior_cell_count: int = 0  # The cells that stay void.
    notices: tuple[str, ...] = ()


@contextmanager
def open_filled_raster(raster: Raster, options: FillOptions | None = None) -> Iterator[FilledRaster]:
    """Yield a lazy, picklable view of the north-up `raster` with its interior voids filled."""
    yield plan_filling(raster, options or FillOptions(), footprints=list_footprints(raster))


def list_footprints(raster: Raster) -> list[Window] | None:
    members = getattr(raster, "members", ())
    return [window for _, window in members] if len(members) > 1 else None


def compute_bands(filled: FilledRaster, flips: Flips, band_names: Iterable[str], window: Window) -> Bands:
    """Return the bands of a window in the input's stored orientation."""
    readers = {"elevation": filled.read_window, "filled_mask": filled.read_filled_mask}
    return {name: flips.flip_array(readers[name](flips.flip_window(window, filled.shape))) for name in band_names}


def fill_file(
    input_path: PathLike | Sequence[PathLike],
    output_path: PathLike,
    *,
    method: PathLike = "learned",
    mask: PathLike | None = None,
    secondary_dem: PathLike | None = None,
    fill_exterior: bool = False,
    filled_mask: PathLike | None = None,
    ensemble: bool = False,
    bidx: int = 1,
    src_nodata: float | None = None,
    encoding: str | None = None,
    variable: str | None = None,
    src_crs: str | None = None,
    driver: str | None = None,
    creation_options: Mapping[str, str] | None = None,
    dst_nodata: float | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> FillResult:
    """Fill the voids of a raster, or of a mosaic of several. Each keyword means what its `finedem fill` flag means.

    If `output_path` is a directory, each input gets its own file there, and finished files are skipped.
    """
    options, thread_count = (
        FillOptions(method, fill_exterior, ensemble, threads, progress),
        resolve_thread_count(threads),
    )
    output_options = OutputOptions(driver, creation_options or {}, dst_nodata, overwrite)
    read_options = collect_read_options(bidx, src_nodata, encoding, variable, src_crs)
    output_paths = {"elevation": output_path} | ({} if filled_mask is None else {"filled_mask": filled_mask})
    other_input_paths = [path for path in (mask, secondary_dem, method) if path is not None and Path(path).exists()]

    with ExitStack() as stack:
        stored = open_mosaic(input_path, **read_options)
        stack.callback(stored.close)
        settings = ("fill", options.method_name, fill_exterior, ensemble, mask is None, read_options)
        destinations = list_destinations(stored.members, output_paths, output_options, settings, other_input_paths)
        skipped_paths = tuple(item.paths["elevation"] for item in destinations if item.is_finished)
        if not (destinations := [item for item in destinations if not item.is_finished]):
            return FillResult((), skipped_paths, options.method_name)

        flips = find_flips(stored.info.grid)
        mask_raster = None if mask is None else flip_raster(open_mask(mask, stored, stack, "--mask"), flips)
        secondary = None if secondary_dem is None else flip_raster(open_secondary(secondary_dem, stored, stack), flips)
        filled = plan_filling(flip_raster(stored, flips), options, mask_raster, secondary, list_footprints(stored))

        protected_paths = InputFiles([*(path for path, _ in stored.members), *other_input_paths])
        dtypes = {"elevation": filled.dtype.name, "filled_mask": "uint8"}
        notices = [*stored.info.notices, *filled.notices]
        jobs = []
        for destination in destinations:
            window, paths, grid = destination.window or stored.window, destination.paths, stored.info.grid
            info = replace(stored.info, grid=grid and grid.crop(window), tags={**filled.info.tags, **destination.tags})
            compute_window = partial(compute_bands, filled, flips, paths)
            jobs.append(
                WriteJob(compute_window, window, paths, info, output_options, BLOCK_SIZE, protected_paths, dtypes)
            )
        notices += write_jobs(jobs, thread_count, progress, "Filling")

    return FillResult(
        tuple(item.paths["elevation"] for item in destinations if "elevation" in item.paths),
        skipped_paths,
        options.method_name,
        filled.void_count,
        filled.filled_cell_count,
        filled.exterior_cell_count,
        tuple(dict.fromkeys(notices)),
    )
