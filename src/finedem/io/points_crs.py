"""The CRS and the elevation unit of a LAS header.

laspy's `parse_crs` reads only the EPSG code among the GeoTIFF keys. It ignores the unit and vertical keys, and takes a
user-defined projection for its geographic base. So the keys go to GDAL instead, inside a one-cell TIFF.
"""

import math
import re
import struct
import warnings
from contextlib import suppress

import laspy
import pyproj
import rasterio
from rasterio.errors import NotGeoreferencedWarning

WKT_RECORD, KEY_RECORD = 2112, 34735
GEOTIFF_RECORD_TYPES = {KEY_RECORD: (3, 2), 34736: (12, 8), 34737: (2, 1)}  # The TIFF type and its size, by tag.
MODEL_TYPE_KEY, GEOGRAPHIC_KEY, PROJECTED_KEY, VERTICAL_UNIT_KEY = 1024, 2048, 3072, 4099
GEOGRAPHIC_MODEL = 2
UNITS = {9001: ("metre", 1.0), 9002: ("foot", 0.3048), 9003: ("US survey foot", 1200 / 3937)}
# Also finds a vertical CRS nested in the projected one, which some writers produce and PROJ skips.
VERTICAL_UNIT_PATTERN = re.compile(r'VERT_?(?:CS|CRS)\[.*?UNIT\["([^"]+)"', re.DOTALL)


def build_tiff(records: dict[int, bytes]) -> bytes:
    """Return a TIFF of one cell that carries the GeoTIFF records."""
    # Width, height, bits per sample, photometric interpretation, strip offset and strip size.
    entries = [(256, 3, 1, 1), (257, 3, 1, 1), (258, 3, 1, 8), (262, 3, 1, 1), (273, 4, 1, 8), (279, 4, 1, 1)]
    body = bytes(8)
    for tag, (tiff_type, size) in GEOTIFF_RECORD_TYPES.items():
        if content := records.get(tag):
            if size == 1:  # LAS ends each string with NUL, and GeoTIFF with |.
                content = content.replace(b"\0", b"|") + bytes(8)
            entries.append((tag, tiff_type, len(content) // size, 8 + len(body)))
            body += content + bytes(-len(content) % 8)
    directory = struct.pack("<H", len(entries)) + b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return struct.pack("<2sHI", b"II", 42, 8 + len(body)) + body + directory + bytes(4)


def parse_geotiff_keys(records: dict[int, bytes]) -> tuple[str | None, int | None]:
    """Return the keys' WKT, and the EPSG code of their vertical unit."""
    content = records[KEY_RECORD]
    entries = struct.iter_unpack("<4H", content[8 : len(content) // 8 * 8])
    keys = {entry[0]: entry for entry in entries if entry[0]}  # Some writers end the list with a null key.
    if not keys:
        return None, None
    if GEOGRAPHIC_KEY in keys and PROJECTED_KEY not in keys:
        keys.setdefault(MODEL_TYPE_KEY, (MODEL_TYPE_KEY, 0, 1, GEOGRAPHIC_MODEL))
    directory = b"".join(struct.pack("<4H", *entry) for entry in [(1, 1, 0, len(keys)), *sorted(keys.values())])
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.Env(GTIFF_REPORT_COMPD_CS=True),
        rasterio.MemoryFile(build_tiff(records | {KEY_RECORD: directory})) as file,
        file.open() as dataset,
    ):
        wkt = dataset.crs.to_wkt() if dataset.crs else None
    return wkt, keys[VERTICAL_UNIT_KEY][3] if VERTICAL_UNIT_KEY in keys else None


def find_unit_code(wkt: str) -> int | None:
    """Return the EPSG code of the vertical unit that `wkt` names. Its name is more reliable than its factor."""
    match = VERTICAL_UNIT_PATTERN.search(wkt)
    name = match[1].lower() if match else ""
    if re.search("foot|feet|ft", name):
        return 9003 if "us" in name or "survey" in name else 9002
    return 9001 if re.fullmatch("m|met(re|er)s?", name) else None


def drop_false_code(crs: pyproj.CRS) -> pyproj.CRS:
    """Remove an EPSG code whose unit the file overrides. A GeoTIFF would store the code alone, and lose the unit."""
    definition = crs.to_json_dict()
    identifier = definition.pop("id", {})
    if crs.is_projected and identifier.get("authority") == "EPSG":
        with suppress(pyproj.exceptions.CRSError):
            if has_unit(pyproj.CRS.from_epsg(identifier["code"]), crs.axis_info[0].unit_conversion_factor):
                return crs
        return pyproj.CRS(definition | {"name": f"{crs.name} ({crs.axis_info[0].unit_name})"})
    return crs


def has_unit(crs: pyproj.CRS, factor: float) -> bool:
    return math.isclose(crs.axis_info[0].unit_conversion_factor, factor, rel_tol=1e-8)


def find_vertical_crs(vertical: pyproj.CRS, factor: float) -> pyproj.CRS | None:
    """Return a vertical CRS with the datum of `vertical` and a unit of `factor` metres, that a GeoTIFF can store.

    Files in feet often cite the metric code of their datum. A vertical CRS without a code is read back in metres.
    """
    if has_unit(vertical, factor) and (factor == 1 or "id" in vertical.to_json_dict()):
        return vertical
    datum = (vertical.source_crs or vertical).datum
    for code in pyproj.get_codes("EPSG", "VERTICAL_CRS"):
        candidate = pyproj.CRS.from_epsg(code)
        if candidate.datum == datum and has_unit(candidate, factor) and candidate.axis_info[0].direction == "up":
            return candidate
    return None


def correct_units(crs: pyproj.CRS, unit_code: int | None) -> tuple[pyproj.CRS, list[str]]:
    if not crs.is_compound:
        return drop_false_code(crs), []
    horizontal, stated = drop_false_code(crs.sub_crs_list[0]), crs.sub_crs_list[-1]
    if stated.datum and stated.datum.name == "unknown":  # The keys state only a unit.
        return horizontal, []
    vertical = find_vertical_crs(stated, UNITS[unit_code][1]) if unit_code else stated
    if vertical is None:
        return horizontal, [f"no EPSG code has {stated.name} in the file's unit, so the output states only the unit"]
    return pyproj.crs.CompoundCRS(f"{horizontal.name} + {vertical.name}", [horizontal, vertical]), []


def read_las_crs(header: laspy.LasHeader) -> tuple[str | None, str | None, list[str]]:
    """Return the WKT, the elevations' unit, and notices."""
    all_records = [*header.vlrs, *(header.evlrs or ())]
    records = {item.record_id: item.record_data_bytes() for item in all_records if item.user_id == "LASF_Projection"}
    wkt: str | None = records.get(WKT_RECORD, b"").decode(errors="replace").strip("\0 \r\n'")
    unit_code = None
    if KEY_RECORD in records and not (wkt and header.global_encoding.wkt):  # That bit says which record is valid.
        key_wkt, unit_code = parse_geotiff_keys(records)
        wkt = key_wkt or wkt
    if unit_code not in UNITS:
        unit_code = find_unit_code(wkt or "")
    unit = UNITS[unit_code][0] if unit_code else None
    if not wkt:
        return None, unit, []
    try:
        crs = pyproj.CRS(wkt)
    except pyproj.exceptions.CRSError:
        return None, unit, ["its CRS record is not valid WKT, and is ignored"]
    if crs.is_engineering and "unnamed" in crs.name.lower():  # GDAL's result for keys that state only a unit.
        return None, unit, []
    if unit is None and len(crs.axis_info) > 2:
        unit = crs.axis_info[-1].unit_name
    crs, notices = correct_units(crs, unit_code)
    return crs.to_wkt(), unit, notices
