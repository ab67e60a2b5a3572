"""GDAL's process-wide state: configuration, the block cache and error reporting."""

import ctypes
import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError

# rasterio lets some GDAL errors through unwrapped, and raises SystemError where a driver fails without a message.
GDAL_ERRORS = (RasterioError, CRSError, CPLE_BaseError, SystemError, UnicodeError)
GDAL_OPTIONS = {
    "GTIFF_REPORT_COMPD_CS": "YES",  # Otherwise GeoTIFF 1.0 loses its vertical datum, z scale and z offset.
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # Otherwise reading X.gz writes X.gz.properties.
    "GDAL_NETCDF_CENTERLONG_180": "NO",  # Otherwise longitudes above 180 are shifted by 360.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # That decoder accepts a truncated file.
}
MIN_CACHE_BYTES = 32 * 2**20
MAX_CACHE_BYTES = 512 * 2**20

_lock = threading.RLock()
_cache_reservations: list[int] = []
_original_cache_bytes = get_gdal_config("GDAL_CACHEMAX")


class GdalWriteError(RasterioError):
    """GDAL reported a failure that rasterio did not raise."""


def configure_gdal() -> rasterio.Env:
    return rasterio.Env(**GDAL_OPTIONS)


def open_dataset(name: str | os.PathLike[str], mode: str = "r", **options: Any) -> Any:
    """Open a rasterio dataset. Call it, and read the dataset's metadata, under `configure_gdal`."""
    with _lock, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(name, mode, **options)


def describe_error(error: BaseException) -> str:
    """Return the root cause on one line. rasterio's own message is often only 'Read failed'."""
    while error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, SystemError):
        return "GDAL gave no reason"
    return " ".join(str(error).split()).rstrip(".")


@contextmanager
def limit_block_cache(byte_count: int = 0) -> Iterator[None]:
    """Shrink GDAL's block cache, by default 5% of memory, to the largest `byte_count` of all current callers."""
    global _original_cache_bytes
    byte_count = min(MIN_CACHE_BYTES + byte_count, MAX_CACHE_BYTES)
    with _lock:
        if not _cache_reservations:
            _original_cache_bytes = get_gdal_config("GDAL_CACHEMAX")
        _cache_reservations.append(byte_count)
        resize_block_cache()
    try:
        yield
    finally:
        with _lock:
            _cache_reservations.remove(byte_count)
            resize_block_cache()


def resize_block_cache() -> None:
    if "GDAL_CACHEMAX" not in os.environ:
        set_gdal_config("GDAL_CACHEMAX", max(_cache_reservations, default=_original_cache_bytes))


@cache
def silence_libtiff() -> None:
    """libtiff prints a line for each failed write straight to stderr, besides the error that GDAL reports."""
    with suppress(OSError, AttributeError):  # The symbol is not visible on every platform.
        ctypes.CDLL(rasterio._err.__file__).TIFFSetErrorHandler(None)


class MessageCollector(logging.Handler):
    """Keeps GDAL's messages from the current thread. rasterio logs errors at INFO and warnings at WARNING."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.thread_id = threading.get_ident()
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread_id and isinstance(record.args, tuple) and len(record.args) == 2:
            message = record.args[1]
            text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
            (self.warnings if record.levelno == logging.WARNING else self.errors).append(" ".join(text.split()))


@contextmanager
def collect_gdal_messages() -> Iterator[MessageCollector]:
    logger, collector = logging.getLogger("rasterio._env"), MessageCollector()
    if not logger.isEnabledFor(logging.INFO):
        logger.setLevel(logging.INFO)
    logger.addHandler(collector)
    try:
        with configure_gdal():
            yield collector
    finally:
        logger.removeHandler(collector)


@contextmanager
def raise_gdal_errors() -> Iterator[None]:
    """rasterio ignores the status of GDALClose, so its log is the only evidence that a final flush failed."""
    silence_libtiff()
    with collect_gdal_messages() as messages:
        try:
            yield
        except GDAL_ERRORS as error:
            raise GdalWriteError(describe_error(error)) from None
    # PROJ logs an error for each failed look-up, as of a CRS without a code, and the write goes on.
    if errors := [text for text in messages.errors if not text.startswith("PROJ")]:
        raise GdalWriteError(errors[0])
