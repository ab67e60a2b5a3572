import bz2
import gzip
import lzma

import numpy as np
import pyproj
import pytest

from finedem import FinedemError
from finedem.io import points_text
from finedem.io.points import open_points
from finedem.io.points_text import TableOptions

POINTS = np.random.default_rng(0).uniform([500_000, 4_000_000, 1], [501_000, 4_001_000, 1500], (30, 3)).round(2)


def format_rows(template, decimal="."):
    lines = (template.format(x=x, y=y, z=z, i=index + 1) for index, (x, y, z) in enumerate(POINTS))
    return "".join(f"{line.replace('.', decimal)}\n" for line in lines)


CLEAN_ROWS = format_rows("{x},{y},{z}")


@pytest.fixture
def read_table(tmp_path):
    def read_content(content, name="points.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = open_points(tmp_path / name, TableOptions(**options))
        return np.concatenate([np.c_[chunk.x, chunk.y, chunk.z] for chunk in source.read_chunks()])

    return read_content


EQUIVALENT_TABLES = {
    "no header": CLEAN_ROWS,
    "BOM and CRLF": "\ufeff" + ("x,y,z\n" + CLEAN_ROWS).replace("\n", "\r\n"),
    "CR": ("x,y,z\n" + CLEAN_ROWS).replace("\n", "\r"),
    "semicolons and decimal commas": "X;Y;Z\n" + format_rows("{x};{y};{z}", ","),
    "decimal commas without a header": format_rows("{x};{y};{z}", ","),
    "tabs and decimal commas": format_rows("{x}\t{y}\t{z}", ","),
    "spaces and decimal commas": "x y z\n" + format_rows("{x} {y} {z}", ","),
    "quoted decimal commas": "x,y,z\n" + format_rows('"{x}","{y}","{z}"', ","),
    "thousands": "x,y,z\n" + format_rows('"{x:,}","{y:,}","{z:,}"'),
    "European thousands": "x;y;z\n" + format_rows("{x:_};{y:_};{z:_}", ",").replace("_", "."),
    "aligned": format_rows("{x:14} {y:14} {z:9}  "),
    "padded commas": "x, y, z\n" + format_rows("{x}, {y} , {z}"),
    "pipes": format_rows("{x}|{y}|{z}"),
    "exponents": format_rows("{x:.10e} {y:.10e} {z:+.10e}"),
    "title": "Survey of 12, 13, 14, 15 March\n\nx,y,z\n" + CLEAN_ROWS,
    "title without a header": "Survey,,\n,,\n" + CLEAN_ROWS,
    "Excel's separator line": "sep=;\nx;y;z\n" + format_rows("{x};{y};{z}"),
    "blank rows": "x,y,z\n\n" + format_rows("{x},{y},{z}\n,,\n "),
    "comments": "# by the river\n# z y x\n" + format_rows("{z} {y} {x}\n> segment"),
    "no final newline": format_rows("{x} {y} {z:.2f}").strip(),
    "labelled header": "# Columns: x y z\n" + format_rows("{x} {y} {z}"),
    "CloudCompare": "//X,Y,Z\n" + CLEAN_ROWS,
    "units row": "x,y,z\nm,m,m\n" + CLEAN_ROWS,
    "units between spaces": "ID Northing (m) Easting (m) Elev. (m)\n" + format_rows("{i} {y} {x} {z}"),
    "names": "Point,NORTHING,Easting,elev_m,Description\n" + format_rows("{i},{y},{x},{z},top of wall"),
    "initials": "P,N,E,Z,D\n" + format_rows('#{i},{y},{x},{z},12" oak'),
    "qualified names": "POINT_X,POINT_Y,z_error,GroundElevation\n" + format_rows("{x},{y},0.5,{z}"),
    "one other column": "X,Y,band_1\n" + CLEAN_ROWS,
    "Windows-1252": ("Rechtswert;Hochwert;Höhe\n" + format_rows("{x};{y};{z}", ",")).encode("cp1252"),
    "ragged descriptions": "x y z note\n" + format_rows("{x} {y} {z}").replace("\n", " pin 12 west\n", 9),
    "multi-line description": "x,y,z,note\n" + CLEAN_ROWS.replace("\n", ',"two\nlines"\n', 1),
    "colours": format_rows("{x} {y} {z} -1613 52 70 64"),
    "trailing delimiters": format_rows("{x};{y};{z};"),
    "repeated header": "x,y,z\n" + CLEAN_ROWS.replace("\n", "\nx,y,z\n", 2),
    "total row": "id,x,y,z\n" + format_rows("{i},{x},{y},{z}") + "Total,15000000,120000000,20000\n",
}


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_table_gives_the_clean_points(read_table, name):
    np.testing.assert_array_equal(read_table(EQUIVALENT_TABLES[name]), POINTS)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_table(read_table, suffix, module):
    content = module.compress(CLEAN_ROWS.encode())
    np.testing.assert_array_equal(read_table(content, f"points.csv.{suffix}"), POINTS)
    with pytest.raises(FinedemError, match="truncated"):
        read_table(content[:-20], f"points.csv.{suffix}")


def test_pts_count_lines_are_skipped(read_table):
    content = "30\n" + format_rows("{x} {y} {z} 12")
    np.testing.assert_array_equal(read_table(content * 2, "scans.pts"), np.r_[POINTS, POINTS])


@pytest.mark.parametrize(
    ("header", "template", "columns"),
    [
        ("", "{i},{y},{x},{z},pin", "id,y,x,z,description"),
        ("", "{i},{y},{x},{z}", "3,2,4"),
        ("", "{i},{y},{x},{z}", [3, 2, 4]),
        ("a,b,c\n", "{z},{x},{y}", "B,c,a"),
        ("a,b,c\n", "{z},{x},{y}", "z,x,y"),
        ("id,X,Y,Z\n", "{i},{y},{x},{z}", "Y,X,Z"),
        ("y,x,z\n", "{y},{x},{z}", "y,x,z"),
        ("id,north,east,h\n", "{i},{y},{x},{z}", "north,east,h"),
        ("x,y,z_low,z_high\n", "{x},{y},0,{z}", "x,y,z_high"),
    ],
)
def test_columns_option(read_table, header, template, columns):
    np.testing.assert_array_equal(read_table(header + format_rows(template), columns=columns), POINTS)


def test_latitude_longitude_and_depth(tmp_path, read_table):
    content = "Lat,Long,Depth (ft)\n" + format_rows("{y},{x},{z}")
    np.testing.assert_array_equal(read_table(content), POINTS * [1, 1, -1])
    source = open_points(tmp_path / "points.csv")
    assert (source.is_longitude_latitude, source.unit) == (True, "foot")
    assert "negated" in source.notices[0]
    np.testing.assert_array_equal(read_table(content, z_positive="up"), POINTS)
    np.testing.assert_array_equal(read_table(CLEAN_ROWS, z_positive="down"), POINTS * [1, 1, -1])


def test_decimal_option_settles_an_ambiguous_comma(read_table):
    content = "1,234;5,678;9,012\n" * 4
    assert read_table(content, decimal=",")[0].tolist() == [1.234, 5.678, 9.012]
    assert read_table(content, decimal=".")[0].tolist() == [1234, 5678, 9012]


def test_mixed_tabs_and_spaces_need_the_delimiter_option(read_table):
    content = format_rows("{x}  {y}\t{z}")
    with pytest.raises(FinedemError, match="--delimiter space"):
        read_table(content)
    np.testing.assert_array_equal(read_table(content, delimiter="space"), POINTS)


@pytest.mark.parametrize("name", ["multi-line description", "blank rows", "repeated header"])
@pytest.mark.parametrize("batch_size", [1, 7])
def test_batch_size_changes_neither_points_nor_line_numbers(read_table, monkeypatch, name, batch_size):
    monkeypatch.setattr(points_text, "BATCH_SIZE", batch_size)
    content = EQUIVALENT_TABLES[name]
    np.testing.assert_array_equal(read_table(content), POINTS)
    with pytest.raises(FinedemError, match=f"line {content.count('\n') + 1} has"):
        read_table(content + "1,2,high\n")


def test_prj_file_gives_the_crs(tmp_path):
    (tmp_path / "points.xyz").write_text(CLEAN_ROWS)
    (tmp_path / "points.prj").write_text(pyproj.CRS(32632).to_wkt("WKT1_ESRI"))
    assert pyproj.CRS(open_points(tmp_path / "points.xyz").crs).to_epsg() == 32632


def test_missing_elevations_are_nan(read_table):
    assert np.isnan(read_table("x,y,z\n" + CLEAN_ROWS + "1,2,\n3,4,NaN\n")[-2:, 2]).all()


REFUSED_TABLES = {
    "text in a row": ("x,y,z\n" + CLEAN_ROWS + "\n1,2,high\n", "line 33 has 'high'"),
    "text far down": ("x,y,z\n" + CLEAN_ROWS * 100 + "1,2,high\n", "line 3002"),
    "text in the first row": ("1.5,2.5,high\n" + CLEAN_ROWS, "line 1 has 'high'"),
    "text below the header": ("x,y,z\n1.5,low,high\n" + CLEAN_ROWS, "line 2 has 'low'"),
    "spreadsheet error": (CLEAN_ROWS + "#DIV/0!,2,3\n", "line 31"),
    "short row": (CLEAN_ROWS + "1,2\n", "line 31 has 2 fields"),
    "joined rows": (CLEAN_ROWS + "1,2,34,5,6\n", "line 31 has 5 fields"),
    "mixed decimal marks": (format_rows("{x};{y};{z}") + "1,5;2;3\n", "line 31 has '1,5'"),
    "unquoted decimal commas": ("x,y,z\n" + format_rows("{x},{y},{z}", ","), "line 2 has 6 fields"),
    "unquoted decimal commas without a header": (format_rows("{x},{y},{z}", ","), "--columns"),
    "unquoted decimal commas before text": ("x,y,z,note\n" + format_rows("{x},{y},{z},oak", ","), "line 2 has 7"),
    "truncated": (format_rows("{x} {y} {z:.2f}")[:-6], "line 30 stops within a number"),
    "open quote": ("x,y,z,note\n" + CLEAN_ROWS.replace("\n", ',"oak\n', 1), "line 2 opens a quote"),
    "comma before three digits": ("1,234;5,678;9,012\n" * 4, "--decimal"),
    "point numbers": (format_rows("{i},{y},{x},{z}"), "--columns id,y,x,z"),
    "point names": (format_rows("P{i},{y},{x},{z}"), "--columns id,y,x,z"),
    "time first": (format_rows("{i}.5 {x} {y} {z}"), "--columns"),
    "unknown names": ("a,b,c\n" + CLEAN_ROWS, "does not name x, y and z"),
    "two elevations": ("x,y,elev,z\n" + format_rows("{x},{y},{z},0"), r"several columns could be z \(elev, z\)"),
    "no elevation": ("id,x,y\n" + format_rows("{i},{x},{y}"), "no column is named as z"),
    "names with spaces": ("Point ID X Y Z Code\n" + format_rows("{i} {x} {y} {z} 5"), "column numbers"),
    "negative depths": ("lon,lat,depth\n" + format_rows("{x},{y},-{z}"), "--z-positive"),
    "two columns": (format_rows("{x},{y}"), "three numbers"),
    "empty": ("", "empty"),
    "UTF-16": (CLEAN_ROWS.encode("utf-16"), "UTF-8"),
    "binary": (np.random.default_rng(0).bytes(50_000), "points.csv"),
}


@pytest.mark.parametrize("name", REFUSED_TABLES)
def test_ambiguous_or_damaged_table_is_refused(read_table, name):
    content, message = REFUSED_TABLES[name]
    with pytest.raises(FinedemError, match=message):
        read_table(content)


@pytest.mark.parametrize("columns", ["x,y", "a,b,c", "1,1,2", "0,1,2", "1,2,9"])
def test_columns_that_do_not_match_are_refused(read_table, columns):
    with pytest.raises(FinedemError, match="--columns"):
        read_table("x,y,z\n" + CLEAN_ROWS, columns=columns)
