"""Opens a file of survey points: LAS, LAZ or a text table."""

import os
from collections.abc import Iterable
from pathlib import Path

from finedem.core.errors import InputNotFoundError, InvalidInputError
from finedem.core.point_source import PointSource
from finedem.io.atomic import PathLike
from finedem.io.points_text import TableOptions, TextPointSource

LAS_SIGNATURE = b"LASF"
LAS_SUFFIXES = (".las", ".laz")
DIRECTORY_SUFFIXES = (*LAS_SUFFIXES, ".csv", ".xyz", ".pts")  # A .txt beside a survey is as often its notes.


def find_point_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the files that `paths` name. A directory stands for its LAS and LAZ files, or else for its tables."""
    found = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not os.path.isdir(path):  # noqa: PTH112
            found.append(path)
            continue
        members = sorted(member for member in path.glob("[!.]*") if member.suffix.lower() in DIRECTORY_SUFFIXES)
        if not members:
            raise InvalidInputError(f"the directory {path} has no {', '.join(DIRECTORY_SUFFIXES)} file")
        found += [member for member in members if member.suffix.lower() in LAS_SUFFIXES] or members
    if not found:
        raise InvalidInputError("no input file was given")
    return found


def open_points(path: PathLike, options: TableOptions | None = None) -> PointSource:
    path, options = Path(path), options or TableOptions()
    try:
        if path.exists() and not path.is_file():
            raise InvalidInputError(f"{path} is not a regular file, and points may be read twice: save them to a file")
        with path.open("rb") as file:
            signature = file.read(len(LAS_SIGNATURE))
    except FileNotFoundError as error:
        raise InputNotFoundError(f"{path} does not exist") from error
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from error
    if signature != LAS_SIGNATURE and path.suffix.lower() not in LAS_SUFFIXES:
        return TextPointSource(path, options)
    if options.columns or options.delimiter or options.decimal:
        raise InvalidInputError(f"--columns, --delimiter and --decimal apply to text tables, and {path} is LAS or LAZ")
    from finedem.io.points_las import LasPointSource

    return LasPointSource(path, is_depth=options.z_positive == "down")
