"""Build `best` from `balanced`: a network twice as wide that averages the model and its rotation by 180 degrees.

The weights between the two halves start at zero, and further training can use them.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor

from finedem.core.model_file import read_model_file, serialize_model_file
from finedem.models.conditioning import SOURCE_COUNT
from finedem.models.layers import build_derivative_filters
from finedem.models.registry import build_model, load_model
from finedem.models.upscaler import Upscaler
from finedem.training.export import export_model

RIDGE_FACTOR = 1e-5


def fit_basis_rotation(model: Upscaler) -> Tensor:
    """Return the matrix M for which basis(-offset) is closest to basis(offset) @ M, at all scales and source types."""
    bases = [model.basis.evaluate_basis(scale, torch.eye(SOURCE_COUNT)).double() for scale in model.scales]
    original = torch.cat([basis.flatten(0, 1) for basis in bases])
    rotated = torch.cat([basis.flip(1).flatten(0, 1) for basis in bases])
    gram = original.T @ original
    ridge = RIDGE_FACTOR * gram.diagonal().mean() * torch.eye(len(gram))
    return torch.linalg.solve(gram + ridge, original.T @ rotated).float()


def widen_weight(name: str, weight: Tensor, basis_rotation: Tensor) -> Tensor:
    if name == "stem.weight":
        filters = build_derivative_filters()
        parity = (filters * filters.flip(2, 3)).sum((1, 2, 3)).round()
        return torch.cat([weight, weight.flip(2, 3) * parity[:, None, None]])
    if name == "head.weight":
        return torch.cat([weight, torch.einsum("ab,bchw->achw", basis_rotation, weight.flip(2, 3))], 1) / 2
    if not name.startswith(("backbone", "sigma_head.local")):
        return weight
    if name.endswith("gains"):
        return torch.cat([weight, weight], 1)
    zeros = torch.zeros_like(weight)
    if name.startswith("sigma_head"):
        return torch.cat([weight, zeros], 1)
    # The pixel shuffle after `upsample` reads four output channels as a 2×2 block.
    rotated = weight.unflatten(0, (-1, 4)).flip(1).flatten(0, 1) if "upsample" in name else weight.flip(2, 3)
    return torch.cat([torch.cat([weight, zeros], 1), torch.cat([zeros, rotated], 1)])


@torch.no_grad()
def widen_model(model: Upscaler) -> Upscaler:
    levels = [[2 * channels, block_count] for channels, block_count in model.config["levels"]]
    wide_model, basis_rotation = build_model("upscaler", model.config | {"levels": levels}), fit_basis_rotation(model)
    wide_model.load_state_dict({name: widen_weight(name, x, basis_rotation) for name, x in model.state_dict().items()})
    return wide_model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input_path", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    model_file = read_model_file(arguments.input_path)
    provenance = {**model_file.provenance, "widened_from": arguments.input_path.stem}
    arguments.output_path.write_bytes(
        serialize_model_file(export_model(widen_model(load_model(model_file)), provenance))
    )
