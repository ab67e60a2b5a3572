import csv
import json

import numpy as np
import pytest
import rioxarray
from affine import Affine
from pyproj import Transformer
from scipy import ndimage

from finedem import compare_dems
from finedem.evaluation import error_sums
from finedem.evaluation.metrics import compute_metrics
from finedem.operations import compare
from tests.support import UTM_TRANSFORM, assert_one_line_error, generate_terrain, run_cli, write_dem

SCALAR_METRICS = ("rmse", "mae", "mad", "psnr", "slope_rmse", "dr", "bias", "nmad", "le90", "aspect_mae", "cell_count")


def select_metrics(metrics):
    return {name: getattr(metrics, name) for name in SCALAR_METRICS}


def sample_plane(shape, transform, crs="EPSG:32632"):
    rows, columns = np.indices(shape) + 0.5
    x, y = Transformer.from_crs(crs, "EPSG:32632", always_xy=True).transform(*(transform @ (columns, rows)))
    return (1000 + 0.3 * (x - 600_000) + 0.2 * (y - 5_200_000)).astype(np.float32)


@pytest.fixture
def arrays():
    reference = generate_terrain((67, 90))
    result = ndimage.gaussian_filter(reference, 1.5) + 0.5
    result[10:14, 20:30], reference[40, 40] = np.nan, np.nan
    return result, reference


@pytest.fixture
def paths(tmp_path, arrays):
    return [
        write_dem(tmp_path / name, np.nan_to_num(array, nan=-9999), nodata=-9999)
        for name, array in zip(("result.tif", "reference.tif"), arrays, strict=True)
    ]


@pytest.mark.parametrize(
    ("strip_height", "band_shape"), [(512, (4096, 12288)), (4, (8, 31)), (3, (6, 89)), (2, (2, 44))]
)
def test_streaming_agrees_with_whole_arrays(paths, arrays, monkeypatch, strip_height, band_shape):
    monkeypatch.setattr(compare, "STRIP_HEIGHT", strip_height)
    monkeypatch.setattr(compare, "MAX_BAND_SHAPE", band_shape)
    comparison, expected = compare_dems(*paths), compute_metrics(*arrays, (30, 30))
    assert select_metrics(comparison) == pytest.approx(select_metrics(expected), rel=1e-5)
    assert [item.cell_count for item in comparison.slope_classes] == [
        item.cell_count for item in expected.slope_classes
    ]


def test_paths_arrays_and_data_arrays_agree(paths, arrays):
    expected = pytest.approx(select_metrics(compare_dems(*paths)))
    masked = [np.ma.masked_equal(np.nan_to_num(array), 0) for array in arrays]
    assert select_metrics(compare_dems(*masked, cell_size=30)) == expected
    assert select_metrics(compare_dems(arrays[0], paths[1])) == expected
    with rioxarray.open_rasterio(paths[0]) as data_array:
        assert select_metrics(compare_dems(data_array, paths[1])) == expected


def test_a_nearly_void_raster_keeps_exact_quantiles(arrays, monkeypatch):
    monkeypatch.setattr(error_sums, "MAX_ORDER_STATISTIC_COUNT", 100)
    result = np.pad(arrays[0][:3, :3], ((0, 64), (0, 87)), constant_values=np.nan)
    assert compare_dems(result, arrays[1]).le90 == pytest.approx(np.nanquantile(abs(result - arrays[1]), 0.9))


def test_a_south_up_crop_in_feet_is_not_resampled(tmp_path, paths, arrays):
    transform = UTM_TRANSFORM @ Affine.translation(7, 60) @ Affine.scale(1, -1)
    path = write_dem(tmp_path / "feet.tif", arrays[1][59:4:-1, 7:80] / 0.3048, transform, "EPSG:32632+8228")
    expected = compute_metrics(arrays[0][5:60, 7:80], arrays[1][5:60, 7:80], (30, 30))
    assert select_metrics(compare_dems(paths[0], path)) == pytest.approx(select_metrics(expected), rel=1e-3)


def test_a_dropped_unit_is_inferred(tmp_path, arrays):
    result = write_dem(tmp_path / "result.tif", arrays[1] + 1)
    comparison = compare_dems(result, write_dem(tmp_path / "feet.tif", arrays[1], crs="EPSG:32632+8228"))
    assert (comparison.unit, comparison.rmse) == ("ft", pytest.approx(1, abs=1e-3))
    assert "declares no unit" in comparison.notices[-1]


@pytest.mark.parametrize(
    ("shape", "transform", "crs"),
    [
        ((120, 120), UTM_TRANSFORM @ Affine.scale(1 / 3), "EPSG:32632"),
        ((20, 20), UTM_TRANSFORM @ Affine.translation(3.3, -2.6) @ Affine.scale(2), "EPSG:32632"),
        ((60, 60), Affine(0.0003, 0, 10.312, 0, -0.0002, 46.947), "EPSG:4326"),
    ],
)
def test_a_warped_plane_has_no_error_even_beside_voids(tmp_path, shape, transform, crs):
    reference = sample_plane(shape, transform, crs)
    reference[8:12, 8:15] = np.nan
    result = write_dem(tmp_path / "result.tif", sample_plane((40, 40), UTM_TRANSFORM))
    comparison = compare_dems(result, write_dem(tmp_path / "reference.tif", reference, transform, crs))
    # A kernel widened by a fraction is not exact on a plane. A truncated one would be off by metres.
    assert comparison.max_error < (0.25 if crs == "EPSG:4326" else 0.05)
    assert 800 < comparison.cell_count < 1600


def test_slope_uses_true_metres_on_a_geographic_grid(tmp_path):
    transform = Affine(1e-4, 0, 10, 0, -1e-4, 60.001)
    ramp = np.tile(np.arange(20, dtype=np.float32) * 5.58, (20, 1))  # A degree of longitude is 55.8 km at 60°.
    paths = [write_dem(tmp_path / f"{i}.tif", i * ramp, transform, "EPSG:4326") for i in (1, 0)]
    assert compare_dems(*paths).slope_rmse == pytest.approx(45, abs=0.01)


def test_coregistration_reports_and_removes_the_shift(tmp_path):
    terrain = generate_terrain((120, 120))
    result = write_dem(tmp_path / "result.tif", terrain + 12, Affine.translation(41, -17) @ UTM_TRANSFORM)
    reference = write_dem(tmp_path / "reference.tif", terrain)
    comparison = compare_dems(result, reference, coregister=True)
    correction = comparison.coregistration
    assert (correction.east_shift, correction.north_shift) == pytest.approx((41, -17), abs=0.1)
    assert correction.vertical_offset == pytest.approx(12, abs=0.05)
    assert comparison.rmse < 0.05


def test_text_json_and_csv_carry_the_same_result(tmp_path, paths):
    values = json.loads(run_cli("compare", *paths, "--json", "--hydrology").stdout)
    assert {name: values[name] for name in SCALAR_METRICS} == select_metrics(compare_dems(*paths))
    assert 0 < values["hydrology"]["stream_recall"] <= 1
    text = run_cli("compare", *paths, "--hydrology", "--csv", tmp_path / "out.csv").stdout
    assert f"{values['rmse']:.3f}" in text
    assert "Stream recall" in text
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(row["rmse"]) == values["rmse"]


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (3, 3)])
def test_tiny_constant_rasters_get_metrics_and_a_report(tmp_path, shape):
    paths = [write_dem(tmp_path / f"{level}.tif", np.full(shape, level, np.int16)) for level in (-2, -5)]
    comparison = compare_dems(*paths, hydrology=True, report=tmp_path / "report.html")
    assert (comparison.rmse, comparison.psnr, comparison.cell_count) == (3, None, shape[0] * shape[1])
    assert "3.000 m RMSE" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("flags", [(), ("--coregister",)])
def test_disjoint_rasters_get_one_line(tmp_path, paths, arrays, flags):
    distant = write_dem(tmp_path / "distant.tif", arrays[1], Affine.translation(1e5, 0) @ UTM_TRANSFORM)
    assert_one_line_error(run_cli("compare", paths[0], distant, *flags), "do not overlap")
    complement = write_dem(tmp_path / "complement.tif", np.where(np.isnan(arrays[0]), np.float32(1), np.nan))
    assert_one_line_error(run_cli("compare", paths[0], complement, *flags), "no common valid cell")


def test_outputs_never_replace_inputs_or_existing_files(tmp_path, paths):
    content = paths[1].read_bytes()
    assert_one_line_error(run_cli("compare", *paths, "--report", paths[1], "--overwrite"), "also an input")
    (tmp_path / "out.csv").write_text("mine")
    assert_one_line_error(run_cli("compare", *paths, "--csv", tmp_path / "out.csv"), "--overwrite")
    assert (paths[1].read_bytes(), (tmp_path / "out.csv").read_text()) == (content, "mine")
