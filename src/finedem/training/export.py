"""Converts a torch module to a model file."""

import copy
import dataclasses
import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import Graph, ModelFile, validate_model_file
from finedem.models.base import Architecture, GraphSignature

OPSET_VERSION = 18
MODEL_PREFIX = "model."


class GraphModule(nn.Module):
    """Presents one graph of `model` as a `forward` with positional arguments."""

    def __init__(self, model: Architecture, graph_name: str, argument_names: list[str]) -> None:
        super().__init__()
        self.model, self.graph_name, self.argument_names = model, graph_name, argument_names

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        return self.model.run_graph(self.graph_name, dict(zip(self.argument_names, arguments, strict=True)))


def trace_graph(model: Architecture, name: str, signature: GraphSignature) -> onnx.ModelProto:
    """Return an ONNX model in which the weights and the constants are graph inputs."""
    arguments = {**signature.inputs, **signature.constants}
    dynamic_axes = {
        key: {axis: f"{key}_{axis}" for axis in range(1 if signature.has_fixed_size else tensor.ndim) if axis != 1}
        for key, tensor in signature.inputs.items()
    }
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes under a second; the torch.export one needs several for its imports alone.
        torch.onnx.export(
            GraphModule(model, name, list(arguments)).eval(),
            tuple(arguments.values()),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET_VERSION,
            input_names=list(arguments),
            output_names=list(signature.output_names),
            dynamic_axes=dynamic_axes,
            export_params=False,
            keep_initializers_as_inputs=True,
            do_constant_folding=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def shorten_names(graph: onnx.GraphProto) -> None:
    """Number the intermediate values, and drop the node names and doc strings, which can hold source paths."""
    output_names = {value.name for value in graph.output}
    names = {value.name: value.name.removeprefix(MODEL_PREFIX) for value in graph.input}
    for node in graph.node:
        names |= {name: f"t{len(names)}_{index}" for index, name in enumerate(node.output) if name not in output_names}
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for field_name in ("name", "doc_string", "metadata_props"):
            node.ClearField(field_name)
    for value in graph.input:
        value.name = names[value.name]
    for value in graph.output:  # The traced shapes hold for the example constants only.
        value.type.tensor_type.ClearField("shape")
    graph.ClearField("value_info")


def export_graph(model: Architecture, name: str, signature: GraphSignature) -> Graph:
    proto = trace_graph(model, name, signature)
    graph = proto.graph
    shorten_names(graph)
    used_names = {name for node in graph.node for name in node.input}
    for value in [value for value in graph.input if value.name not in signature.inputs]:
        graph.input.remove(value)
        if value.name in used_names:  # An initializer without data or a file name, which the backend supplies.
            tensor_type = value.type.tensor_type
            dimensions = [dimension.dim_value for dimension in tensor_type.shape.dim]
            graph.initializer.add(
                name=value.name, data_type=tensor_type.elem_type, dims=dimensions, data_location="EXTERNAL"
            )
    initializer_names = [tensor.name for tensor in graph.initializer]
    return Graph(
        proto.SerializeToString(),
        input_names=tuple(value.name for value in graph.input),
        output_names=tuple(signature.output_names),
        weight_names=tuple(name for name in initializer_names if name not in signature.constants),
        constant_names=tuple(name for name in initializer_names if name in signature.constants),
    )


def convert_weights(model: nn.Module) -> dict[str, np.ndarray]:
    return {
        name: (tensor.half() if tensor.is_floating_point() else tensor).cpu().numpy().copy(order="C")
        for name, tensor in model.state_dict().items()
    }


def replace_weights(model_file: ModelFile, model: nn.Module) -> ModelFile:
    """Return `model_file` with the weights of `model`, which has its architecture and config. No graph is traced."""
    return dataclasses.replace(model_file, weights=convert_weights(model))


def export_model(model: Architecture, provenance: Mapping[str, Any]) -> ModelFile:
    """Return `model` in evaluation mode with float16 weights. `provenance` must be serializable as JSON."""
    model = copy.deepcopy(model).cpu().eval()
    model_file = ModelFile(
        architecture=model.architecture,
        config=model.config,
        halo=model.halo,
        alignment=model.alignment,
        scales=tuple(model.scales),
        source_types=tuple(model.source_types),
        provenance=dict(provenance),
        weights=convert_weights(model),
        graphs={name: export_graph(model, name, signature) for name, signature in model.describe_graphs().items()},
    )
    try:
        validate_model_file(model_file)
    except ValueError as error:
        raise InvalidInputError(f"cannot export the {model.architecture} model: {error}") from error
    return model_file
