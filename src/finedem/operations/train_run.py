"""One run of `train`: the hold-out, the training loop with its validation, and the final scores. It imports torch."""

from dataclasses import replace
from pathlib import Path

import torch

from finedem.backends.network import release_networks
from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile
from finedem.models.devices import describe_device, resolve_device
from finedem.operations.train_data import TrainingData
from finedem.operations.train_options import FILLER_NAME, UPSCALER_NAMES, ModelChoice, TrainOptions
from finedem.operations.train_recipes import choose_limits, create_pair_recipe, create_simulation_recipe
from finedem.operations.train_scorers import FillScorer, UpscaleScorer
from finedem.operations.train_scores import NEW_MODEL_NAME, BlockScorer, HeldOutScore
from finedem.training.checkpoint import TrainingState
from finedem.training.export import replace_weights
from finedem.training.holdout import Block, hold_out_scattered_blocks, hold_out_strips
from finedem.training.loop import TrainingOptions, Validation, train_recipes

VALIDATION_INTERVALS = {"cpu": 25, "cuda": 250}  # In steps, for a run that only time limits.
VALIDATION_COUNT, MIN_VALIDATION_INTERVAL, MAX_STALLED_COUNT = 12, 10, 4
CHECKPOINT_INTERVAL_S = 15.0
# Selecting by RMSE would select against the texture of the first; the second trains ZSSR for each prediction.
UNVALIDATED_NAMES = ("realistic", "internal-external")


class TrainRun:
    def __init__(self, data: TrainingData, choice: ModelChoice, options: TrainOptions) -> None:
        self.data, self.choice, self.options = data, choice, options
        self.is_pair = data.source is not None
        hold_out = hold_out_scattered_blocks if self.is_pair else hold_out_strips
        self.holdout = hold_out(data.regions, options.seed)
        if not self.holdout.test_blocks:
            raise InvalidInputError(
                f"the data has {data.cell_count:,} valid fine cells with relief, too few to train on and hold out "
                f"blocks: it needs about {40 * data.scale} × {40 * data.scale} at scale {data.scale}"
            )
        self.device = resolve_device(options.device)
        torch.manual_seed(options.seed)
        create_recipe = create_pair_recipe if self.is_pair else create_simulation_recipe
        self.recipe = create_recipe(data, self.holdout, choice, options, self.device)
        self.template = self.recipe.export({"data": "pair" if self.is_pair else "fine DEMs", "arch": choice.name})
        if self.is_pair:  # The sigma head was not trained with the rest, so its errors would be wrong.
            self.template = replace(self.template, graphs={"main": self.template.graphs["main"]})
        self.test_scorer = self.create_scorer(self.holdout.test_blocks)
        self.baseline_score = self.test_scorer.baseline_score  # It refuses planar data before any training.

    def create_scorer(self, blocks: list[Block]) -> BlockScorer:
        if self.choice.name == FILLER_NAME:
            return FillScorer(blocks, self.choice, self.options)
        return UpscaleScorer(blocks, self.template, self.data.source, self.choice, self.options)

    def score_weights(self, scorer: BlockScorer) -> HeldOutScore:
        """Score the current weights as the file would hold them, in float16."""
        model_file = replace_weights(self.template, self.recipe.model)
        score = scorer.score_method(NEW_MODEL_NAME, model_file)
        release_networks(model_file)
        return score

    def create_validation(self, step_count: int | None) -> Validation | None:
        if self.choice.name in UNVALIDATED_NAMES:
            return None
        scorer, interval = self.create_scorer(self.holdout.validation_blocks), VALIDATION_INTERVALS[self.device.type]
        if step_count:
            interval = max(step_count // VALIDATION_COUNT, MIN_VALIDATION_INTERVAL)
        # Without weight averaging the error is too noisy to stop on, so the others only keep their best weights.
        max_stalled_count = MAX_STALLED_COUNT if self.choice.name in UPSCALER_NAMES else None
        return Validation(lambda: self.score_weights(scorer).error, interval, max_stalled_count)

    def train_weights(self, checkpoint_path: Path) -> TrainingState:
        step_count, seconds = choose_limits(self.recipe, self.options)
        training_options = TrainingOptions(
            step_count=step_count,
            duration_s=seconds,
            seed=self.options.seed,
            checkpoint_path=checkpoint_path,
            checkpoint_interval_s=CHECKPOINT_INTERVAL_S,
            validation=self.create_validation(step_count),
            progress=self.options.progress,
        )
        return train_recipes({self.choice.name: self.recipe}, training_options)

    def score_methods(self) -> list[HeldOutScore]:
        """Return the scores on the test blocks: the baseline's first, and the new model's last."""
        scores, competitors = [self.baseline_score], self.test_scorer.list_competitors()
        for index, (label, method) in enumerate(competitors.items()):
            self.options.progress("Scoring", index, len(competitors) + 1)
            scores.append(self.test_scorer.score_method(label, method))
        return [*scores, self.score_weights(self.test_scorer)]

    def export_model(self, state: TrainingState, scores: list[HeldOutScore]) -> ModelFile:
        """The provenance names no path and no location, so a model file can be shared."""
        provenance = {
            **self.template.provenance,
            "init": self.choice.init_name,
            "cell_count": self.data.cell_count,
            "steps": state.best_step,
            "seconds": round(state.duration_s),
            "hardware": describe_device(self.device),
            "seed": self.options.seed,
            "held_out": {
                score.method: {"error": score.error, "ratio": score.ratio, "slope_error": score.slope_error}
                for score in scores
            },
        }
        return replace(replace_weights(self.template, self.recipe.model), provenance=provenance)
