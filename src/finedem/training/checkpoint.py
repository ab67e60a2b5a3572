"""The state of a training run, and its checkpoint file."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from finedem.core.errors import InvalidInputError, OutputWriteError
from finedem.training.recipe import Recipe


@dataclass
class TrainingState:
    step_count: int = 0
    duration_s: float = 0.0
    # For each recipe, records of "step" and the mean losses since the previous record.
    history: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    validation_errors: list[tuple[int, float]] = field(default_factory=list)  # (step, error)
    best_weights: dict[str, dict[str, Tensor]] = field(default_factory=dict, repr=False)  # At `best_step`.

    @property
    def best_step(self) -> int:
        """The earliest step with the lowest validation error, or the last step if there is no validation."""
        return min(self.validation_errors, key=lambda record: record[1], default=(self.step_count,))[0]


def save_checkpoint(path: Path, recipes: Mapping[str, Recipe], state: TrainingState) -> None:
    checkpoint = {
        "state": vars(state),
        "random_state": torch.get_rng_state(),
        "modules": {name: recipe.state_dict() for name, recipe in recipes.items()},
        "optimizers": {
            name: {key: optimizer.state_dict() for key, optimizer in recipe.optimizers.items()}
            for name, recipe in recipes.items()
        },
    }
    temporary_path = path.with_name(f"{path.name}.tmp")
    try:
        with temporary_path.open("wb") as file:
            torch.save(checkpoint, file)
        temporary_path.replace(path)
    except OSError as error:
        raise OutputWriteError(f"cannot write checkpoint {path}: {error.strerror}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def load_checkpoint(path: Path, recipes: Mapping[str, Recipe], seed: int) -> TrainingState:
    """Restore `recipes` and the random generators in place. Only tensors and plain containers are unpickled."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        state = TrainingState(**checkpoint["state"])
        for name, recipe in recipes.items():
            recipe.load_state_dict(checkpoint["modules"][name])
            for key, optimizer in recipe.optimizers.items():
                optimizer.load_state_dict(checkpoint["optimizers"][name][key])
        torch.manual_seed(seed + state.step_count)  # For the CUDA generators, whose state is not saved.
        torch.set_rng_state(checkpoint["random_state"])
    except (EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise InvalidInputError(f"checkpoint {path} is corrupt or from another model: delete it to restart") from error
    return state
