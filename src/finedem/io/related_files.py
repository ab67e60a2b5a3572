"""The other files of a dataset: those of an input must be protected, and those of a replaced output removed."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from finedem.io.gdal_runtime import GDAL_ERRORS, configure_gdal, open_dataset

if TYPE_CHECKING:
    from finedem.io.atomic import PathLike

# GDAL's sidecars that replace the raster's extension. Another raster with the same stem may own them.
REPLACING_SIDECAR_SUFFIXES = (".prj", ".tfw", ".tifw", ".wld", ".tab", ".rrd", ".aux", ".stx", ".hdr", ".clr", ".ige")


def list_dataset_files(path: PathLike) -> list[Path]:
    if Path(path).suffix.lower() in (".xyz", ".csv"):  # GDAL would parse the whole table to open it.
        return [Path(path), Path(path).with_suffix(".prj")]
    with configure_gdal(), suppress(*GDAL_ERRORS), open_dataset(Path(path)) as dataset:
        return [Path(name) for name in dataset.files]
    return []


def identify_files(paths: Iterable[PathLike]) -> set[tuple[int, int]]:
    """Return the device and inode of each path that exists. Links to one file share them."""
    identities = set()
    for path in map(Path, paths):
        with suppress(OSError):
            status = path.stat()
            identities.add((status.st_dev, status.st_ino))
    return identities


class InputFiles(tuple["PathLike", ...]):
    """Input paths, indexed on first use. Pass one instance to every writer of a job that has many outputs."""

    def __new__(cls, paths: Iterable[PathLike] = ()) -> Self:
        return paths if isinstance(paths, cls) else super().__new__(cls, paths)

    def __reduce__(self) -> tuple:
        return InputFiles, (tuple(self),)  # Another host has other inodes.

    @cached_property
    def identities(self) -> set[tuple[int, int]]:
        """Those of the paths, and of the sources of each VRT."""
        paths = pending = {Path(path) for path in self}
        while pending:
            virtual_paths = (path for path in pending if path.suffix.lower() == ".vrt")
            pending = {source.resolve() for path in virtual_paths for source in list_dataset_files(path)} - paths
            paths = paths | pending
        return identify_files(paths)

    @cached_property
    def paths_by_stem(self) -> dict[str, list[Path]]:
        paths_by_stem: dict[str, list[Path]] = {}
        for path in map(Path, self):
            paths_by_stem.setdefault(path.name.partition(".")[0], []).append(path)
        return paths_by_stem

    def includes_file(self, path: Path) -> bool:
        """Return whether `path` is an input, a source of an input or a sidecar of an input."""
        identity = identify_files([path])
        if identity & self.identities:
            return True
        namesakes = self.paths_by_stem.get(path.name.partition(".")[0], ())
        siblings = (each for each in namesakes if each.parent.resolve() == path.parent.resolve())
        return any(identity & identify_files(list_dataset_files(each)) for each in siblings)


def list_replacing_sidecars(path: Path) -> list[Path]:
    """Return the sidecars, such as dem.prj and dem.tfw, that the existing raster at `path` alone uses."""
    if not path.is_file() or not any(path.with_suffix(suffix).exists() for suffix in REPLACING_SIDECAR_SUFFIXES):
        return []
    namesakes = [each for each in path.parent.iterdir() if each.stem == path.stem and each != path]
    sidecar_paths = {each for each in namesakes if each.suffix.lower() in REPLACING_SIDECAR_SUFFIXES}
    owned_paths = sidecar_paths.intersection(list_dataset_files(path))
    for other in set(namesakes) - sidecar_paths:
        # A file that is no raster, such as a shapefile, may use the .prj.
        owned_paths -= set(list_dataset_files(other) or [path.with_suffix(".prj")])
    return sorted(owned_paths)
