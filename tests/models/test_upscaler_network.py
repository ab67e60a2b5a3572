import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from finedem.backends.network import load_network
from finedem.backends.onnx_network import OnnxNetwork
from finedem.core.model_file import build_upscaler_constants, read_model_file
from finedem.methods.registry import WEIGHTS_DIRECTORY
from finedem.models.conditioning import SOURCE_COUNT, SourceConv, select_source_channels
from finedem.models.registry import build_model, load_model
from finedem.training.export import export_model, replace_weights
from scripts.widen_model import widen_model
from tests.support import generate_terrain

SHIPPED_NAMES = ("fast", "balanced", "best", "realistic")
CONFIGS = [
    {"levels": [[8, 2, 16, 3, 1]], "rank": 8, "has_source_weights": True},
    {"levels": [[8, 2], [8, 1]], "rank": 8, "head_size": 1},
    {"levels": [[8, 1], [8, 1]], "rank": 8, "noise_channels": 2},
]


def build_random_model(config):
    torch.manual_seed(0)
    model = build_model("upscaler", config)
    for parameter in model.parameters():
        parameter.data = (0.15 * torch.randn_like(parameter)).half().float()
    return model


def create_inputs(config, shape):
    inputs = {"dem": generate_terrain((shape[0] + 4, shape[1] + 4))[None, None] - 1000}
    if channel_count := config.get("noise_channels"):
        inputs["noise"] = np.random.default_rng(0).standard_normal((1, channel_count, *shape), np.float32)
    return inputs


@torch.no_grad()
def run_torch(model, graph, inputs, scale=3, source_type="area"):
    arguments = inputs | build_upscaler_constants(scale, source_type)
    outputs = model.run_graph(graph, {name: torch.tensor(array) for name, array in arguments.items()})
    return np.stack([output.numpy() for output in outputs])


def assert_backends_agree(model, model_file, scale, source_type):
    inputs = create_inputs(model_file.config, (20, 28))
    inputs["dem"][..., :3, 5:12] = np.nan
    for graph in model_file.graphs:
        outputs = load_network(model_file, graph, build_upscaler_constants(scale, source_type)).run(**inputs)
        expected = run_torch(model, graph, inputs, scale, source_type)
        assert expected.shape[1:] == (1, scale**2, 20, 28)
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(np.stack(list(outputs.values())), expected, atol=1e-3 * expected.std())


@pytest.mark.parametrize("name", SHIPPED_NAMES)
@pytest.mark.parametrize(("scale", "source_type"), [(2, "area"), (4, "srtm1")])
def test_shipped_graphs_agree_with_torch(name, scale, source_type):
    model_file = read_model_file(WEIGHTS_DIRECTORY / f"{name}.safetensors")
    model = load_model(model_file)
    assert (model.halo, model.alignment) == (model_file.halo, model_file.alignment)
    assert_backends_agree(model, model_file, scale, source_type)


@pytest.mark.parametrize("config", CONFIGS)
def test_exported_graphs_agree_with_torch_after_replacing_weights(config):
    model = build_random_model(config)
    assert_backends_agree(model, replace_weights(export_model(build_model("upscaler", config), {}), model), 4, "point")


@pytest.mark.parametrize("config", CONFIGS)
def test_outputs_scale_with_elevations_and_vanish_on_a_plane(config):
    model, inputs = build_random_model(config), create_inputs(config, (16, 16))
    graph = list(model.describe_graphs())[-1]
    expected = run_torch(model, graph, inputs)
    scaled = run_torch(model, graph, inputs | {"dem": 3.28 * inputs["dem"] + 100})
    np.testing.assert_allclose(scaled, 3.28 * expected, atol=1e-3 * expected.std())
    plane = np.tensordot([7.0, -3.0], np.indices((20, 20)), 1).astype(np.float32)[None, None]
    assert abs(run_torch(model, graph, inputs | {"dem": plane})).max() < 1e-4 * expected.std()


@pytest.mark.parametrize("config", CONFIGS)
def test_halo_is_the_exact_receptive_radius(config):
    model, inputs = build_random_model(config), create_inputs(config, (40, 40))
    graph, radii = list(model.describe_graphs())[-1], []
    for index in (20, 21):
        perturbed = inputs["dem"].copy()
        perturbed[..., index + 2, index + 2] += 1000
        difference = run_torch(model, graph, inputs | {"dem": perturbed}) - run_torch(model, graph, inputs)
        radii.append(abs(np.argwhere(difference.any((0, 1, 2))) - index).max())
    assert max(radii) == model.halo


def test_per_sample_conditioning_equals_folded_weights():
    torch.manual_seed(0)
    layer, x, one_hot = SourceConv(4, 5, has_gains=True), torch.randn(3, 4, 6, 6), torch.eye(SOURCE_COUNT)[[1, 4, 6]]
    layer.add_weight_offsets()
    for parameter in layer.parameters():
        parameter.data.normal_()
    expected = torch.cat([layer(x[[index]], one_hot[[index]]) for index in range(3)])
    torch.testing.assert_close(layer(x, one_hot), expected)
    all_sources = torch.cat([layer(x, row[None]) for row in torch.eye(SOURCE_COUNT)], 1)
    torch.testing.assert_close(select_source_channels(all_sources, one_hot), expected, atol=1e-4, rtol=0)
    assert not torch.allclose(expected, F.conv2d(x, layer.weight, padding=1))


def test_conditioning_is_constant_folded(tmp_path, monkeypatch):
    import onnx

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    monkeypatch.setattr(onnxruntime, "SessionOptions", lambda: options)
    OnnxNetwork(read_model_file(WEIGHTS_DIRECTORY / "fast.safetensors"), "main", build_upscaler_constants(3, "area"))
    graph = onnx.load(tmp_path / "optimized.onnx", load_external_data=False).graph
    kernel_names = {node.input[1] for node in graph.node if "Conv" in node.op_type}
    assert len(kernel_names) >= 4
    assert kernel_names <= {tensor.name for tensor in graph.initializer}


def test_widened_model_averages_the_two_orientations():
    model = load_model(read_model_file(WEIGHTS_DIRECTORY / "balanced.safetensors"))
    dem = create_inputs({}, (24, 24))["dem"]
    rotated = np.flip(run_torch(model, "main", {"dem": np.flip(dem).copy()}))
    expected = (run_torch(model, "main", {"dem": dem}) + rotated) / 2
    error = run_torch(widen_model(model), "main", {"dem": dem}) - expected
    assert error.std() < 0.2 * (rotated - expected).std()
