"""Inference on ONNX Runtime."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from finedem.core.errors import InvalidInputError
from finedem.core.model_file import ModelFile

GRAPH_ERRORS = (
    runtime_errors.Fail,
    runtime_errors.InvalidArgument,
    runtime_errors.InvalidGraph,
    runtime_errors.InvalidProtobuf,
    runtime_errors.NotImplemented,
    runtime_errors.RuntimeException,
)
FATAL_LOG_SEVERITY = 4


@contextmanager
def translate_graph_errors(graph: str) -> Iterator[None]:
    try:
        yield
    except GRAPH_ERRORS as error:
        reason = " ".join(str(error).split())
        raise InvalidInputError(f"ONNX Runtime cannot run the model's {graph!r} graph: {reason}") from error


class OnnxNetwork:
    """A single-threaded session: the caller runs tiles in parallel."""

    def __init__(self, model_file: ModelFile, graph: str, constants: Mapping[str, np.ndarray]) -> None:
        self.name, self.graph = graph, model_file.graphs[graph]
        arrays = {name: model_file.weights[name].astype(np.float32) for name in self.graph.weight_names}
        arrays |= {name: array for name, array in constants.items() if name in self.graph.constant_names}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = FATAL_LOG_SEVERITY
        self.initializers = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays.values()]
        with translate_graph_errors(graph):
            if arrays:
                options.add_external_initializers(list(arrays), self.initializers)
            self.session = onnxruntime.InferenceSession(
                self.graph.data, options, ["CPUExecutionProvider"], enable_fallback=0
            )

    def run(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        with translate_graph_errors(self.name):
            outputs = self.session.run(list(self.graph.output_names), inputs)
        return dict(zip(self.graph.output_names, outputs, strict=True))
