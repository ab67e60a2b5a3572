"""The interface that makes a torch module exportable to a model file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class GraphSignature:
    """Example arguments, by keyword, of the method behind one graph."""

    inputs: Mapping[str, Tensor]  # Every axis but the channel axis (1) is dynamic in the graph.
    output_names: tuple[str, ...]
    constants: Mapping[str, Tensor] = field(default_factory=dict)  # Fixed per session, in these shapes and dtypes.
    has_fixed_size: bool = False  # If true, only the batch axis is dynamic.


class Architecture(nn.Module):
    """Graph "main" is `forward`, and any other graph NAME is the method `forward_NAME`.

    Create instances with `registry.build_model`, which sets `architecture` and `config`.
    """

    architecture: str
    config: dict[str, Any]
    halo: int  # The receptive radius, in input cells.
    alignment: int = 1
    scales: tuple[int, ...] = ()
    source_types: tuple[str, ...] = ()

    def describe_graphs(self) -> dict[str, GraphSignature]:
        raise NotImplementedError

    def run_graph(self, name: str, arguments: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        outputs = (self if name == "main" else getattr(self, f"forward_{name}"))(**arguments)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)
