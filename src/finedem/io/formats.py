"""Chooses the reader for a file by its content, and says why a file that has none cannot be read."""

import os
from dataclasses import replace

from finedem.core.errors import InvalidInputError
from finedem.io.atomic import PathLike
from finedem.io.band import ReadOptions, StoredBand, check_band_index
from finedem.io.gdal_band import GdalBand
from finedem.io.gdal_runtime import GDAL_ERRORS, describe_error
from finedem.io.netcdf import GmtBand, is_gmt_grid
from finedem.io.paths import Location, is_gdal_name, locate_dataset, translate_read_errors
from finedem.io.text_band import TextBand
from finedem.io.text_header import parse_header
from finedem.io.xyz import XyzBand, is_table

HEAD_LENGTH = 8192
REMEDIES_BY_SIGNATURE = {
    b"LASF": "it is a point cloud, so run finedem grid on it",
    b"\x0e\x03\x13\x01": "rasterio has no HDF4 driver, so convert it to GeoTIFF with gdal_translate",
    b"\xff\xfe": "it is UTF-16 text, so save it as UTF-8",
    b"\xfe\xff": "it is UTF-16 text, so save it as UTF-8",
    b"II*\0": "it is a truncated or damaged TIFF, so copy or download it again",
    b"II+\0": "it is a truncated or damaged TIFF, so copy or download it again",
    b"MM\0": "it is a truncated or damaged TIFF, so copy or download it again",
    b"version https://git-lfs": "it is a Git LFS pointer, so run git lfs pull",
    b"<!DOCTYPE html": "it is a web page, so log in and download the file again",
}
HGT_REMEDY = "an SRTM tile is located by its name, such as N46E007.hgt, and must be complete"
HEADER_REMEDY = "it needs its header file ({}) beside it, with the same name"
REMEDIES_BY_SUFFIX = {
    ".hgt": HGT_REMEDY,
    ".sdat": HEADER_REMEDY.format(".sgrd"),
    ".rst": HEADER_REMEDY.format(".rdc"),
    **dict.fromkeys((".flt", ".bil", ".bsq", ".bip", ".raw"), HEADER_REMEDY.format(".hdr")),
    **dict.fromkeys((".bz2", ".xz", ".7z", ".rar", ".tar", ".tgz"), "extract it first"),
}
DEFAULT_REMEDY = "check that it is a complete raster, or convert it to GeoTIFF with gdal_translate"


def open_band(path: PathLike, name: str, options: ReadOptions) -> StoredBand:
    if is_gdal_name(path):
        return open_gdal_band(os.fspath(path), name, options, DEFAULT_REMEDY)
    with translate_read_errors(name):
        location = locate_dataset(path, options.variable)
        options = replace(options, variable=None) if location.member else options
        if location.path.is_dir():
            return open_gdal_band(location.dataset_name, name, options, DEFAULT_REMEDY)
        with location.open_stream() as stream:
            head = stream.read(HEAD_LENGTH)
        band = open_single_band_format(location, name, head)
    if band is None:
        return open_gdal_band(location.dataset_name, name, options, suggest_remedy(location, head))
    check_band_index(name, options.bidx, 1)
    if options.encoding or options.variable:
        flag = "--encoding" if options.encoding else "--variable"
        raise InvalidInputError(f"{name} holds one band of plain numbers: omit {flag}")
    return band


def open_single_band_format(location: Location, name: str, head: bytes) -> StoredBand | None:
    """Open the formats that GDAL misreads or lacks."""
    if is_gmt_grid(head) and location.dataset_name == str(location.path):
        return GmtBand(location.path, name)
    if b"\0" in head[:512] or head.startswith(tuple(REMEDIES_BY_SIGNATURE)):
        return None
    with location.open_text() as file:
        text = file.read(HEAD_LENGTH)
    if header := parse_header(text, name):
        return TextBand(location, name, header)
    return XyzBand(location, name) if is_table(location) else None


def open_gdal_band(dataset_name: str, name: str, options: ReadOptions, remedy: str) -> GdalBand:
    try:
        return GdalBand(dataset_name, name, options)
    except UnicodeError as error:
        raise InvalidInputError(f"the path or the metadata of {name!a} is not UTF-8: rename or rewrite it") from error
    except GDAL_ERRORS as error:
        cause = describe_error(error).replace(dataset_name, name)
        cause = "no driver recognizes it" if "not recognized as" in cause else cause
        raise InvalidInputError(f"cannot open {name} as a raster ({cause}): {remedy}") from error


def suggest_remedy(location: Location, head: bytes) -> str:
    remedies = [remedy for signature, remedy in REMEDIES_BY_SIGNATURE.items() if head.startswith(signature)]
    suffixes = reversed(location.path.suffixes)
    remedies += [REMEDIES_BY_SUFFIX[suffix.lower()] for suffix in suffixes if suffix.lower() in REMEDIES_BY_SUFFIX]
    return remedies[0] if remedies else DEFAULT_REMEDY
