import struct

import laspy
import numpy as np
import pyproj
import pytest
import rasterio

from finedem import FinedemError, grid_file
from finedem.io.points import open_points
from tests.support import read_dem

US_FOOT = 1200 / 3937


def write_las(path, classes=2, z=100.0, records=(), version="1.2", withheld=False, x_offset=0):
    """Write 400 points on a lattice. The other arguments are broadcast or repeated over them."""
    las = laspy.create(point_format=1 if version == "1.2" else 6, file_version=version)
    las.header.offsets, las.header.scales = [500_000, 4_000_000, 0], [0.001] * 3
    las.header.global_encoding.wkt = version == "1.4"
    las.vlrs.extend(laspy.VLR("LASF_Projection", record_id, record_data=data) for record_id, data in records)
    rows, columns = np.indices((20, 20)).reshape(2, -1)
    las.x, las.y, las.z = 500_000 + x_offset + columns, 4_000_000 + rows, np.resize(z, 400)
    las.classification, las.withheld = np.resize(classes, 400), np.resize(withheld, 400).astype(np.uint8)
    las.write(path)
    return path


def build_key_record(keys):
    entries = [(1, 1, 0, len(keys))]
    entries += [(key, *value) if isinstance(value, tuple) else (key, 0, 1, value) for key, value in keys.items()]
    return 34735, np.array(entries, "<u2").tobytes()


def grid_and_describe(path):
    grid_file(path, path.with_suffix(".tif"), method="idw")
    with rasterio.open(path.with_suffix(".tif")) as dataset:
        return dataset.crs and pyproj.CRS(dataset.crs.to_wkt()), dataset.units[0]


@pytest.mark.parametrize(("name", "version"), [("a.las", "1.2"), ("a.laz", "1.2"), ("a.LAZ", "1.4")])
@pytest.mark.parametrize(
    ("classes", "withheld", "selection", "expected"),
    [
        ([2, 2, 5], False, None, 100),
        ([1, 1, 7], False, None, 100),
        ([2, 2, 2], [False, False, True], None, 100),
        ([2, 2, 5], False, "5", 130),
    ],
)
def test_class_selection(tmp_path, name, version, classes, withheld, selection, expected):
    path = write_las(tmp_path / name, classes, [100, 100, 130], version=version, withheld=withheld)
    grid_file(path, tmp_path / "dem.tif", method="idw", classes=selection)
    np.testing.assert_allclose(read_dem(tmp_path / "dem.tif"), expected)


def test_all_classes_and_absent_class(tmp_path):
    path = write_las(tmp_path / "a.las", [2, 5])
    assert grid_file(path, tmp_path / "dem.tif", method="idw", classes="all").point_count == 400
    with pytest.raises(FinedemError, match="has 0 of class 9"):
        grid_file(path, tmp_path / "other.tif", classes=[9])


@pytest.mark.parametrize(
    ("keys", "code", "unit"),
    [({3072: 32632}, 32632, None), ({1024: 1, 3072: 32632, 4099: 9001}, 32632, "metre"), ({2048: 4326}, 4326, None)],
)
def test_epsg_keys(tmp_path, keys, code, unit):
    source = open_points(write_las(tmp_path / "a.las", records=[build_key_record(keys)]))
    assert (pyproj.CRS(source.crs).to_epsg(), source.unit) == (code, unit)


def test_unit_keys_override_metric_codes(tmp_path):
    record = build_key_record({1024: 1, 3072: 26995, 3076: 9003, 4096: 5703, 4099: 9003})
    crs, unit = grid_and_describe(write_las(tmp_path / "a.las", records=[record]))
    assert [axis.unit_conversion_factor for axis in crs.axis_info] == pytest.approx([US_FOOT] * 3)
    assert unit == "US survey foot"
    position = pyproj.Proj(crs.to_2d())(-90, 33)
    assert np.multiply(position, US_FOOT) == pytest.approx(pyproj.Proj(26995)(-90, 33))


def test_datum_without_a_code_in_feet_keeps_the_unit(tmp_path):
    path = write_las(tmp_path / "a.las", records=[build_key_record({1024: 1, 3072: 32632, 4096: 3855, 4099: 9002})])
    crs, unit = grid_and_describe(path)
    assert (crs.to_epsg(), unit) == (32632, "foot")
    assert "EGM2008" in open_points(path).notices[0]


def test_user_defined_projection_is_not_taken_for_its_geographic_base(tmp_path):
    parameters = {key: (34736, 1, index) for index, key in enumerate((3080, 3081, 3082, 3083, 3092))}
    keys = {1024: 1, 2048: 4326, 3072: 32767, 3074: 32767, 3075: 1, 3076: 9001} | parameters
    records = [build_key_record(keys), (34736, struct.pack("<5d", 9, 0, 500_000, 0, 0.9996))]
    crs, _ = grid_and_describe(write_las(tmp_path / "a.las", records=records))
    assert pyproj.Proj(crs)(10, 45) == pytest.approx(pyproj.Proj(32632)(10, 45))


def test_wkt_bit_selects_the_wkt_record(tmp_path):
    wkt = pyproj.CRS("EPSG:2991+6360").to_wkt("WKT1_GDAL")
    records = [build_key_record({3072: 32632}), (2112, wkt.encode() + b"\0")]
    crs, unit = grid_and_describe(write_las(tmp_path / "a.laz", records=records, version="1.4"))
    assert ([part.to_epsg() for part in crs.sub_crs_list], unit) == ([2991, 6360], "US survey foot")


def test_nested_vertical_crs_gives_its_unit_by_name(tmp_path):
    vertical = 'VERTCS["NAVD88",VERT_DATUM["NAVD88",2005],UNIT["US survey foot",1.0]]'
    wkt = f"{pyproj.CRS(2903).to_wkt('WKT1_GDAL')[:-1]},{vertical}]"
    crs, unit = grid_and_describe(write_las(tmp_path / "a.las", records=[(2112, wkt.encode())], version="1.4"))
    assert (crs.to_epsg(), unit) == (2903, "US survey foot")


def test_invalid_wkt_is_reported(tmp_path):
    source = open_points(write_las(tmp_path / "a.las", records=[(2112, b"PROJCS[")], version="1.4"))
    assert source.crs is None
    assert "not valid WKT" in source.notices[0]


def test_tiles_in_a_directory_form_one_grid(tmp_path):
    for index in range(2):
        write_las(tmp_path / f"{index}.laz", records=[build_key_record({3072: 32632})], x_offset=20 * index)
    assert grid_file(tmp_path, tmp_path / "dem.tif", method="idw").shape == (20, 40)
    write_las(tmp_path / "2.laz", records=[build_key_record({3072: 32633})])
    with pytest.raises(FinedemError, match="differ in CRS"):
        grid_file(tmp_path, tmp_path / "other.tif")


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("stop", [0, 50, 200, -280, -100])
def test_truncated_file_is_refused(tmp_path, name, stop):
    path = write_las(tmp_path / name, z=np.random.default_rng(0).uniform(0, 99, 400))
    path.write_bytes(path.read_bytes()[:stop])
    with pytest.raises(FinedemError, match="truncated"):
        grid_file(path, tmp_path / "dem.tif")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(107, 2**32 - 1, "past the limit"), (107, 10**9, "truncated"), (100, 2**31, "damaged")],
)
def test_header_that_claims_too_much_is_refused(tmp_path, name, offset, value, message):
    path = write_las(tmp_path / name)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, offset, value)
    path.write_bytes(content)
    with pytest.raises(FinedemError, match=message):
        grid_file(path, tmp_path / "dem.tif")
