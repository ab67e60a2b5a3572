import csv
import json
import shutil

import numpy as np
import pytest
from affine import Affine
from PIL import Image

from finedem import evaluate_methods, upscale_dem
from finedem.core.bicubic import downsample_bicubic, upsample_bicubic
from finedem.core.raster import ArrayRaster
from finedem.core.source_detection import detect_source
from finedem.evaluation.downsampling import DOWNSAMPLING_METHODS, downsample_array
from finedem.methods.registry import WEIGHTS_DIRECTORY
from finedem.operations.evaluate_upscale import UpscaleTask
from tests.support import UTM_TRANSFORM, assert_one_line_error, generate_terrain, read_sample_dem, run_cli, write_dem


def compute_rmse(result, reference):
    return np.sqrt(np.nanmean((result.astype(np.float64) - reference) ** 2))


@pytest.fixture
def fine():
    return read_sample_dem()[:120, :150]


@pytest.mark.parametrize("downsampling", DOWNSAMPLING_METHODS)
def test_scores_are_those_of_upscaling_by_defaults(fine, downsampling, monkeypatch):
    monkeypatch.setattr(UpscaleTask, "window_size", 55)
    fine[50:60, 50:60] = np.nan
    evaluation = evaluate_methods(fine, methods="fast", downsampling=downsampling)
    coarse = downsample_array(fine, 3, downsampling)
    ours, cubic = (compute_rmse(upscale_dem(coarse, 3, method), fine) for method in ("fast", "cubic"))
    score = evaluation.get_score("fast")
    assert (score.rmse, score.ratio) == pytest.approx((ours, ours / cubic), rel=1e-4)
    assert (score.source_type, evaluation.get_score("cubic").source_type) == (
        detect_source(ArrayRaster(coarse)).source_type,
        None,
    )
    assert (evaluation.rasters[0].window_count, evaluation.rasters[0].is_sampled) == (6, False)


def test_a_large_raster_is_sampled_by_seed(monkeypatch):
    monkeypatch.setattr(UpscaleTask, "window_size", 48)
    fine = read_sample_dem()
    first, again, other = (evaluate_methods(fine, methods="cubic", seed=seed) for seed in (0, 0, 1))
    assert first.scores[0].rmse == again.scores[0].rmse != other.scores[0].rmse
    assert (first.rasters[0].is_sampled, first.scores[0].cell_count) == (True, 9 * 48**2)
    assert evaluate_methods(fine, methods="cubic", all_windows=True).scores[0].cell_count == 342 * 402


def test_paper_2_averages_over_isolated_tiles():
    fine = generate_terrain((310, 620))
    fine[:, 300:] *= 3
    tiles = [fine[:300, :300], fine[:300, 300:600]]
    errors = [compute_rmse(upsample_bicubic(downsample_bicubic(tile, 3), 3), tile) for tile in tiles]
    evaluation = evaluate_methods(fine, methods=["bicubic", "fast"], protocol="paper2")
    assert evaluation.get_score("bicubic").rmse == pytest.approx(np.mean(errors), rel=1e-3)
    assert evaluation.get_score("fast").source_type == "antialiased"


def test_paper_1_scores_255_cells_from_centred_samples():
    fine = read_sample_dem()
    score = evaluate_methods(fine, methods="idw", protocol="paper1").get_score("idw")
    assert score.rmse == pytest.approx(compute_rmse(upscale_dem(fine[1:255:3, 1:255:3], 3, "idw"), fine[:255, :255]))


def test_a_real_pair_is_scored_without_its_datum_offset(tmp_path, fine):
    coarse = downsample_array(fine, 3)
    coarse_path = write_dem(tmp_path / "coarse.tif", coarse + 40, UTM_TRANSFORM @ Affine.scale(3))
    fine_path = write_dem(tmp_path / "fine.tif", fine[31:, 47:], UTM_TRANSFORM @ Affine.translation(47, 31))
    evaluation = evaluate_methods(fine_path, methods="fast", coarse=coarse_path, source_type="area")
    assert {score.method for score in evaluation.scores} == {"fast", "cubic", "cubicspline", "blurred-cubic"}
    expected = compute_rmse(upscale_dem(coarse, 3, "fast", "area")[31:, 47:], fine[31:, 47:])
    assert evaluation.get_score("fast").rmse == pytest.approx(expected, rel=1e-3)
    assert evaluation.rasters[0].coregistration.vertical_offset == pytest.approx(40, abs=0.2)
    assert evaluate_methods(fine, methods="fast", coarse=downsample_array(fine, 2)).scale == 2
    assert_one_line_error(run_cli("evaluate", coarse_path, "--coarse", fine_path), "no coarser")


def test_a_directory_is_averaged_in_metres_and_unusable_files_are_named(tmp_path, fine, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dem(tmp_path / "=metres.tif", fine)
    write_dem(tmp_path / "feet [1].tif", fine / 0.3048, crs="EPSG:32632+8228")
    write_dem(tmp_path / "tiny.tif", fine[:2, :2])
    values = json.loads(run_cli("evaluate", ".", "-m", "spline,lanczos", "--json", "--csv", "out.csv").stdout)
    expected = evaluate_methods(fine, methods=["spline", "lanczos"]).scores
    assert [score["rmse"] for score in values["scores"]] == pytest.approx([score.rmse for score in expected], rel=1e-4)
    assert values["unit"] == "m"
    assert any(notice.startswith("skipped tiny.tif") for notice in values["notices"])
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["raster"] for row in rows[::3]] == ["'=metres.tif", "feet [1].tif", ""]


def test_model_files_with_one_name_stay_apart(tmp_path, fine):
    paths = [tmp_path / name / "model.safetensors" for name in ("fast", "balanced")]
    for path in paths:
        path.parent.mkdir()
        shutil.copy(WEIGHTS_DIRECTORY / f"{path.parent.name}.safetensors", path)
    assert {score.method for score in evaluate_methods(fine, methods=paths).scores} == {"cubic", *map(str, paths)}


@pytest.mark.parametrize("task", ["fill", "grid"])
def test_other_tasks_have_their_own_baseline_and_a_report(tmp_path, fine, task):
    evaluation = evaluate_methods(
        write_dem(tmp_path / "dem.tif", fine), methods="spline", task=task, report=tmp_path / "r.html"
    )
    assert evaluation.get_score(evaluation.baseline).ratio == 1
    assert evaluation.baseline == {"fill": "idw", "grid": "tin"}[task]
    assert 0 < evaluation.get_score("spline").cell_count < fine.size + (task == "grid")
    assert f"Ratio to {evaluation.baseline}" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("shape", [(3, 3), (3, 40), (20, 20)])
def test_constant_terrain_has_no_winner(tmp_path, shape):
    path = write_dem(tmp_path / "flat.tif", np.full(shape, 7, np.int16))
    assert "No method wins" in run_cli("evaluate", path, "--report", tmp_path / "report.html").stdout


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        (["--method", "magic"], "unknown method"),
        (["--scale", "1"], "scale"),
        (["--scale", "500"], "too few"),
        (["--source-type", "lidar"], "source type"),
        (["--protocol", "paper1"], "no void-free tile"),
        (["--protocol", "paper2", "--scale", "4"], "sets --scale 3"),
        (["--task", "fill", "--scale", "2"], "--scale applies only to --task upscale"),
        (["--coregister"], "--coarse"),
        (["--method-option", "steps=1"], "none of the methods"),
    ],
)
def test_bad_options_get_one_line(tmp_path, fine, flags, fragment):
    assert_one_line_error(run_cli("evaluate", write_dem(tmp_path / "dem.tif", fine), *flags), fragment)


def test_an_all_void_raster_gets_one_line(tmp_path):
    assert_one_line_error(
        run_cli("evaluate", write_dem(tmp_path / "void.tif", np.full((30, 30), np.nan))), "valid cell"
    )


def test_the_demo_runs_twice_and_spares_existing_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "finedem-demo.png").write_text("mine")
    assert "balanced wins" in run_cli("demo").stdout
    values = json.loads(run_cli("demo", "--report", "report.html", "--json").stdout)
    assert values["scores"][0]["ratio"] < 0.8
    assert (tmp_path / "finedem-demo.png").read_text() == "mine"
    names = {"finedem-demo.png", "finedem-demo-2.png", "finedem-demo-2.html", "finedem-demo-3.png", "report.html"}
    assert {path.name for path in tmp_path.iterdir()} == names


@pytest.mark.parametrize("flags", [("--scale", 3), ("--res", "10m", "--dst-crs", "EPSG:4326")])
def test_the_preview_shows_the_same_ground_twice(tmp_path, fine, flags):
    path = write_dem(tmp_path / "dem.tif", fine[::-1], UTM_TRANSFORM @ Affine.scale(1, -1))
    assert (
        run_cli("upscale", path, tmp_path / "out.tif", "-m", "fast", *flags, "--preview", tmp_path / "p.png").status
        == 0
    )
    with Image.open(tmp_path / "p.png") as image:
        pixels = np.asarray(image.convert("L"), np.float64)[40:-10]
    assert np.corrcoef(pixels[:, 10:530].ravel(), pixels[:, 540:1060].ravel())[0, 1] > 0.85
