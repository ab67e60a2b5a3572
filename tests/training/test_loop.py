import pytest
import torch
from torch import nn

from finedem.core.errors import InvalidInputError
from finedem.training.loop import DivergenceError, TrainingOptions, Validation, train_recipes
from finedem.training.optimizers import create_muon_optimizer, orthogonalize_matrices
from finedem.training.recipe import Recipe


class RegressionRecipe(Recipe):
    def __init__(self, width=4, loss_factor=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.model, self.loss_factor = nn.Sequential(nn.Linear(3, width), nn.Linear(width, 1)), loss_factor
        self.optimizers = {"model": create_muon_optimizer(self.parameters(), [self.model[0].weight], 0.05, 0.05)}

    def generate_batches(self):
        while True:
            yield [torch.randn(16, 3)]

    def run_step(self, batch):
        loss = (self.model(batch[0]) - batch[0].sum(1, keepdim=True)).square().mean() * self.loss_factor
        self.optimizers["model"].minimize(loss)
        return {"mse": loss}


def train_recipe(recipe, **options):
    return train_recipes({"recipe": recipe}, TrainingOptions(**options))


def test_concurrent_recipes_learn_and_report_progress():
    fractions, recipes = [], {"narrow": RegressionRecipe(), "wide": RegressionRecipe(8)}
    options = TrainingOptions(
        60, history_interval_steps=10, progress=lambda _, done, total: fractions.append(done / total)
    )
    state = train_recipes(recipes, options)
    for name in recipes:
        assert [record["step"] for record in state.history[name]] == [10, 20, 30, 40, 50, 60]
        assert state.history[name][-1]["mse"] < 0.1 * state.history[name][0]["mse"]
    assert fractions == pytest.approx([step / 60 for step in range(61)])


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    expected, resumed, path = RegressionRecipe(), RegressionRecipe(), tmp_path / "checkpoint.pt"
    train_recipe(expected, step_count=20)

    def raise_interrupt(state):
        if state.step_count == 7:
            raise KeyboardInterrupt
        return False

    with pytest.raises(KeyboardInterrupt):
        train_recipe(
            RegressionRecipe(),
            step_count=20,
            checkpoint_path=path,
            checkpoint_interval_s=0,
            should_stop=raise_interrupt,
        )
    steps = []
    train_recipe(resumed, step_count=20, checkpoint_path=path, should_stop=lambda state: steps.append(state.step_count))
    assert steps == list(range(7, 21))
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_seed_selects_the_batches():
    losses = [train_recipe(RegressionRecipe(), step_count=2, seed=seed).history["recipe"] for seed in (1, 1, 2)]
    assert losses[0] == losses[1] != losses[2]


def test_validation_stops_early_and_restores_the_best_weights():
    recipe, errors, snapshots = RegressionRecipe(), iter([3.0, 1.0, float("nan"), 2.0]), []

    def compute_error():
        assert not recipe.model.training
        snapshots.append(recipe.model[0].weight.clone())
        return next(errors)

    state = train_recipe(recipe, step_count=100, validation=Validation(compute_error, 5, max_stalled_count=2))
    assert (state.step_count, state.best_step) == (15, 5)
    assert torch.equal(recipe.model[0].weight, snapshots[1])
    assert not torch.equal(snapshots[1], snapshots[3])


def test_divergence_raises_and_writes_no_checkpoint(tmp_path):
    with pytest.raises(DivergenceError, match="not finite at step 3"):
        train_recipe(RegressionRecipe(loss_factor=torch.inf), step_count=3, checkpoint_path=tmp_path / "checkpoint.pt")
    assert not list(tmp_path.iterdir())


def test_foreign_and_corrupt_checkpoints_are_refused(tmp_path):
    path = tmp_path / "checkpoint.pt"
    train_recipe(RegressionRecipe(8), step_count=1, checkpoint_path=path)
    for data in (path.read_bytes(), path.read_bytes()[:500], b"", b"text"):
        path.write_bytes(data)
        with pytest.raises(InvalidInputError, match="corrupt or from another model"):
            train_recipe(RegressionRecipe(), step_count=2, checkpoint_path=path)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_orthogonalization_approximates_the_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize_matrices(matrix[None])[0] - left @ right, 2) < 0.35
