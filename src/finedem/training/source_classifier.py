"""The training of the source type classifier, on the CPU."""

import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from finedem.core.source_classifier import PATCH_SIZE, compute_logits, remove_planes
from finedem.core.source_types import SOURCE_TYPES
from finedem.models.base import Architecture
from finedem.training.loop import TrainingOptions, train_recipes
from finedem.training.optimizers import create_muon_optimizer
from finedem.training.recipe import Batch, Recipe
from finedem.training.source_examples import WINDOW_SIZE, Examples

COEFFICIENT_COUNT = PATCH_SIZE**2 - 3  # A plane has three degrees of freedom.
STEM_WIDTH, EMBEDDING_WIDTH, HEAD_COUNT, HIDDEN_WIDTH = 96, 48, 2, 64
BATCH_SIZE, PATCHES_PER_WINDOW = 32, 320
LABEL_SMOOTHING = 0.004  # Bounds the logits, so that no single window outweighs the others.


def sample_patches(windows: Tensor) -> Tensor:
    """Return (count, PATCHES_PER_WINDOW, 49) patches with relief, without planes, in one random orientation."""
    windows = windows.flip([dim for dim in (2, 3) if torch.rand(()) < 0.5])
    windows = (windows.mT if torch.rand(()) < 0.5 else windows).contiguous()
    has_relief = (windows.diff(n=2)[:, 0, PATCH_SIZE // 2 : -(PATCH_SIZE // 2), 2:-2] != 0).flatten(1)
    positions = torch.multinomial(has_relief + 1e-9, PATCHES_PER_WINDOW, replacement=True)
    row_length = WINDOW_SIZE - PATCH_SIZE + 1
    views = windows[:, 0].unfold(1, PATCH_SIZE, 1).unfold(2, PATCH_SIZE, 1)
    patches = views[torch.arange(len(windows))[:, None], positions // row_length, positions % row_length].flatten(2)
    return torch.from_numpy(remove_planes(patches.numpy())) + 1e-7 * torch.randn(PATCH_SIZE**2)


def fit_whitening(patches: Tensor) -> Tensor:
    """Return the projection that decorrelates `patches`. Without it, curvature would hide the finest detail."""
    directions = F.normalize(patches.flatten(0, 1), dim=1).double()
    variances, vectors = torch.linalg.eigh(directions.T @ directions / len(directions))
    return (vectors * variances.clamp(min=1e-12).rsqrt())[:, -COEFFICIENT_COUNT:].float() / PATCH_SIZE


class SourceClassifier(Architecture):
    """The parameters of `core.source_classifier.compute_logits`, which defines the network."""

    def __init__(self, whitening: Tensor) -> None:
        super().__init__()
        self.whitening = nn.Buffer(whitening)
        shapes = {
            "stem": (COEFFICIENT_COUNT + 2, STEM_WIDTH),
            "embedding": (STEM_WIDTH, EMBEDDING_WIDTH),
            "attention": (EMBEDDING_WIDTH, HEAD_COUNT),
            "hidden": (HEAD_COUNT * EMBEDDING_WIDTH, HIDDEN_WIDTH),
            "output": (HIDDEN_WIDTH, len(SOURCE_TYPES)),
        }
        for name, shape in shapes.items():
            gain = 0.1 if name in ("attention", "output") else 1.4
            layer = {"weight": torch.randn(shape) * gain / math.sqrt(shape[0]), "bias": torch.zeros(shape[1])}
            self.add_module(name, nn.ParameterDict(layer))

    def forward(self, patches: Tensor, quanta: Tensor) -> Tensor:
        return compute_logits(patches, quanta, self.state_dict(keep_vars=True), torch)


class ClassifierRecipe(Recipe):
    def __init__(self, examples: Examples) -> None:
        super().__init__()
        self.examples = examples
        self.model = SourceClassifier(fit_whitening(sample_patches(examples.windows[:: 1 + len(examples[0]) // 1000])))
        kernels = [self.model.get_parameter(f"{name}.weight") for name in ("stem", "embedding", "hidden")]
        self.optimizers = {"main": create_muon_optimizer(self.model.parameters(), kernels, 0.02, 3e-3, 0.01)}
        # With the class frequencies in the loss, the network's own logits are log-likelihoods.
        self.log_frequencies = (examples.labels.bincount(minlength=len(SOURCE_TYPES)) + 1).log()

    def generate_batches(self) -> Iterator[Batch]:
        while True:
            indices = torch.randint(len(self.examples.labels), (BATCH_SIZE,))
            windows, quanta, labels = (tensor[indices] for tensor in self.examples)
            yield [sample_patches(windows), quanta[:, 0], labels]

    def run_step(self, batch: Batch) -> dict[str, Tensor]:
        patches, quanta, labels = batch
        logits = self.model(patches, quanta) + self.log_frequencies
        loss = F.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)
        self.optimizers["main"].minimize(loss)
        return {"loss": loss, "accuracy": (logits.argmax(1) == labels).float().mean()}


def train_classifier(examples: Examples, step_count: int) -> dict[str, np.ndarray]:
    recipe = ClassifierRecipe(examples)
    train_recipes({"classifier": recipe}, TrainingOptions(step_count, history_interval_steps=500))
    return {name: np.ascontiguousarray(tensor.numpy()) for name, tensor in recipe.model.state_dict().items()}
