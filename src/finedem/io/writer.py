"""Writes a raster by windows, atomically, in any format that can hold it."""

import errno
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio.errors import RasterioIOError

from finedem.core.errors import InvalidInputError, OutputWriteError
from finedem.core.grid import Grid
from finedem.core.limits import check_output_shape, format_byte_count
from finedem.core.raster import DEFAULT_NODATA, Raster, RasterInfo
from finedem.io.atomic import (
    SPACE_REMEDY,
    PathLike,
    check_output,
    check_sidecars,
    lock_staging_directory,
    remove_files,
    write_atomically,
)
from finedem.io.conversion import convert_raster
from finedem.io.gdal_runtime import GDAL_ERRORS, GdalWriteError, describe_error
from finedem.io.geotiff import RasterWriter, create_geotiff
from finedem.io.output_options import BLOCK_SIZE, OutputOptions, get_creation_options, resolve_driver, resolve_nodata
from finedem.io.related_files import InputFiles, list_replacing_sidecars
from finedem.io.trial import PRECISION_LOSS, describe_loss, run_trial
from finedem.io.verification import restore_vertical_crs, verify_output

__all__ = [
    "BLOCK_SIZE",
    "OutputOptions",
    "RasterWriter",
    "check_raster_output",
    "create_raster",
    "get_creation_options",
]

COMPRESSED_SIZE_RATIO = 0.5  # Lossless codecs leave 0.57 to 0.83 of upscaled terrain, so this refuses no job that fits.
BYTES_PER_CELL_BY_TEXT_DRIVER = {"AAIGrid": 8, "GSAG": 8, "XYZ": 24, "ZMap": 20}
COG_OVERVIEW_RATIO = 1 / 3
FULL_DISK_BYTES = 2**20


def check_raster_output(
    path: PathLike, options: OutputOptions, input_paths: Iterable[PathLike] = (), shape: tuple[int, int] = (1, 1)
) -> None:
    """Raise if the path, driver, options or size are unusable. Call it before long work that precedes writing."""
    check_output_shape(shape)
    check_output(path, overwrite=options.overwrite, input_paths=input_paths)
    resolve_nodata(options.nodata, "float64")
    options = replace(options, driver=resolve_driver(path, options.driver), nodata=DEFAULT_NODATA)
    check_disk_space(path, estimate_peak_bytes(math.prod(shape), "float32", options))
    if not is_default_format(options):
        target, info = Path(path).resolve(), RasterInfo(grid=Grid((1, 1), Affine(10, 0, 500, 0, -10, 500)))
        with lock_staging_directory(target) as directory, translate_write_errors(path):
            check_format(directory / target.name, info, options, "float32")


def is_default_format(options: OutputOptions) -> bool:
    return options.driver == "GTiff" and not options.creation_options


@contextmanager
def create_raster(
    path: PathLike,
    shape: tuple[int, int],
    info: RasterInfo,
    options: OutputOptions,
    *,
    dtype: str = "float32",
    input_paths: Iterable[PathLike] = (),
    thread_count: int = 1,
) -> Iterator[RasterWriter]:
    """Yield a writer. The file appears at `path` only if the block ends without an exception."""
    check_output_shape(shape)
    dtype, input_paths = np.dtype(dtype).name, InputFiles(input_paths)
    options = replace(
        options, driver=resolve_driver(path, options.driver), nodata=resolve_nodata(options.nodata, dtype)
    )
    with write_atomically(path, overwrite=options.overwrite, input_paths=input_paths) as temporary_path:
        target = Path(path).resolve()
        check_disk_space(path, estimate_peak_bytes(math.prod(shape), dtype, options))
        with translate_write_errors(path):
            dtype, notices = choose_dtype(temporary_path, info, options, dtype)
            check_sidecars(temporary_path.parent, target, options.overwrite, input_paths)
            remove_files(list(temporary_path.parent.iterdir()), ())
            with stage_raster(temporary_path, shape, info, options, dtype, thread_count) as writer:
                writer.notices = tuple(notices)
                yield writer
        stale_paths = [
            each for each in list_replacing_sidecars(target) if not temporary_path.with_name(each.name).exists()
        ]
    remove_files(stale_paths, input_paths)


@contextmanager
def stage_raster(
    path: Path, shape: tuple[int, int], info: RasterInfo, options: OutputOptions, dtype: str, thread_count: int
) -> Iterator[RasterWriter]:
    """Write a GeoTIFF at `path` or, for another driver, beside it and then convert it."""
    crs = info.grid.crs if info.grid else None
    threads = {"NUM_THREADS": str(thread_count)} if thread_count > 1 else {}
    profile: dict[str, Any] = {"dtype": dtype, "nodata": options.nodata} | threads
    if options.driver == "GTiff":
        with create_geotiff(path, shape, info, profile | get_creation_options(options, dtype)) as writer:
            yield writer
        verify_output(path, "GTiff")
        return restore_vertical_crs(path, crs)
    source_path = path.parent / "source.finedem-tmp" / "source.tif"
    source_path.parent.mkdir()
    with create_geotiff(source_path, shape, info, profile | get_creation_options(OutputOptions(), dtype)) as writer:
        yield writer
    verify_output(source_path, "GTiff")
    creation_options = (threads if options.driver == "COG" else {}) | get_creation_options(options, dtype)
    convert_raster(source_path, path, str(options.driver), creation_options, math.prod(shape))
    verify_output(path, str(options.driver))
    shutil.rmtree(source_path.parent)
    if options.driver != "XYZ":  # GDAL would parse the whole table to open it.
        restore_vertical_crs(path, crs)


def choose_dtype(path: Path, info: RasterInfo, options: OutputOptions, dtype: str) -> tuple[str, list[str]]:
    """Return `dtype`, or float32 if the format has no float64, and the notices of its trial."""
    try:
        return dtype, [] if is_default_format(options) else check_format(path, info, options, dtype)
    except InvalidInputError:
        if dtype != "float64":
            raise
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    return "float32", [
        *check_format(path, info, options, "float32"),
        describe_loss(str(options.driver), PRECISION_LOSS),
    ]


def check_format(path: Path, info: RasterInfo, options: OutputOptions, dtype: str) -> list[str]:
    """Write a sample at `path`, and return notices of what its format cannot keep."""

    def write_sample(sample: Raster) -> None:
        with stage_raster(path, sample.shape, sample.info, options, dtype, 1) as writer:
            writer.write_window(sample.window, sample.read_window(sample.window))

    try:
        return run_trial(write_sample, path, info, str(options.driver), dtype)
    except (*GDAL_ERRORS, InvalidInputError) as error:
        if (usage := shutil.disk_usage(path.parent)).total > 0 and usage.free < FULL_DISK_BYTES:
            raise GdalWriteError(os.strerror(errno.ENOSPC)) from None
        if isinstance(error, InvalidInputError):
            raise
        cause = describe_error(error).replace(f"{path.parent}{os.sep}", "")
        remedy = "check --co, or write a .tif" if options.creation_options else "write a .tif instead"
        raise InvalidInputError(f"the {options.driver} driver cannot write {path.name} ({cause}): {remedy}") from error


@contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (RasterioIOError, GdalWriteError) as error:
        raise OutputWriteError(f"cannot write {path} ({describe_error(error)}): {SPACE_REMEDY}") from error


def estimate_peak_bytes(cell_count: int, dtype: str, options: OutputOptions) -> float:
    """Return a low estimate of the output's size together with its temporary files."""
    raw_size = cell_count * np.dtype(dtype).itemsize
    compressed_size = raw_size * (0.01 if dtype == "uint8" else COMPRESSED_SIZE_RATIO)
    creation_options = get_creation_options(options, dtype)
    compression = creation_options.get("COMPRESS", "NONE").upper()
    size = raw_size if compression == "NONE" and options.driver != "GPKG" else compressed_size
    if "MAX_Z_ERROR" in creation_options or "DISCARD_LSB" in creation_options:
        size /= 4
    if options.driver == "GTiff":
        return size
    if options.driver == "COG":
        return compressed_size * (1 + COG_OVERVIEW_RATIO) + size * (1 + COG_OVERVIEW_RATIO)
    return compressed_size + max(size, cell_count * BYTES_PER_CELL_BY_TEXT_DRIVER.get(str(options.driver), 0))


def check_disk_space(path: PathLike, byte_count: float) -> None:
    if os.environ.get("CHECK_DISK_FREE_SPACE", "").upper() in ("NO", "FALSE", "OFF", "0"):  # GDAL's own switch.
        return
    usage = shutil.disk_usage(Path(path).resolve().parent)
    if usage.total and byte_count > usage.free:  # Some network file systems report no size.
        raise OutputWriteError(
            f"{path} needs at least {format_byte_count(byte_count)}, and its disk has {format_byte_count(usage.free)} "
            "free: make room, or set CHECK_DISK_FREE_SPACE=NO if it is mostly voids or sea"
        )
