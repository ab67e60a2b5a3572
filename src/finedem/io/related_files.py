"""The other files of a dataset: those of an input must be protected, and those of a replaced output removed."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from finedem.io.atomic import PathLike
from finedem.io.gdal_runtime import GDAL_ERRORS, configure_gdal, open_dataset

# GDAL's sidecars that replace the raster's extension. Another raster with the same stem may own them.
REPLACING_SIDECAR_SUFFIXES = (".prj", ".tfw", ".tifw", ".wld", ".tab", ".rrd", ".aux", ".stx", ".hdr", ".clr", ".ige")


def list_dataset_files(path: PathLike) -> list[Path]:
    with configure_gdal(), suppress(*GDAL_ERRORS), open_dataset(Path(path)) as dataset:
        return [Path(name) for name in dataset.files]
    return []


def expand_input_paths(input_paths: Iterable[PathLike], output_path: PathLike) -> list[Path]:
    """Add the sources of each VRT, and the sidecars of each input that shares the output's stem."""
    paths = dict.fromkeys(map(Path, input_paths))
    pending, stem = list(paths), Path(output_path).stem
    while pending:
        path = pending.pop()
        if (path.suffix.lower() == ".vrt" or path.stem == stem) and path.is_file():
            new_paths = [each for each in map(Path.resolve, list_dataset_files(path)) if each not in paths]
            paths |= dict.fromkeys(new_paths)
            pending += [each for each in new_paths if each.suffix.lower() == ".vrt"]
    return list(paths)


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
