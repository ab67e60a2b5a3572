"""Reads survey points from a text table. The csv module sniffs the delimiter and splits the fields."""

import csv
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np

from finedem.core.errors import FinedemError, InvalidInputError
from finedem.core.point_source import PointChunk, PointSource
from finedem.io.paths import Location, decode_text
from finedem.io.points_columns import Columns, match_header, match_names, match_roles
from finedem.io.points_numbers import choose_decimal_mark, is_number, parse_number
from finedem.io.text_band import read_prj_file

DELIMITERS = ";\t|, "  # By preference: a comma beside a semicolon is a decimal comma, and a space is padding.
DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}
READ_ERRORS = (OSError, EOFError, csv.Error, lzma.LZMAError, zlib.error)
# The first field of a row that holds no point. #12 is a point's name, and #N/A or #DIV/0! a spreadsheet's error.
COMMENT_PATTERN = re.compile(
    r"\s*(?:#(?!\w*\d\s*$|N/A|[A-Z/0]+[!?])|//|%|```"
    r"|>|\x1a"  # GMT's segment header, and DOS's end-of-file mark.
    r"|(?i:(?:grand |sub)?totals?|sum|average|mean):?\s*$)"
)
SPACED_DECIMAL_PATTERN = re.compile(r"(?<!\S)(-?\d+),(\d+)(?!\S)")  # Its comma is part of a number.
SWALLOWED_ROW_PATTERN = re.compile(r"\n(?:[^\n\d]*+\d++){3}|(?:\D*+\d++){12}")  # Points inside a quoted field.
MIN_FIXED_FORMAT_LINE_COUNT = 8
HEAD_LINE_COUNT = 1000
SNIFFED_LINE_COUNT = 15
MAX_LINE_LENGTH = 2**17
BATCH_SIZE = 2**15

type Row = tuple[int, list[str]]
"""A line number, counted from 1, and the fields of the record that ends there."""


@dataclass(frozen=True)
class TableOptions:
    columns: str | Sequence[str | int] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    z_positive: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and len(self.delimiter) != 1 and self.delimiter not in DELIMITER_NAMES:
            raise InvalidInputError(f"--delimiter must be one character, tab or space, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise InvalidInputError(f"--decimal must be . or , and not {self.decimal!r}")
        if self.z_positive not in (None, "up", "down"):
            raise InvalidInputError(f"--z-positive must be up or down, not {self.z_positive!r}")

    @property
    def column_entries(self) -> list[str]:
        entries = self.columns.split(",") if isinstance(self.columns, str) else self.columns or ()
        return [str(entry).strip() for entry in entries]


def sniff_delimiter(lines: list[str]) -> str:
    # Line by line, because the sniffer expects equal field counts, which aligned or annotated rows lack.
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    lines = [SPACED_DECIMAL_PATTERN.sub(r"\1.\2", line.strip()[:500]) for line in lines]
    lines = [line for line in lines if re.search(rf"\d\D*[{DELIMITERS}]\D*\d", line) and "\0" not in line]
    if not lines:
        raise InvalidInputError("found no rows of numbers: it is empty, or not LAS, LAZ or a text table in UTF-8")
    return mode(sniffer.sniff(line, DELIMITERS).delimiter for line in lines[-SNIFFED_LINE_COUNT:])


def is_cut_short(lines: list[str]) -> bool:
    """Return whether the last line lacks both its newline and some of the decimals that the lines above it end with."""
    matches = [re.search(r"\d[.,](\d+)$", line) for line in lines[-4 * MIN_FIXED_FORMAT_LINE_COUNT :]]
    *above, last = (len(match[1]) if match else 0 for match in matches)
    is_fixed_format = len(above) >= MIN_FIXED_FORMAT_LINE_COUNT and len(set(above)) == 1
    return is_fixed_format and last < above[0] and re.search(r"[\d.,]\Z", lines[-1]) is not None


def is_comment(fields: list[str]) -> bool:
    return COMMENT_PATTERN.match(fields[0]) is not None


def count_numbers(fields: Iterable[str]) -> int:
    return sum(map(is_number, fields))


class TextPointSource(PointSource):
    """Every row below the header is a point, blank or a comment. Any other row is an error that names its line."""

    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path, self.name, self.options = path, str(path), options
        with self.open_lines() as lines:
            head = list(islice(lines, HEAD_LINE_COUNT))
            self.delimiter = DELIMITER_NAMES.get(options.delimiter or "", options.delimiter) or sniff_delimiter(head)
            self.read_layout([row for row in self.split_rows(head) if any(map(str.strip, row[1]))] or [(1, [""])])
        self.has_classes, self.unit = len(self.columns.indices) > 3, self.columns.unit
        self.is_longitude_latitude, self.crs = self.columns.is_longitude_latitude, read_prj_file(Location(path))
        self.is_depth = options.z_positive == "down" if options.z_positive else self.columns.is_depth
        if self.is_depth and not options.z_positive:
            self.notices += (f"{path}: depths are negated to give elevations; pass --z-positive up to keep their sign",)

    @contextmanager
    def open_lines(self) -> Iterator[Iterator[str]]:
        """Yield the lines, and put the file's name in any error that reading them raises."""
        try:
            with Location(self.path).open_stream() as stream, decode_text(stream) as file:
                yield iter(partial(file.readline, MAX_LINE_LENGTH), "")
        except FinedemError as error:
            raise InvalidInputError(f"{self.path}: {error}") from error
        except READ_ERRORS as error:
            raise InvalidInputError(f"{self.path} is truncated, damaged or not a text table: {error}") from error

    def split_rows(self, lines: Iterable[str], skipped_count: int = 0) -> Iterator[Row]:
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line_number = skipped_count
        for fields in reader:
            start, line_number = line_number + 1, skipped_count + reader.line_num
            if line_number > start and SWALLOWED_ROW_PATTERN.search("".join(fields)):
                raise InvalidInputError(f"line {start} opens a quote that it does not close: remove the quote")
            yield line_number, fields

    def clean_header(self, fields: list[str]) -> list[str]:
        names = [field.strip() for field in fields]
        names[0] = names[0].lstrip("#/% ")
        if self.delimiter != " ":
            return names
        # Between spaces, a comment mark, a label such as `Columns:` or a unit in brackets is no column of its own.
        names = re.sub(r"\0(?=[(\[])", " ", "\0".join(names)).split("\0")
        return [name for name in names if name and not name.endswith(":")]

    def find_header(self, rows: list[Row]) -> tuple[int, Columns] | None:
        """Return the index of the last row that names the coordinates, and their columns."""
        request = self.options.column_entries
        for index, (_, fields) in reversed(list(enumerate(rows))):
            header = self.clean_header(fields)
            if len(header) >= 3 and (columns := match_names(request, header) if request else match_header(header)):
                return index, columns
        return None

    def read_layout(self, rows: list[Row]) -> None:
        """Set the columns, the first line of points, the number of fields in a row and the decimal mark."""
        start = next((i for i, (_, row) in enumerate(rows) if not is_comment(row) and count_numbers(row) >= 3), None)
        if start is None:
            raise InvalidInputError(
                f"no row holds three numbers: line {rows[-1][0]} has the fields {rows[-1][1]!s:.120}; a point needs "
                "x, y and z as plain numbers; for mixed tabs and spaces, pass --delimiter space"
            )
        sample = [fields for _, fields in rows[start:] if not is_comment(fields)]
        self.field_count = mode(map(len, sample))
        # A title may hold three numbers too, so the header may be below `start`.
        candidates = [row for row in rows[: start + 20] if count_numbers(row[1]) < len(row[1]) / 2]
        if found := self.find_header(candidates):
            (header_line, header), self.columns = candidates[found[0]], found[1]
            header = self.clean_header(header)
            following = [row for row in rows if row[0] > header_line]
            if following and not re.search(r"\d", "".join(following[0][1])):  # Units, or a rule.
                header_line = following[0][0]
            self.check_header_width(header, [fields for _, fields in following])
            self.first_line, self.field_count = header_line + 1, len(header)
            skipped = [row for row in rows[start:] if row[0] < header_line and count_numbers(row[1]) == len(header)]
            self.first_line = skipped[0][0] if skipped else self.first_line  # Points above a repeated header.
            self.header = header
        else:
            self.columns = self.choose_positions(rows[:start], sample)
            while start and count_numbers(rows[start - 1][1]) == 2 and len(rows[start - 1][1]) == self.field_count:
                start -= 1  # A damaged first point is not a title.
            self.first_line, self.header = rows[start][0], self.clean_header(rows[start - 1][1]) if start else []
            self.field_count = max(self.field_count, len(self.options.column_entries), max(self.columns.indices) + 1)
        if max(self.columns.indices) >= (width := max(map(len, sample))):
            raise InvalidInputError(
                f"column {max(self.columns.indices) + 1} is needed, and the rows have {width}: check --columns"
            )
        self.decimal = self.options.decimal or choose_decimal_mark(
            field for fields in sample for index, field in enumerate(fields) if index in self.columns.indices
        )

    def check_header_width(self, header: list[str], rows: list[list[str]]) -> None:
        width = max(map(len, rows), default=len(header))
        if self.delimiter == " " and width < len(header):
            raise InvalidInputError(
                f"the header has {len(header)} names between spaces, and the rows {width} fields: "
                "give the column numbers of x, y and z, as in --columns 2,3,4"
            )

    def choose_positions(self, preamble: list[Row], sample: list[list[str]]) -> Columns:
        """Return the columns of a table whose header, if it has one, does not name them."""
        if request := self.options.column_entries:
            if columns := match_roles(request):
                return columns
            raise InvalidInputError(
                f"--columns {','.join(request)} does not match the table: give the header's names or the numbers of "
                "x, y and z, or each column's role, as in id,y,x,z"
            )
        remedy = "say what the columns hold, as in --columns x,y,z or --columns id,y,x,z"
        last = preamble[-1][1] if preamble else []
        names = self.clean_header(last) if last and not count_numbers(last) else []
        if (
            len(names) == self.field_count
            and sum(map(bool, names)) >= 3
            and (self.delimiter != " " or not is_comment(last))
        ):
            raise InvalidInputError(f"the header ({', '.join(names):.200}) does not name x, y and z: {remedy}")
        # XYZ with intensity, colour or text after it is a convention. A point number before it leaves the order open.
        rows = [[field.strip() for field in fields] for fields in sample if len(fields) == self.field_count]
        extras = [field for fields in rows for field in fields[3:] if is_number(field)]
        has_identifiers = not any(re.search(r"[.,]", fields[0]) for fields in rows)
        has_other_reals = not all(field.lstrip("-").isdecimal() for field in extras)
        if mode(count_numbers(fields[:3]) for fields in rows) < 3 or (extras and has_identifiers) or has_other_reals:
            raise InvalidInputError(f"no header names its {self.field_count} columns: {remedy}")
        self.notices += (f"{self.path} has no header: its first three columns are read as x, y and z",)
        return Columns((0, 1, 2))

    def parse_row(self, line_number: int, fields: list[str]) -> list[float] | None:
        """Return a row's values, or None if it holds no point."""
        if not any(map(str.strip, fields)) or is_comment(fields):
            return None
        if len(fields) == 1 and self.path.suffix.lower() == ".pts" and fields[0].isdecimal():
            return None  # The point count of the next scan.
        width = max(self.columns.indices) + 1
        # Surplus fields shift the columns, unless a description starts no later than they do.
        trailing = filter(str.strip, fields[width : self.field_count + 1])
        has_surplus = count_numbers(fields[self.field_count :]) and all(map(is_number, trailing))
        if len(fields) < width or has_surplus:
            text = self.delimiter.join(fields)
            raise InvalidInputError(
                f"line {line_number} has {len(fields)} fields, not {self.field_count} ({text[:80]!r}): "
                "correct or remove it, or check --delimiter and --columns"
            )
        try:
            return [parse_number(fields[index], self.decimal) for index in self.columns.indices]
        except ValueError as error:
            if self.clean_header(fields) == self.header:  # Files were concatenated.
                return None
            raise InvalidInputError(
                f"line {line_number} has {str(error)[:40]!r} where a number like 12{self.decimal}5 is expected: "
                "correct or remove it"
            ) from None

    def parse_plain_lines(self, lines: list[str]) -> np.ndarray | None:
        """Return the values of lines that are all complete rows of plain numbers, at five times the speed."""
        text = "".join(lines)
        if '"' in text or text.isspace() or (self.decimal == "," and ("." in text or self.delimiter == ",")):
            return None
        if self.decimal == ",":
            lines = text.replace(",", ".").split("\n")
        # A first field that is a number rules out a comment.
        types = [(str(i), "f8" if i in (0, *self.columns.indices) else "U1") for i in range(self.field_count)]
        try:
            table = np.loadtxt(lines, types, comments=None, delimiter=self.delimiter.strip(" ") or None, ndmin=1)
        except ValueError:
            return None
        return np.array([table[str(index)] for index in self.columns.indices])

    def parse_batches(self, lines: Iterator[str]) -> Iterator[np.ndarray]:
        """Yield arrays with one row for each of the columns."""
        line_count = len(list(islice(lines, self.first_line - 1)))
        while batch := list(islice(lines, BATCH_SIZE)):
            stop = line_count + len(batch)
            if (values := self.parse_plain_lines(batch)) is None:
                points = []
                for line_number, fields in self.split_rows(chain(batch, lines), line_count):
                    points.append(self.parse_row(line_number, fields))
                    if line_number >= stop:  # Beyond it, if a quoted field spans the batch's end.
                        stop = line_number
                        break
                values = np.array(list(filter(None, points))).reshape(-1, len(self.columns.indices)).T.copy()
            if is_cut_short(batch) and not is_comment(batch[-1:]):
                raise InvalidInputError(
                    f"line {stop} stops within a number, as if truncated: copy the file again, or end its last line"
                )
            line_count = stop
            yield values

    def read_chunks(self) -> Iterator[PointChunk]:
        with self.open_lines() as lines:
            for x, y, z, *classes in self.parse_batches(lines):
                if self.is_depth and not self.options.z_positive and (z < 0).any():
                    raise InvalidInputError(
                        f"the column {self.columns.names[2]!r} holds {z[z < 0][0]:g}, which could be above or below "
                        "the datum: pass --z-positive up if values grow upward, or --z-positive down"
                    )
                yield PointChunk(x, y, -z if self.is_depth else z, *classes)
