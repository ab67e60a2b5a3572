"""Reads LAS and LAZ files with laspy."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import laspy
import lazrs
import numpy as np

from finedem.core.errors import FinedemError, InvalidInputError
from finedem.core.limits import MAX_POINT_COUNT
from finedem.core.point_source import CHUNK_SIZE, PointChunk, PointSource
from finedem.io.points_crs import read_las_crs

Selection = laspy.DecompressionSelection
DECOMPRESSED_FIELDS = Selection.XY_RETURNS_CHANNEL | Selection.Z | Selection.CLASSIFICATION | Selection.FLAGS
READ_ERRORS = (laspy.LaspyException, lazrs.LazrsError, OSError, ValueError, EOFError, OverflowError, struct.error)
RECORD_LAYOUT = struct.Struct("<96xII")  # The offset to the point data, and the number of variable-length records.
RECORD_HEADER_SIZE = 54


class LasPointSource(PointSource):
    """Withheld points are skipped: the format defines them as deleted."""

    has_classes = True

    def __init__(self, path: Path, is_depth: bool = False) -> None:
        self.path, self.name, self.is_depth = path, str(path), is_depth
        with self.open_reader() as reader:
            header = reader.header
        self.point_count = header.point_count
        if self.point_count > MAX_POINT_COUNT:
            raise InvalidInputError(
                f"{path} declares {self.point_count:,} points, past the limit of {MAX_POINT_COUNT:,}: split it in tiles"
            )
        if not header.are_points_compressed:
            self.check_point_count((path.stat().st_size - header.offset_to_point_data) // header.point_format.size)
        self.crs, self.unit, notices = read_las_crs(header)
        self.notices = tuple(f"{path}: {notice}" for notice in notices)

    @contextmanager
    def open_reader(self) -> Iterator[laspy.LasReader]:
        try:
            with self.path.open("rb") as file:
                # laspy trusts these two fields, and would loop over billions of records that the file lacks.
                data_offset, record_count = RECORD_LAYOUT.unpack(file.read(RECORD_LAYOUT.size))
                if not record_count * RECORD_HEADER_SIZE <= data_offset <= self.path.stat().st_size:
                    raise ValueError("the header does not fit in the file")
                file.seek(0)
                yield laspy.open(file, closefd=False, decompression_selection=DECOMPRESSED_FIELDS)
        except FinedemError:
            raise
        except (*READ_ERRORS, MemoryError) as error:
            raise InvalidInputError(
                f"{self.path} is truncated, damaged or not LAS or LAZ ({error}): copy or export it again"
            ) from error

    def check_point_count(self, count: int) -> None:
        if count < self.point_count:
            raise InvalidInputError(
                f"{self.path} is truncated: it holds {count:,} of the {self.point_count:,} points that its header "
                "declares; copy or export it again"
            )

    def read_chunks(self) -> Iterator[PointChunk]:
        count = 0
        with self.open_reader() as reader:
            for record in reader.chunk_iterator(CHUNK_SIZE):
                count += len(record)
                x, y, z = (np.asarray(record[name], np.float64) for name in "xyz")
                chunk = PointChunk(x, y, -z if self.is_depth else z, np.array(record.classification))
                yield chunk.select(np.asarray(record.withheld) == 0)
        self.check_point_count(count)
