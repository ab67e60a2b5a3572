import numpy as np
import pytest

from finedem.core.source_classifier import compute_logits, load_parameters
from finedem.training.packing import TrainingRaster
from tests.support import generate_terrain, read_sample_dem

torch = pytest.importorskip("torch")

from finedem.training.source_classifier import ClassifierRecipe, sample_patches, train_classifier  # noqa: E402
from finedem.training.source_examples import WINDOW_SIZE, ExampleGenerator, Examples  # noqa: E402


@pytest.fixture(scope="module")
def examples():
    torch.manual_seed(0)
    rasters = [TrainingRaster(generate_terrain((256, 256)), cell_size=2), TrainingRaster(read_sample_dem(), 1, 92.5)]
    return ExampleGenerator(rasters, rotation_count=0).generate_examples(128)


def test_each_example_is_a_multiple_of_its_quantum(examples):
    is_quantized = examples.quanta.flatten() > 0
    steps = examples.windows[is_quantized].diff() / examples.quanta[is_quantized]
    assert is_quantized.any()
    assert (steps - steps.round()).abs().max() < 0.01


def test_numpy_and_torch_logits_agree(examples):
    model, patches, quanta = ClassifierRecipe(examples).model, sample_patches(examples[0][:4]), examples.quanta[:4, 0]
    model.load_state_dict({name: torch.from_numpy(array) for name, array in load_parameters().items()})
    logits = compute_logits(patches.numpy(), quanta.numpy(), load_parameters())
    np.testing.assert_allclose(logits, model(patches, quanta).detach(), atol=1e-3)


def test_training_separates_noisy_from_clean_windows():
    torch.manual_seed(0)
    terrain = torch.from_numpy(generate_terrain((8 * WINDOW_SIZE,) * 2, relief=2000))
    windows = terrain.unfold(0, WINDOW_SIZE, WINDOW_SIZE).unfold(1, WINDOW_SIZE, WINDOW_SIZE).flatten(0, 1)[:, None]
    labels, quanta = torch.arange(64) % 2, torch.zeros(64, 1, 1, 1)
    windows = windows + labels.view(-1, 1, 1, 1) * windows.diff(n=2).std() * torch.randn_like(windows)
    parameters = train_classifier(Examples(windows[:48], quanta[:48], labels[:48]), 40)
    logits = compute_logits(sample_patches(windows[48:]).numpy(), np.float32(0), parameters)
    np.testing.assert_array_equal(logits[:, :2].argmax(1), labels[48:])
