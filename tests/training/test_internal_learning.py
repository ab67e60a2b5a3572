"""ZSSR's stopping rule and training."""

import numpy as np
import pytest
import torch
from scipy.stats import linregress

from finedem.core.bicubic import downsample_bicubic
from finedem.training import internal_learning
from finedem.training.internal_learning import PlateauSchedule, ZssrSettings, apply_rates, train_zssr, upscale_zssr
from tests.support import read_sample_dem


def list_rates(compute_error, step_count=3000):
    schedule, rates = PlateauSchedule(), []
    for step in range(step_count):
        if step % 50 == 0:
            schedule.records.append((step, compute_error(step)))
        rates.append(schedule.update_rate(step))
    return np.array(rates)


def test_default_settings_are_the_papers():
    assert ZssrSettings() == ZssrSettings(width=128, step_count=3000, is_projected=False)


def test_stalled_error_cuts_the_rate_and_the_third_cut_stops():
    rates = list_rates(lambda step: 1 + step * 1e-4, 1000)
    assert (np.flatnonzero(np.diff(rates)) + 1).tolist() == [300, 600, 900]
    assert rates[[0, 300, 600, 900]] == pytest.approx([1e-3, 1e-4, 1e-5, 0])


def test_falling_error_keeps_the_rate():
    assert (list_rates(lambda step: np.exp(-step / 1000)) == 1e-3).all()


@pytest.mark.parametrize("seed", range(20))
def test_cut_compares_the_slope_with_its_standard_error(seed):
    errors = np.random.default_rng(seed).normal(size=7) - 0.2 * np.arange(7)
    fit = linregress(np.arange(100, 301, 50), errors[-5:])
    assert (list_rates(lambda step: errors[step // 50], 301)[-1] < 1e-3) == (-1.5 * fit.slope < fit.stderr)


def test_training_stops_at_the_third_cut(monkeypatch):
    monkeypatch.setattr(internal_learning, "SLOPE_FACTOR", 0)  # Every check then finds a stall.
    monkeypatch.setattr(internal_learning, "apply_rates", lambda optimizer, rates: applied_rates.extend(rates))
    grid, applied_rates = torch.rand(1, 1, 9, 9), []
    train_zssr(grid, torch.ones_like(grid), 3, ZssrSettings(width=1))
    assert applied_rates == pytest.approx([1e-3] * 300 + [1e-4] * 300 + [1e-5] * 300)


def test_each_network_has_its_own_rate():
    weight = torch.zeros(6, 1, 1, 1, requires_grad=True)
    weight.grad = torch.ones_like(weight)
    apply_rates(torch.optim.Adam([weight]), [1e-3, 1e-5, 0])
    assert weight.flatten().tolist() == pytest.approx([-1e-3, -1e-3, -1e-5, -1e-5, 0, 0], abs=1e-9)


@pytest.mark.parametrize("is_projected", [False, True])
def test_short_run_learns(is_projected):
    fine = read_sample_dem()[:144, :144]
    coarse = torch.tensor(downsample_bicubic(fine, 3))[None, None]
    example = torch.cat([(coarse - coarse.min()) / 1000, torch.ones_like(coarse)])
    models = [
        train_zssr(coarse, torch.ones_like(coarse), 3, ZssrSettings(12, step_count, is_projected))
        for step_count in (0, 250)
    ]
    errors = [internal_learning.compute_error(model, example, 3).abs().mean() for model in models]
    assert errors[1] < 0.95 * errors[0]
    result = upscale_zssr(models[1], coarse, 3)[0, 0].numpy()
    np.testing.assert_allclose(downsample_bicubic(result, 3)[2:-2, 2:-2], coarse[0, 0, 2:-2, 2:-2], atol=0.02)
