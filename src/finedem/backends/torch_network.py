"""Inference on a network's torch definition, for CUDA devices."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from finedem.backends.transfer import download_tensor, upload_array
from finedem.core.model_file import ModelFile
from finedem.core.neighborhoods import Array
from finedem.models.devices import resolve_device
from finedem.models.registry import load_model
from finedem.models.upscaler import Upscaler


class ReducedPrecision(nn.Module):
    """Runs a backbone in bfloat16, whose range suits any unit. Features and the head keep float32's precision."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone.to(torch.bfloat16, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor, source_one_hot: Tensor) -> Tensor:
        x = x.to(dtype=torch.bfloat16, memory_format=torch.channels_last)
        return self.backbone(x, source_one_hot.bfloat16()).to(torch.float32, memory_format=torch.contiguous_format)


class TorchNetwork:
    def __init__(self, model_file: ModelFile, graph: str, constants: Mapping[str, np.ndarray], device: str) -> None:
        self.name, self.graph, self.device = graph, model_file.graphs[graph], resolve_device(device)
        self.model = load_model(model_file).to(self.device).eval()
        self.constants = {name: torch.tensor(constants[name], device=self.device) for name in self.graph.constant_names}
        if self.device.type == "cuda":
            if isinstance(self.model, Upscaler):
                self.model.backbone = ReducedPrecision(self.model.backbone)  # type: ignore[assignment]
            torch.cuda.synchronize(self.device)  # Other streams will read these weights.

    @torch.inference_mode()
    def run(self, **inputs: Array) -> dict[str, Array]:
        """Map arrays to arrays, or tensors to tensors that stay on the device."""
        if not isinstance(next(iter(inputs.values())), Tensor):
            outputs = self.run(**{name: upload_array(array, self.device) for name, array in inputs.items()})
            return {name: download_tensor(output) for name, output in outputs.items()}
        return dict(zip(self.graph.output_names, self.model.run_graph(self.name, inputs | self.constants), strict=True))
