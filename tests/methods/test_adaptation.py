from dataclasses import replace

import numpy as np
import pytest

import finedem
from finedem.core.raster import ArrayRaster
from finedem.core.source_types import SourceProfile
from finedem.evaluation.downsampling import downsample_array
from finedem.methods import adaptation
from finedem.methods.base import MethodOptions
from finedem.methods.registry import load_method
from finedem.methods.upscaler import wrap_model_file
from finedem.training import adaptation as fine_tuning
from tests.support import generate_terrain, run_cli, write_dem

FINE = generate_terrain((720, 720))
COARSE = downsample_array(FINE, 2)
OPTIONS = MethodOptions(2, SourceProfile("area"))


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    monkeypatch.setattr(fine_tuning, "STEP_COUNT", 20)
    monkeypatch.setattr(fine_tuning, "SETTINGS", replace(fine_tuning.SETTINGS, patch_size=16, adam_lr=0.002))
    monkeypatch.setattr(adaptation, "TRAINING_DEADLINE_S", 3600)


@pytest.fixture
def shipped_model():
    return load_method("fast").model_file


def compute_rmse(model_file):
    fine = finedem.upscale_dem(COARSE, 2, method=wrap_model_file("model", model_file), source_type="area")
    return np.sqrt(np.mean((fine - FINE) ** 2))


def test_a_win_on_held_out_blocks_is_used_and_holds_at_the_true_scale(shipped_model):
    weak_model = replace(
        shipped_model, weights={**shipped_model.weights, "head.weight": 0 * shipped_model.weights["head.weight"]}
    )
    model_file, outcome = adaptation.adapt_model(weak_model, ArrayRaster(COARSE), OPTIONS)
    assert outcome.startswith("--adapt used the fine-tuned model")
    assert compute_rmse(model_file) < 0.99 * compute_rmse(weak_model)


def test_a_loss_keeps_the_original(shipped_model, monkeypatch):
    monkeypatch.setattr(fine_tuning, "SETTINGS", replace(fine_tuning.SETTINGS, adam_lr=0.5))
    model_file, outcome = adaptation.adapt_model(shipped_model, ArrayRaster(COARSE), OPTIONS)
    assert model_file is shipped_model
    assert outcome.startswith("--adapt kept the original model: after 20 steps")


def test_training_stops_at_the_deadline(shipped_model, monkeypatch):
    monkeypatch.setattr(adaptation, "TRAINING_DEADLINE_S", -1)
    assert "after 0 steps" in adaptation.adapt_model(shipped_model, ArrayRaster(COARSE), OPTIONS)[1]


@pytest.mark.parametrize(
    "dem", [COARSE[:1, :1], COARSE[:1], COARSE[:40, :40], np.zeros((200, 200)), np.where(np.eye(200), 1, np.nan)]
)
def test_too_little_terrain_keeps_the_original(shipped_model, dem):
    model_file, outcome = adaptation.adapt_model(shipped_model, ArrayRaster(dem), OPTIONS)
    assert model_file is shipped_model
    assert "too little terrain" in outcome


def test_a_radar_product_is_not_its_own_reference(shipped_model):
    options = replace(OPTIONS, source=SourceProfile("srtm1"))
    model_file, outcome = adaptation.adapt_model(shipped_model, ArrayRaster(COARSE), options)
    assert model_file is shipped_model
    assert "--coarse" in outcome


def test_the_command_prints_the_outcome_for_a_dem_with_voids(tmp_path):
    dem = COARSE[:200, :200].copy()
    dem[50:80, 60:70] = np.nan
    flags = ("--scale", 2, "--method", "fast", "--source-type", "generic", "--adapt")
    result = run_cli("upscale", write_dem(tmp_path / "in.tif", dem), tmp_path / "out.tif", *flags)
    assert result.status == 0
    assert "held-out blocks" in result.stderr
