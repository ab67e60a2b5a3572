"""`finedem train --coarse`, on a simulated product that is blurred, shifted and on another datum."""

import numpy as np
import pytest
from affine import Affine
from scipy import ndimage

import finedem
from finedem.core.model_file import read_model_file
from finedem.evaluation.downsampling import downsample_array
from finedem.operations.train_data import load_pair_data
from finedem.operations.train_options import TrainOptions
from finedem.training.holdout import hold_out_scattered_blocks
from tests.support import UTM_TRANSFORM, assert_one_line_error, generate_terrain, read_dem, run_cli, write_dem

FINE = generate_terrain((300, 330))
FINE_TRANSFORM = UTM_TRANSFORM @ Affine.scale(1 / 3)
MISPLACED_TRANSFORM = Affine.translation(-14, 7) @ FINE_TRANSFORM
DATUM_OFFSET = 40.0
OPTIONS = {"arch": "fast", "steps": 60, "threads": 1, "recipe_options": {"patch_size": 24, "batch_size": 4}}


@pytest.fixture(scope="module")
def pair_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pair")
    coarse = downsample_array(ndimage.gaussian_filter(FINE, 2.5), 3) + DATUM_OFFSET
    coarse[40:46, 50:58] = np.nan
    return write_dem(directory / "fine.tif", FINE, MISPLACED_TRANSFORM), write_dem(directory / "coarse.tif", coarse)


@pytest.fixture(scope="module")
def result(pair_paths):
    fine_path, coarse_path = pair_paths
    return finedem.train_model(fine_path, fine_path.with_name("pair.safetensors"), coarse=coarse_path, **OPTIONS)


def test_the_model_learns_the_blur(result):
    scores = {score.method: score for score in result.scores}
    assert list(scores) == ["cubic", "cubicspline", "blurred-cubic", "fast", "new model"]
    assert scores["new model"].error < 0.9 * min(scores["fast"].error, scores["cubic"].error)
    assert result.is_better


def test_the_shift_is_removed_and_the_datum_is_reported(result):
    assert (result.correction.east_shift, result.correction.north_shift) == pytest.approx((14, -7), abs=0.7)
    assert [score.bias for score in result.scores] == pytest.approx([DATUM_OFFSET] * 5, abs=0.5)
    assert result.scores[0].error < DATUM_OFFSET / 4


def test_upscaling_by_defaults_gives_the_error_of_the_table(result, pair_paths, tmp_path):
    fine_path, coarse_path = pair_paths
    finedem.upscale_file(coarse_path, tmp_path / "out.tif", scale=3, method=result.output_path)
    data = load_pair_data([fine_path], coarse_path, TrainOptions())
    error = read_dem(tmp_path / "out.tif") - data.regions[0].reference
    error[
        ndimage.maximum_filter(np.isnan(read_dem(coarse_path)), 5, mode="constant", cval=1).repeat(3, 0).repeat(3, 1)
    ] = np.nan
    blocks = hold_out_scattered_blocks(data.regions, 0).test_blocks
    errors = np.concatenate([error[block.window.refine(3).slices].ravel() for block in blocks])
    assert np.nanstd(errors) == pytest.approx(result.scores[-1].error, rel=1e-3)


def test_pair_model_resamples_to_other_scales_and_has_no_sigma(result, pair_paths, tmp_path):
    model_file = read_model_file(result.output_path)
    assert (model_file.scales, len(model_file.source_types)) == ((3,), 1)
    command = ("upscale", pair_paths[1], tmp_path / "out.tif", "--method", result.output_path, "--scale")
    fine = {scale: finedem.upscale_dem(FINE[:80, :80], scale, result.output_path) for scale in (3, 9)}
    interior = np.s_[90:-90, 90:-90]  # Resampling extrapolates one more ring past the edges.
    np.testing.assert_allclose(fine[9][1::3, 1::3][interior], fine[3][interior], rtol=0, atol=0.002)
    assert_one_line_error(run_cli(*command, 3, "--uncertainty", tmp_path / "sigma.tif"), "--uncertainty")


def test_a_fine_dem_in_feet_gives_the_same_reference(pair_paths, tmp_path):
    feet_path = write_dem(tmp_path / "feet.tif", FINE / 0.3048, MISPLACED_TRANSFORM, "EPSG:32632+8228")
    metres, feet = (load_pair_data([path], pair_paths[1], TrainOptions()) for path in (pair_paths[0], feet_path))
    np.testing.assert_allclose(feet.regions[0].reference, metres.regions[0].reference, atol=0.01)


@pytest.mark.parametrize(
    ("fine", "transform", "flags", "fragment"),
    [
        (FINE, Affine.translation(50_000, 0) @ FINE_TRANSFORM, (), "do not overlap"),
        (FINE, UTM_TRANSFORM @ Affine.scale(3), (), "swap"),
        (FINE / 0.3048, FINE_TRANSFORM, (), "units"),
        (generate_terrain((300, 330), seed=5), FINE_TRANSFORM, (), "terrain"),
        (FINE[:60, :60], FINE_TRANSFORM, (), "too few"),
        (FINE, UTM_TRANSFORM @ Affine.scale(0.5), ("--scale", 4), "too coarse"),
        (FINE, FINE_TRANSFORM, ("--arch", "edsr", "--init", "none"), "--coarse trains"),
    ],
)
def test_a_mismatched_pair_is_refused(pair_paths, tmp_path, fine, transform, flags, fragment):
    fine_path, model_path = write_dem(tmp_path / "fine.tif", fine, transform), tmp_path / "model.safetensors"
    result = run_cli("train", fine_path, model_path, "--coarse", pair_paths[1], "--steps", 1, *flags)
    assert_one_line_error(result, fragment)
    assert not model_path.exists()


def test_read_options_can_apply_to_one_raster(pair_paths, tmp_path):
    command = ("train", pair_paths[0], tmp_path / "model.safetensors", "--coarse", pair_paths[1], "--bidx", 2)
    assert_one_line_error(run_cli(*command, "--read-options-for", "fine"), "fine.tif")
    assert_one_line_error(run_cli(*command, "--read-options-for", "coarse"), "coarse.tif")
