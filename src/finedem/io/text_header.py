"""Headers of the text grid formats: ESRI ASCII, GRASS ASCII, Surfer ASCII and ZMap Plus."""

import re
from dataclasses import dataclass

from affine import Affine

from finedem.core.errors import InvalidInputError

ESRI_KEYS = "ncols|nrows|[xy]llcorner|[xy]llcent(?:er|re)|cellsize|dx|dy|nodata_value|nodata|byteorder"
GRASS_KEYS = "north|south|east|west|rows|cols|null|type|multiplier|proj|zone"
FIELD_PATTERN = re.compile(
    rf'^[ \t"]*(?:({ESRI_KEYS})\b|({GRASS_KEYS})[ \t]*:)"?(?:[ \t]*[:=;]|,)?[ \t"]*([^\s";]*?)[ \t",;]*$',
    re.IGNORECASE | re.MULTILINE,
)
SURFER_PATTERN = re.compile(r'^[ \t"]*DSAA[ \t",;]*\n((?:\s*\S.*\n){4})', re.IGNORECASE | re.MULTILINE)
ZMAP_PATTERN = re.compile(r"^@[^\n]*,\s*GRID\s*,[^\n]*\n([^@]*)@[^\n]*\n(?:[+!][^\n]*\n)*", re.MULTILINE)
SURFER_BLANK = 1.70141e38


@dataclass(frozen=True)
class TextHeader:
    driver: str
    shape: tuple[int, int]
    transform: Affine
    length: int  # The characters before the first value.
    is_point_registered: bool = False
    nodata: float | None = None
    null_text: str | None = None  # A nodata marker that is not a number.
    scale: float = 1.0


def parse_header(head: str, name: str) -> TextHeader | None:
    """Return the header with which `head` starts, or None if it is none of these formats."""
    try:
        if match := SURFER_PATTERN.search(head):
            return parse_surfer_header(match)
        if match := ZMAP_PATTERN.search(head):
            return parse_zmap_header(match)
        matches = list(FIELD_PATTERN.finditer(head))
        fields = {(match[1] or match[2]).lower().replace("centre", "center"): match[3] for match in matches}
        is_esri = bool({"xllcorner", "xllcenter", "yllcorner", "yllcenter"} & fields.keys())
        if len(fields) < 3 or not (is_esri or {"rows", "cols"} & fields.keys()):  # Other formats have ncols too.
            return None
        if len({match[0].lower().strip() for match in matches}) > len(fields):
            raise ValueError("a keyword occurs twice")
        return (parse_esri_header if is_esri else parse_grass_header)(fields, matches[-1].end())
    except KeyError as error:
        raise InvalidInputError(f"the header of {name} has no valid {error.args[0]} line: add it") from error
    except (ValueError, IndexError, ZeroDivisionError, OverflowError) as error:
        raise InvalidInputError(f"the header of {name} is invalid ({error}): correct it") from error


def parse_number(text: str) -> float:
    return float(text.replace(",", "."))


def parse_count(text: str) -> int:
    count = parse_number(text)
    if not (count >= 1 and count.is_integer()):
        raise ValueError(f"{text!r} is not a count of rows or columns")
    return int(count)


def parse_nodata(text: str | None) -> tuple[float | None, str | None]:
    try:
        return (parse_number(text) if text else None), None
    except ValueError:
        return None, text


def parse_esri_header(fields: dict[str, str], length: int) -> TextHeader:
    shape = (parse_count(fields["nrows"]), parse_count(fields["ncols"]))
    x_size, y_size = (parse_number(fields.get(key) or fields["cellsize"]) for key in ("dx", "dy"))
    if not (x_size > 0 and y_size > 0):
        raise ValueError(f"cellsize is {min(x_size, y_size)}")
    left, bottom = (
        parse_number(fields[f"{axis}llcenter"]) - size / 2
        if f"{axis}llcenter" in fields
        else parse_number(fields[f"{axis}llcorner"])
        for axis, size in (("x", x_size), ("y", y_size))
    )
    transform = Affine(x_size, 0, left, 0, -y_size, bottom + shape[0] * y_size)
    nodata, null_text = parse_nodata(fields.get("nodata_value", fields.get("nodata")))
    return TextHeader("AAIGrid", shape, transform, length, "xllcenter" in fields, nodata, null_text)


def parse_grass_coordinate(text: str) -> float:
    """Parse a number, or degrees as GRASS writes them: 45:30:15N."""
    sign = -1 if text[-1:].upper() in "SW" or text.startswith("-") else 1
    parts = text.rstrip("NSEWnsew").lstrip("-").split(":")
    return sign * sum(parse_number(part) / 60**index for index, part in enumerate(parts))


def parse_grass_header(fields: dict[str, str], length: int) -> TextHeader:
    shape = (parse_count(fields["rows"]), parse_count(fields["cols"]))
    north, south, east, west = (parse_grass_coordinate(fields[key]) for key in ("north", "south", "east", "west"))
    east += 360 if east < west and fields["east"][-1].upper() == "W" else 0
    transform = Affine((east - west) / shape[1], 0, west, 0, (south - north) / shape[0], north)
    nodata, null_text = parse_nodata(fields.get("null"))
    scale = parse_number(fields.get("multiplier", "1"))
    return TextHeader("GRASSASCIIGrid", shape, transform, length, False, nodata, null_text, scale)


def build_node_transform(shape: tuple[int, int], west: float, east: float, south: float, north: float) -> Affine:
    """Return the geotransform of a grid whose outermost cell centres lie on the given limits."""
    x_size, y_size = (east - west) / (shape[1] - 1), (north - south) / (shape[0] - 1)
    return Affine(x_size, 0, west - x_size / 2, 0, -y_size, north + y_size / 2)


def parse_surfer_header(match: re.Match[str]) -> TextHeader:
    lines = [line.replace('"', "").strip(" \t,;") for line in match[1].split("\n") if line.strip()]
    pairs = [re.split(r",?[\s;]+" if re.search(r"[\s;]", line) else ",", line) for line in lines]
    (width, height), (west, east), (south, north), _ = pairs
    shape = (parse_count(height), parse_count(width))
    transform = build_node_transform(shape, *map(parse_number, (west, east, south, north)))
    return TextHeader("GSAG", shape, transform, match.end(), nodata=SURFER_BLANK)


def parse_zmap_header(match: re.Match[str]) -> TextHeader:
    lines = [[field.strip() for field in line.split(",")] for line in match[1].split("\n") if line[:1] not in "!"]
    shape = (parse_count(lines[1][0]), parse_count(lines[1][1]))
    transform = build_node_transform(shape, *map(parse_number, lines[1][2:6]))
    nodata, null_text = parse_nodata(lines[0][1] or lines[0][2])
    # As in Fortran, fields without a decimal point have the header's number of implied decimals.
    scale = 1.0 if "." in match.string[match.end() :] else 10.0 ** -int(lines[0][3] or 0)
    return TextHeader("ZMap", shape, transform, match.end(), True, nodata, null_text, scale)
