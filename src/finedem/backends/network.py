"""Loads a model file's graph on ONNX Runtime, or its torch definition on a CUDA device."""

import re
import threading
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from finedem.core.errors import InvalidInputError, require_extra
from finedem.core.model_file import ModelFile

MAX_CACHED_NETWORKS = 16


class Network(Protocol):
    def run(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Map float32 inputs to outputs, by name. Thread-safe; each call uses one CPU thread."""


_networks: dict[tuple, Network] = {}
_lock = threading.Lock()


def create_network(model_file: ModelFile, graph: str, constants: Mapping[str, np.ndarray], device: str) -> Network:
    if graph not in model_file.graphs:
        raise InvalidInputError(f"the model has no {graph!r} graph, only {', '.join(map(repr, model_file.graphs))}")
    if device == "cpu":
        from finedem.backends.onnx_network import OnnxNetwork

        return OnnxNetwork(model_file, graph, constants)
    if not re.fullmatch(r"cuda(:\d+)?", device):
        raise InvalidInputError(f"device must be cpu, cuda or cuda:INDEX, not {device!r}")
    require_extra("train", f"device {device}")
    from finedem.backends.torch_network import TorchNetwork

    return TorchNetwork(model_file, graph, constants, device)


def load_network(
    model_file: ModelFile, graph: str = "main", constants: Mapping[str, np.ndarray] | None = None, device: str = "cpu"
) -> Network:
    """Return the network with `constants` folded in. The most recently used networks are cached per process."""
    constants = constants or {}
    key = (model_file.digest, graph, device, *((name, array.tobytes()) for name, array in constants.items()))
    with _lock:
        _networks[key] = (
            _networks.pop(key) if key in _networks else create_network(model_file, graph, constants, device)
        )
        if len(_networks) > MAX_CACHED_NETWORKS:
            del _networks[next(iter(_networks))]
        return _networks[key]


def release_networks(model_file: ModelFile) -> None:
    """Remove the networks of `model_file` from the cache."""
    with _lock:
        for key in [key for key in _networks if key[0] == model_file.digest]:
            del _networks[key]
