import json
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from affine import Affine

import finedem
from finedem.io.points_text import TextPointSource
from finedem.operations import grid
from tests.support import UTM_CRS, assert_one_line_error, generate_terrain, read_dem, run_cli, write_dem


def evaluate_slope(x, y):
    return 100 + 0.1 * (x - 600_000) - 0.2 * (y - 5_200_000)


@pytest.fixture
def points_path(tmp_path):
    x, y = np.random.default_rng(0).uniform([[599_990], [5_199_880]], [[600_130], [5_200_010]], (2, 300))
    path = tmp_path / "relevé [1].csv"
    np.savetxt(path, np.c_[x, y, evaluate_slope(x, y)], delimiter=",", header="x,y,z (ft)", comments="")
    return path


def test_file_matches_the_array_api(points_path, tmp_path):
    result = run_cli("grid", points_path, tmp_path / "dem.tif", "--res", "5m", "--crs", UTM_CRS, "--json")
    expected = finedem.grid_points(np.loadtxt(points_path, delimiter=",", skiprows=1), res=5)
    summary = json.loads(result.stdout)
    assert (summary["point_count"], summary["method"], summary["res"]) == (300, "learned", [5, 5])
    with rasterio.open(tmp_path / "dem.tif") as dataset:
        assert (dataset.crs.to_epsg(), dataset.nodata, dataset.units) == (32632, -32768, ("foot",))
        assert dataset.transform == expected.transform
        np.testing.assert_array_equal(dataset.read(1), expected.elevation)


@pytest.mark.parametrize(
    "transform",
    [
        Affine(5, 0, 600_000, 0, -4, 5_200_000),
        Affine(5, 0, 600_000, 0, 5, 5_199_900),
        Affine.translation(600_030, 5_199_970) @ Affine.rotation(20) @ Affine.scale(3, -3),
    ],
)
def test_like_takes_any_grid(points_path, tmp_path, transform):
    template_path = write_dem(tmp_path / "template.tif", np.zeros((20, 24), np.float32), transform)
    assert run_cli("grid", points_path, tmp_path / "dem.tif", "--like", template_path).status == 0
    rows, columns = np.indices((20, 24)) + 0.5
    np.testing.assert_allclose(read_dem(tmp_path / "dem.tif"), evaluate_slope(*transform @ (columns, rows)), atol=1e-3)
    with rasterio.open(tmp_path / "dem.tif") as dataset:
        assert (dataset.transform, dataset.crs.to_epsg()) == (transform, 32632)


def test_voids_are_written_as_nodata_and_reported(points_path, tmp_path):
    result = run_cli("grid", points_path, tmp_path / "dem.tif", "--res", 2, "--max-distance", 3, "-m", "spline")
    assert f"{np.isnan(read_dem(tmp_path / 'dem.tif')).sum():,} of " in result.stderr


@pytest.mark.parametrize(
    ("last_line", "arguments", "fragment"),
    [
        ("1,2,\x1b[31m\n", [], "line 302"),
        ("0,0,0\n", ["--res", 0.01], "the points' bounds are 0 0"),
        ("", ["--res", 1e-6], "coarser"),
        ("", ["--classes", 2], "has none"),
        ("", ["--crs", "EPSG:4326"], "not longitudes"),
        ("", ["--z-positive", "left"], "up or down"),
    ],
)
def test_failure_leaves_the_earlier_output(points_path, tmp_path, last_line, arguments, fragment):
    points_path.write_text(points_path.read_text() + last_line)
    output_path = tmp_path / "dem.tif"
    output_path.write_text("earlier")
    result = run_cli("grid", points_path, output_path, "--overwrite", *arguments)
    assert_one_line_error(result, fragment)
    assert "\x1b" not in result.stderr
    assert output_path.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {points_path, output_path}


def test_paths_are_checked(points_path, tmp_path):
    assert_one_line_error(run_cli("grid", points_path, points_path, "--overwrite"), "also an input")
    assert_one_line_error(run_cli("grid", tmp_path / "absent.laz", tmp_path / "dem.tif"), "does not exist")
    raster_path = write_dem(tmp_path / "raster.tif", generate_terrain())
    assert_one_line_error(run_cli("grid", points_path, raster_path), "--overwrite")
    assert_one_line_error(run_cli("grid", raster_path, tmp_path / "dem.tif"), "raster.tif")


def test_oversized_grid_is_refused_from_the_first_points(points_path, tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "MAX_UNCHECKED_BYTES", 0)
    assert_one_line_error(run_cli("grid", points_path, tmp_path / "dem.tif", "--res", 1e-6), "first points alone")
    assert run_cli("grid", points_path, tmp_path / "dem.tif", "--res", 10, "-m", "idw").status == 0


def test_interrupt_leaves_nothing(points_path, tmp_path, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(TextPointSource, "parse_plain_lines", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        finedem.grid_file(points_path, tmp_path / "dem.tif")
    assert list(tmp_path.iterdir()) == [points_path]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_million_points_fit_a_memory_budget():
    script = (
        "import finedem, numpy as np, pathlib, re;"
        "x, y = np.random.default_rng(0).uniform(0, 500, (2, 10**6));"
        "dem = finedem.grid_points(x, y, np.sin(x / 40) * y, 1, method='spline', threads=1);"
        "assert np.isfinite(dem).all();"
        r"print(re.search(r'VmHWM:\s*(\d+)', pathlib.Path('/proc/self/status').read_text())[1])"
    )
    peak_kilobytes = int(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout)
    assert peak_kilobytes < 500_000


def test_evaluate_scores_each_gridding_method(tmp_path):
    path = write_dem(tmp_path / "dem.tif", generate_terrain((96, 96)))
    result = run_cli("evaluate", path, "--task", "grid", "--point-density", 0.1)
    assert result.status == 0, result.stderr
    assert "10% of the cells" in result.stdout
    assert all(method in result.stdout for method in ("learned", "spline", "tin", "idw"))
