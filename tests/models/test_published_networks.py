"""The published networks against their papers' layer tables."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from finedem.core.bicubic import back_project, downsample_bicubic, upsample_bicubic
from finedem.models.cedgan import ConditionalDiscriminator
from finedem.models.published import build_published_model
from finedem.models.sugan import GatedLayer, PatchDiscriminator
from finedem.models.window_resampler import WindowResampler
from finedem.models.zssr import ProjectedZssr, Zssr, apply_orientation, revert_orientation
from tests.support import generate_terrain


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def count_conv(in_channels, out_channels, kernel_size):
    return (in_channels * kernel_size**2 + 1) * out_channels


def load_window(size, seed=0):
    return torch.tensor(generate_terrain((size, size), seed))[None, None]


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gsugan", 48_522_338),
        ("vsugan", 24_261_169),
        ("giugan", 46_162_018),
        (
            "cedgan",
            sum(count_conv(a, b, 4) + count_conv(b, a, 4) for a, b in [(1, 64), (64, 128), (128, 256)])
            + 2 * (64 + 128 + 256 + 128 + 64),
        ),
        ("edsr", count_conv(1, 64, 3) + 33 * count_conv(64, 64, 3) + count_conv(64, 576, 3) + count_conv(64, 1, 3)),
        ("srcnn", count_conv(1, 64, 9) + count_conv(64, 32, 5) + count_conv(32, 1, 5)),
        ("vdsr", count_conv(1, 64, 3) + 18 * count_conv(64, 64, 3) + count_conv(64, 1, 3)),
        ("internal-external", count_conv(1, 64, 3) + 18 * count_conv(64, 64, 3) + count_conv(64, 1, 3)),
    ],
)
def test_default_parameter_count(name, expected):
    with torch.device("meta"):
        assert count_parameters(build_published_model(name)) == expected


@pytest.mark.parametrize(
    ("name", "dilations", "is_gated"),
    [("gsugan", [2, 4, 8, 8, 4, 2], True), ("vsugan", [2, 4, 8, 8, 4, 2], False), ("giugan", [2, 4, 8, 16], True)],
)
def test_unet_variants(name, dilations, is_gated):
    network = build_published_model(name, width=4).network
    assert [layer.conv.dilation[0] for layer in network.bottleneck] == dilations
    assert {layer.is_gated for layer in network.modules() if isinstance(layer, GatedLayer)} == {is_gated}
    output = network(100 * torch.randn(1, 2, 128, 256))
    assert output.shape == (1, 1, 128, 256)
    assert output.abs().max() <= 1


def test_gated_layer_multiplies_features_by_a_second_convolution():
    conv, x = nn.Conv2d(2, 6, 3), torch.randn(1, 2, 8, 8)
    features, gate = F.conv2d(x, conv.weight[:3], conv.bias[:3]), F.conv2d(x, conv.weight[3:], conv.bias[3:])
    expected = torch.maximum(features, 0.2 * features) / (1 + torch.exp(-gate))
    torch.testing.assert_close(GatedLayer(conv, is_gated=True)(x), expected)


def test_patch_discriminator_is_spectrally_normalized():
    with torch.device("meta"):
        assert [conv.out_channels for conv in list(PatchDiscriminator())[::2]] == [64, 128, 256, 256, 256, 256]
    discriminator = PatchDiscriminator(4)
    for conv in list(discriminator)[::2]:
        conv.parametrizations.weight.original.data *= 7
        assert torch.linalg.matrix_norm(conv.weight.flatten(1), 2).item() == pytest.approx(1, abs=0.05)
    assert discriminator(torch.randn(2, 2, 256, 256)).shape == (2, 16, 4, 4)


def test_conditional_discriminator_gives_one_logit():
    discriminator = ConditionalDiscriminator()
    convs = 2 * count_conv(1, 32, 4) + count_conv(64, 128, 4) + count_conv(128, 256, 4) + count_conv(256, 1, 4)
    assert count_parameters(discriminator) == convs + 2 * (128 + 256)
    assert discriminator(torch.randn(3, 2, 32, 32)).shape == (3, 1, 1, 1)


def test_samples_lie_at_cell_centers_and_within_the_range_of_tanh():
    model, coarse = build_published_model("gsugan", width=2), load_window(85)
    ((samples, unknown_mask),) = model.build_input(model.normalize_window(coarse))
    expected_mask = torch.ones(256, 256)
    expected_mask[1:254:3, 1:254:3] = 0
    assert torch.equal(unknown_mask, expected_mask)
    assert not samples[expected_mask == 1].any()
    expected = (2 * (coarse - coarse.min()) / (coarse.max() - coarse.min()) - 1) / 1.2
    torch.testing.assert_close(samples[1:254:3, 1:254:3], expected[0, 0])
    torch.testing.assert_close(model(coarse, torch.ones_like(coarse))[..., 1::3, 1::3], coarse)


def test_paper_2_normalizes_to_the_unit_interval():
    normalized = build_published_model("vdsr", width=2).normalize_window(load_window(64)).coarse
    assert (normalized.min(), normalized.max()) == (0, 1)


@pytest.mark.parametrize("scale", [2, 3, 5])
def test_resampler_is_matlab_bicubic_inside_and_exact_on_planes(scale):
    resampler, fine = WindowResampler(12, scale), load_window(12 * scale)
    coarse = resampler.downsample_grid(fine)
    expected = downsample_bicubic(fine[0, 0].numpy(), scale)
    np.testing.assert_allclose(coarse[0, 0, 2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-3)
    inside = (slice(2 * scale, -2 * scale),) * 2
    expected = upsample_bicubic(coarse[0, 0].numpy(), scale)
    np.testing.assert_allclose(resampler.upsample_grid(coarse)[0, 0][inside], expected[inside], atol=1e-3)
    plane = torch.arange(12.0)[:, None] - 2 * torch.arange(12.0)
    torch.testing.assert_close(resampler.compute_trend(plane), plane)
    torch.testing.assert_close(resampler.downsample_grid(resampler.upsample_grid(plane)), plane)


def test_zssr_has_eight_layers_without_biases():
    convs = [layer for layer in Zssr().layers if isinstance(layer, nn.Conv2d)]
    assert count_parameters(Zssr()) == 9 * (128 + 6 * 128 * 128 + 128)
    assert convs[3].weight.var().item() == pytest.approx(0.1 / (9 * 128), rel=0.02)
    assert isinstance(Zssr(2).layers[-1], nn.Conv2d)


def test_orientations_are_distinct_and_reversible():
    grid = torch.arange(9).view(3, 3)
    oriented = [apply_orientation(grid, index) for index in range(8)]
    assert len({tuple(item.flatten().tolist()) for item in oriented}) == 8
    assert all(torch.equal(revert_orientation(item, index), grid) for index, item in enumerate(oriented))


@pytest.mark.parametrize("model_class", [Zssr, ProjectedZssr])
def test_zssr_without_a_residual_is_back_projection(model_class):
    model, coarse = model_class(2), load_window(32) - 1000
    nn.init.zeros_(model.layers[-1].weight)
    expected = back_project(upsample_bicubic(coarse[0, 0].numpy(), 3), coarse[0, 0].numpy(), 20)
    fine = model.predict_ensemble(coarse, WindowResampler(32, 3))[0, 0]
    np.testing.assert_allclose(fine[30:-30, 30:-30], expected[30:-30, 30:-30], atol=0.005)


def test_grouped_zssr_networks_are_independent():
    model, resampler = ProjectedZssr(4, network_count=2), WindowResampler(8, 3)
    coarse = torch.randn(1, 2, 8, 8, requires_grad=True)
    model(coarse, resampler)[:, 0].square().sum().backward()
    assert coarse.grad[:, 0].any()
    assert not coarse.grad[:, 1].any()
    assert not any(weight.grad.chunk(2)[1].any() for weight in model.parameters())
