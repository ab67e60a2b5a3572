"""From the paths that users give to the datasets that they mean: directories, archives and header files."""

import glob
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO

from finedem.core.errors import FinedemError, InputNotFoundError, InvalidInputError
from finedem.io.atomic import PathLike

RASTER_SUFFIXES = {
    *(".tif", ".tiff", ".geotiff", ".gtiff", ".hgt", ".dt0", ".dt1", ".dt2", ".dem", ".asc", ".agr", ".grd", ".flt"),
    *(".bil", ".bsq", ".bip", ".img", ".sdat", ".nc", ".nc4", ".cdf", ".bag", ".rst", ".ter", ".bt", ".zmap", ".ers"),
    *(".cub", ".jp2", ".hf2"),
}
# Beside the formats above, these are usually a preview, a footprint, a second copy or an index of the same tiles.
FALLBACK_SUFFIXES = ({".xyz"}, {".zip"}, {".vrt"}, {".png", ".webp"}, {".gpkg"}, {".txt", ".csv"})
# The quality layers that Copernicus, ASTER, NASADEM and AW3D30 ship beside each tile.
QUALITY_LAYER_PATTERN = re.compile(r"[._](num|swb|msk|stk|edm|flm|hem|wbm|ql|dem_ql|dem_abs_ql)(\.|$)", re.IGNORECASE)
COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
DATA_SUFFIXES_BY_HEADER = {".sgrd": (".sdat",), ".hdr": (".flt", ".bil", ".bsq", ".bip", ".dem", ".img", ".dat", "")}
ELEVATION_NAME_PATTERN = re.compile(
    r"z|elev(ation)?|height|alt(itude)?|surface_altitude|de?[mt]m?|dsm|topo(graphy)?|orog|bathy(metry)?|rose|band1",
    re.IGNORECASE,
)
GDAL_NAME_PATTERN = re.compile(r"/vsi|[A-Za-z][\w+]+:")  # A virtual path, a URL, or DRIVER:"file":layer.


@dataclass(frozen=True)
class Location:
    """A local file, possibly compressed, or a member of a zip archive."""

    path: Path
    member: str | None = None

    @property
    def dataset_name(self) -> str:
        if self.member:
            return f"/vsizip/{self.path}/{self.member}"
        return f"/vsigzip/{self.path}" if self.path.suffix.lower() == ".gz" else str(self.path)

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        if self.member:
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as stream:
                yield stream
        else:
            module_name = COMPRESSION_MODULES.get(self.path.suffix.lower(), "io")
            with import_module(module_name).open(self.path, "rb") as stream:
                yield stream

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        with self.open_stream() as stream, decode_text(stream) as file:
            yield file

    def list_siblings(self, suffix: str) -> list[Location]:
        """Return where a sidecar with `suffix` can be."""
        spellings = (suffix, suffix.upper())
        if self.member:
            return [Location(self.path, str(PurePosixPath(self.member).with_suffix(each))) for each in spellings]
        path = self.path.with_suffix("") if self.path.suffix.lower() in COMPRESSION_MODULES else self.path
        return [Location(path.with_suffix(each)) for each in spellings]


def decode_text(stream: IO[bytes]) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8-sig", "replace")


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FinedemError:
        raise
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        raise InvalidInputError(f"cannot read {name} ({error}): copy or download it again") from error


def is_gdal_name(path: PathLike) -> bool:
    return bool(GDAL_NAME_PATTERN.match(os.fspath(path))) and not os.path.lexists(path)


def locate_dataset(path: PathLike, variable: str | None) -> Location:
    name, local_path = os.fspath(path), Path(path).absolute()
    if not name or not local_path.exists():
        raise InputNotFoundError(f"{name or 'the empty path'} does not exist")
    if not os.access(local_path, os.R_OK):
        raise InvalidInputError(f"cannot read {name}: permission denied")
    if local_path.is_dir():
        if not is_dataset_directory(local_path):
            raise InvalidInputError(f"{name} is a directory: name one raster in it")
        return Location(local_path)
    if not local_path.is_file():
        raise InvalidInputError(f"{name} is a pipe or a device, and a raster is read by windows: save it to a file")
    if local_path.stat().st_size == 0:
        raise InvalidInputError(f"{name} is empty: copy or download it again")
    suffix = local_path.suffix.lower()
    if suffix == ".zip":
        return Location(local_path, choose_member(local_path, name, variable))
    data_paths = (
        local_path.with_suffix(spelling)
        for data_suffix in DATA_SUFFIXES_BY_HEADER.get(suffix, ())
        for spelling in (data_suffix, data_suffix.upper())
    )
    return Location(next(filter(Path.is_file, data_paths), local_path))


def choose_member(path: Path, name: str, variable: str | None) -> str:
    with zipfile.ZipFile(path) as archive:
        members = select_raster_names(archive.namelist())
    if not members:
        raise InvalidInputError(f"{name} holds no file with a raster's extension: extract it, and name the raster")
    return choose_layer(name, members, variable)


def choose_layer(name: str, layers: list[str], variable: str | None) -> str:
    """Return the variable, table or archive member that is named, or else the only one that can be elevation."""
    if variable is not None:
        matches = [layer for layer in layers if variable in (layer, PurePosixPath(layer).name)]
    else:
        matches = layers if len(layers) == 1 else list(filter(ELEVATION_NAME_PATTERN.fullmatch, layers))
    if len(matches) == 1:
        return matches[0]
    cause = f"holds {len(layers)} rasters" if variable is None else f"has no variable {variable!r}"
    choices = ", ".join(layers[:10]) + (", ..." if len(layers) > 10 else "")
    raise InvalidInputError(f"{name} {cause}: pass --variable with one of {choices}")


def is_dataset_directory(path: Path) -> bool:
    """Return whether `path` is an Arc/Info grid or a Zarr store."""
    return any((path / name).exists() for name in ("hdr.adf", "HDR.ADF", ".zarray", ".zgroup", "zarr.json"))


def select_raster_names(names: Iterable[str]) -> list[str]:
    """Return those of a directory's or an archive's relative paths that are DEMs, judging by name."""
    suffixes = {}
    for name in sorted(names):
        path = PurePosixPath(name.lower())
        if any(part.startswith((".", "__macosx")) for part in path.parts):
            continue
        if path.suffix in (*COMPRESSION_MODULES, ".zip") and path.with_suffix("").suffix in RASTER_SUFFIXES | {".xyz"}:
            path = path.with_suffix("")
        suffixes[name] = ".tif" if path.name == "hdr.adf" else path.suffix
    for group in (RASTER_SUFFIXES, *FALLBACK_SUFFIXES):
        if selected := [name for name, suffix in suffixes.items() if suffix in group]:
            return [name for name in selected if not QUALITY_LAYER_PATTERN.search(Path(name).name)] or selected
    return []


def find_raster_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Replace each directory by the rasters in it or, if it has none, in its subdirectories. Drop repeats."""
    return [Path(path) for path in expand_directories(paths)]


def expand_directories(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """As `find_raster_paths`, but a URL stays a string, because Path would collapse its double slash."""
    expanded: dict[str, PathLike] = {}
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        is_collection = Path(path).is_dir() and not is_dataset_directory(Path(path))
        for member_path in list_directory(Path(path)) if is_collection else expand_wildcards(path):
            expanded.setdefault(os.path.realpath(member_path), member_path)
    if not expanded:
        raise InvalidInputError("no input was given: name a raster or a directory of rasters")
    return list(expanded.values())


def expand_wildcards(path: PathLike) -> list[PathLike]:
    """Windows shells and Python callers pass tiles/*.tif as it is."""
    name = os.fspath(path)
    is_pattern = "*" in name and not is_gdal_name(name.removeprefix(Path(name).drive)) and not os.path.lexists(name)
    matches = sorted(glob.glob(name)) if is_pattern else []  # noqa: PTH207
    return [*matches] or [path]


def list_directory(directory: Path) -> list[Path]:
    for pattern in ("*", "**/*"):
        names = (path.relative_to(directory).as_posix() for path in directory.glob(pattern) if not path.is_dir())
        selected = select_raster_names(names)
        if selected and (pattern != "*" or not all(name.lower().endswith((".txt", ".csv")) for name in selected)):
            return [directory / name for name in selected]
    raise InvalidInputError(
        f"{directory} holds no file with a raster's extension (.tif, .hgt, .asc, ...): name the files"
    )
