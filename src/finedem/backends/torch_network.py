"""Inference on a network's torch definition, for CUDA devices."""

from collections.abc import Mapping

import numpy as np
import torch

from finedem.core.model_file import ModelFile
from finedem.models.devices import resolve_device
from finedem.models.registry import load_model


class TorchNetwork:
    def __init__(self, model_file: ModelFile, graph: str, constants: Mapping[str, np.ndarray], device: str) -> None:
        self.name, self.graph, self.device = graph, model_file.graphs[graph], resolve_device(device)
        self.model = load_model(model_file).to(self.device).eval()
        self.constants = {name: torch.tensor(constants[name], device=self.device) for name in self.graph.constant_names}

    @torch.inference_mode()
    def run(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        tensors = {
            name: torch.tensor(np.ascontiguousarray(array), device=self.device) for name, array in inputs.items()
        }
        outputs = self.model.run_graph(self.name, tensors | self.constants)
        return {name: output.cpu().numpy() for name, output in zip(self.graph.output_names, outputs, strict=True)}
