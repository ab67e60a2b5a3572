"""The shipped weights of the published systems, and their shared window predictor."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finedem import upscale_dem
from finedem.core import errors
from finedem.core.errors import InvalidInputError
from finedem.core.raster import ArrayRaster
from finedem.evaluation.downsampling import downsample_array
from finedem.methods.base import MethodOptions
from finedem.methods.published import DESCRIPTIONS, GAN_NAMES, create_method
from finedem.methods.windowed import WindowedPredictor
from finedem.tiling import predict_raster
from tests.support import assert_one_line_error, generate_terrain, read_dem, read_sample_dem, run_cli, write_dem


class RepeatingPredictor(WindowedPredictor):
    """Repeats each cell, and adds `gain` times the window's range, which differs between windows."""

    gain = 0

    def predict_windows(self, coarse, mask, offsets):
        return coarse.repeat(self.scale, 2).repeat(self.scale, 3) + self.gain * np.ptp(coarse, (2, 3), keepdims=True)


@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    scale=st.integers(2, 4),
    overlap=st.integers(1, 8),
    extra_size=st.integers(0, 9),
    tile_size=st.integers(20, 60),
)
def test_windows_cover_every_cell_whatever_the_tiles(shape, scale, overlap, extra_size, tile_size):
    dem = generate_terrain(shape)
    dem[5:22, 7:30] = np.nan
    predictor = RepeatingPredictor(scale, 2 * overlap + extra_size, overlap)
    fine = predict_raster(ArrayRaster(dem), predictor, 1, tile_size)["elevation"]
    np.testing.assert_allclose(fine, dem.repeat(scale, 0).repeat(scale, 1), atol=1e-3)
    predictor.gain = 0.1
    tiled, whole = (predict_raster(ArrayRaster(dem), predictor, 1, size)["elevation"] for size in (tile_size, 999))
    np.testing.assert_allclose(tiled, whole, atol=1e-3)


def compute_errors(method, void_mask=None, **keywords):
    reference = read_sample_dem()[100:250, 100:250]
    source_type = {"idw": "point", "bicubic": "antialiased"}.get(method) or create_method(method).source_types[0]
    coarse = downsample_array(reference, 3, source_type)
    if void_mask is not None:
        coarse[void_mask] = np.nan
    return upscale_dem(coarse, 3, method, **keywords) - reference


def compute_rms(errors):
    return np.sqrt(np.nanmean(errors**2))


@pytest.mark.parametrize(
    ("name", "baseline", "max_ratio"),
    [
        ("gsugan", "idw", 0.82),
        ("giugan", "idw", 0.89),
        ("vsugan", "idw", 0.95),
        ("cedgan", "idw", 0.90),
        ("edsr", "idw", 0.65),
        ("srcnn", "bicubic", 0.98),
        ("vdsr", "bicubic", 0.95),
        ("zssr", "bicubic", 0.83),
        ("internal-external", "bicubic", 0.78),
    ],
)
def test_published_ratio_holds_on_a_real_dem(name, baseline, max_ratio):
    keywords = {"method_options": {"steps": 100}} if create_method(name).parameter_names else {}
    assert compute_rms(compute_errors(name, **keywords)) < max_ratio * compute_rms(compute_errors(baseline))


@pytest.mark.parametrize("name", ["gsugan", "cedgan", "edsr", "srcnn"])
def test_cells_beside_a_void_stay_accurate(name):
    void_mask, border_mask = np.zeros((50, 50), bool), np.zeros((150, 150), bool)
    void_mask[15:35, 10:40] = border_mask[39:111, 24:126] = True
    baseline = "bicubic" if name == "srcnn" else "idw"
    error, baseline_error = (compute_errors(method, void_mask)[border_mask] for method in (name, baseline))
    assert compute_rms(error) < compute_rms(baseline_error)


@pytest.mark.parametrize("name", GAN_NAMES)
def test_gans_keep_the_samples_and_were_trained_adversarially(name):
    dem = generate_terrain((20, 25))
    np.testing.assert_allclose(upscale_dem(dem, 3, name)[1::3, 1::3], dem, atol=1e-3)
    provenance = create_method(name).model_file.provenance
    assert provenance["recipe"]["adversarial_weight"] > 0
    assert provenance["steps"] > provenance["pretraining_steps"]


def test_unets_share_one_width():
    configs = [create_method(name).model_file.config | {"name": ""} for name in ("gsugan", "giugan", "vsugan")]
    assert configs[0] == configs[1] == configs[2]


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_another_scale_is_refused_with_the_training_command(name):
    with pytest.raises(InvalidInputError, match=f"finedem train DATA OUT --arch {name} --scale 4"):
        upscale_dem(generate_terrain((8, 8)), 4, name)


def test_trained_networks_do_not_import_torch():
    script = "import sys, numpy, finedem; finedem.upscale_dem(numpy.eye(5), 3, 'cedgan'); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["zssr", "internal-external"])
def test_internal_learning_names_its_extra(name, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    with pytest.raises(errors.MissingExtraError, match=r"finedem\[train\]"):
        upscale_dem(generate_terrain((8, 8)), 3, name)


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_zssr_trains_once_reports_progress_and_can_be_pickled(preset):
    raster, reports = ArrayRaster(generate_terrain((20, 70))), []
    parameters = {"preset": preset, "width": "4", "steps": "3"}
    options = MethodOptions(2, parameters=parameters, progress=lambda *report: reports.append(report))
    predictor = create_method("zssr").prepare_predictor(raster, options)
    tiled = predict_raster(raster, pickle.loads(pickle.dumps(predictor)), 2, 64)["elevation"]
    assert reports == [("Training ZSSR", step, 3) for step in range(4)]
    np.testing.assert_allclose(tiled, predict_raster(raster, predictor, 1)["elevation"], atol=2e-3)


def test_zssr_command_on_a_tiny_raster_says_that_it_did_not_train(tmp_path):
    path = write_dem(tmp_path / "dem.tif", generate_terrain((4, 30)))
    result = run_cli("upscale", path, tmp_path / "fine.tif", "--scale", 3, "--method", "zssr")
    assert "back-projection alone" in result.stderr
    assert np.isfinite(read_dem(tmp_path / "fine.tif")).all()


@pytest.mark.parametrize("option", ["steps=0", "width=wide", "preset=slow"])
def test_invalid_zssr_option(tmp_path, option):
    path = write_dem(tmp_path / "dem.tif", generate_terrain((12, 12)))
    result = run_cli(
        "upscale", path, tmp_path / "fine.tif", "--scale", 3, "--method", "zssr", "--method-option", option
    )
    assert_one_line_error(result, option.partition("=")[0])
