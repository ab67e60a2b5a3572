"""Decides which columns of a table hold x, y and z."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from finedem.core.errors import InvalidInputError

# Each role's names, in groups of decreasing priority.
LONGITUDE_NAMES, LATITUDE_NAMES = ("lon", "long", "lng", "longitude"), ("lat", "latitude")
DEPTH_NAMES = ("depth", "sounding", "tiefe", "profondeur", "profundidad")
ROLE_NAMES = (
    (("x", "easting", "eastings", "east", "rechtswert", "ostwert", "ost", "este", "est"), ("e",), LONGITUDE_NAMES),
    (("y", "northing", "northings", "north", "hochwert", "nordwert", "nord", "norte"), ("n",), LATITUDE_NAMES),
    (
        ("z", "elevation", "elev", "ele", "elv", "el", "rl"),
        ("height", "altitude", "alt", "level", "bathymetry", "topography", "höhe", "hoehe", "cota", "quota"),
        ("h",),
        DEPTH_NAMES,
    ),
)
CLASS_NAMES = ("classification",)
UNIT_WORDS = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters", "masl"), "metre"),
    **dict.fromkeys(("ft", "foot", "feet"), "foot"),
    **dict.fromkeys(("usft", "ftus", "sft", "us"), "US survey foot"),
    **dict.fromkeys(("cm",), "centimetre"),
    **dict.fromkeys(("mm",), "millimetre"),
    **dict.fromkeys(("km",), "kilometre"),
}
# Words that do not change what a column means. Any other does: z_error is not z.
QUALIFIERS = {
    *UNIT_WORDS,
    *("deg", "degree", "degrees", "dd", "decimal", "survey", "in", "value"),
    *("coord", "coords", "coordinate", "pos", "position", "point", "pt", "local", "grid", "gps", "utm", "wgs"),
    *(
        "ground",
        "surface",
        "water",
        "centroid",
        "low",
        "high",
        "msl",
        "amsl",
        "asl",
        "navd",
        "ortho",
        "orthometric",
        "ellipsoidal",
        "ellipsoid",
    ),
}


@dataclass(frozen=True)
class Columns:
    indices: tuple[int, ...]  # Of x, y, z and, where there is one, the class.
    names: tuple[str, ...] = ("x", "y", "z")

    @property
    def is_longitude_latitude(self) -> bool:
        return normalize_name(self.names[0]) in LONGITUDE_NAMES and normalize_name(self.names[1]) in LATITUDE_NAMES

    @property
    def is_depth(self) -> bool:
        return normalize_name(self.names[2]) in DEPTH_NAMES

    @property
    def unit(self) -> str | None:
        units = {UNIT_WORDS[word] for word in split_words(self.names[2]) if word in UNIT_WORDS}
        return min(units, default=None)  # "US survey foot" sorts before "foot".


def split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z][a-z]|[XYZ]$)", " ", name).lower())


def normalize_name(name: str) -> str:
    """Return a column's name without its case, punctuation, unit and datum: `Elev. (m)` and `elev_m` give `elev`."""
    words = split_words(re.sub(r"(?<=.)[(\[].*[)\]]", "", name))
    words = [word for word in words if word not in QUALIFIERS and not re.fullmatch(r"[a-z]*\d\d+[a-z]?", word)]
    return " ".join(words[:1] if words[1:] in (["n"], ["e"], ["north"], ["east"]) else words).removesuffix("coord")


def find_role_candidates(names: Sequence[str]) -> list[list[int]]:
    """Return, for each of x, y and z, the indices of the names with the highest priority."""
    normalized = [normalize_name(name) for name in names]
    matches = [
        [[index for index, name in enumerate(normalized) if name in group] for group in groups] for groups in ROLE_NAMES
    ]
    # x and y come as a pair: beside lon and lat, a column N is no northing.
    x, y = next((pair for pair in zip(matches[0], matches[1], strict=True) if all(pair)), ([], []))
    return [x, y, next(filter(None, matches[2]), [])]


def add_class_column(indices: Sequence[int], names: Sequence[str]) -> Columns:
    classes = [index for index, name in enumerate(names) if normalize_name(name) in CLASS_NAMES]
    indices = (*indices, *classes[:1])
    return Columns(indices, tuple(names[index] for index in indices))


def match_header(header: Sequence[str]) -> Columns | None:
    """Return the columns that a row names, or None if it names no x and y."""
    x, y, z = find_role_candidates(header)
    if not x:
        return None
    others = [index for index, name in enumerate(header) if name and index not in x + y]
    if not z and len(others) == 1 and not re.search(r"(?i)id|name|point|n[or]\b|num|#", header[others[0]]):
        z = others
    for role, candidates in zip("xyz", (x, y, z), strict=True):
        if len(candidates) != 1:
            problem = "several columns could be" if candidates else "no column is named as"
            names = ", ".join(header[index] for index in candidates or range(len(header)))
            raise InvalidInputError(f"{problem} {role} ({names:.200}): name the columns with --columns X,Y,Z")
    return add_class_column((x[0], y[0], z[0]), header)


def match_roles(request: Sequence[str]) -> Columns | None:
    """Interpret --columns without a header: three column numbers, or the role of each column in turn."""
    if len(request) == 3 and all(entry.isdecimal() and int(entry) > 0 for entry in request):
        return Columns(tuple(int(entry) - 1 for entry in request)) if len(set(map(int, request))) == 3 else None
    candidates = find_role_candidates(request)
    if any(len(indices) != 1 for indices in candidates):
        return None
    return add_class_column([indices[0] for indices in candidates], request)


def match_names(request: Sequence[str], header: Sequence[str]) -> Columns | None:
    """Interpret --columns as the header's names of x, y and z. Return None unless the header has all three."""
    names, entries = ([name.casefold() for name in group] for group in (header, request))
    if len(entries) != 3 or len(set(entries)) != 3 or any(names.count(entry) != 1 for entry in entries):
        return None
    indices = [names.index(entry) for entry in entries]
    roles = match_roles(request)
    # `lat,lon,z` cannot mean that latitude is x. `y,x,z` swaps the axes, unless it only repeats the header.
    if roles and (indices == [0, 1, 2] or normalize_name(request[0]) != "y"):
        indices = [indices[index] for index in roles.indices]
    return add_class_column(indices, header)
