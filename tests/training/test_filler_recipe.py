import numpy as np
import pytest
import torch

from finedem.core.spline import fit_plane
from finedem.core.void_solver import solve_voids
from finedem.methods.filler import Filler, load_filler
from finedem.models.registry import load_model
from finedem.training.dataset import PatchSampler
from finedem.training.fill_examples import DenseSplineSolver
from finedem.training.fill_masks import trace_contours
from finedem.training.loop import TrainingOptions, train_recipes
from finedem.training.recipes.registry import create_recipe
from tests.support import generate_terrain

SIZE = 24


@pytest.fixture(scope="module")
def solver():
    return DenseSplineSolver(SIZE, torch.device("cpu"))


@pytest.mark.parametrize("void_fraction", [0.3, 0.9])
def test_training_spline_equals_the_one_that_fill_solves(solver, void_fraction):
    terrain = generate_terrain((SIZE, SIZE)) - 1000
    void_mask = np.random.default_rng(0).random(terrain.shape) < void_fraction
    surface = solver.fill_voids(torch.tensor(terrain)[None, None], torch.tensor(void_mask))[0, 0].numpy()
    slopes = fit_plane(*np.nonzero(~void_mask), terrain[~void_mask])[1:]
    expected = solve_voids(np.where(void_mask, np.nan, terrain), void_mask, slopes)
    np.testing.assert_allclose(surface[void_mask], expected, atol=1e-3)


def test_contour_vertices_of_a_plane_reproduce_it(solver):
    torch.manual_seed(0)
    plane = 0.8 * torch.arange(SIZE)[:, None] - 0.3 * torch.arange(SIZE)
    cells, offsets, levels = trace_contours(plane)
    assert 1 < len(levels.unique()) < 8
    torch.testing.assert_close(solver.grid_points(cells + offsets, levels[:, None])[0, 0], plane, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["filler", "gridder"])
def test_recipe_trains_and_exports_a_usable_model(name):
    terrain = generate_terrain((80, 80))
    options = {"levels": [[8, 1]] * 3, "patch_size": SIZE, "masks_per_shuffle": 30, "patches_per_mask": 2}
    recipe = create_recipe(name, PatchSampler([terrain]), options=options)
    state = train_recipes({name: recipe}, TrainingOptions(step_count=6))
    assert 0.5 < state.history[name][-1]["error_ratio"] < 1.5
    residual = Filler(recipe.export({})).predict_residual(terrain[:30, :41], np.eye(30, 41, dtype=bool))
    assert residual.shape == (30, 41)
    assert 0 < abs(residual).max() < 10


@pytest.mark.parametrize("name", ["filler", "gridder"])
def test_shipped_graph_matches_the_torch_definition(name):
    surface, valid_mask = generate_terrain((40, 56)) - 1000, np.random.default_rng(0).random((40, 56)) < 0.1
    surface[:9, :20] = np.nan
    filler = load_filler(name)
    with torch.no_grad():
        expected = load_model(filler.model_file).eval()(
            *(torch.tensor(a).float()[None, None] for a in (surface, valid_mask))
        )
    np.testing.assert_allclose(filler.predict_residual(surface, valid_mask), expected[0, 0], atol=2e-3)
