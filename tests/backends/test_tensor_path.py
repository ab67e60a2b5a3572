"""The GPU path: the same predictor code on torch tensors."""

import numpy as np
import pytest
import torch

from finedem import upscale_dem
from finedem.backends import transfer
from finedem.backends.torch_network import TorchNetwork
from finedem.methods import upscaler
from finedem.models import devices
from tests.support import generate_terrain, read_sample_dem


@pytest.mark.parametrize(
    ("method", "scale", "source_type", "keywords"),
    [
        ("balanced", 3, "area", {"uncertainty": True}),
        ("fast", 8, "area", {"uncertainty": True}),
        ("fast", 7, "point", {"ensemble": True}),
        ("realistic", 2, "srtm1", {}),
    ],
)
def test_tensor_path_equals_the_onnx_path(monkeypatch, method, scale, source_type, keywords):
    dem = np.maximum(generate_terrain((40, 43)), 970)
    dem[10:14, 20:30] = np.nan
    expected = upscale_dem(dem, scale, method, source_type, **keywords)

    def run_on_cpu_tensors(function, arrays, device):
        with torch.inference_mode():
            outputs = function(**{name: transfer.upload_array(x, torch.device("cpu")) for name, x in arrays.items()})
        return {name: transfer.download_tensor(output) for name, output in outputs.items()}

    monkeypatch.setattr(transfer, "run_on_stream", run_on_cpu_tensors)
    monkeypatch.setattr(devices, "resolve_device", torch.device)
    monkeypatch.setattr(upscaler, "load_network", lambda *arguments: TorchNetwork(*arguments[:3], "cpu"))
    result = upscale_dem(dem, scale, method, source_type, device="cuda", **keywords)
    np.testing.assert_allclose(result, expected, rtol=0, atol=0.002)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_error_is_within_one_percent_of_the_cpus():
    reference = read_sample_dem()[:300, :300]
    coarse = reference.reshape(100, 3, 100, 3).mean((1, 3))
    errors = [
        (upscale_dem(coarse, 3, source_type="area", device=device) - reference).std() for device in ("cpu", "cuda")
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.01)
