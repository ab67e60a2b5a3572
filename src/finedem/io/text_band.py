"""The values of a text grid. GDAL reads every token that is not a number as 0, so they are parsed here."""

import io
import re
import tempfile
import threading
import weakref
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from rasterio.crs import CRS

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.raster import RasterInfo
from finedem.core.window import Window
from finedem.io.band import StoredBand
from finedem.io.gdal_runtime import GDAL_ERRORS, configure_gdal, open_dataset
from finedem.io.metadata import describe_dataset
from finedem.io.paths import Location, translate_read_errors
from finedem.io.text_header import TextHeader

CHUNK_LENGTH = 2**20
MAX_SPOOL_MEMORY_BYTES = 4 * 2**20
SEPARATORS = str.maketrans(dict.fromkeys('\n\t;"\x1a\x00', " "))
NULL_PATTERN = r"\*|null|none|nodata|na|#?n/a|-?nan\(\w*\)|-?1\.#(?:ind|qnan|inf)\d*"
COMMA_SEPARATOR_PATTERN = re.compile(r"\.|,(?:[^ ,]*,| |$)")  # A decimal comma goes with none of these.


class TextBand(StoredBand):
    """Text has no random access, so values are parsed as far as reads need them, into an unnamed temporary file."""

    def __init__(self, location: Location, name: str, header: TextHeader) -> None:
        self.location, self.header = location, header
        self.shape, self.nodata = header.shape, header.nodata
        self.dtype = np.dtype(np.float32 if header.driver in ("AAIGrid", "GRASSASCIIGrid") else np.float64)
        self.scale, self.offset = header.scale, 0.0
        self.info = RasterInfo(name, Grid(self.shape, header.transform), is_point_registered=header.is_point_registered)
        self.read_sidecars()
        self.lock = threading.Lock()
        self.parser: Generator[np.ndarray] | None = None

    def read_sidecars(self) -> None:
        """Take the CRS, unit and tags from .prj and .aux.xml files."""
        with configure_gdal(), suppress(*GDAL_ERRORS):  # GDAL rejects some headers that are read here.
            with open_dataset(self.location.dataset_name, driver=self.header.driver, datatype="Float32") as dataset:
                sidecar_info = describe_dataset(dataset, self.info.name, 1)
                self.scale, self.offset = self.scale * dataset.scales[0], dataset.offsets[0]
            crs = sidecar_info.grid.crs if sidecar_info.grid else None
            grid = Grid(self.shape, self.header.transform, crs)
            self.info = replace(self.info, grid=grid, unit=sidecar_info.unit, tags=sidecar_info.tags)
        if self.info.grid and self.info.grid.crs is None:
            self.info = replace(self.info, grid=replace(self.info.grid, crs=read_prj_file(self.location)))

    def read_interior(self, window: Window) -> np.ndarray:
        if self.header.driver == "GSAG":  # Rows run from south to north.
            return self.read_lines(window._replace(row=self.shape[0] - window.row_stop), self.shape[1])[::-1].copy()
        if self.header.driver == "ZMap":  # Stored by column.
            return self.read_lines(Window(window.column, window.row, *window.shape[::-1]), self.shape[0]).T.copy()
        return self.read_lines(window, self.shape[1])

    def read_lines(self, window: Window, line_length: int) -> np.ndarray:
        itemsize = self.dtype.itemsize
        while True:
            with self.lock:
                if self.parser is None:
                    self.parser = self.generate_values()
                    self.spool = tempfile.SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES)  # noqa: SIM115
                    self.close_spool = weakref.finalize(self, self.spool.close)
                if self.spool.seek(0, io.SEEK_END) < window.row_stop * line_length * itemsize:
                    parser, self.parser = self.parser, None  # After an error, the next read starts again.
                    self.spool.write(next(parser).tobytes())
                    self.parser = parser
                    continue
                values = np.empty(window.shape, self.dtype)
                for row, line in enumerate(values, window.row):
                    self.spool.seek((row * line_length + window.column) * itemsize)
                    self.spool.readinto(line)
                return values

    def generate_values(self) -> Generator[np.ndarray]:
        """Yield chunks of values. The last is withheld until their count is known to match the header."""
        expected_count, count = self.shape[0] * self.shape[1], 0
        last_values = np.empty(0, self.dtype)
        with translate_read_errors(self.info.name), self.location.open_text() as file:
            file.read(self.header.length)
            remainder = ""
            while text := remainder + (chunk := file.read(CHUNK_LENGTH)):
                text, remainder = split_last_token(text) if len(chunk) == CHUNK_LENGTH else (text, "")
                values = self.parse_values(text)
                count += values.size
                if count < expected_count:
                    yield values
                elif values.size:
                    last_values = values
        if count != expected_count:
            cause = "it is truncated, or its header is wrong" if count < expected_count else "correct its header"
            raise InvalidInputError(
                f"{self.info.name} has {count:,} values, not {self.shape[0]:,} × {self.shape[1]:,} = "
                f"{expected_count:,}: {cause}"
            )
        yield last_values

    def parse_values(self, text: str) -> np.ndarray:
        text = text.translate(SEPARATORS)
        if "," in text:
            text = text.replace(",", " " if COMMA_SEPARATOR_PATTERN.search(text) else ".")
        if not text.strip():
            return np.empty(0, self.dtype)
        with suppress(ValueError):
            return np.loadtxt([text.replace("*", "nan")], self.dtype, comments=None, ndmin=1)
        null_pattern = "|".join(filter(None, (NULL_PATTERN, re.escape(self.header.null_text or ""))))
        text = re.sub(rf"(?<!\S)(?:{null_pattern})(?!\S)", "nan", text, flags=re.IGNORECASE)
        text = re.sub(r"(?<=[\d.])[dD](?=[+-]?\d)", "e", text.replace("−", "-"))  # Fortran's exponent.
        try:
            return np.loadtxt([text], self.dtype, comments=None, ndmin=1)
        except ValueError as error:
            cause = str(error).partition(" to float")[0].removeprefix("could not convert string ")
            raise InvalidInputError(
                f"{self.info.name} has {cause[:40]} among its values: replace it by a number, or by the nodata value"
            ) from error

    def close(self) -> None:
        with self.lock:
            if self.parser is not None:
                self.parser = None
                self.close_spool()


def split_last_token(text: str) -> tuple[str, str]:
    index = max(text.rfind(separator) for separator in " \n\t;") + 1 or text.rfind(",") + 1 or len(text)
    return text[:index], text[index:]


def read_prj_file(location: Location) -> str | None:
    """Return the WKT in the .prj file beside a dataset whose driver does not look for one."""
    for prj_location in location.list_siblings(".prj"):
        with suppress(FileNotFoundError, KeyError), prj_location.open_text() as file, configure_gdal():
            try:
                return CRS.from_wkt(file.read().strip()).to_wkt()
            except GDAL_ERRORS as error:
                name = prj_location.member or prj_location.path
                raise InvalidInputError(f"{name} does not hold a CRS as WKT: correct or remove it") from error
    return None
