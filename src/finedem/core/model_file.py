"""The model file format: one safetensors file with float16 weights, ONNX graphs without weights, and metadata.

docs/models.md specifies it. Reading a file executes no code and opens no other file.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from finedem.core.errors import InputNotFoundError, InvalidInputError
from finedem.core.limits import MAX_MODEL_BYTES
from finedem.core.source_types import SOURCE_TYPES

FORMAT_VERSION = 1
METADATA_KEY = "finedem"
WEIGHT_PREFIX, GRAPH_PREFIX = "weights/", "graphs/"
MAX_HALO = 1024
# ONNX names an external data file under this key, so a graph without these bytes can refer to no file.
EXTERNAL_DATA_KEY = b"location"


@dataclass(frozen=True)
class Graph:
    """A serialized ONNX model whose initializers are supplied when it is loaded."""

    data: bytes = field(repr=False)
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    weight_names: tuple[str, ...] = field(repr=False)
    constant_names: tuple[str, ...] = ()  # Fixed per session by the caller, so that they are constant-folded.


@dataclass(frozen=True, eq=False)
class ModelFile:
    architecture: str
    config: Mapping[str, Any]  # The keyword arguments of the architecture's constructor.
    halo: int
    alignment: int
    scales: tuple[int, ...]
    source_types: tuple[str, ...]
    provenance: Mapping[str, Any]
    weights: Mapping[str, np.ndarray] = field(repr=False)
    graphs: Mapping[str, Graph]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the weights and graphs: a checksum on disk, and the cache key of loaded networks."""
        digest = hashlib.sha256()
        for name, array in sorted(collect_tensors(self).items()):
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(array.tobytes())
        return digest.hexdigest()

    @property
    def parameter_count(self) -> int:
        return sum(array.size for array in self.weights.values())


def build_upscaler_constants(scale: int, source_type: str) -> dict[str, np.ndarray]:
    """Return the constants that specialize an upscaler graph to one scale and source type."""
    source_one_hot = np.eye(len(SOURCE_TYPES), dtype=np.float32)[[SOURCE_TYPES.index(source_type)]]
    return {"scale": np.array([scale], np.int64), "source_one_hot": source_one_hot}


def collect_tensors(model_file: ModelFile) -> dict[str, np.ndarray]:
    graphs = {GRAPH_PREFIX + name: np.frombuffer(graph.data, np.uint8) for name, graph in model_file.graphs.items()}
    return {WEIGHT_PREFIX + name: array for name, array in model_file.weights.items()} | graphs


def serialize_model_file(model_file: ModelFile) -> bytes:
    from safetensors.numpy import save

    metadata = {
        "format_version": FORMAT_VERSION,
        "architecture": model_file.architecture,
        "config": dict(model_file.config),
        "halo": model_file.halo,
        "alignment": model_file.alignment,
        "scales": model_file.scales,
        "source_types": model_file.source_types,
        "provenance": dict(model_file.provenance),
        "graphs": {
            name: {key: value for key, value in vars(graph).items() if key != "data"}
            for name, graph in model_file.graphs.items()
        },
        "sha256": model_file.digest,
    }
    return save(collect_tensors(model_file), {METADATA_KEY: json.dumps(metadata)})


def parse_model_file(metadata: dict[str, Any], tensors: dict[str, np.ndarray]) -> ModelFile:
    graphs = {
        name: Graph(tensors[GRAPH_PREFIX + name].tobytes(), **{key: tuple(value) for key, value in names.items()})
        for name, names in metadata["graphs"].items()
    }
    weights = {
        key.removeprefix(WEIGHT_PREFIX): value for key, value in tensors.items() if key.startswith(WEIGHT_PREFIX)
    }
    return ModelFile(
        architecture=str(metadata["architecture"]),
        config=dict(metadata["config"]),
        halo=metadata["halo"],
        alignment=metadata["alignment"],
        scales=tuple(metadata["scales"]),
        source_types=tuple(metadata["source_types"]),
        provenance=dict(metadata["provenance"]),
        weights=weights,
        graphs=graphs,
    )


def validate_model_file(model_file: ModelFile) -> None:
    """Raise ValueError if the fields are inconsistent."""
    limits = [("halo", model_file.halo, 0), ("alignment", model_file.alignment, 1)]
    for name, value, minimum in limits + [("scale", scale, 1) for scale in model_file.scales]:
        if type(value) is not int or not minimum <= value <= MAX_HALO:
            raise ValueError(f"{name} {value!r} is not an integer from {minimum} to {MAX_HALO}")
    if not set(model_file.source_types) <= set(SOURCE_TYPES):
        raise ValueError(f"source_types {model_file.source_types} are not all known")
    if "main" not in model_file.graphs:
        raise ValueError("it has no graph named main")
    for name, graph in model_file.graphs.items():
        if EXTERNAL_DATA_KEY in graph.data:
            raise ValueError(f"graph {name!r} refers to an external data file")
        if missing_names := set(graph.weight_names) - set(model_file.weights):
            raise ValueError(f"weight {min(missing_names)!r} is missing")
    for name, array in model_file.weights.items():
        if not np.isfinite(array).all():
            raise ValueError(f"weight {name!r} is not finite")


def read_model_file(path: str | Path) -> ModelFile:
    from safetensors import SafetensorError, safe_open

    path = Path(path)
    if not path.is_file():
        raise InputNotFoundError(f"model file {path} does not exist")
    if (byte_count := path.stat().st_size) > MAX_MODEL_BYTES:
        raise InvalidInputError(f"{path} has {byte_count:,} bytes; a model file has at most {MAX_MODEL_BYTES:,}")
    try:
        with safe_open(path, "numpy") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                raise InvalidInputError(f"{path} is a safetensors file, but not a finedem model")
            metadata = json.loads(file.metadata()[METADATA_KEY])
            if (version := metadata["format_version"]) > FORMAT_VERSION:
                raise InvalidInputError(
                    f"{path} has model format version {version}, and this finedem reads up to {FORMAT_VERSION}: "
                    "upgrade finedem"
                )
            model_file = parse_model_file(metadata, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        if model_file.digest != metadata["sha256"]:
            raise ValueError("its checksum does not match")
        validate_model_file(model_file)
    except InvalidInputError:
        raise
    except SafetensorError as error:
        raise InvalidInputError(f"{path} is truncated or not a safetensors model file") from error
    except OSError as error:
        raise InvalidInputError(f"cannot read model file {path}: {error}") from error
    except KeyError as error:
        raise InvalidInputError(f"model file {path} is corrupt: {error} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidInputError(f"model file {path} is corrupt: {error}") from error
    return model_file
