import shutil
import subprocess

import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from finedem.core.errors import InvalidInputError
from finedem.evaluation.error_sums import compute_angle
from finedem.evaluation.hillshade import compute_hillshade
from finedem.evaluation.metrics import average_metrics, compute_metrics, sum_errors, summarize_errors
from tests.support import generate_terrain, read_dem, write_dem

requires_gdaldem = pytest.mark.skipif(not shutil.which("gdaldem"), reason="gdaldem is not on PATH")


def generate_pair(shape=(80, 700), seed=0, void_fraction=0.01):
    generator = np.random.default_rng(seed)
    reference = generate_terrain(shape, seed)
    result = (reference + 0.5 + generator.standard_t(4, shape)).astype(np.float32)
    for array in (result, reference):
        array[generator.random(shape) < void_fraction] = np.nan
    return result, reference


def run_gdaldem(tmp_path, mode, elevation, cell_size):
    transform = Affine(cell_size[1], 0, 600_000, 0, -cell_size[0], 5_200_000)
    path = write_dem(tmp_path / "dem.tif", np.nan_to_num(elevation, nan=-9999), transform, nodata=-9999)
    subprocess.run(["gdaldem", mode, "-q", path, tmp_path / "out.tif"], check=True)
    return read_dem(tmp_path / "out.tif")


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 100))
def test_elevation_metrics_follow_their_formulas(height, width, seed):
    result, reference = generate_pair((height, width), seed)
    result[0, 0], reference[0, 0] = 1001, 1000
    error = (result.astype(np.float64) - reference)[np.isfinite(result + reference)]
    metrics, rmse = compute_metrics(result, reference, (10, 10)), np.sqrt(np.mean(error**2))
    mad = np.median(abs(error - np.median(error)))
    expected = {
        "rmse": rmse,
        "mae": abs(error).mean(),
        "mad": mad,
        "nmad": 1.4826 * mad,
        "bias": error.mean(),
        "le90": np.quantile(abs(error), 0.9),
        "max_error": abs(error).max(),
        "psnr": 20 * np.log10(reference[np.isfinite(result + reference)].max() / rmse),
        "cell_count": error.size,
    }
    assert {name: getattr(metrics, name) for name in expected} == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_roughness_and_curvature_follow_their_formulas():
    result, reference = generate_pair()
    windows = [sliding_window_view(array.astype(np.float64), (3, 3)) for array in (result, reference)]
    roughness = windows[0].std(axis=(2, 3), ddof=1) - windows[1].std(axis=(2, 3), ddof=1)
    laplacian = np.array([[0, 1 / 100, 0], [1 / 25, -2 / 25 - 2 / 100, 1 / 25], [0, 1 / 100, 0]])
    curvature = ((windows[0] - windows[1]) * laplacian).sum(axis=(2, 3))
    metrics = compute_metrics(result, reference, (10, 5))
    assert metrics.dr == pytest.approx(np.nanmean(roughness), rel=1e-4)
    assert metrics.curvature_rmse == pytest.approx(np.sqrt(np.nanmean(curvature**2)), rel=1e-4)


@requires_gdaldem
def test_slope_and_slope_classes_agree_with_gdaldem(tmp_path):
    result, reference = generate_pair()
    slope, reference_slope = (run_gdaldem(tmp_path, "slope", array, (10, 6)) for array in (result, reference))
    metrics = compute_metrics(result, reference, (10, 6))
    assert metrics.slope_rmse == pytest.approx(np.sqrt(np.nanmean((slope - reference_slope) ** 2)), rel=1e-4)
    assert len(metrics.slope_classes) >= 5
    for item in metrics.slope_classes:
        mask = (reference_slope >= item.min_slope) & (reference_slope < item.max_slope) & np.isfinite(slope)
        assert item.cell_count == pytest.approx(mask.sum(), abs=3)
        assert item.rmse == pytest.approx(np.sqrt(np.mean((result - reference)[mask] ** 2)), rel=1e-2)


@requires_gdaldem
def test_aspect_agrees_with_gdaldem(tmp_path):
    result, reference = generate_pair()
    aspect, reference_aspect = (run_gdaldem(tmp_path, "aspect", array, (10, 10)) for array in (result, reference))
    error = abs((aspect - reference_aspect + 180) % 360 - 180)[run_gdaldem(tmp_path, "slope", reference, (10, 10)) >= 2]
    assert compute_metrics(result, reference, (10, 10)).aspect_mae == pytest.approx(np.nanmean(error), rel=1e-3)


@requires_gdaldem
def test_hillshade_agrees_with_gdaldem(tmp_path):
    elevation = generate_terrain()
    expected = run_gdaldem(tmp_path, "hillshade", elevation, (10, 6))
    assert np.nanmax(abs(1 + 254 * compute_hillshade(elevation, (10, 6)) - expected)) < 0.6


def test_angle_agrees_with_arctan2():
    y, x = np.random.default_rng(0).standard_cauchy((2, 10_000)).astype(np.float32)
    np.testing.assert_allclose(compute_angle(abs(y), x), np.arctan2(abs(y), x), rtol=2e-6)


def test_identical_arrays_have_no_error():
    reference = generate_terrain()
    metrics = compute_metrics(reference, reference, (10, 10))
    assert (metrics.rmse, metrics.slope_rmse, metrics.aspect_mae, metrics.dr, metrics.psnr) == (0, 0, 0, 0, None)


def test_feet_give_the_same_angles_as_metres():
    result, reference = generate_pair()
    metres = compute_metrics(result, reference, (10, 10))
    feet = compute_metrics(result / 0.3048, reference / 0.3048, (10, 10), metres_per_unit=0.3048)
    expected = (metres.rmse / 0.3048, metres.slope_rmse, metres.curvature_rmse)
    assert (feet.rmse, feet.slope_rmse, feet.curvature_rmse) == pytest.approx(expected, rel=1e-4)


def test_slope_is_undefined_without_a_cell_size():
    metrics = compute_metrics(*generate_pair())
    assert (metrics.slope_rmse, metrics.aspect_mae, metrics.slope_classes) == (None, None, ())
    assert metrics.dr > 0


def test_score_mask_selects_cells_and_keeps_their_neighbours():
    reference = np.tile(np.arange(9.0), (9, 1))
    result, score_mask = reference + 100 * np.eye(9)[0], np.zeros((9, 9), bool)
    result[4, 4], score_mask[4, 4] = 6, True
    metrics = compute_metrics(result, reference, (1, 1), score_mask=score_mask)
    assert (metrics.cell_count, metrics.rmse, metrics.curvature_rmse) == (1, 2, 8)


def test_thinned_quantiles_stay_close_under_a_large_bias():
    result, reference = generate_pair((700, 700))
    exact = compute_metrics(result + 50, reference)
    thinned = summarize_errors(sum_errors(result + 50, reference, quantile_stride=12))
    assert (thinned.mad, thinned.le90) == pytest.approx((exact.mad, exact.le90), rel=1e-3)


def test_tiles_are_averaged_not_pooled():
    reference = generate_terrain()
    average = average_metrics([compute_metrics(reference + offset, reference) for offset in (1, 3)])
    assert (average.rmse, average.max_error, average.cell_count) == pytest.approx((2, 3, 2 * reference.size), rel=1e-4)


def test_no_common_valid_cell_is_refused():
    with pytest.raises(InvalidInputError, match="no common valid cell"):
        compute_metrics(np.array([[1, np.nan]]), np.array([[np.nan, 1]]))
